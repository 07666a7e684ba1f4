//! `irq`: the time and counters of each interrupt handler.

mod audit;
mod columns;
mod freed;
mod report;
mod rows;
mod stall_log;
mod sums;

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::{Duration, Instant};

use ctxperf_kernel::bpf::abi::{self, Actor, ActorKind, Vector};
use ctxperf_kernel::bpf::{CpuView, Hook, KernelBtf};

use self::audit::{Audit, ExpectedRuns};
use self::freed::Freed;
use self::stall_log::{StallLog, Stalls};
use self::sums::Sums;
use super::Measurement;
use super::stack::{
    Calibration, ContextStack, CounterStates, Health, ProbeCost, Request, StackError,
};
use crate::context::{Names, Selector, Task, hardirq, softirq, task, vector};
use crate::event::PerCpuEvents;
use crate::host::{EARLY_DESCRIPTORS, Host};
use crate::model::{CpuSet, Report};

/// The kernel's 32-bit buckets must be read before one can wrap twice, which takes far longer.
const REFRESH: Duration = Duration::from_secs(60);

/// What to measure, and how to split it into rows.
#[derive(Debug, Clone, Default)]
pub struct IrqOptions {
    /// The handlers to show. The others are still followed, so that their time is not in these.
    pub selector: Selector,
    /// The CPUs to measure; `None` is all.
    pub cpus: Option<CpuSet>,
    /// A row for each CPU.
    pub by_cpu: bool,
    /// A row for each task that was interrupted.
    pub by_victim: bool,
    /// A row for each interrupt or task that asked for the runs.
    pub by_cause: bool,
    /// Show each row's histogram.
    pub histograms: bool,
    /// Log each time that a task is kept off its CPU for this long.
    pub slower_than: Option<Duration>,
    /// Take the probe's own cost off every run.
    pub subtract_probe: bool,
}

impl IrqOptions {
    fn stall_ns(&self) -> Option<u64> {
        self.slower_than.map(|limit| u64::try_from(limit.as_nanos()).unwrap_or(u64::MAX).max(1))
    }
}

/// A running measurement of interrupts.
#[derive(Debug)]
pub struct IrqMeasurement {
    options: IrqOptions,
    host: Host,
    stack: Rc<ContextStack>,
    names: Names,
    probe: Calibration,
    traces_senders: bool,
    stall_log: Option<StallLog>,
    /// The last known, since an IRQ may be freed before it is reported.
    affinities: BTreeMap<u32, CpuSet>,
    /// For each victim's process, the name of its VM if it is one.
    vms: BTreeMap<u32, Option<String>>,
    latest: Rc<Sums>,
    /// As the last snapshot had them.
    shown: Rc<Sums>,
    freed: Freed,
    refreshed: Instant,
}

/// The totals since the start, and the stalls since the snapshot before.
#[derive(Debug)]
pub struct IrqSnapshot {
    at_ns: u64,
    sums: Rc<Sums>,
    freed_slots: u64,
    counter_states: BTreeMap<u32, CounterStates>,
    health: Health,
    audit: Audit,
    stalls: Stalls,
}

impl IrqMeasurement {
    /// Attaches the hooks that `options` need, and starts measuring.
    pub fn start(
        host: &Host,
        events: PerCpuEvents,
        options: IrqOptions,
    ) -> Result<Self, StackError> {
        let kernel = KernelBtf::read()?;
        options.selector.check(host, &vector::traced(&kernel))?;
        let config = abi::Config {
            by_victim: options.by_victim.into(),
            by_cause: options.by_cause.into(),
            softnet_from_runqueue: kernel
                .softnet_from_runqueue()
                .filter(|_| options.by_cause)
                .unwrap_or_default(),
            stall_ns: options.stall_ns().unwrap_or_default(),
            ..abi::Config::default()
        };
        let hooks = hooks(&options, host, &kernel);
        let request = Request { cpus: options.cpus.clone(), ..Request::new(config, hooks, events) };
        let mut stack = ContextStack::attach(host, &kernel, request)?;

        let probe = match stack.calibrate()? {
            Err(reason) if options.subtract_probe => return Err(StackError::Uncalibrated(reason)),
            probe => probe,
        };
        let interrupts = Self::on(Rc::new(stack), host, &kernel, probe, options)?;
        interrupts.stack.start_cpus()?;
        Ok(interrupts)
    }

    /// Measures on a stack that sums by handler as `options` need, and starts later.
    pub(super) fn on(
        stack: Rc<ContextStack>,
        host: &Host,
        kernel: &KernelBtf,
        probe: Calibration,
        options: IrqOptions,
    ) -> Result<Self, StackError> {
        let stall_gap_ns = StallLog::gap_ns(probe.as_ref().ok());
        let subtracted = probe.as_ref().ok().filter(|_| options.subtract_probe);
        stack.probes().memory().tune(stall_gap_ns, subtracted.map_or(0, |cost| cost.inside_ns));
        if stack.times_nmis() {
            reserve_nmi_slots(&stack)?;
        }
        Ok(Self {
            stall_log: options.stall_ns().map(|limit_ns| StallLog::new(limit_ns, stall_gap_ns)),
            options,
            host: host.clone(),
            stack,
            names: Names::default(),
            probe,
            traces_senders: !vector::sender_hooks(kernel).is_empty(),
            affinities: BTreeMap::new(),
            vms: BTreeMap::new(),
            latest: Rc::default(),
            shown: Rc::default(),
            freed: Freed::default(),
            refreshed: Instant::now(),
        })
    }

    /// What the hooks cost for each run, if that could be measured.
    pub fn probe_cost(&self) -> Option<&ProbeCost> {
        self.probe.as_ref().ok()
    }

