//! Drives any measurement from start to end: COMMAND, intervals, signals and the exit status.

mod command;
mod housekeeping;
mod schedule;
mod watch;

use std::io::{self, IsTerminal};
use std::os::fd::AsFd;
use std::process::ExitCode;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result};
use ctxperf_core::count::Measurement;
use ctxperf_core::host::Host;
use ctxperf_core::model::{Column, Report, Unit};
use ctxperf_kernel::signals::{StopRequest, StopSignals};

use self::command::{PausedCommand, RunningCommand};
use self::schedule::{Due, Schedule};
pub use self::watch::Task;
use self::watch::Watch;
use crate::failure;
use crate::flags::{OutputFlags, RunFlags};
use crate::output::Output;

/// The output and the bounds that one or more runs share.
#[derive(Debug)]
pub struct Session {
    flags: RunFlags,
    output: Output,
    signals: StopSignals,
    tasks: Vec<Task>,
}

/// A finished run, whose last report is not printed yet.
#[derive(Debug)]
pub struct Run<M: Measurement> {
    pub measurement: M,
    /// The baseline, or with `-I` the end of the last interval printed.
    pub earlier: M::Snapshot,
    /// The totals when the run ended.
    pub later: M::Snapshot,
    pub end: End,
    /// The status that ctxperf should exit with.
    pub status: u8,
    /// When the run ended, if it reports at intervals.
    stamp: Option<Stamp>,
}

/// Why a run ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum End {
    TimeUp,
    CommandExited,
    TasksExited,
    Interrupted(StopRequest),
    OutputClosed,
}

impl Session {
    /// Opens the output and takes over the stop signals. Call it before starting any thread.
    pub fn open(output: &OutputFlags, run: &RunFlags) -> Result<Self> {
        let output = Output::open(output, !run.command.is_empty())?;
        let signals = StopSignals::intercept().context("cannot listen for signals")?;
        Ok(Self { flags: run.clone(), output, signals, tasks: Vec::new() })
    }

    /// Also ends a run when all of `tasks`, if there are any, have exited.
    #[must_use]
    pub fn until_exit_of(self, tasks: impl IntoIterator<Item = Task>) -> Self {
        Self { tasks: tasks.into_iter().collect(), ..self }
    }

    /// Measures once and prints the result. `build` gets the pid of the paused COMMAND, if any.
    pub fn run<M: Measurement>(
        mut self,
        build: impl FnOnce(Option<u32>) -> Result<M>,
    ) -> Result<ExitCode> {
        let run = self.measure(build)?;
        self.print(&run.report())?;
        Ok(run.status.into())
    }

    /// Measures once, printing only the whole intervals of `-I`. Each call runs COMMAND anew.
    pub fn measure<M: Measurement>(
        &mut self,
        build: impl FnOnce(Option<u32>) -> Result<M>,
    ) -> Result<Run<M>> {
        let paused = PausedCommand::fork(&self.flags.command)?;
        housekeeping::leave_isolated_cpus(&Host::live());
        let mut measurement = build(paused.as_ref().map(PausedCommand::pid))?;
        let mut tasks = Watch::new(&self.tasks)?;
        if paused.is_none() && self.flags.duration.is_none() && io::stderr().is_terminal() {
            failure::say("measuring; press Ctrl-C to end");
        }

        let mut earlier = measurement.snapshot()?;
        let start = Instant::now();
        let mut command = None;
        let end = if let Some(request) = self.signals.take() {
            // Stopped during set-up, so COMMAND had better not start.
            drop(paused);
            End::Interrupted(request)
        } else {
            command = paused.map(PausedCommand::release).transpose()?;
            self.follow(&mut measurement, &mut earlier, start, command.as_mut(), &mut tasks)?
        };
        let stamp = self.flags.interval.map(|_| Stamp::now(start));
        let later = measurement.snapshot()?;

        let status = match (command, end) {
            (Some(command), _) => command.finish(end)?,
            (None, End::Interrupted(request)) if !self.flags.command.is_empty() => {
                command::status_of_signal(request.signal.as_raw())
            }
            (None, _) => 0,
        };
        Ok(Run { measurement, earlier, later, end, status, stamp })
    }

    pub fn print(&mut self, report: &Report) -> Result<()> {
        self.output.print(report)
    }

    /// Tends the measurement and prints its intervals, until something ends the run.
    fn follow<M: Measurement>(
        &mut self,
        measurement: &mut M,
        earlier: &mut M::Snapshot,
        start: Instant,
        mut command: Option<&mut RunningCommand>,
        tasks: &mut Watch,
    ) -> Result<End> {
        let mut schedule = Schedule::new(self.flags.duration, self.flags.interval);
        loop {
            let exits = tasks.descriptors().chain(command.iter().flat_map(|it| it.descriptors()));
            watch::wait(
                exits.chain([self.signals.as_fd()]),
                schedule.time_to_next(start.elapsed()),
            )?;

            if let Some(request) = self.signals.take() {
                return Ok(End::Interrupted(request));
            }
            if let Some(command) = &mut command
                && command.has_exited()?
            {
                return Ok(End::CommandExited);
            }
            if !self.tasks.is_empty() && tasks.all_exited() {
                return Ok(End::TasksExited);
            }
            match schedule.take_due(start.elapsed()) {
                Some(Due::End) => return Ok(End::TimeUp),
                Some(Due::Report) => {
                    let stamp = Stamp::now(start);
                    let later = measurement.snapshot()?;
                    self.print(&stamp.add_to(measurement.report(earlier, &later)))?;
                    *earlier = later;
                }
                Some(Due::Maintenance) => measurement.maintain()?,
                None => {}
            }
            // COMMAND is the user's work, and goes on whether or not anyone reads about it.
            if self.output.is_closed() && command.is_none() {
                return Ok(End::OutputClosed);
            }
        }
    }
}

impl<M: Measurement> Run<M> {
    /// The whole run, or with `-I` what remains after the last whole interval.
    pub fn report(&self) -> Report {
        let report = self.measurement.report(&self.earlier, &self.later);
        match self.stamp {
            Some(stamp) => stamp.add_to(report),
            None => report,
        }
    }
}

/// When an interval ended.
#[derive(Debug, Clone, Copy)]
struct Stamp {
    since_start: Duration,
    wall: SystemTime,
}

impl Stamp {
    fn now(start: Instant) -> Self {
        // The formatter panics on a clock set before 1970.
        Self { since_start: start.elapsed(), wall: SystemTime::now().max(SystemTime::UNIX_EPOCH) }
    }

    fn add_to(self, mut report: Report) -> Report {
        let since_start = u64::try_from(self.since_start.as_nanos()).ok();
        let wall = humantime::format_rfc3339_millis(self.wall).to_string();
        let facts = [
            (Column::for_programs("end_ns", Unit::Nanoseconds), since_start.into()),
            (Column::new("end_time", "at", Unit::Label), wall.into()),
        ];
        report.facts.splice(..0, facts);
        report
    }
}
