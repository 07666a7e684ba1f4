//! `ctxperf vm`: each vCPU's time by phase, and its exits, summed in the kernel.

mod attach;
mod reasons;
mod report;
mod sums;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use ctxperf_kernel::bpf::abi::{self, Level, NO_REASON, NOT_KNOWN, Reading, VcpuKey};
use ctxperf_kernel::bpf::{Attached, CpuView};

use self::reasons::Reasons;
use self::sums::{Detail, Sums, Vcpu};
use super::stack::{ContextStack, CounterStates, Health, StackError, open_shares};
use super::{Measurement, Target};
use crate::host::{Host, vm_name};
use crate::model::Report;

/// How often the entries of vCPUs that have ended are freed.
const HARVEST_PERIOD: Duration = Duration::from_secs(1);

/// What to measure, and what gets a row.
#[derive(Debug, Clone)]
pub struct VmOptions {
    /// Whose vCPUs.
    pub target: Target,
    /// The reports' heading.
    pub title: String,
    /// A row for each vCPU, in place of each VM.
    pub by_vcpu: bool,
    /// Rows for each exit reason.
    pub by_reason: bool,
    /// Rows for each CPU.
    pub by_cpu: bool,
    /// Also follow the switches between a nested guest's levels.
    pub nested: bool,
}

/// A running measurement of vCPUs.
#[derive(Debug)]
pub struct VmMeasurement {
    options: VmOptions,
    host: Host,
    _attached: Vec<Attached>,
    stack: ContextStack,
    reasons: Option<Reasons>,
    /// For each event that was asked for, the counter that has its share in guests, if one does.
    guest_twins: Vec<Option<usize>>,
    /// As last read, with those that have ended since the last snapshot.
    vcpus: Vcpus,
    /// As the last snapshot had them.
    shown: Vcpus,
    has_seen_exit: bool,
    harvested: Instant,
}

/// By thread id, and when that thread was first seen.
type Vcpus = BTreeMap<(u32, u64), Vcpu>;

/// The totals since the start.
#[derive(Debug)]
pub struct VmSnapshot {
    at_ns: u64,
    vcpus: Vcpus,
    counter_states: Vec<CounterStates>,
    health: Health,
}

impl VmMeasurement {
    /// Reads the sums of every vCPU, and returns their states, which are a little older.
    fn read_vcpus(&mut self) -> Result<Vec<abi::Vcpu>, StackError> {
        let probes = self.stack.probes();
        let mut states = Vec::new();
        probes.for_each_vcpu(|state| states.push(*state))?;
        let mut details: BTreeMap<u32, Vec<(VcpuKey, Sums)>> = BTreeMap::new();
        let keys: BTreeMap<u32, u64> = states.iter().map(|it| (it.thread, it.first_ns)).collect();
        if self.options.by_cpu || self.options.by_reason {
            probes.for_each_vcpu_detail(|key, raw| {
                let known =
                    keys.get(&key.thread).and_then(|&first| self.vcpus.get(&(key.thread, first)));
                // The place with neither has no histogram but that of the unsplit sums.
                let detail =
                    Some(sums::detail(key.cpu, key.reason)).filter(|it| *it != (None, None));
                let earlier = known.zip(detail).and_then(|(it, detail)| it.sums.get(&detail));
                details.entry(key.thread).or_default().push((key, Sums::of(raw, earlier)));
            })?;
        }
        for state in &states {
            let details = details.remove(&state.thread).unwrap_or_default();
            if state.has_ended != 0 {
                self.stack.probes().forget_vcpu(state.thread, details.iter().map(|it| it.0))?;
            }
            self.store(state, details)?;
        }
        self.harvested = Instant::now();
        Ok(states)
    }