    /// Reads the sums, and returns the view of each CPU that they go with.
    fn refresh(&mut self) -> Result<Vec<CpuView>, StackError> {
        let (mut sums, views) =
            sums::read(&self.stack, &self.latest, &self.freed, self.options.by_cause)?;
        self.names.learn(
            self.stack.probes().names(),
            sums.keys().flat_map(|key| [key.handler, key.cause]),
        )?;
        for pid in sums.keys().filter_map(|key| Task::of(&key.victim)?.pid) {
            let name = || {
                self.host
                    .vm_name(pid)
                    .filter(|_| self.host.holds_vm(pid, EARLY_DESCRIPTORS) == Some(true))
            };
            self.vms.entry(pid).or_insert_with(name);
        }
        // Whatever it frees before it fails is no longer in the kernel, so the sums must be kept.
        let made_room = self.freed.make_room(self.stack.probes(), &mut sums);
        (self.latest, self.refreshed) = (Rc::new(sums), Instant::now());
        made_room?;
        Ok(views)
    }

    fn expected_softirqs(&self) -> ExpectedRuns {
        if self.options.selector.matches_softirqs() {
            audit::expected_runs(&self.host, &self.stack)
        } else {
            ExpectedRuns::new()
        }
    }

    fn collect_stalls(&mut self) -> Result<(), StackError> {
        match &mut self.stall_log {
            Some(log) => log.collect(self.stack.probes(), &mut self.names, &self.options.selector),
            None => Ok(()),
        }
    }

    fn read_affinities(&mut self) {
        let devices = self.latest.keys().filter_map(|key| self.names.handler(&key.handler)?.irq);
        let irqs: std::collections::BTreeSet<u32> = devices.collect();
        self.affinities
            .extend(irqs.into_iter().filter_map(|irq| Some((irq, self.host.irq_affinity(irq)?))));
    }

    /// Takes a snapshot, with the stack's `health` if another measurement has just read that.
    pub(super) fn read(&mut self, health: Option<Health>) -> Result<IrqSnapshot, StackError> {
        let expected_before = self.expected_softirqs();
        let at_ns = self.stack.clock().now_ns();
        let views = self.refresh()?;
        let expected_after = self.expected_softirqs();
        self.collect_stalls()?;
        let stalls = match &mut self.stall_log {
            Some(log) => {
                log.take(&views, self.stack.probes(), &mut self.names, &self.options.selector)?
            }
            None => Stalls::default(),
        };
        let health = health.map_or_else(|| self.stack.health(&views), Ok)?;
        self.names.forget(self.freed.forget(&self.shown, Rc::make_mut(&mut self.latest)));
        self.shown = Rc::clone(&self.latest);
        self.read_affinities();
        let states = views
            .iter()
            .map(|view| (view.cpu.stack.cpu, self.stack.counter_states(&view.cpu.stack)));
        Ok(IrqSnapshot {
            at_ns,
            sums: Rc::clone(&self.latest),
            freed_slots: self.freed.count(),
            counter_states: states.collect(),
            health,
            audit: Audit::new(&expected_before, &self.latest, &expected_after),
            stalls,
        })
    }
}

impl IrqSnapshot {
    /// How many softirqs the kernel has counted since `earlier`, and certainly ran no hook for.
    pub(super) fn unseen_runs_since(&self, earlier: &Self) -> u64 {
        self.audit.missing_since(&earlier.audit).values().sum()
    }
}

impl Measurement for IrqMeasurement {
    type Snapshot = IrqSnapshot;
    type Error = StackError;

    fn snapshot(&mut self) -> Result<IrqSnapshot, StackError> {
        self.read(None)
    }

    fn report(&self, earlier: &IrqSnapshot, later: &IrqSnapshot) -> Report {
        self.describe(earlier, later, self.options.by_cpu)
    }

    fn maintain(&mut self) -> Result<(), StackError> {
        self.stack.start_cpus()?;
        if self.refreshed.elapsed() > REFRESH {
            self.refresh()?;
        }
        self.collect_stalls()
    }
}

/// A selected handler needs the hooks of all that can interrupt it, and no others.
fn hooks(options: &IrqOptions, host: &Host, kernel: &KernelBtf) -> Vec<Hook> {
    let follows_tasks = options.by_victim || options.by_cause || options.slower_than.is_some();
    let threads = follows_tasks || options.selector.may_match_devices();
    let softirqs = threads || options.selector.matches_softirqs();

    let mut hooks: Vec<Hook> = hardirq::HOOKS.into_iter().chain(vector::hooks(kernel)).collect();
    if softirqs {
        hooks.extend(softirq::HOOKS);
    }
    if threads || (softirqs && host.is_preempt_rt()) {
        hooks.push(task::SWITCH_HOOK);
    }
    if options.by_cause || options.slower_than.is_some() {
        hooks.push(softirq::RAISE_HOOK);
    }
    if options.by_cause {
        hooks
            .extend(Some(softirq::POLL_HOOK).filter(|hook| kernel.has_tracepoint(hook.tracepoint)));
        hooks.extend(vector::sender_hooks(kernel));
    }
    hooks
}

fn reserve_nmi_slots(stack: &ContextStack) -> Result<(), StackError> {
    let handler =
        Actor { kind: ActorKind::Vector as u32, number: Vector::Nmi as u32, ..Actor::default() };
    for cpu in stack.eligible_cpus().iter() {
        stack.probes().reserve_slot(&abi::Key {
            cpu: cpu.into(),
            handler,
            ..abi::Key::default()
        })?;
    }
    Ok(())
}
