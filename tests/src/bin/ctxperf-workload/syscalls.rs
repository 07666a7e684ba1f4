use std::process::Command;
use std::sync::{Arc, Barrier};
use std::thread;

use anyhow::{Result, ensure};
use rustix::time::{TimerfdClockId, TimerfdFlags, timerfd_create, timerfd_gettime};

use crate::Gate;

#[derive(Debug, clap::Args)]
pub struct Syscalls {
    /// The calls that each task makes
    count: u64,

    /// Further threads, which exist before "ready"
    #[arg(long, default_value_t = 0)]
    threads: usize,

    /// Child processes, which start after "ready"
    #[arg(long, default_value_t = 0)]
    children: usize,

    /// Call timerfd_gettime, which nothing else on a machine is likely to
    #[arg(long)]
    rare: bool,
}

impl Syscalls {
    pub fn run(self, gate: Gate) -> Result<()> {
        let start = Arc::new(Barrier::new(self.threads + 1));
        let new_timer = || timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC);
        let timer = self.rare.then(new_timer).transpose()?.map(Arc::new);
        let work = move || {
            start.wait();
            for _ in 0..self.count {
                match &timer {
                    Some(timer) => _ = timerfd_gettime(timer),
                    None => _ = rustix::process::getppid(),
                }
            }
        };
        let threads: Vec<_> = (0..self.threads).map(|_| thread::spawn(work.clone())).collect();
        gate.pass()?;
        work();
        for thread in threads {
            ensure!(thread.join().is_ok(), "a thread panicked");
        }
        for _ in 0..self.children {
            // Unlike its path, this works for a user who may not enter the binary's directory.
            let mut child = Command::new("/proc/self/exe");
            child.arg("syscalls").arg(self.count.to_string()).args(self.rare.then_some("--rare"));
            let status = child.status()?;
            ensure!(status.success(), "a child ended with {status}");
        }
        Ok(())
    }
}
