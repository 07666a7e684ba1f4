//! Interrupts that the kernel counts but offers no hook for.

use std::collections::BTreeMap;

use crate::context::vector;
use crate::host::Host;
use crate::model::{CpuSet, Note};

/// Past this many cells, the kernel takes longer to print `/proc/interrupts` than the note is worth.
const MOST_CELLS: usize = 100_000;

/// Their counts since boot, by description and CPU.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(super) struct Unhooked {
    counts: BTreeMap<(String, u32), u64>,
    skipped: bool,
}

impl Unhooked {
    pub fn read(host: &Host, cpus: &CpuSet, times_nmis: bool) -> Self {
        let cells = host.irq_numbers().len() * host.online_cpus().map_or(0, |online| online.len());
        if cells > MOST_CELLS {
            return Self { skipped: true, ..Self::default() };
        }
        // On x86, performance monitoring interrupts are NMIs.
        let is_unhooked = |label: &str| {
            vector::UNHOOKED_LABELS.contains(&label)
                || (!times_nmis && ["NMI", "PMI"].contains(&label))
        };
        let table = host.interrupts().unwrap_or_default();
        let cpus = cpus.intersection(&table.cpus);
        let counts = table.rows.iter().filter(|row| is_unhooked(&row.label)).flat_map(|row| {
            cpus.iter().map(|cpu| {
                ((format!("{} ({})", row.label, row.description), cpu), row.count_on(cpu))
            })
        });
        Self { counts: counts.collect(), skipped: false }
    }

    pub fn note_since(&self, earlier: &Self) -> Option<Note> {
        if self.skipped {
            let message = "/proc/interrupts is too large here to check for interrupts that have no hook, such as a hypervisor's";
            return Some(Note::new("unhooked_unchecked", message));
        }
        let mut totals: BTreeMap<&str, u64> = BTreeMap::new();
        for (key, count) in &self.counts {
            let before = earlier.counts.get(key);
            *totals.entry(&key.0).or_default() +=
                before.map_or(0, |before| count.saturating_sub(*before));
        }
        let seen: Vec<String> = totals
            .iter()
            .filter(|&(_, &count)| count > 0)
            .map(|(name, count)| format!("{count} {name}"))
            .collect();
        let message = format!(
            "the kernel has no hook for these, so their time is inside whatever they interrupted: {}",
            seen.join(", ")
        );
        (!seen.is_empty()).then(|| Note::new("unhooked_interrupts", message))
    }
}
