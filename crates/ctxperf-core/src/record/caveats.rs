//! The notes of a summary: what the recording lacks, why, and what to do about it.

use super::facility::Facility;
use super::ledger::Loss;
use super::summary::{Row, Summary, end_bytes};
use crate::model::{CpuSet, Note, grouped, size_text};

impl Summary<'_> {
    pub(super) fn caveats(&self, rows: &[Row<'_>]) -> Vec<Note> {
        let mut notes: Vec<Note> =
            self.overflow_note().into_iter().chain(self.setbacks()).collect();
        let ledger = self.ledger;
        let counted = [
            (
                "dropped_by_hardware",
                self.tally().dropped,
                "samples were dropped by the PMU itself, and count as lost; lower the rate",
            ),
            (
                "task_records_lost",
                ledger.lost_task_records,
                "records of tasks and mappings were lost, so some samples may lack names and symbols",
            ),
            (
                "context_changes_lost",
                ledger.lost_changes,
                "changes of context were lost; the context is unknown from each loss to the next change",
            ),
            (
                "context_unknown",
                self.tally().unplaced,
                "samples count as filtered because their context was unknown after a loss",
            ),
            ("stray_samples", ledger.strays, "samples named no event of ours, and are left out"),
        ];
        for (code, count, what) in counted.into_iter().filter(|&(_, count, _)| count > 0) {
            notes.push(Note::new(code, format!("{} {what}", number(count))));
        }
        if !self.plan.counts_loss && !matches!(ledger.overflow, Loss::Exactly(_)) {
            let message = "this kernel cannot count loss exactly, so `lost` is a lower bound, and \
                           null where other records shared in it; Linux 6.0 can";
            notes.push(Note::new("loss_is_lower_bound", message));
        }
        notes.extend(rows.iter().flat_map(|row| self.notes_on(row)));
        notes
    }

    fn overflow_note(&self) -> Option<Note> {
        let lost = self.ledger.overflow.count().unwrap_or(self.ledger.told_lost);
        let most = self
            .sample_channels()
            .map(|it| it.sizes.policy.most_bytes)
            .max()
            .filter(|_| lost > 0)?;
        let has_grown = self.sample_channels().any(|it| end_bytes(it) > it.sizes.start);
        let was_full = self.sample_channels().any(|it| it.gauges.was_full());
        let why = if let Some(bytes) = self.full_queue_bytes {
            format!(
                "the output fell {} behind; write to a faster disk, or try -z",
                size_text(bytes)
            )
        } else if !was_full {
            "no ring was full, so the kernel dropped them for reasons of its own; lower the rate"
                .to_owned()
        } else if self.sample_channels().any(|it| it.gauges.was_full() && end_bytes(it) >= most) {
            format!("rings were full, and may not grow beyond {}; raise --buffer", size_text(most))
        } else if !has_grown && self.plan.options.tolerated_loss > 0.0 {
            "that is within --tolerate-loss".to_owned()
        } else {
            let largest = self.sample_channels().map(end_bytes).max().unwrap_or(most);
            let priority = if self.has_real_time_readers || !self.plan.options.raises_priority {
                ""
            } else {
                ", or run with CAP_SYS_NICE so that the reader comes first"
            };
            let (largest, most) = (flag_text(largest.max(most / 8)), flag_text(most));
            format!(
                "rings filled before they could grow; start them larger with --buffer {largest},{most}{priority}"
            )
        };
        Some(Note::new("samples_lost", format!("{} samples were lost: {why}", number(lost))))
    }

    fn setbacks(&self) -> Vec<Note> {
        let mut kinds: Vec<_> =
            self.channels.iter().filter_map(|channel| channel.setback()).collect();
        kinds.dedup();
        let note = |kind| {
            let affected = self.channels.iter().filter(|channel| channel.setback() == Some(kind));
            kind.note(affected.map(|channel| channel.cpu).collect::<CpuSet>())
        };
        let mut notes: Vec<Note> = kinds.into_iter().map(note).collect();
        notes.sort_by(|one, other| one.message.cmp(&other.message));
        notes.dedup();
        notes
    }

    fn notes_on(&self, row: &Row<'_>) -> Vec<Note> {
        let Some(tally) = row.tally() else { return Vec::new() };
        let mut notes = Vec::new();
        let mut note =
            |code, what: &str| notes.push(Note::new(code, format!("{} {what}", row.name)));
        if tally.throttles > 0 {
            let what = format!(
                "was throttled {} times, and took no samples for the rest of each of those ticks; \
                 lower its rate, or raise kernel.perf_event_max_sample_rate",
                number(tally.throttles)
            );
            note("throttled", &what);
        }
        if row.unsampled() > 0 {
            let what = format!(
                "happened {} more times, for which the kernel took no sample and counted no loss",
                number(row.unsampled())
            );
            note("unsampled", &what);
        }
        if row.streams.iter().any(|(stream, _)| stream.facility.keeps_own_buffer()) {
            let what = "is buffered by hardware that drops samples without telling, so its loss is \
                        unknown; idle time also lowers the share of expected samples";
            note("loss_unknown", what);
        }
        if self.plan.options.follows_contexts()
            && row.streams.iter().any(|it| !it.0.facility.sees_hardirqs())
        {
            let what = "cannot see into hardirqs, whose time goes to the code that runs after them; \
                        for those, sample a tracepoint, or cycles where its interrupt is an NMI";
            note("blind_to_hardirqs", what);
        }
        if row.streams.iter().any(|(_, account)| account.readout.has_failed) {
            note(
                "no_free_counter",
                "is pinned, and stopped on a CPU that had no free counter for it",
            );
        }
        // On a hybrid CPU, a task's events are also enabled while it runs on the other kind of core.
        if let [(stream, account)] = row.streams[..]
            && matches!(stream.facility, Facility::Overflow { .. })
            && let Some(share) = account.multiplexed_share()
        {
            let what = format!(
                "shared its counter, and was sampled for only {:.0}% of the time; sample fewer events",
                (share * 100.0).floor()
            );
            note("multiplexed", &what);
        }
        notes
    }
}

fn number(count: u64) -> String {
    grouped(&count.to_string())
}

/// A power of two as `--buffer` takes it.
fn flag_text(bytes: u64) -> String {
    size_text(bytes).replace(' ', "").replace("iB", "")
}
