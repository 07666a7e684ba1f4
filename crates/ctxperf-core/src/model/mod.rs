//! Plain values that measurements produce and exporters consume.

mod cpu_set;
mod note;
mod report;
mod table;
mod text;

pub use cpu_set::{CpuListError, CpuSet};
pub use note::Note;
pub use report::{Layout, Log, Report};
pub use table::{Bucket, Cell, Column, Table, Unit};
pub use text::text_from_bytes;
