//! How much a recording may hold. `docs/report.md` lists these.

use std::fmt;

/// The most of something that is read.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Limit {
    pub(super) most: usize,
    what: &'static str,
}

impl Limit {
    /// Every tracepoint of a kernel at once makes a few thousand.
    pub const EVENTS: Self = Self { most: 16_384, what: "events" };

    /// The kernel's `PATH_MAX`. Every row that has a name repeats it.
    pub const NAME_BYTES: Self = Self { most: 4096, what: "bytes in a name" };

    /// A recording has one, and each takes a search through all symbols.
    pub const KERNELS: Self = Self { most: 16, what: "kernels" };

    /// Each is kept, and numbered in 32 bits.
    pub const CHANGES: Self = Self { most: 1 << 28, what: "records of tasks and mappings" };

    /// `perf record --threads` writes at most one for each CPU.
    pub const PARTS: Self = Self { most: 16_384, what: "files of records" };

    /// Real records differ in their times at least, which keeps them far below this.
    pub(super) const GROWTH: Self = Self { most: 256, what: "bytes for each compressed one" };

    /// Fails if `count` is past it.
    #[inline]
    pub fn check(self, count: usize) -> Result<(), Self> {
        if count <= self.most { Ok(()) } else { Err(self) }
    }
}

impl fmt::Display for Limit {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} {}", self.most, self.what)
    }
}
