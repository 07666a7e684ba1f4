//! `cargo xtask lab run`: one command in one guest.

use std::ffi::OsString;
use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;
use lab_relay::Message;

use super::cache::Cache;
use super::emulator::Emulator;
use super::guest::Machine;
use super::machines::{self, DEFAULT_BOOT, NEWEST_KERNEL};
use super::toolchain::Toolchain;
use super::{perf, programs};

/// The status when the guest fails and not its command, as `env` and `timeout` have it.
const GUEST_FAILED: u8 = 125;

#[derive(Debug, clap::Args)]
pub struct Run {
    /// x86_64, aarch64, pseries, powernv or s390x
    #[arg(value_parser = machines::named)]
    machine: &'static Machine,

    /// The kernel, such as 5.10 or rt
    #[arg(long, value_name = "VERSION", default_value = NEWEST_KERNEL)]
    kernel: String,

    /// The way to boot, such as threadirqs
    #[arg(long, value_name = "NAME", default_value = DEFAULT_BOOT)]
    boot: String,

    /// Put perf on PATH too
    #[arg(long)]
    perf: bool,

    /// Give up when the command has written nothing for this long
    #[arg(long, value_name = "DURATION", default_value = "5m")]
    timeout: humantime::Duration,

    /// A program and its arguments; ctxperf, ctxperf-workload, ctxperf-e2e and busybox are on PATH
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

impl Run {
    pub fn run(self) -> Result<ExitCode> {
        let guest = self.machine.guest(&self.kernel, &self.boot)?;
        let cache = Cache::open()?;
        let emulator = Emulator::fetch(&cache, guest)?;
        let toolchain = Toolchain::prepare(&cache, self.machine.architecture)?;
        let mut programs = programs::build(&cache, &toolchain)?;
        if self.perf {
            programs.extend(perf::fetch(&cache, self.machine.architecture)?);
        }
        let (transcript, end) = emulator.run(&programs, &self.command, *self.timeout, pass_on)?;
        let status = transcript.status(end).unwrap_or_else(|fault| {
            eprintln!("\n---- console of {guest} ----\n{}\n\nError: {fault}", transcript.console());
            GUEST_FAILED
        });
        Ok(status.into())
    }
}

fn pass_on(message: &Message) -> io::Result<()> {
    match message {
        Message::Stdout(bytes) => io::stdout().write_all(bytes).and_then(|()| io::stdout().flush()),
        Message::Stderr(bytes) => io::stderr().write_all(bytes),
        Message::Kernel(_) | Message::Exit(_) => Ok(()),
    }
}
