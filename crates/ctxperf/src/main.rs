//! The `ctxperf` command.

mod commands;
mod failure;
mod flags;
mod output;
mod session;

use std::process::ExitCode;

use clap::Parser;

/// A Linux profiler that charges each event to the context that really ran.
#[derive(Debug, Parser)]
#[command(name = "ctxperf", version, max_term_width = 100)]
struct Cli {
    #[command(subcommand)]
    command: commands::Command,
}

fn main() -> ExitCode {
    ctxperf_kernel::starting_state::remember();
    match Cli::try_parse() {
        Ok(cli) => cli.command.run().unwrap_or_else(|error| failure::report(&error)),
        Err(error) => failure::report_call(&error),
    }
}
