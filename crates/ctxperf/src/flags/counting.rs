//! What to count, and on which CPUs.

use std::path::PathBuf;

use anyhow::Result;
use ctxperf_core::event::{EventList, Guests};
use ctxperf_core::host::Host;
use ctxperf_core::model::CpuSet;

use crate::failure::Usage;

#[derive(Debug, clap::Args)]
pub struct CountingFlags {
    /// Count these events, in perf's syntax; `ctxperf list` shows them
    #[arg(short, long = "event", value_name = "LIST")]
    pub events: Vec<String>,

    /// Measure only these CPUs, such as 0,2,4-7
    #[arg(short = 'C', long = "cpu", value_name = "LIST")]
    cpus: Option<CpuSet>,

    /// Count inside guests even where that keeps VMs from starting
    #[arg(long)]
    force: bool,

    /// Print the events that would be opened, and open none
    #[arg(long)]
    pub dry_run: bool,

    /// With --dry-run, read the machine saved under DIR
    #[arg(long, value_name = "DIR", requires = "dry_run")]
    root: Option<PathBuf>,
}

impl CountingFlags {
    pub fn host(&self) -> Host {
        self.root.as_ref().map_or_else(Host::live, Host::at)
    }

    pub fn guests(&self) -> Guests {
        if self.force { Guests::Force } else { Guests::Protect }
    }

    pub fn resolve(&self, host: &Host) -> Result<EventList> {
        Ok(EventList::resolve(host, &self.events, self.guests())?)
    }

    /// The CPUs of `-C`, all of which must be online.
    pub fn cpus(&self, host: &Host) -> Result<Option<CpuSet>> {
        let Some(cpus) = &self.cpus else { return Ok(None) };
        let online = host.online_cpus()?;
        let absent = cpus.without(&online);
        if cpus.is_empty() {
            return Err(Usage::new(format!("-C names no CPU; choose from {online}")).into());
        }
        if !absent.is_empty() {
            return Err(
                Usage::new(format!("CPU {absent} is not online; choose from {online}")).into()
            );
        }
        Ok(Some(cpus.clone()))
    }
}
