//! The subcommands, one file each.

mod doctor;

use std::process::ExitCode;

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Say what works on this machine, and for the rest why not and what to do
    Doctor(doctor::Doctor),
}

impl Command {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Doctor(doctor) => doctor.run(),
        }
    }
}
