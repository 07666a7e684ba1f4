//! Making room in the kernel's tables, which would otherwise fill as devices come and go and IRQs
//! move between CPUs.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use ctxperf_kernel::bpf::abi::{Actor, Key};
use ctxperf_kernel::bpf::{BpfError, Capacities, Probes};

use super::sums::{Activity, Sum, Sums};

/// A table is crowded beyond this many quarters. The rest is for those who come between readings.
const CROWDED_QUARTERS: usize = 3;

/// The slots that were freed.
#[derive(Debug, Default)]
pub(super) struct Freed {
    sums: Sums,
    count: u64,
}

impl Freed {
    /// What they held, until that is forgotten.
    pub(super) fn sums(&self) -> &Sums {
        &self.sums
    }

    /// How many there were since the start.
    pub(super) fn count(&self) -> u64 {
        self.count
    }

    /// Frees some idle slots and their handlers' names, if a table is crowded. `sums` were just
    /// read, and the names in them learnt.
    pub(super) fn make_room(&mut self, probes: &Probes, sums: &mut Sums) -> Result<(), BpfError> {
        let mut handlers = BTreeSet::new();
        for (key, activity) in to_free(sums, probes.capacities()) {
            if probes.free_slot(&key, activity.charges)? {
                self.keep(key, sums);
                handlers.insert(key.handler);
            }
        }
        if !handlers.is_empty() {
            for (key, _) in with_slots(sums) {
                handlers.remove(&key.handler);
            }
            handlers.iter().for_each(|handler| probes.names().free(handler));
        }
        Ok(())
    }

    fn keep(&mut self, key: Key, sums: &mut Sums) {
        let sum = sums.entry(key).or_default();
        sum.activity = None;
        self.sums.insert(key, sum.clone());
        self.count += 1;
    }

    /// Takes out of a snapshot's `sums` what has had no slot since the snapshot `before`. Returns
    /// the handlers of which nothing is left.
    ///
    /// One that ran just as its name was freed has a new slot by now, and so keeps that name.
    pub(super) fn forget(&mut self, before: &Sums, sums: &mut Sums) -> BTreeSet<Actor> {
        let mut handlers = BTreeSet::new();
        self.sums.retain(|key, freed| {
            let is_as_freed = |sum: &Sum| {
                sum.activity.is_none() && (sum.runs, sum.own) == (freed.runs, freed.own)
            };
            let is_spent =
                [before.get(key), sums.get(key)].iter().all(|it| it.is_some_and(is_as_freed));
            if is_spent {
                sums.remove(key);
                handlers.insert(key.handler);
            }
            !is_spent
        });
        if !handlers.is_empty() {
            for actor in sums.keys().flat_map(|key| [&key.handler, &key.cause]) {
                handlers.remove(actor);
            }
        }
        handlers
    }
}

fn with_slots(sums: &Sums) -> impl Iterator<Item = (Key, Activity)> {
    sums.iter().filter_map(|(key, sum)| Some((*key, sum.activity?)))
}

/// Of the devices' idle slots, the half that has been so for longest; none while there is room.
fn to_free(sums: &Sums, capacities: Capacities) -> Vec<(Key, Activity)> {
    let slots = || with_slots(sums).filter(|(key, _)| key.is_in_handlers());
    let of_devices = || slots().filter(|(key, _)| key.handler.is_device());
    let names: BTreeSet<Actor> = of_devices().map(|(key, _)| key.handler).collect();
    let is_crowded = |used: usize, capacity: u32| used * 4 > capacity as usize * CROWDED_QUARTERS;
    if !is_crowded(slots().count(), capacities.handlers)
        && !is_crowded(names.len(), capacities.names)
    {
        return Vec::new();
    }
    let mut idle: Vec<_> = of_devices().filter(|(_, it)| it.idle_readings > 0).collect();
    idle.sort_by_key(|(_, activity)| Reverse(activity.idle_readings));
    idle.truncate(idle.len().div_ceil(2));
    idle
}

#[cfg(test)]
mod tests {
    use ctxperf_kernel::bpf::abi::{ActorKind, Slot};

    use super::*;

    fn key(kind: ActorKind, number: u32) -> Key {
        Key { handler: Actor { kind: kind as u32, number, ..Actor::default() }, ..Key::default() }
    }

    /// So many runs of 5 ns each.
    fn slot(runs: u32) -> Slot {
        let mut slot = Slot { runs: runs.into(), max_ns: 5, ..Slot::default() };
        (slot.charges_begun, slot.own.ns, slot.histogram[5]) = (slot.runs, slot.runs * 5, runs);
        slot
    }

    #[test]
    fn only_a_crowded_table_loses_slots_and_only_those_of_devices_that_are_longest_idle() {
        let idle = |idle_readings| Sum {
            activity: Some(Activity { charges: 1, idle_readings }),
            ..Sum::default()
        };
        let devices = (0..5).map(|irq| (key(ActorKind::Hardirq, irq), idle(irq)));
        let sums: Sums = devices.chain([(key(ActorKind::Vector, 15), idle(99))]).collect();
        let freed = |handlers, names| -> Vec<u32> {
            let capacities = Capacities { handlers, names, details: 0, sleepers: 0 };
            to_free(&sums, capacities).iter().map(|(key, _)| key.handler.number).collect()
        };
        assert_eq!([freed(8, 7), freed(7, 7), freed(8, 6)], [vec![], vec![4, 3], vec![4, 3]]);
    }

    #[test]
    fn a_handler_that_returns_counts_on_from_what_was_freed() {
        let (key, mut freed) = (key(ActorKind::Hardirq, 24), Freed::default());
        let mut sums: Sums = [(key, Sum::of(&slot(7), None, None))].into();
        freed.keep(key, &mut sums);
        for runs in [2, 3] {
            let sum = Sum::of(&slot(runs), sums.get(&key), freed.sums().get(&key));
            assert_eq!(
                Sum { activity: None, ..sum.clone() },
                Sum { activity: None, ..Sum::of(&slot(7 + runs), None, None) }
            );
            sums.insert(key, sum);
        }
        assert!(freed.forget(&sums.clone(), &mut sums).is_empty());
    }

    #[test]
    fn what_was_freed_is_forgotten_once_a_snapshot_has_had_it() {
        let (key, mut freed) = (key(ActorKind::Thread, 24), Freed::default());
        let mut sums: Sums = [(key, Sum::of(&slot(7), None, None))].into();
        freed.keep(key, &mut sums);
        assert!(freed.forget(&Sums::new(), &mut sums).is_empty());
        assert_eq!(freed.forget(&sums.clone(), &mut sums), [key.handler].into());
        assert!(sums.is_empty() && freed.sums().is_empty());
    }
}
