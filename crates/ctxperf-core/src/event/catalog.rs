//! The events that a host offers.

use std::collections::BTreeSet;

use ctxperf_kernel::perf_event::{Attr, Exclude, PerfEvent, Scope, abi};
use rustix::io::Errno;

use super::instances::common_name;
use super::resolve::Resolver;
use super::{Encoding, EventError, Generic};
use crate::host::Host;
use crate::model::Note;

/// An event, spelled as `-e` takes it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Offer {
    /// `hardware`, `cache`, `software`, `breakpoint`, `pmu` or `tracepoint`.
    pub kind: &'static str,
    /// Its spelling.
    pub name: String,
    /// Its other names, or its terms and unit.
    pub detail: String,
}

/// Every event of a host.
#[derive(Debug, Clone, Default)]
pub struct Catalog {
    /// The events, kind by kind.
    pub offers: Vec<Offer>,
    /// Why events are left out, each with the kinds that it concerns.
    pub gaps: Vec<(&'static [&'static str], Note)>,
}

impl Catalog {
    /// Reads sysfs and tracefs. On the live host, it also tries each generic event.
    pub fn read(host: &Host) -> Result<Self, EventError> {
        let resolver = Resolver::new(host)?;
        let mut catalog = Self::default();
        catalog.add_generic(&resolver);
        if resolver.pmus.iter().any(|pmu| pmu.name == "breakpoint") {
            catalog.add(
                "breakpoint",
                "mem:ADDR[/LEN][:rwx]".into(),
                "accesses to an address".into(),
            );
        }
        catalog.add_aliases(&resolver)?;
        let tracefs = resolver.tracefs();
        match tracefs.and_then(|it| it.list().map_err(|cause| resolver.tracefs_failure(&cause))) {
            Ok(found) => {
                found.iter().for_each(|it| catalog.add("tracepoint", it.to_string(), String::new()))
            }
            Err(reason) => {
                let note = Note::new("no_tracefs", format!("tracepoints are not listed: {reason}"));
                catalog.gaps.push((&["tracepoint"], note));
            }
        }
        Ok(catalog)
    }

    fn add(&mut self, kind: &'static str, name: String, detail: String) {
        self.offers.push(Offer { kind, name, detail });
    }

    fn add_generic(&mut self, resolver: &Resolver<'_>) {
        let described: Vec<_> = resolver.cores().flat_map(|pmu| pmu.alias_names()).collect();
        let mut untried = false;
        for name in Generic::usual_names() {
            let Ok(event) = resolver.named(&name, &name) else { continue };
            let Some(generic) = event.generic else { continue };
            let tried = event.encodings.first().filter(|_| resolver.host.is_live()).and_then(opens);
            untried |= tried.is_none() && !generic.is_software();
            let is_described = described.iter().any(|name| Generic::named(name) == Some(generic));
            if tried.unwrap_or(generic.is_software() || is_described) {
                let kind = match generic.kind {
                    abi::PERF_TYPE_HARDWARE => "hardware",
                    abi::PERF_TYPE_HW_CACHE => "cache",
                    _ => "software",
                };
                let detail = generic.other_name().map(|other| format!("also {other}"));
                self.add(kind, name, detail.unwrap_or_default());
            }
        }
        if let Some(reason) = resolver.no_pmu() {
            let note =
                Note::new("no_pmu", format!("there are no hardware events: {}", reason.cause));
            self.gaps.push((&["hardware", "cache"], note));
        } else if untried {
            let message = "generic hardware events could not be tried, so only those that sysfs \
                           names are listed; run as root on the machine itself for the rest";
            self.gaps.push((&["hardware", "cache"], Note::new("not_probed", message)));
        }
    }

    fn add_aliases(&mut self, resolver: &Resolver<'_>) -> Result<(), EventError> {
        let mut seen = BTreeSet::new();
        for pmu in &resolver.pmus {
            let common = common_name(&resolver.pmus, pmu);
            for name in pmu.alias_names() {
                let spelling = format!("{common}/{name}/");
                if seen.insert(spelling.clone()) {
                    let alias = pmu.listed_alias(&name)?;
                    let unit = alias.unit.map(|unit| format!(", in {unit}")).unwrap_or_default();
                    self.add("pmu", spelling, alias.terms + &unit);
                }
            }
        }
        Ok(())
    }
}

/// Whether the kernel knows the event, unless we may not ask. The counter never starts.
fn opens(encoding: &Encoding) -> Option<bool> {
    let user = Exclude { kernel: true, hypervisor: true, guest: true, ..Exclude::default() };
    // s390x counts all modes or none, and most users may count only their own.
    let mut results =
        [user, Exclude { guest: true, ..Exclude::default() }].into_iter().map(|exclude| {
            let attr = Attr { exclude, disabled: true, ..encoding.attr };
            PerfEvent::open(&attr, Scope::Thread(0), None).map(drop)
        });
    match results.next()? {
        Ok(()) => Some(true),
        Err(Errno::ACCESS | Errno::PERM | Errno::NOSYS) => None,
        Err(_) => Some(results.next()?.is_ok()),
    }
}
