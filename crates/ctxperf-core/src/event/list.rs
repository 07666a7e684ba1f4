use std::collections::HashMap;

use ctxperf_kernel::perf_event::{Exclude, Rate, Records};

use super::modifiers::Modifiers;
use super::resolve::Resolver;
use super::{Encoding, Event, EventError, Generic, imc, syntax};
use crate::host::Host;
use crate::model::Note;

const CLOCK_IGNORES_MODES: &str = "clock_ignores_modes";

/// With repeats. All the tracepoints of a kernel are under a third of it.
pub(crate) const MOST_EVENTS: usize = 1 << 14;

/// What to do on a host where counting inside guests keeps VMs from starting.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Guests {
    /// Leave guests out there, and refuse an event that asks for them.
    Protect,
    /// Count as spelled: `--force`.
    Force,
}

/// The events of a run: each distinct spelling once, in the order given.
#[derive(Debug, Clone, PartialEq)]
pub struct EventList {
    pub(super) host: Host,
    pub(super) events: Vec<Event>,
    pub(super) notes: Vec<Note>,
    /// Nobody asked for these by name, so one that this CPU lacks may be dropped.
    pub(super) are_defaults: bool,
}

impl EventList {
    /// No events.
    pub fn empty(host: &Host) -> Self {
        Self { host: host.clone(), events: Vec::new(), notes: Vec::new(), are_defaults: false }
    }

    /// Resolves the values of `-e`, each a list in perf's syntax.
    pub fn resolve(
        host: &Host,
        lists: &[impl AsRef<str>],
        guests: Guests,
    ) -> Result<Self, EventError> {
        let mut groups = Vec::new();
        for list in lists {
            groups.extend(syntax::parse(list.as_ref())?);
        }
        let mut list = Self::empty(host);
        if groups.is_empty() {
            return Ok(list);
        }
        let resolver = Resolver::new(host)?;
        let protect = guests == Guests::Protect && host.has_mediated_vpmu();
        let (mut positions, mut named) = (HashMap::new(), 0);
        for (number, members) in groups.iter().enumerate() {
            for spec in members {
                let modifiers = Modifiers::parse(&spec.letters)
                    .map_err(|problem| EventError::invalid(&spec.spelling, problem))?;
                for mut event in resolver.events(spec)? {
                    named += 1;
                    if named > MOST_EVENTS {
                        let problem =
                            format!("a run takes at most {MOST_EVENTS} events; name fewer");
                        return Err(EventError::invalid(&spec.spelling, problem));
                    }
                    modify(&mut event, modifiers)?;
                    if protect {
                        list.spare_guests(&mut event)?;
                    }
                    event.group = (members.len() > 1).then_some(number);
                    event.rate = spec.rate;
                    event.text = spec.label.map_or(event.text, str::to_owned);
                    list.add(event, &mut positions)?;
                }
            }
        }
        imc::refuse_mixed_modes(&list.events)?;
        list.plan_precision()?;
        Ok(list)
    }

    /// Makes each event take samples, as `records` says for each of its encodings.
    pub(crate) fn sampled(
        mut self,
        mut records: impl FnMut(&Event, &Encoding) -> Result<Records, EventError>,
    ) -> Result<Self, EventError> {
        for event in &mut self.events {
            for position in 0..event.encodings.len() {
                let records = records(event, &event.encodings[position])?;
                event.encodings[position].attr.records = Some(records);
            }
        }
        // Unlike a clock's count, its samples do heed the modes.
        self.notes.retain(|note| note.code != CLOCK_IGNORES_MODES);
        self.sample_memory();
        self.plan_precision()?;
        self.round_periods();
        Ok(self)
    }

    /// Does to each period what the kernel would do without telling.
    fn round_periods(&mut self) {
        for event in &mut self.events {
            for Encoding { attr, precision, .. } in &mut event.encodings {
                if let Some(Records { rate: Some(Rate::Period(period)), .. }) = &mut attr.records
                    && let Some(step) = precision.period_step.filter(|&step| *period % step != 0)
                {
                    *period -= *period % step;
                    let (text, name) = (&event.text, precision.mechanism.name());
                    let message = format!(
                        "{text} has a period of {period}; {name} takes multiples of {step}"
                    );
                    self.notes.push(Note::new("rate_changed", message));
                }
            }
        }
    }

    /// Gives each hardware event that counts in both host and guest a twin for guests alone, and
    /// leaves it the host. Returns for each original event the position of its twin, if it has one.
    pub(crate) fn split_off_guests(&mut self) -> Vec<Option<usize>> {
        let mut twins = Vec::new();
        for position in 0..self.events.len() {
            let event = &mut self.events[position];
            let counts_both =
                |it: &Encoding| it.on_core && !it.attr.exclude.host && !it.attr.exclude.guest;
            if !event.encodings.iter().all(counts_both) {
                twins.push(None);
                continue;
            }
            let mut twin = event.clone();
            event.encodings.iter_mut().for_each(|it| it.attr.exclude.guest = true);
            twin.encodings.iter_mut().for_each(|it| it.attr.exclude.host = true);
            twins.push(Some(self.events.len()));
            self.events.push(twin);
        }
        twins
    }

