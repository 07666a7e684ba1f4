//! Room for the many descriptors that counters take.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// Left free for the files that are read and written while counters are open.
const SPARE: u64 = 16;

/// More descriptors are needed than this process may have.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error(
    "this needs {needed} file descriptors and the hard limit is {limit}; \
     raise it with `ulimit -n {needed}`, or count fewer events, CPUs or threads"
)]
pub struct TooFewDescriptors {
    /// The limit that would do.
    pub needed: u64,
    /// The hard limit.
    pub limit: u64,
}

/// Raises the soft `RLIMIT_NOFILE`, if need be, so that `more` descriptors can be opened.
pub fn reserve(more: usize) -> Result<(), TooFewDescriptors> {
    let open = std::fs::read_dir("/proc/self/fd").map_or(0, Iterator::count);
    let needed = (open.saturating_add(more) as u64).saturating_add(SPARE);
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    if current.is_none_or(|soft| soft >= needed) {
        return Ok(());
    }
    // All the way, so that descriptors which nobody reserved find room too.
    let current = maximum.max(Some(needed));
    setrlimit(Resource::Nofile, Rlimit { current, maximum })
        .map_err(|_| TooFewDescriptors { needed, limit: maximum.unwrap_or(u64::MAX) })
}
