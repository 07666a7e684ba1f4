//! Function-call IPIs: a memory barrier interrupts each CPU that runs one of our threads.

use std::hint;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use anyhow::{Result, anyhow};
use rustix::thread::{MembarrierCommand, membarrier};

use crate::{Gate, pin_to};

#[derive(Debug, clap::Args)]
pub struct Ipi {
    count: u64,

    /// The CPU to interrupt. It gets no IPI while another task has displaced our thread there
    #[arg(long)]
    to: usize,
}

impl Ipi {
    pub fn run(self, gate: Gate) -> Result<()> {
        membarrier(MembarrierCommand::RegisterPrivateExpedited)?;
        gate.pass()?;
        let (arrived, done) = (AtomicBool::new(false), AtomicBool::new(false));
        thread::scope(|scope| {
            let receiver = scope.spawn(|| {
                let pinned = pin_to(self.to);
                arrived.store(true, Ordering::Release);
                while !done.load(Ordering::Relaxed) {
                    hint::spin_loop();
                }
                pinned
            });
            // A barrier could leave the receiver asleep, and an idle CPU is sent nothing.
            while !arrived.load(Ordering::Acquire) {
                thread::yield_now();
            }
            let sent =
                (0..self.count).try_for_each(|_| membarrier(MembarrierCommand::PrivateExpedited));
            done.store(true, Ordering::Relaxed);
            receiver.join().map_err(|_| anyhow!("the receiving thread panicked"))??;
            Ok(sent?)
        })
    }
}
