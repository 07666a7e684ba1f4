//! KVM guests of a few instructions, whose exits are known exactly.

#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
mod machine;

use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use anyhow::{Result, bail};
use ctxperf_kernel::ground_truth::give_memory;
use kvm_ioctls::{Kvm, VcpuExit, VcpuFd};

use crate::{Gate, pin_to};

const MEMORY_BYTES: usize = 1 << 16;

/// What a guest writes to, to be counted. Any other exit is its last.
const PORT: u16 = 0x10;
const DEVICE: u64 = 0x10_0000;

#[derive(Debug, Clone, clap::Args)]
pub struct Guest {
    program: Program,

    #[arg(default_value_t = 1)]
    count: u64,

    #[arg(long, default_value_t = 1)]
    vcpus: u64,

    /// Sleep this long at each write
    #[arg(long, value_parser = humantime::parse_duration)]
    pause: Option<Duration>,

    /// Move between CPUs 0 and 1 after every hundred writes
    #[arg(long)]
    migrate: bool,

    /// On aarch64, the turns of a loop of two instructions before each write
    #[arg(long, default_value_t = 1)]
    turns: u64,

    /// End after this long
    #[arg(long = "for", default_value = "1h", value_parser = humantime::parse_duration)]
    limit: Duration,

    /// A name for the VM, as Firecracker takes it
    #[arg(long)]
    id: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Program {
    /// Write to a port or a device COUNT times, and then exit once more
    Writes,
    /// Never exit
    Spin,
    /// Halt, in the kernel
    Halt,
    /// On AMD, run a guest of its own COUNT times
    Nested,
}

impl Guest {
    pub fn run(self, gate: Gate) -> Result<()> {
        let kvm = Kvm::new()?;
        let vm = kvm.create_vm()?;
        let mut image = vec![0; MEMORY_BYTES];
        machine::prepare(&vm, self.program, &mut image)?;
        give_memory(&vm, &image)?;
        let vcpus = (0..self.vcpus).map(|index| machine::vcpu(&kvm, &vm, index, &self));
        let vcpus = vcpus.collect::<Result<Vec<_>>>()?;
        gate.pass()?;

        let (results, ends) = mpsc::channel();
        for vcpu in vcpus {
            let (guest, results) = (self.clone(), results.clone());
            thread::Builder::new()
                .name("vcpu".into())
                .spawn(move || results.send(guest.drive(vcpu)))?;
        }
        drop(results);
        loop {
            match ends.recv_timeout(self.limit) {
                Ok(result) => result?,
                Err(RecvTimeoutError::Timeout | RecvTimeoutError::Disconnected) => return Ok(()),
            }
        }
    }

    fn drive(&self, mut vcpu: VcpuFd) -> Result<()> {
        for writes in 0.. {
            if self.migrate && writes % 100 == 0 {
                pin_to(writes / 100 % 2)?;
            }
            match vcpu.run()? {
                VcpuExit::IoOut(PORT, _) | VcpuExit::MmioWrite(DEVICE, _) => {}
                VcpuExit::Hlt | VcpuExit::MmioWrite(..) => break,
                exit => bail!("the guest stopped: {exit:?}"),
            }
            self.pause.inspect(|&pause| thread::sleep(pause));
        }
        Ok(())
    }
}
