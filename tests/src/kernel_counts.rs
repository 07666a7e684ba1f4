//! The kernel's own counts of interrupts, read without any code of the product.

use std::collections::BTreeMap;
use std::fs;

/// The rows of `/proc/interrupts` and `/proc/softirqs` at one moment.
#[derive(Debug)]
pub struct KernelCounts(BTreeMap<String, (u64, String)>);

impl KernelCounts {
    /// The sums over all CPUs.
    pub fn now() -> Self {
        Self::read(|_| true)
    }

    /// The counts of one CPU.
    pub fn on_cpu(cpu: u32) -> Self {
        Self::read(|heading| heading == format!("CPU{cpu}"))
    }

    fn read(wanted: impl Fn(&str) -> bool) -> Self {
        let mut rows: BTreeMap<String, (u64, String)> = BTreeMap::new();
        for path in ["/proc/interrupts", "/proc/softirqs"] {
            let text = fs::read_to_string(path).expect("/proc is mounted");
            let headings = text.lines().next().unwrap_or_default();
            for (label, rest) in text.lines().filter_map(|line| line.split_once(':')) {
                let mut words = rest.split_whitespace();
                let cells = headings
                    .split_whitespace()
                    .zip(words.by_ref())
                    .filter(|(heading, _)| wanted(heading));
                // POWER has two rows called LOC.
                let (total, description) = rows.entry(label.trim().to_owned()).or_default();
                *total += cells.filter_map(|(_, count)| count.parse::<u64>().ok()).sum::<u64>();
                *description = words.collect::<Vec<_>>().join(" ");
            }
        }
        Self(rows)
    }

    /// How far a row, such as `24`, `LOC` or `NET_RX`, rose since `earlier`.
    pub fn since(&self, earlier: &Self, label: &str) -> u64 {
        let total = |counts: &Self| counts.0.get(label).map_or(0, |&(total, _)| total);
        total(self) - total(earlier)
    }

    /// Each row's label, and the words after its counts.
    pub fn rows(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(label, (_, words))| (label.as_str(), words.as_str()))
    }
}
