//! Real kernels in emulated machines, for what the development machine lacks.

#![expect(dead_code, reason = "the test plan is yet to use the rest")]

mod cache;
mod emulator;
mod guest;
mod initramfs;
mod machines;
mod programs;
mod run;
mod sources;
mod toolchain;
mod transcript;

use std::process::ExitCode;

use anyhow::Result;

#[derive(Debug, clap::Args)]
pub struct Lab {
    #[command(subcommand)]
    action: Action,
}

#[derive(Debug, clap::Subcommand)]
enum Action {
    /// Run one command in one machine, and pass back its output and exit status
    Run(run::Run),
}

impl Lab {
    pub fn run(self) -> Result<ExitCode> {
        let Action::Run(run) = self.action;
        run.run()
    }
}
