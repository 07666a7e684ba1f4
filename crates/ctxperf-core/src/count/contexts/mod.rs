//! `stat --by context`: each CPU's time and counters, split between the contexts that used them.

mod report;

use std::collections::BTreeMap;

use ctxperf_kernel::bpf::abi::{self, LEVELS, MAX_CGROUPS, Reading, TENANTS};
use ctxperf_kernel::bpf::{CpuView, Hook, KernelBtf};

use super::Measurement;
use super::stack::{
    ContextStack, CounterStates, Health, Request, StackError, add_reading, open_shares,
};
use crate::context::{hardirq, softirq, task, vector};
use crate::event::PerCpuEvents;
use crate::host::Host;
use crate::model::{CpuSet, Report};

/// CPUs are read one after another. If we lose our own CPU meanwhile, they are read again.
const SPREAD_NS_PER_CPU: u64 = 50_000;
const READ_ATTEMPTS: u32 = 8;

/// Whose time is split.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Subject {
    /// All that the CPUs do.
    Cpus,
    /// A paused command from its exec on, with its children.
    Command(u32),
    /// Processes, with the children they have from now on.
    Processes(Vec<u32>),
    /// Threads, likewise.
    Threads(Vec<u32>),
    /// The tasks in and below the cgroup v2 directories with these ids.
    Cgroups(Vec<u64>),
}

/// What to measure, and how to split it into rows.
#[derive(Debug, Clone)]
pub struct ContextOptions {
    /// Whose time is split.
    pub subject: Subject,
    /// The heading for people.
    pub title: String,
    /// The CPUs to measure; `None` is all.
    pub cpus: Option<CpuSet>,
    /// Rows for each CPU.
    pub by_cpu: bool,
}

/// A running measurement of contexts.
#[derive(Debug)]
pub struct ContextMeasurement {
    options: ContextOptions,
    stack: ContextStack,
    /// What each CPU had booked when hotplug last emptied its stack.
    carried: BTreeMap<u32, Books>,
}

/// What each level used while each kind of task had the CPU.
type Books = [[Reading; LEVELS]; TENANTS];

/// The totals since the start.
#[derive(Debug)]
pub struct ContextSnapshot {
    at_ns: u64,
    cpus: BTreeMap<u32, (Books, CounterStates)>,
    health: Health,
}

impl ContextMeasurement {
    /// Attaches the hooks, and starts measuring.
    pub fn start(
        host: &Host,
        events: PerCpuEvents,
        options: ContextOptions,
    ) -> Result<Self, StackError> {
        let kernel = KernelBtf::read()?;
        let mut config = abi::Config { by_context: 1, ..abi::Config::default() };
        let mut hooks: Vec<Hook> =
            [&hardirq::HOOKS[..], &softirq::HOOKS, &vector::hooks(&kernel), &[task::SWITCH_HOOK]]
                .concat();
        let mut targets: Vec<u32> = Vec::new();
        let target = match &options.subject {
            Subject::Cpus => abi::Target::None,
            Subject::Command(pid) => {
                config.awaited_pid = *pid;
                hooks.extend([task::FORK_HOOK, task::EXEC_HOOK]);
                abi::Target::Processes
            }
            subject @ (Subject::Processes(ids) | Subject::Threads(ids)) => {
                targets.clone_from(ids);
                hooks.push(task::FORK_HOOK);
                if matches!(subject, Subject::Threads(_)) {
                    abi::Target::Threads
                } else {
                    abi::Target::Processes
                }
            }
            Subject::Cgroups(ids) => {
                let too_many = || {
                    StackError::TooMuch(format!(
                        "--by context follows at most {MAX_CGROUPS} cgroups; name their parent instead"
                    ))
                };
                config.cgroups.get_mut(..ids.len()).ok_or_else(too_many)?.copy_from_slice(ids);
                config.cgroup_count = ids.len() as u32;
                abi::Target::Cgroups
            }
        };
        config.target = target as u32;
        let request = Request {
            config,
            hooks,
            events,
            cpus: options.cpus.clone(),
            targets,
            calibrates: false,
        };
        let mut stack = ContextStack::attach(host, &kernel, request)?;
        stack.start_cpus()?;
        Ok(Self { options, stack, carried: BTreeMap::new() })
    }

    /// A view of each CPU, as close in time as can be had, and the mean of their instants.
    fn views(&mut self) -> Result<(Vec<CpuView>, u64), StackError> {
        let cpus = self.stack.cpus();
        let mut attempts = 0;
        loop {
            let views: Vec<CpuView> =
                cpus.iter().map(|cpu| self.stack.fresh_view(cpu)).collect::<Result<_, _>>()?;
            let running = views.iter().filter(|view| view.cpu.stack.enabled != 0);
            let instants: Vec<u64> = running.map(|view| self.stack.instant_of(view).ns).collect();
            let (Some(first), Some(last)) = (instants.iter().min(), instants.iter().max()) else {
                return Ok((views, self.stack.clock().now_ns()));
            };
            attempts += 1;
            let count = instants.len() as u64;
            if last - first <= SPREAD_NS_PER_CPU * count || attempts == READ_ATTEMPTS {
                return Ok((
                    views,
                    first + instants.iter().map(|instant| instant - first).sum::<u64>() / count,
                ));
            }
        }
    }

    /// A CPU's books, with its open frames and all that hotplug has made it forget.
    fn books_of(&self, view: &CpuView) -> Books {
        let stack = &view.cpu.stack;
        let mut books = self.carried.get(&stack.cpu).copied().unwrap_or_default();
        for (carried, booked) in books.as_flattened_mut().iter_mut().zip(stack.books.as_flattened())
        {
            add_reading(carried, booked);
        }
        if let Some(current) = books.get_mut(stack.tenant as usize) {
            for (level, _, own) in open_shares(stack, &self.stack.instant_of(view)) {
                add_reading(&mut current[level as usize], &own);
            }
        }
        books
    }
}

impl Measurement for ContextMeasurement {
    type Snapshot = ContextSnapshot;
    type Error = StackError;

    fn snapshot(&mut self) -> Result<ContextSnapshot, StackError> {
        let (views, at_ns) = self.views()?;
        let cpus = views.iter().map(|view| {
            (view.cpu.stack.cpu, (self.books_of(view), self.stack.counter_states(&view.cpu.stack)))
        });
        Ok(ContextSnapshot { at_ns, cpus: cpus.collect(), health: self.stack.health(&views)? })
    }

    fn report(&self, earlier: &ContextSnapshot, later: &ContextSnapshot) -> Report {
        self.describe(earlier, later)
    }

    fn maintain(&mut self) -> Result<(), StackError> {
        for emptied in self.stack.start_cpus()? {
            self.carried.insert(emptied.cpu.stack.cpu, self.books_of(&emptied));
        }
        Ok(())
    }
}
