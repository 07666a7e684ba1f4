//! What this process inherited, kept so that a command runs as it would have without us.

use std::ffi::c_int;
use std::ptr;
use std::sync::OnceLock;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::affinity::{Affinity, THIS_THREAD};
use crate::signals;

/// Records the state that children will get back. Call it before anything changes that state.
pub fn remember() {
    StartingState::get();
}

pub(crate) struct StartingState {
    blocked_signals: libc::sigset_t,
    /// Each signal whose action we may change, and whether it was ignored.
    actions: [(c_int, bool); 2],
    affinity: Option<Affinity>,
    limits: [(Resource, Rlimit); 2],
}

impl StartingState {
    pub(crate) fn get() -> &'static Self {
        static STATE: OnceLock<StartingState> = OnceLock::new();
        STATE.get_or_init(|| {
            let mut blocked_signals = signals::empty_set();
            // SAFETY: with no new mask, the call only writes the current one to a valid set.
            unsafe { libc::pthread_sigmask(libc::SIG_BLOCK, ptr::null(), &mut blocked_signals) };
            Self {
                blocked_signals,
                actions: [libc::SIGCHLD, libc::SIGXFSZ].map(|it| (it, signals::is_ignored(it))),
                affinity: Affinity::of(THIS_THREAD).ok(),
                limits: [Resource::Nofile, Resource::Memlock].map(|it| (it, getrlimit(it))),
            }
        })
    }

    /// Prepares a function that restores the state, and is safe to call between fork and exec.
    pub(crate) fn restorer(&self) -> impl FnOnce() {
        // The mask that we read lacks offline CPUs, so setting it without need would narrow it.
        let current = Affinity::of(THIS_THREAD).ok();
        let affinity = self.affinity.as_ref().filter(|_| self.affinity != current);
        move || {
            // These fail only if an operator has since narrowed our cpuset or our hard limits.
            if let Some(affinity) = affinity {
                let _ = affinity.apply_to(THIS_THREAD);
            }
            for (resource, limit) in self.limits {
                let _ = setrlimit(resource, limit);
            }
            // Rust's runtime ignores SIGPIPE before `main`, so the default is the best we know.
            signals::set_ignored(libc::SIGPIPE, false);
            for (signal, was_ignored) in self.actions {
                signals::set_ignored(signal, was_ignored);
            }
            // SAFETY: the set is initialised, and the old mask may be null.
            unsafe { libc::sigprocmask(libc::SIG_SETMASK, &self.blocked_signals, ptr::null_mut()) };
        }
    }
}
