//! The tables and notes of one interval.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use ctxperf_kernel::bpf::Capacities;
use ctxperf_kernel::bpf::abi::{Phase, Reading};

use super::sums::Sums;
use super::{VmMeasurement, VmSnapshot};
use crate::count::stack::{CounterStates, Usage};
use crate::model::{Cell, Column, Log, Note, Report, Table, TableBuilder, Unit};

/// The field and the heading of each phase.
const PHASES: [(Phase, &str, &str); 7] = [
    (Phase::Guest, "guest_ns", "GUEST"),
    (Phase::Kernel, "kernel_ns", "KERNEL"),
    (Phase::Vmm, "vmm_ns", "VMM"),
    (Phase::Irq, "irq_ns", "IRQ"),
    (Phase::Poll, "poll_ns", "POLLING"),
    (Phase::Halt, "halt_ns", "HALTED"),
    (Phase::Wait, "wait_ns", "WAITING"),
];

/// What a row is about. A part that the user did not split by is `None`.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Subject {
    pid: u32,
    name: Option<String>,
    /// Its index and its thread.
    vcpu: Option<(Option<u32>, u32)>,
    cpu: Option<u32>,
    reason: Option<String>,
}

#[derive(Debug)]
struct Row {
    subject: Subject,
    sums: Sums,
    vcpus: u64,
    /// The counters in the guest's phase, in the others, and in all.
    usages: [Usage; 3],
}

impl VmMeasurement {
    pub(super) fn describe(&self, earlier: &VmSnapshot, later: &VmSnapshot) -> Report {
        let rows = self.rows(earlier, later);
        // A hypervisor that runs guests as ordinary code, as PVM does, traces no exit.
        let is_blind = !self.has_seen_exit
            && (self.host.path("sys/module/kvm_pvm").exists()
                || rows.iter().any(|row| row.sums.user_exits > 0));
        let mut report =
            Report::new(&self.options.title, self.table(&rows, is_blind)).with_row_group("events");
        let elapsed = Column::new("elapsed_ns", "elapsed", Unit::Nanoseconds);
        report.facts = vec![(elapsed, later.at_ns.saturating_sub(earlier.at_ns).into())];
        report.logs = self.tables_for_people(&rows, &report.table);
        report.notes = self.notes(earlier, later, &rows, is_blind);
        report
    }

    /// The VMs that cost the host most come first, and within each its costliest reasons.
    fn rows(&self, earlier: &VmSnapshot, later: &VmSnapshot) -> Vec<Row> {
        let never = Sums::default();
        let mut rows: BTreeMap<Subject, (Sums, BTreeSet<u32>)> = BTreeMap::new();
        for (key, vcpu) in &later.vcpus {
            for (detail @ (cpu, reason), sums) in &vcpu.sums {
                let before =
                    earlier.vcpus.get(key).and_then(|it| it.sums.get(detail)).unwrap_or(&never);
                if (sums.elapsed_ns(), sums.exits, sums.user_exits)
                    == (before.elapsed_ns(), before.exits, before.user_exits)
                {
                    continue;
                }
                let subject = Subject {
                    pid: vcpu.pid,
                    name: vcpu.name.clone(),
                    vcpu: self.options.by_vcpu.then_some((vcpu.index, vcpu.tid)),
                    cpu: *cpu,
                    reason: reason.zip(self.reasons.as_ref()).map(|(reason, all)| all.name(reason)),
                };
                let (total, threads) = rows.entry(subject).or_default();
                total.add_gain(before, sums);
                threads.insert(vcpu.tid);
            }
        }
        let row = |(subject, (sums, threads)): (Subject, (Sums, BTreeSet<u32>))| {
            let usages = [&[&sums.guest][..], &[&sums.host], &[&sums.guest, &sums.host]];
            let usages = usages.map(|readings| usage(readings, &later.counter_states));
            Row { subject, sums, vcpus: threads.len() as u64, usages }
        };
        let mut rows: Vec<Row> = rows.into_iter().map(row).collect();
        let mut cost_ns: BTreeMap<u32, u64> = BTreeMap::new();
        rows.iter().for_each(|row| *cost_ns.entry(row.subject.pid).or_default() += row.cost_ns());
        rows.sort_by_key(|row| {
            let Subject { pid, vcpu, cpu, .. } = row.subject;
            (Reverse(cost_ns[&pid]), pid, vcpu, cpu, Reverse(row.cost_ns()))
        });
        rows
    }

