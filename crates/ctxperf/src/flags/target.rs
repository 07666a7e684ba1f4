//! The flags that say whom to count.

use anyhow::{Result, bail};
use ctxperf_core::count::{Cgroup, Target};
use ctxperf_core::host::Host;
use ctxperf_core::model::CpuSet;

use crate::failure::Usage;
use crate::session::Task;

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Target [default: COMMAND, or without one, all CPUs]")]
pub struct TargetFlags {
    /// Measure all that runs, on every CPU
    #[arg(short, long)]
    all_cpus: bool,

    /// Measure these processes: all their threads, and the children they go on to start
    #[arg(short, long = "pid", value_name = "PIDS", value_delimiter = ',')]
    pids: Vec<u32>,

    /// Measure these threads alone
    #[arg(short, long = "tid", value_name = "TIDS", value_delimiter = ',')]
    tids: Vec<u32>,

    /// Measure each of these cgroups, with those below it
    #[arg(short = 'G', long = "cgroup", value_name = "CGROUPS", value_delimiter = ',')]
    cgroups: Vec<String>,
}

impl TargetFlags {
    /// The target that the flags name, given the CPUs of `-C`. `None` leaves it to COMMAND.
    pub fn target(&self, host: &Host, cpus: Option<CpuSet>) -> Result<Option<Target>> {
        let on_cpus = self.all_cpus || cpus.is_some() || !self.cgroups.is_empty();
        Ok(Some(match (&self.pids[..], &self.tids[..], on_cpus) {
            ([], [], false) => return Ok(None),
            ([], [], true) if self.cgroups.is_empty() => Target::Cpus(cpus.into()),
            ([], [], true) => {
                let found = self.cgroups.iter().map(|name| Cgroup::find(host, name));
                Target::Cgroups(found.collect::<Result<_, _>>()?, cpus.into())
            }
            (pids, [], false) => Target::Processes(pids.to_vec()),
            ([], tids, false) => Target::Threads(tids.to_vec()),
            _ => bail!(Usage::new("choose one target: -p, or -t, or any of -a, -C and -G")),
        }))
    }

    /// The tasks whose exit ends the run.
    pub fn tasks(&self) -> impl Iterator<Item = Task> {
        let processes = self.pids.iter().copied().map(Task::Process);
        processes.chain(self.tids.iter().copied().map(Task::Thread))
    }
}
