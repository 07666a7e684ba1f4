//! Development tasks: `cargo xtask --help`.

mod bench;
mod check;
mod process;

use clap::Parser;

#[derive(Debug, Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Check formatting and lints, and run every test
    Check,
    /// Measure the cost of ctxperf beside its peers
    Bench(bench::Bench),
}

fn main() -> anyhow::Result<()> {
    let task = Task::parse();
    std::env::set_current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/.."))?;
    match task {
        Task::Check => check::run_all(),
        Task::Bench(bench) => bench.run(),
    }
}