    fn subject_columns(&self, table: &mut TableBuilder<'_, Row>) {
        let label = |field: &str, heading: &str| Column::new(field, heading, Unit::Label);
        table.column(label("name", "VM"), |row| row.subject.name.clone());
        table.column(label("pid", "PID"), |row| row.subject.pid);
        if self.options.by_vcpu {
            table.column(label("vcpu", "VCPU"), |row| row.subject.vcpu?.0);
            table.column(Column::for_programs("tid", Unit::Label), |row| Some(row.subject.vcpu?.1));
        }
        if self.options.by_cpu {
            table.column(label("cpu", "CPU"), |row| row.subject.cpu);
        }
        if self.options.by_reason {
            table.column(label("reason", "REASON"), |row| row.subject.reason.clone());
        }
    }

    /// Programs get one table. Columns after the exits' times are shown to people in others.
    fn table(&self, rows: &[Row], is_blind: bool) -> Table {
        let seen = |value: u64| (!is_blind).then_some(value);
        let count = |field: &str, heading: &str| Column::new(field, heading, Unit::Count);
        let time = |field: &str, heading: &str| Column::new(field, heading, Unit::Nanoseconds);
        let mut table = TableBuilder::new(rows);
        self.subject_columns(&mut table);
        table.column(count("vcpus", "VCPUS").shown_if(!self.options.by_vcpu), |row| row.vcpus);
        table.column(count("exits", "EXITS"), |row| seen(row.sums.exits));
        table.column(count("user_exits", "TO VMM"), |row| row.sums.user_exits);
        for (field, heading, percent) in [("p50_ns", "P50", 50), ("p99_ns", "P99", 99)] {
            table.column(time(field, heading), |row| {
                row.sums.histogram.percentile(percent, row.sums.max_ns?)
            });
        }
        table.column(time("max_ns", "MAX"), |row| row.sums.max_ns);

        let hidden = |field: &str| Column::for_programs(field, Unit::Nanoseconds);
        table.column(hidden("time_ns"), |row| row.sums.elapsed_ns());
        for (phase, field, _) in PHASES {
            let needs_exits = matches!(phase, Phase::Guest | Phase::Kernel);
            table.column(hidden(field), |row| {
                Some(row.sums.phase_ns[phase as usize]).filter(|_| !(is_blind && needs_exits))
            });
        }
        table.column(hidden("kvm_ns"), |row| {
            row.sums.phase_ns[Phase::Guest as usize] + row.sums.phase_ns[Phase::Kernel as usize]
        });
        if self.options.nested {
            let switches = |field: &str| Column::for_programs(field, Unit::Count);
            table.column(switches("l1_to_l2"), |row| seen(row.sums.to_l2[0]));
            table.column(hidden("l1_to_l2_ns"), |row| seen(row.sums.to_l2[1]));
            table.column(switches("l2_to_l1"), |row| seen(row.sums.to_l1[0]));
            table.column(hidden("l2_to_l1_ns"), |row| seen(row.sums.to_l1[1]));
            table.column(hidden("l2_ns"), |row| seen(row.sums.l2_ns));
        }
        self.event_columns(&mut table, is_blind);
        table.finish()
    }

    /// Hardware tells guest from host itself, and more exactly than the hooks do.
    fn event_columns(&self, table: &mut TableBuilder<'_, Row>, is_blind: bool) {
        let events = self.stack.events().list().events();
        for (index, (event, &twin)) in events.iter().zip(&self.guest_twins).enumerate() {
            let parts = |row: &Row| {
                let [guest, host, all] = &row.usages;
                let counts_guests = event.encodings.iter().all(|it| !it.attr.exclude.guest);
                match twin {
                    Some(twin) => [all.count(twin), all.count(index)],
                    None => [guest.count(index).filter(|_| counts_guests), host.count(index)],
                }
            };
            let cell = |row: &Row, count: Option<u64>| {
                row.usages[2].marked(count.map(|it| event.cell(it)).into(), index)
            };
            let column = |group| event.column().within(group).shown_if(false);
            table.column(column("events"), |row| cell(row, parts(row).into_iter().sum()));
            for (place, group) in ["guest_events", "host_events"].into_iter().enumerate() {
                table.column(column(group), |row| {
                    cell(row, parts(row)[place].filter(|_| !is_blind))
                });
            }
        }
    }

