//! Reading the kernel's table of sums, together with the runs that have not ended.

use std::collections::BTreeMap;

use ctxperf_kernel::bpf::CpuView;
use ctxperf_kernel::bpf::abi::{ActorKind, Frame, Key, Level, Reading, Slot, Tally};

use super::freed::Freed;
use crate::context::softirq;
use crate::count::stack::{ContextStack, StackError, add_reading, open_shares};
use crate::model::Histogram;

/// A shorter run is left to the interval in which it ends, whole, with its count.
const LONG_RUN_NS: u64 = 1_000_000;

/// The sums of each CPU, handler, victim and cause since the start.
pub(super) type Sums = BTreeMap<Key, Sum>;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(super) struct Sum {
    pub runs: u64,
    pub unhandled: u64,
    pub max_ns: u64,
    pub own: Reading,
    pub histogram: Histogram,
    /// `None` while the key has no slot in the kernel.
    pub activity: Option<Activity>,
}

/// How lately a slot was used.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Activity {
    pub charges: u64,
    /// How many readings in a row have found it unchanged.
    pub idle_readings: u32,
}

impl Sum {
    /// What a slot holds, on top of what its key had in slots that were `freed`.
    pub(super) fn of(slot: &Slot, earlier: Option<&Self>, freed: Option<&Self>) -> Self {
        let nothing = Self::default();
        let (earlier, charges) = (earlier.unwrap_or(&nothing), slot.charges_begun);
        let unchanged = earlier.activity.filter(|it| it.charges == charges);
        let idle_readings = unchanged.map_or(0, |it| it.idle_readings.saturating_add(1));
        let in_slot = |earlier_in_slot: &Histogram| Self {
            runs: slot.runs,
            unhandled: slot.unhandled,
            max_ns: slot.max_ns,
            own: slot.own,
            histogram: Histogram::widen(&slot.histogram, earlier_in_slot),
            activity: Some(Activity { charges, idle_readings }),
        };
        let Some(freed) = freed else { return in_slot(&earlier.histogram) };
        let mut sum = in_slot(&earlier.histogram.since(&freed.histogram));
        sum.runs += freed.runs;
        sum.unhandled += freed.unhandled;
        sum.max_ns = sum.max_ns.max(freed.max_ns);
        add_reading(&mut sum.own, &freed.own);
        sum.histogram.merge(&freed.histogram);
        sum
    }
}

/// Reads all sums, and returns them with the view of each CPU that they started from.
pub(super) fn read(
    stack: &ContextStack,
    earlier: &Sums,
    freed: &Freed,
    by_cause: bool,
) -> Result<(Sums, Vec<CpuView>), StackError> {
    let mut views: Vec<CpuView> = Vec::new();
    for cpu in stack.cpus().iter() {
        let view = stack.view(cpu);
        let is_long =
            |(_, frame): (Level, &Frame)| view.now_ns.saturating_sub(frame.start.ns) > LONG_RUN_NS;
        let needs_counters = view.cpu.stack.open_frames().any(is_long);
        if needs_counters {
            stack.refresh_counters(cpu)?;
        }
        views.push(if needs_counters { stack.view(cpu) } else { view });
    }

    let mut sums = freed.sums().clone();
    let sum_of = |key: &Key, slot: &Slot| Sum::of(slot, earlier.get(key), freed.sums().get(key));
    stack.probes().for_each_slot(|key, slot| {
        if key.handler.kind() != ActorKind::Calibration {
            sums.insert(key, sum_of(&key, slot));
        }
    })?;

    for view in views.iter().filter(|view| view.cpu.stack.enabled != 0) {
        for (level, frame, own) in open_shares(view) {
            // Whose queue `NET_RX` is serving shows only when it has finished with it.
            let undecided =
                by_cause && level == Level::Softirq && frame.key.handler.number == softirq::NET_RX;
            // With the table full, the run will be charged under another key than its own.
            let homeless = view.cpu.tallies[Tally::DetailDropped as usize] > 0
                && !sums.contains_key(&frame.key);
            let is_vcpu = frame.key.handler.kind() == ActorKind::None;
            if own.ns < LONG_RUN_NS || undecided || homeless || is_vcpu {
                continue;
            }
            // If it ended while the table was read, its slot may have been copied just too early.
            if stack.view(view.cpu.stack.cpu).cpu.stack.open_frames().any(|(_, open)| open == frame)
            {
                let sum = sums.entry(frame.key).or_default();
                add_reading(&mut sum.own, &own);
                sum.activity.iter_mut().for_each(|activity| activity.idle_readings = 0);
            } else if let Some(slot) = stack.probes().slot(&frame.key)? {
                sums.insert(frame.key, sum_of(&frame.key, &slot));
            }
        }
    }
    Ok((sums, views))
}
