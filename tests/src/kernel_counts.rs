//! The kernel's own counts of interrupts, read without any code of the product.

use std::collections::BTreeMap;
use std::fs;

/// The rows of `/proc/interrupts` and `/proc/softirqs` at one moment.
#[derive(Debug)]
pub struct KernelCounts(BTreeMap<String, (u64, String)>);

impl KernelCounts {
    /// Reads both files.
    pub fn now() -> Self {
        let mut rows = BTreeMap::new();
        for path in ["/proc/interrupts", "/proc/softirqs"] {
            let text = fs::read_to_string(path).expect("/proc is mounted");
            let cpus = text.lines().next().unwrap_or_default().split_whitespace().count();
            for (label, rest) in text.lines().filter_map(|line| line.split_once(':')) {
                let mut words = rest.split_whitespace();
                let total: u64 =
                    words.by_ref().take(cpus).filter_map(|word| word.parse::<u64>().ok()).sum();
                rows.insert(label.trim().to_owned(), (total, words.collect::<Vec<_>>().join(" ")));
            }
        }
        Self(rows)
    }

    /// How far a row, such as `24`, `LOC` or `NET_RX`, rose on all CPUs since `earlier`.
    pub fn since(&self, earlier: &Self, label: &str) -> u64 {
        let total = |counts: &Self| counts.0.get(label).map_or(0, |&(total, _)| total);
        total(self) - total(earlier)
    }

    /// Each row's label, and the words after its counts.
    pub fn rows(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(label, (_, words))| (label.as_str(), words.as_str()))
    }
}
