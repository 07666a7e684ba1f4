//! The tables of sums by handler. `bpf/slots.h` fills them.

use std::time::Instant;

use libbpf_rs::MapCore;

use super::abi::{Actor, ActorKind, Key, SOFTIRQS, Slot};
use super::cpu_memory::PATIENCE;
use super::error::During;
use super::load::COPY_SLOTS;
use super::{BpfError, Probes, typed_map};

impl Key {
    /// Whether its slot is in the table of handlers, and not among the softirqs or the details.
    pub fn is_in_handlers(&self) -> bool {
        !self.is_detail() && !self.is_of_softirq()
    }

    fn of_softirq_entry(index: u32) -> Self {
        let (kind, number) = (ActorKind::Softirq as u32, index % SOFTIRQS);
        let handler = Actor { kind, number, ..Actor::default() };
        Self { cpu: (index / SOFTIRQS).into(), handler, ..Self::default() }
    }

    fn is_detail(&self) -> bool {
        self.victim.kind() != ActorKind::None || self.cause.kind() != ActorKind::None
    }

    fn is_of_softirq(&self) -> bool {
        self.handler.kind() == ActorKind::Softirq && self.handler.number < SOFTIRQS
    }
}

impl Probes {
    /// Creates the slot of a CPU and handler, for a hook that cannot claim one itself.
    pub fn reserve_slot(&self, key: &Key) -> Result<(), BpfError> {
        typed_map::update(&self.map("handlers")?, key, &Slot::default()).during("reserve a slot")
    }

    /// Visits a whole copy of every slot in use.
    pub fn for_each_slot(&self, mut visit: impl FnMut(Key, &Slot)) -> Result<(), BpfError> {
        let mut keys: Vec<Key> = Vec::new();
        for table in ["handlers", "details"] {
            keys.extend(typed_map::keys::<Key>(&self.map(table)?).during("list the sums")?);
        }
        keys.extend((0..self.map("softirqs")?.max_entries()).map(Key::of_softirq_entry));
        let mut torn: Vec<Key> = Vec::new();
        self.visit_slots(&keys, |key, slot| match slot.is_whole() {
            true if slot.charges_begun == 0 && !key.is_detail() && key.is_of_softirq() => {}
            true => visit(key, slot),
            false => torn.push(key),
        })?;
        for key in torn {
            if let Some(slot) = self.slot(&key)? {
                visit(key, &slot);
            }
        }
        Ok(())
    }

    /// Reads one slot.
    pub fn slot(&self, key: &Key) -> Result<Option<Slot>, BpfError> {
        let started = Instant::now();
        loop {
            let mut slot: Option<Slot> = None;
            self.visit_slots(&[*key], |_, copy| slot = Some(*copy))?;
            if slot.as_ref().is_none_or(Slot::is_whole) || started.elapsed() > PATIENCE {
                return Ok(slot);
            }
            std::thread::yield_now();
        }
    }

    fn visit_slots(&self, keys: &[Key], visit: impl FnMut(Key, &Slot)) -> Result<(), BpfError> {
        let copy = |count: u64| self.run(COPY_SLOTS, None, &[count]).map(drop);
        self.slot_copies.borrow_mut().visit(keys, copy, visit)
    }

    /// Frees a slot in the table of handlers if it has had exactly so many `charges`, and returns
    /// whether it did. A charge between the look and the freeing is lost.
    pub fn free_slot(&self, key: &Key, charges: u64) -> Result<bool, BpfError> {
        let table = self.map("handlers")?;
        let is_unchanged = self.slot(key)?.is_some_and(|slot| slot.charges_begun == charges);
        Ok(is_unchanged && typed_map::delete(&table, key).is_ok())
    }
}
