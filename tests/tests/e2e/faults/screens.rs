//! What `top` has counted, as its tabs show it.

use ctxperf_tests::Terminal;

use crate::top::count;

/// The first may have been read before the key came, and a change may be seen in two parts.
const CHANGES_UNTIL_FRESH: usize = 4;

#[derive(Debug)]
pub struct Screens {
    pub interrupts: String,
    pub counters: String,
    pub notes: String,
}

impl Screens {
    /// They hold all that has happened so far.
    pub fn anew(terminal: &Terminal) -> Self {
        // Each text is on the last line that differs from the screen before.
        let show = |key, text| {
            terminal.press(key);
            terminal.await_text(text)
        };
        let interrupts = || show("1", "TOTAL is the runs");
        let counters = || show("5", "counts for all CPUs");
        counters();
        let all_runs = |screen: &str| count(screen, " all ", "TOTAL");
        let mut seen = all_runs(&interrupts());
        for _ in 0..CHANGES_UNTIL_FRESH {
            seen = terminal.await_some(|it| Some(all_runs(it)).filter(|&runs| runs != seen));
        }
        // Or a screen could hold half of the next.
        show("p", "PAUSED");
        Self { counters: counters(), interrupts: interrupts(), notes: show("n", "Esc back") }
    }
}