    pub(super) fn samples(&self) -> bool {
        let mut encodings = self.events.iter().flat_map(|event| &event.encodings);
        encodings.any(|encoding| encoding.attr.records.is_some())
    }

    /// The events, in the order of the columns and counters made from them.
    pub fn events(&self) -> &[Event] {
        &self.events
    }

    /// The events of a group; none, without one.
    pub(super) fn members_of(&self, group: Option<usize>) -> impl Iterator<Item = &Event> {
        // Each event asks, so those in no group must not walk the list.
        let candidates = if group.is_some() { &self.events[..] } else { &[] };
        candidates.iter().filter(move |event| event.group == group)
    }

    /// What a reader of their values must know.
    pub fn notes(&self) -> &[Note] {
        &self.notes
    }

    /// The positions of two generic events whose quotient has a meaning: the same modes and PMUs.
    pub fn pair(&self, numerator: Generic, denominator: Generic) -> Option<(usize, usize)> {
        let all = |generic| {
            self.events.iter().enumerate().filter(move |(_, event)| event.generic == Some(generic))
        };
        all(numerator).find_map(|(above, event)| {
            let (below, _) = all(denominator).find(|(_, other)| event.is_comparable_to(other))?;
            Some((above, below))
        })
    }

    /// The positions of instructions and of cycles, if both are there.
    pub fn ipc_operands(&self) -> Option<(usize, usize)> {
        self.pair(Generic::INSTRUCTIONS, Generic::CYCLES)
    }

    pub(crate) fn note(&mut self, code: &'static str, message: impl Into<String>) {
        let note = Note::new(code, message);
        if !self.notes.contains(&note) {
            self.notes.push(note);
        }
    }

    /// `positions` finds the events so far by their text.
    fn add(
        &mut self,
        event: Event,
        positions: &mut HashMap<String, usize>,
    ) -> Result<(), EventError> {
        let text = &event.text;
        let Exclude { user, kernel, .. } = event.modifiers.exclude;
        if event.is_clock() && (user || kernel) && !positions.contains_key(text) {
            let message =
                format!("{text} is user and kernel time together: clocks cannot split them");
            self.notes.push(Note::new(CLOCK_IGNORES_MODES, message));
        }
        let position = *positions.entry(text.clone()).or_insert(self.events.len());
        let Some(earlier) = self.events.get_mut(position) else {
            self.events.push(event);
            return Ok(());
        };
        if earlier.encodings != event.encodings || earlier.rate != event.rate {
            return Err(EventError::invalid(text, "two events have this name; rename one"));
        }
        earlier.group = earlier.group.or(event.group);
        if event.group.is_some() && event.group != earlier.group {
            let message = format!(
                "{text} is counted in its first group only; a name= makes a second counter"
            );
            self.note("repeated_event", message);
        }
        Ok(())
    }

    fn spare_guests(&mut self, event: &mut Event) -> Result<(), EventError> {
        for encoding in event.encodings.iter_mut().filter(|encoding| encoding.on_core) {
            if event.modifiers.wants_guests {
                let reason = "KVM's mediated vPMU is on, so no VM could start while guests are \
                              counted; drop the G modifier, or accept that with --force";
                return Err(EventError::unavailable(&event.text, reason));
            }
            encoding.attr.exclude.guest = true;
            let message = "hardware events leave out guests: KVM's mediated vPMU is on, and \
                           counting them (--force) keeps VMs from starting";
            self.note("guests_excluded", message);
        }
        Ok(())
    }
}

/// Applies `modifiers`, and refuses those that the event's PMU would reject or ignore.
fn modify(event: &mut Event, modifiers: Modifiers) -> Result<(), EventError> {
    let Modifiers { exclude, pinned, exclusive, .. } = modifiers;
    event.modifiers = modifiers;
    for encoding in &mut event.encodings {
        if let Some(problem) = objection(encoding, modifiers) {
            return Err(EventError::invalid(&event.text, format!("{} {problem}", encoding.pmu)));
        }
        let attr = &mut encoding.attr;
        (attr.exclude, attr.pinned, attr.exclusive) = (exclude, pinned, exclusive);
    }
    Ok(())
}

fn objection(encoding: &Encoding, modifiers: Modifiers) -> Option<&'static str> {
    let Modifiers { exclude, precise_ip, .. } = modifiers;
    if encoding.is_blind_to_modes() && exclude != Exclude::default() {
        Some("events count in every mode; drop the modifiers u, k, h, I, G and H")
    } else if encoding.is_software() && (exclude.host || exclude.guest) {
        Some("events cannot tell guest from host; drop the modifiers G and H")
    } else if encoding.is_software() && exclude.idle {
        Some("events cannot leave out the idle task; drop the modifier I")
    } else if (encoding.is_software() || encoding.is_blind_to_modes()) && precise_ip > 0 {
        Some("events have no levels of precision; drop the modifier p")
    } else {
        None
    }
}
