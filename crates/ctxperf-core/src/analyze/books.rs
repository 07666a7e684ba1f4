//! What a recording says of its events, of what they lost, and of what cannot be read.

use std::collections::BTreeMap;

use ctxperf_data::books::Books as OwnBooks;
use ctxperf_data::precision::PrecisionPlan;
use ctxperf_data::read::{Attr, Container, Ending, Own, Record};
use ctxperf_kernel::perf_event::abi;

use crate::event::Generic;
use crate::model::{Lost, Note, SampledEvent, grouped, size_text, text_from_bytes};

/// By the number in their record.
const TRACES: [&str; 7] = [
    "Intel PT",
    "Intel BTS",
    "CoreSight ETM",
    "Arm SPE",
    "s390 cpum_sf",
    "HiSilicon PTT",
    "VPA DTL",
];

/// Maps are by an id of an event, since in a pipe the events may not all be known yet.
#[derive(Debug, Default)]
pub(super) struct Books {
    pub ending: Ending,
    names: BTreeMap<u64, String>,
    throttles: BTreeMap<u64, u64>,
    own: BTreeMap<u64, OwnBooks>,
    plans: BTreeMap<u64, PrecisionPlan>,
    /// What the rings' own records tell of. They cannot tell whose the loss was.
    lost_in_rings: u64,
    /// The same by the event's position, as perf reads it from the kernel at the end.
    lost_by_event: BTreeMap<u32, u64>,
    /// What the hardware dropped, likewise.
    dropped: BTreeMap<u32, u64>,
    unknown: BTreeMap<u32, u64>,
    trace_kind: Option<u32>,
    trace_bytes: u64,
}

impl Books {
    pub(super) fn take(
        &mut self,
        record: &Record<'_>,
        kind: u32,
        event: Option<u32>,
        time: Option<u64>,
    ) {
        let add = |sum: &mut u64, more: u64| *sum = sum.saturating_add(more);
        match *record {
            Record::EventName { id, name } => drop(self.names.insert(id, text_from_bytes(name))),
            Record::Throttle { id } => *self.throttles.entry(id).or_default() += 1,
            Record::Lost(count) => add(&mut self.lost_in_rings, count),
            Record::LostSamples(count) => {
                let is_of_kernel = time.is_some_and(|time| time != 0 && time != u64::MAX);
                let sums = if is_of_kernel { &mut self.dropped } else { &mut self.lost_by_event };
                add(sums.entry(event.unwrap_or(0)).or_default(), count);
            }
            Record::TraceKind(kind) => self.trace_kind = Some(kind),
            Record::Trace(bytes) => add(&mut self.trace_bytes, bytes),
            Record::Unknown => *self.unknown.entry(kind).or_default() += 1,
            _ => {}
        }
    }

    pub(super) fn take_own(&mut self, record: Own<'_>) {
        match record {
            Own::Books { id, books } => drop(self.own.insert(id, books)),
            Own::Precision { id, plan } => drop(self.plans.insert(id, plan)),
            _ => {}
        }
    }

    /// Each event, without its samples.
    pub(super) fn events(&self, container: &Container<'_>) -> Vec<SampledEvent> {
        let attrs = container.events.attrs();
        let is_alone = attrs.iter().filter(|attr| !is_dummy(attr)).count() == 1;
        let describe = |(position, attr): (u32, &Attr)| SampledEvent {
            name: Generic::spelling(attr.kind, attr.config) + modifiers(attr),
            is_time: attr.is_clock(),
            precise_ip: attr.precise_ip,
            lost: self.loss_of(position, attr, is_alone, container),
            ..SampledEvent::default()
        };
        let mut events: Vec<SampledEvent> = (0..).zip(attrs).map(describe).collect();
        let mut update = |id: Option<u64>, position: usize, change: &dyn Fn(&mut SampledEvent)| {
            let found = id.map_or(Some(position as u32), |id| container.events.with_id(id));
            found.and_then(|it| events.get_mut(it as usize)).map(change);
        };
        for (position, named) in container.description.events.iter().enumerate() {
            update(named.id, position, &|it| it.name = text_from_bytes(&named.name));
        }
        for (&id, name) in &self.names {
            update(Some(id), 0, &|it| it.name.clone_from(name));
        }
        for (&id, count) in &self.throttles {
            update(Some(id), 0, &|it| it.throttles += count);
        }
        for (&id, books) in &self.own {
            update(Some(id), 0, &|it| {
                it.lost = Lost { count: books.lost, is_exact: books.lost_is_exact }
            });
        }
        for (&id, plan) in &self.plans {
            update(Some(id), 0, &|it| {
                it.mechanism = Some(plan.mechanism.clone());
                it.counter_choices = Some(plan.counters.clone()).filter(|it| !it.is_empty());
            });
        }
        events
    }

    fn loss_of(&self, event: u32, attr: &Attr, is_alone: bool, container: &Container<'_>) -> Lost {
        let of_event = |sums: &BTreeMap<u32, u64>| sums.get(&event).copied().unwrap_or(0);
        // perf asks the kernel at the end, unless it writes to a pipe.
        let is_exact = attr.counts_loss()
            && !attr.write_backward
            && !container.is_pipe
            && self.is_whole(container)
            && (self.lost_in_rings == 0 || !self.lost_by_event.is_empty());
        let in_rings = match self.lost_in_rings {
            _ if attr.write_backward => None,
            _ if is_exact || !self.lost_by_event.is_empty() => Some(of_event(&self.lost_by_event)),
            _ if is_dummy(attr) => Some(0),
            lost => (lost == 0 || is_alone).then_some(lost),
        };
        lost(in_rings.map(|it| it.saturating_add(of_event(&self.dropped))), is_exact)
    }

