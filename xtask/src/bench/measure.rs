//! The quantities measured, one value at a time.

use std::time::Instant;

use anyhow::Result;

use super::rig::Rig;
use super::targets::Tool;

const DATAGRAMS: &str = "udp 50000 --time";
const SWITCHES: &str = "switch 60000";

/// The runs of the workload between the two readings that show growth.
const GROWTH_RUNS: usize = 10;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Measure {
    PerSoftirq,
    PerSwitch,
    StartToExit,
    Memory,
    MemoryGrowth,
}

impl Measure {
    pub fn title(self) -> &'static str {
        match self {
            Self::PerSoftirq => "Added per softirq on a loopback UDP loop, in ns",
            Self::PerSwitch => "Added per context switch on a pipe ping-pong, in ns",
            Self::StartToExit => "Start to exit around `true`, in ms",
            Self::Memory => "Resident memory under load, in MiB",
            Self::MemoryGrowth => "Resident memory after more load and reports, in % of its start",
        }
    }

    /// The value with no tool attached, for a measure of what a tool adds.
    pub fn floor(self, rig: &Rig) -> Result<Option<f64>> {
        match self {
            Self::PerSoftirq => rig.cost_of(DATAGRAMS).map(Some),
            Self::PerSwitch => rig.cost_of(SWITCHES).map(Some),
            Self::StartToExit | Self::Memory | Self::MemoryGrowth => Ok(None),
        }
    }

    pub fn take(self, rig: &Rig, tool: Tool) -> Result<f64> {
        let memory_after = |runs, pid| {
            (0..runs).try_for_each(|_| rig.cost_of(DATAGRAMS).map(drop))?;
            resident_mib(pid)
        };
        match self {
            Self::PerSoftirq => rig.with_attached(tool, |_| rig.cost_of(DATAGRAMS)),
            Self::PerSwitch => rig.with_attached(tool, |_| rig.cost_of(SWITCHES)),
            Self::StartToExit => {
                let start = Instant::now();
                rig.run_around(tool, "/bin/true")?;
                Ok(start.elapsed().as_secs_f64() * 1e3)
            }
            Self::Memory => rig.with_attached(tool, |pid| memory_after(1, pid)),
            Self::MemoryGrowth => rig.with_attached(tool, |pid| {
                let start = memory_after(1, pid)?;
                Ok(memory_after(GROWTH_RUNS, pid)? / start * 100.0)
            }),
        }
    }
}

fn resident_mib(pid: u32) -> Result<f64> {
    // The counters behind /proc/PID/status are approximate; this file walks the page tables.
    let rollup = std::fs::read_to_string(format!("/proc/{pid}/smaps_rollup"))?;
    let kib = rollup.lines().find_map(|line| line.strip_prefix("Rss:")?.strip_suffix("kB"));
    Ok(kib.unwrap_or_default().trim().parse::<f64>()? / 1024.0)
}
