//! The library's whole interface, which no release may change. If this compiles, none has.

use std::fmt::{Debug, Display};
use std::hash::Hash;
use std::time::Duration;

use crate::{Error, Handler, HandlerKind, IrqLap, IrqMeter, Note};

const _: fn() -> Result<IrqMeter, Error> = IrqMeter::start;
const _: fn(&mut IrqMeter) -> Result<IrqLap, Error> = IrqMeter::lap;
const _: fn(&IrqLap) -> Duration = IrqLap::elapsed;
const _: fn(&IrqLap) -> &[Handler] = IrqLap::handlers;
const _: fn(&IrqLap) -> &[Note] = IrqLap::notes;
const _: fn(&Handler) -> HandlerKind = Handler::kind;
const _: fn(&Handler) -> Option<u32> = Handler::irq;
const _: fn(&Handler) -> &str = Handler::name;
const _: fn(&Handler) -> u64 = Handler::count;
const _: fn(&Handler) -> Duration = Handler::time;
const _: fn(&Note) -> &str = Note::code;
const _: [HandlerKind; 4] =
    [HandlerKind::Hardirq, HandlerKind::Softirq, HandlerKind::Vector, HandlerKind::Thread];

const fn is_data<T: Clone + Debug + Send + Sync>() {}
const fn is_key<T: Copy + Eq + Hash>() {}
const fn is_text<T: Display>() {}
const fn is_error<T: std::error::Error + Send + Sync + 'static>() {}

const _: () = {
    is_data::<(IrqLap, Handler, HandlerKind, Note)>();
    is_key::<HandlerKind>();
    is_text::<Note>();
    is_error::<Error>();
};