    fn store(
        &mut self,
        state: &abi::Vcpu,
        details: Vec<(VcpuKey, Sums)>,
    ) -> Result<(), StackError> {
        let key = (state.thread, state.first_ns);
        let (name, earlier) = match self.vcpus.remove(&key) {
            Some(known) => (known.name, known.sums),
            None => (self.name_of(state.process)?, BTreeMap::new()),
        };
        let mut all: BTreeMap<Detail, Sums> = details
            .into_iter()
            .map(|(key, sums)| (sums::detail(key.cpu, key.reason), sums))
            .collect();
        let unsplit = Sums::of(&state.sums, earlier.get(&(None, None)));
        all.entry((None, None)).or_default().add_gain(&Sums::default(), &unsplit);
        self.has_seen_exit |= all.values().any(|sums| sums.exits > 0);
        let index = (state.index != NOT_KNOWN).then_some(state.index);
        let (pid, tid, has_ended) = (state.process, state.thread, state.has_ended != 0);
        self.vcpus.insert(key, Vcpu { pid, tid, index, name, has_ended, sums: all });
        Ok(())
    }

    /// `/proc` has the whole command line, but only while the VM runs.
    fn name_of(&self, pid: u32) -> Result<Option<String>, StackError> {
        let saved =
            self.stack.probes().take_command_line(pid)?.and_then(|line| vm_name(&line.text));
        let sibling =
            || self.vcpus.values().find(|it| it.pid == pid).and_then(|it| it.name.clone());
        Ok(self.host.vm_name(pid).or(saved).or_else(sibling))
    }

    /// Where the hooks will book what a vCPU is doing now.
    fn place_of(&self, state: &abi::Vcpu) -> Detail {
        sums::detail(
            if self.options.by_cpu { state.cpu } else { NOT_KNOWN },
            if self.options.by_reason { state.reason } else { NO_REASON },
        )
    }
}

/// The share of each running vCPU's frame, by its thread.
fn open_frames(views: &[CpuView]) -> BTreeMap<u64, Reading> {
    let frames = views.iter().flat_map(open_shares).filter(|(level, ..)| *level == Level::Task);
    frames.map(|(_, frame, own)| (frame.cookie, own)).collect()
}

impl Measurement for VmMeasurement {
    type Snapshot = VmSnapshot;
    type Error = StackError;

    fn snapshot(&mut self) -> Result<VmSnapshot, StackError> {
        let cpus = self.stack.cpus();
        cpus.iter().try_for_each(|cpu| self.stack.refresh_counters(cpu))?;
        let at_ns = self.stack.clock().now_ns();
        let states = self.read_vcpus()?;
        let views: Vec<CpuView> = cpus.iter().map(|cpu| self.stack.view(cpu)).collect();
        let frames = open_frames(&views);

        let mut vcpus = self.vcpus.clone();
        for state in &states {
            if let Some(vcpu) = vcpus.get_mut(&(state.thread, state.first_ns)) {
                let own = frames.get(&state.thread.into()).copied();
                vcpu.add_open_stretch(state, self.place_of(state), at_ns, own);
            }
        }
        for (key, vcpu) in &mut vcpus {
            for (detail, earlier) in self.shown.get(key).into_iter().flat_map(|it| &it.sums) {
                vcpu.sums.entry(*detail).or_default().never_below(earlier);
            }
        }
        self.vcpus.retain(|_, vcpu| !vcpu.has_ended);
        self.shown.clone_from(&vcpus);
        let counter_states =
            views.iter().map(|it| self.stack.counter_states(&it.cpu.stack)).collect();
        Ok(VmSnapshot { at_ns, vcpus, counter_states, health: self.stack.health(&views)? })
    }

    fn report(&self, earlier: &VmSnapshot, later: &VmSnapshot) -> Report {
        self.describe(earlier, later)
    }

    fn maintain(&mut self) -> Result<(), StackError> {
        self.stack.start_cpus()?;
        if self.harvested.elapsed() > HARVEST_PERIOD {
            self.read_vcpus()?;
        }
        Ok(())
    }
}