    /// Further tables of the same rows, each narrow enough to read, from the columns of `all`.
    fn tables_for_people(&self, rows: &[Row], all: &Table) -> Vec<Log> {
        let position = |group, field: &str| {
            all.columns
                .iter()
                .position(|it| it.group == group && it.field.as_deref() == Some(field))
        };
        let log = |title: &str, columns: Vec<(Option<usize>, String)>| {
            let mut table = TableBuilder::new(rows);
            self.subject_columns(&mut table);
            let mut table = table.finish();
            let columns: Vec<_> =
                columns.into_iter().filter_map(|(at, heading)| Some((at?, heading))).collect();
            for (at, heading) in &columns {
                table.columns.push(Column::for_people(heading, all.columns[*at].unit.clone()));
                table
                    .rows
                    .iter_mut()
                    .zip(&all.rows)
                    .for_each(|(row, cells)| row.push(cells[*at].clone()));
            }
            (!columns.is_empty() && !rows.is_empty()).then(|| Log {
                field: None,
                title: title.to_owned(),
                table,
            })
        };
        let plain = |(field, heading): (&str, &str)| (position(None, field), heading.to_owned());
        let is_blind = position(None, "guest_ns")
            .is_some_and(|at| all.rows.iter().any(|row| row[at] == Cell::Null));
        let mut phases: Vec<_> = PHASES.map(|(_, field, heading)| plain((field, heading))).into();
        if is_blind {
            phases.splice(..2, [plain(("kvm_ns", "GUEST+KERNEL"))]);
        }
        let nesting = [
            ("l1_to_l2", "L1 TO L2"),
            ("l1_to_l2_ns", "TIME"),
            ("l2_to_l1", "L2 TO L1"),
            ("l2_to_l1_ns", "TIME"),
            ("l2_ns", "IN L2"),
        ];
        let sides: &[_] = if is_blind {
            &[("events", "")]
        } else {
            &[("guest_events", "guest "), ("host_events", "host ")]
        };
        let events =
            self.stack.events().list().events().iter().take(self.guest_twins.len()).flat_map(
                |event| {
                    sides.iter().map(|(group, side)| {
                        (position(Some(*group), &event.text), format!("{side}{}", event.text))
                    })
                },
            );
        [
            log("Where the vCPUs' time went", phases),
            log("Nesting", nesting.map(plain).into()),
            log("Events", events.collect()),
        ]
        .into_iter()
        .flatten()
        .collect()
    }

    fn notes(
        &self,
        earlier: &VmSnapshot,
        later: &VmSnapshot,
        rows: &[Row],
        is_blind: bool,
    ) -> Vec<Note> {
        let mut notes = Vec::new();
        if rows.is_empty() {
            let message = "no vCPU ran or was halted: there is no VM, or it is paused, or outside this PID namespace";
            notes.push(Note::new("no_vm", message));
        } else if is_blind {
            let message = "this host's KVM traces no entry to a guest and no exit, as with PVM, so exits are not \
                           counted, and the guest's time cannot be told from the kernel's";
            notes.push(Note::new("no_exits_traced", message));
        }
        notes.extend(self.stack.standing_notes());
        notes.extend(Usage::notes(
            self.stack.events().list().events(),
            rows.iter().map(|row| &row.usages[2]),
        ));
        let own_words = |note: Note| match note.code {
            "table_full" => Note::new(
                note.code,
                format!(
                    "some vCPUs are in no row, as only {} fit; pick VMs with -p",
                    Capacities::VCPUS
                ),
            ),
            "details_full" => Note::new(
                note.code,
                "the table of CPUs and reasons is full, so some time and exits are in rows with neither; pick VMs with -p",
            ),
            _ => note,
        };
        notes.extend(later.health.notes_since(&earlier.health).into_iter().map(own_words));
        notes.dedup();
        notes
    }
}

impl Row {
    /// What its exits cost the host.
    fn cost_ns(&self) -> u64 {
        [Phase::Kernel, Phase::Vmm, Phase::Poll]
            .map(|it| self.sums.phase_ns[it as usize])
            .iter()
            .sum()
    }
}

/// A vCPU may have run on any CPU, so a counter is as good as it is on the worst.
fn usage(readings: &[&Reading], states: &[CounterStates]) -> Usage {
    let mut usage = Usage::default();
    readings.iter().for_each(|reading| usage.add(reading, &CounterStates::default()));
    states.iter().for_each(|states| usage.add(&Reading::default(), states));
    usage
}
