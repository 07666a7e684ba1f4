//! `cargo xtask lab`: the tests, in many guests.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::ffi::OsString;
use std::num::NonZeroUsize;
use std::process::ExitCode;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Instant;
use std::{panic, thread};

use anyhow::Result;

use super::cache::Cache;
use super::emulator::Emulator;
use super::outcome::{Outcome, Verdict, print_table};
use super::plan::{Job, Selection};
use super::programs::{self, Program, TESTS};
use super::tally::Tally;

#[derive(Debug, clap::Args)]
pub struct Suite {
    #[command(flatten)]
    selection: Selection,

    /// How many guests to run at once [default: one for each CPU]
    #[arg(short, long, value_name = "N")]
    jobs: Option<NonZeroUsize>,

    /// Take a boot or a test that lasts this long for a hang
    #[arg(long, value_name = "DURATION", default_value = "3m")]
    timeout: humantime::Duration,

    /// Show the console of every guest, and not only of those that fail
    #[arg(short, long)]
    verbose: bool,
}

impl Suite {
    pub fn run(self) -> Result<ExitCode> {
        let jobs = self.selection.jobs()?;
        let cache = Cache::open()?;
        // All of this comes first, so that no compiler takes the CPUs from a guest that measures.
        let mut programs = BTreeMap::new();
        let mut ready = Vec::new();
        for job in &jobs {
            let architecture = job.guest.machine.architecture;
            if let Entry::Vacant(entry) = programs.entry(architecture.name) {
                eprintln!("Building for {}", architecture.name);
                entry.insert(programs::build(&cache, architecture)?);
            }
            ready.push((job, Emulator::fetch(&cache, job.guest)?));
        }

        let workers = self.jobs.map_or_else(thread::available_parallelism, Ok)?;
        let outcomes = map_in_parallel(&ready, workers, |(job, emulator)| {
            self.test(job, emulator, &programs[job.guest.machine.architecture.name])
        });
        Ok(conclude(&outcomes.into_iter().collect::<Result<Vec<_>>>()?))
    }

    fn test(&self, job: &Job, emulator: &Emulator, programs: &[Program]) -> Result<Outcome> {
        let mut command = Vec::from([TESTS, "--test-threads=1", "--"].map(OsString::from));
        command.extend(job.filters.iter().map(OsString::from));
        let start = Instant::now();
        let (transcript, end) = emulator.run(programs, &command, *self.timeout, |_| Ok(()))?;
        let (guest, time) = (job.guest, start.elapsed());

        let verdict = Verdict::judge(job, &transcript, end);
        if self.verbose || verdict.tally.failed > 0 {
            eprintln!("\n---- console of {guest} ----\n{}\n", transcript.console());
        }
        eprintln!("Ran {guest}: {}", if verdict.tally.failed > 0 { "FAILED" } else { "ok" });
        Ok(Outcome { guest, kernel_release: emulator.kernel_release()?, time, verdict })
    }
}

fn conclude(outcomes: &[Outcome]) -> ExitCode {
    println!();
    print_table(outcomes);
    println!();
    for Outcome { guest, verdict, .. } in outcomes {
        for failure in &verdict.failures {
            println!("failed on {guest}: {failure}");
        }
    }
    let total: Tally = outcomes.iter().map(|outcome| outcome.verdict.tally).sum();
    println!("{total}");
    if total.failed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// Returns the results in the items' order, but starts with the last: the slowest machine.
fn map_in_parallel<T: Sync, R: Send>(
    items: &[T],
    workers: NonZeroUsize,
    work: impl Fn(&T) -> R + Sync,
) -> Vec<R> {
    let next = AtomicUsize::new(0);
    let take_one = || {
        let index = items.len().checked_sub(1 + next.fetch_add(1, Ordering::Relaxed))?;
        Some((index, work(&items[index])))
    };
    let results: BTreeMap<_, _> = thread::scope(|scope| {
        let spawn = |_| scope.spawn(|| std::iter::from_fn(take_one).collect::<Vec<_>>());
        let workers: Vec<_> = (0..workers.get()).map(spawn).collect();
        let joined = workers.into_iter().map(|worker| worker.join());
        joined.flat_map(|it| it.unwrap_or_else(|cause| panic::resume_unwind(cause))).collect()
    });
    results.into_values().collect()
}
