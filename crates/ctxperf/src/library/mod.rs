//! The public interface. It belongs to the library target; every other module is the binary's.

mod error;
mod lap;
mod meter;
#[cfg(test)]
mod promised;

pub use error::Error;
pub use lap::{Handler, HandlerKind, IrqLap, Note};
pub use meter::IrqMeter;
