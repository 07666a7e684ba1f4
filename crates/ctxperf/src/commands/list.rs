//! `ctxperf list`: a machine's events and interrupts.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::builder::PossibleValuesParser;
use ctxperf_core::context::vector;
use ctxperf_core::event::Catalog;
use ctxperf_core::host::{Host, InterruptRow};
use ctxperf_core::model::{Column, Note, Report, Table, Unit};
use glob::{MatchOptions, Pattern};

use crate::failure::Usage;
use crate::flags::OutputFlags;
use crate::output;

const EVENT_KINDS: [&str; 6] = ["hardware", "cache", "software", "breakpoint", "pmu", "tracepoint"];
const INTERRUPT_KINDS: [&str; 3] = ["hardirq", "vector", "softirq"];

#[derive(Debug, clap::Args)]
pub struct List {
    /// Show only what has this word in it, is of this kind, or matches this glob
    #[arg(value_name = "WORD")]
    search: Option<String>,

    /// Show only these kinds [default: all, but tracepoints only when searching]
    #[arg(short, long = "kind", value_name = "KINDS", value_delimiter = ',')]
    #[arg(value_parser = PossibleValuesParser::new(EVENT_KINDS.into_iter().chain(INTERRUPT_KINDS)))]
    kinds: Vec<String>,

    /// List the saved host in DIR, a tree with proc/ and sys/, in place of this one
    #[arg(long, value_name = "DIR")]
    root: Option<PathBuf>,

    #[command(flatten)]
    output: OutputFlags,
}

#[derive(Debug)]
struct Entry {
    kind: &'static str,
    irq: Option<u32>,
    name: String,
    detail: String,
}

impl List {
    pub fn run(self) -> Result<ExitCode> {
        let search = self.search.as_deref().map(Search::new).transpose()?;
        let host = self.root.as_ref().map_or_else(Host::live, Host::at);
        let (mut entries, mut notes) = (Vec::new(), Vec::new());
        if self.wants_any(&EVENT_KINDS) {
            let Catalog { offers, gaps } = Catalog::read(&host)?;
            entries.extend(offers.into_iter().map(|offer| Entry {
                kind: offer.kind,
                irq: None,
                name: offer.name,
                detail: offer.detail,
            }));
            notes.extend(gaps.into_iter().filter(|gap| self.wants_any(gap.0)).map(|gap| gap.1));
        }
        self.add_interrupts(&host, &mut entries, &mut notes);

        entries.retain(|entry| {
            self.wants_any(&[entry.kind]) && search.as_ref().is_none_or(|it| it.finds(entry))
        });
        if self.kinds.is_empty() && search.is_none() {
            let hidden = entries.extract_if(.., |entry| entry.kind == "tracepoint").count();
            let message = format!(
                "{hidden} tracepoints are not shown; search them, as in `ctxperf list sched`, \
                 or see them all with `--kind tracepoint`"
            );
            notes.extend((hidden > 0).then(|| Note::new("tracepoints_hidden", message)));
        }
        let report = Report { notes, ..Report::new("Events and interrupts", table(entries)) };
        output::print_once(&self.output, &report)?;
        Ok(ExitCode::SUCCESS)
    }

    fn wants_any(&self, kinds: &[&str]) -> bool {
        self.kinds.is_empty() || self.kinds.iter().any(|kind| kinds.contains(&kind.as_str()))
    }

    /// A saved host may lack either file, and its events are still worth listing.
    fn add_interrupts(&self, host: &Host, entries: &mut Vec<Entry>, notes: &mut Vec<Note>) {
        if self.wants_any(&["hardirq", "vector"]) {
            match host.interrupts() {
                Ok(table) => entries.extend(table.rows.iter().flat_map(|row| handlers(host, row))),
                Err(error) => notes.push(Note::new("no_interrupts", error.to_string())),
            }
        }
        if self.wants_any(&["softirq"]) {
            match host.softirqs() {
                Ok(table) => entries.extend(table.rows.into_iter().map(|row| Entry {
                    kind: "softirq",
                    irq: None,
                    name: row.label,
                    detail: String::new(),
                })),
                Err(error) => notes.push(Note::new("no_softirqs", error.to_string())),
            }
        }
    }
}

/// An entry for each handler of a numbered IRQ, or one for a vector.
fn handlers(host: &Host, row: &InterruptRow) -> Vec<Entry> {
    let Some(irq) = row.irq else {
        let (name, detail) =
            (row.label.clone(), format!("{}; {}", row.description, vector::whereabouts(row)));
        return vec![Entry { kind: "vector", irq: None, name, detail }];
    };
    let affinity = host.irq_affinity(irq).map(|cpus| format!("on CPU {cpus}"));
    let detail = row.chip.clone().into_iter().chain(affinity).collect::<Vec<_>>().join(", ");
    let entry = |name: &String| Entry {
        kind: "hardirq",
        irq: Some(irq),
        name: name.clone(),
        detail: detail.clone(),
    };
    row.handlers.iter().map(entry).collect()
}

fn table(entries: Vec<Entry>) -> Table {
    let has_irqs = entries.iter().any(|entry| entry.irq.is_some());
    let columns = vec![
        Column::new("kind", "KIND", Unit::Label),
        Column {
            heading: has_irqs.then(|| "IRQ".into()),
            ..Column::for_programs("irq", Unit::Label)
        },
        Column::new("name", "NAME", Unit::Label),
        Column::new("detail", "DETAIL", Unit::Prose),
    ];
    let row = |it: Entry| vec![it.kind.into(), it.irq.into(), it.name.into(), it.detail.into()];
    Table { columns, rows: entries.into_iter().map(row).collect() }
}

#[derive(Debug)]
enum Search {
    Word(String),
    Glob(Pattern),
}

impl Search {
    fn new(text: &str) -> Result<Self, Usage> {
        if !text.contains(['*', '?', '[']) {
            return Ok(Self::Word(text.to_lowercase()));
        }
        let glob = Pattern::new(text).map(Self::Glob);
        glob.map_err(|error| Usage::new(format!("`{text}` is no glob: {}", error.msg)))
    }

    fn finds(&self, entry: &Entry) -> bool {
        match self {
            Self::Word(word) => {
                entry.kind == word
                    || entry.irq.is_some_and(|irq| irq.to_string() == *word)
                    || [&entry.name, &entry.detail]
                        .iter()
                        .any(|it| it.to_lowercase().contains(word))
            }
            Self::Glob(glob) => glob.matches_with(
                &entry.name,
                MatchOptions { case_sensitive: false, ..MatchOptions::new() },
            ),
        }
    }
}