    /// That of all `events` together.
    pub(super) fn loss(&self, events: &[SampledEvent], container: &Container<'_>) -> Lost {
        let sampling = || {
            let all = events.iter().zip(container.events.attrs());
            all.filter(|(_, attr)| !is_dummy(attr)).map(|(event, _)| event.lost)
        };
        let sum = sampling().try_fold(0u64, |sum, lost| Some(sum.saturating_add(lost.count?)));
        let told =
            || self.dropped.values().fold(self.lost_in_rings, |sum, it| sum.saturating_add(*it));
        let is_exact = sum.is_some() && sampling().all(|lost| lost.is_exact);
        lost(sum.or((self.lost_in_rings > 0).then(told)), is_exact)
    }

    fn is_whole(&self, container: &Container<'_>) -> bool {
        !container.is_unfinished && !container.is_cut_short && self.ending.cut_at.is_none()
    }

    pub(super) fn notes(&self, container: &Container<'_>) -> Vec<Note> {
        let mut notes = Vec::new();
        let recorder = container.description.recorder.as_deref().unwrap_or_default();
        let is_ours = recorder.starts_with(b"ctxperf") || !self.plans.is_empty();
        let why = match self.ending.cut_at {
            _ if container.is_unfinished => Some("its recorder never finished it".to_owned()),
            Some(offset) => Some(format!("it is cut off in the record at offset {offset}")),
            None if container.is_cut_short => Some("it is shorter than its header says".to_owned()),
            None if is_ours && self.own.is_empty() => {
                Some("its recorder never finished it".to_owned())
            }
            None => None,
        };
        notes.extend(why.map(|why| {
            let message = format!(
                "the recording is truncated: {why}. All its whole records are read, but its last \
                 samples, its count of lost ones and its build ids may be missing"
            );
            Note::new("truncated", message)
        }));
        if let [first, ..] = container.description.damaged_sections[..] {
            let message = format!(
                "section {first} of the recording's description is damaged, so names or build ids may be missing"
            );
            notes.push(Note::new("damaged_description", message));
        }
        if !self.unknown.is_empty() {
            let kinds: Vec<String> = self.unknown.keys().take(8).map(u32::to_string).collect();
            let count = grouped(&self.unknown.values().sum::<u64>().to_string());
            let message =
                format!("{count} records of unknown types ({}) are skipped", kinds.join(", "));
            notes.push(Note::new("unknown_records", message));
        }
        if self.trace_bytes > 0 || self.trace_kind.is_some() {
            let kind = self.trace_kind.and_then(|kind| TRACES.get((kind as usize).checked_sub(1)?));
            let (kind, size) = (kind.unwrap_or(&"some hardware's"), size_text(self.trace_bytes));
            let message =
                format!("{size} of {kind} trace are not decoded; `perf report` does that");
            notes.push(Note::new("undecoded_trace", message));
        }
        let any = |test: fn(&Attr) -> bool| container.events.attrs().iter().any(test);
        let caveats = [
            (
                any(|it| it.write_backward),
                "overwritten",
                "the recorder kept only the end of each ring, so earlier samples, names and maps are missing",
            ),
            (
                any(|it| it.lacks_periods() && !is_dummy(it)),
                "no_periods",
                "samples were taken by frequency and without their periods, so each counts as 1",
            ),
            (
                container.description.has_counts,
                "counts_only",
                "it holds the counts of `perf stat`, and no samples; `perf stat report` shows those",
            ),
        ];
        notes.extend(
            caveats
                .into_iter()
                .filter(|it| it.0)
                .map(|(_, code, message)| Note::new(code, message)),
        );
        let filtered = self.own.values().fold(0, |sum: u64, it| sum.saturating_add(it.filtered));
        let of_dummies = self.lost_by_event.iter().filter(|(event, _)| {
            container.events.attrs().get(**event as usize).is_some_and(is_dummy)
        });
        let lost_task_records = of_dummies.fold(0, |sum: u64, it| sum.saturating_add(*it.1));
        notes.extend(Note::counted([
            ("trailing_text", self.ending.text_bytes, "bytes of text after the last record are skipped"),
            ("filtered", filtered, "samples were left out by `record --irq`"),
            ("task_records_lost", lost_task_records, "records of tasks and mappings were lost, so some names and symbols may be missing or wrong"),
        ]));
        notes
    }
}

/// A sum that has stopped at the greatest number is a lower bound.
fn lost(count: Option<u64>, is_exact: bool) -> Lost {
    Lost { count, is_exact: is_exact && count != Some(u64::MAX) }
}

/// Whether the event is there only to tell of tasks.
fn is_dummy(attr: &Attr) -> bool {
    attr.kind == abi::PERF_TYPE_SOFTWARE && attr.config == u64::from(abi::PERF_COUNT_SW_DUMMY)
}

fn modifiers(attr: &Attr) -> &'static str {
    match (attr.exclude_user, attr.exclude_kernel) {
        (false, true) => ":u",
        (true, false) => ":k",
        _ => "",
    }
}
