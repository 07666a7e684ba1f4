use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use super::{Host, HostError};
use crate::model::CpuSet;

const DEVICES: &str = "sys/bus/event_source/devices";

/// A source of events, as sysfs describes it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Pmu {
    /// Its directory's name.
    pub name: String,
    /// Another name that it answers to.
    pub second_name: Option<String>,
    /// The `type` to open its events with.
    pub number: u32,
    /// What it watches.
    pub kind: PmuKind,
    host: Host,
}

/// What a PMU watches.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum PmuKind {
    /// The CPUs' own counters: of these CPUs, or else of all.
    Core(Option<CpuSet>),
    /// Hardware that CPUs share. Each of these CPUs stands for one unit of it.
    Uncore(CpuSet),
    /// Anything else, such as `msr` or `software`.
    Other,
}

/// An event that a PMU has a name for.
#[derive(Debug, Clone, PartialEq)]
pub struct Alias {
    /// What the name stands for, such as `event=0x04,umask=0x03`.
    pub terms: String,
    /// What one count is worth in `unit`.
    pub scale: f64,
    /// The unit of the scaled count.
    pub unit: Option<String>,
    /// Every CPU of a package reads the same counter.
    pub per_package: bool,
    /// The value is a level, which must not be differenced.
    pub is_level: bool,
}

impl Host {
    /// Every PMU, sorted by name.
    pub fn pmus(&self) -> Result<Vec<Pmu>, HostError> {
        self.file_names(Path::new(DEVICES))?.into_iter().map(|name| Pmu::read(self, name)).collect()
    }

    /// Whether KVM hands the PMU itself to guests, who then cannot start while it counts them.
    pub fn has_mediated_vpmu(&self) -> bool {
        ["kvm", "kvm_intel", "kvm_amd"].iter().any(|module| {
            let setting = self.read(format!("sys/module/{module}/parameters/enable_mediated_pmu"));
            setting.is_ok_and(|setting| matches!(setting.trim(), "Y" | "1"))
        })
    }

    /// Whether the kernel says that it runs under a hypervisor.
    pub fn is_virtual(&self) -> bool {
        let flagged = |info: String| info.split_whitespace().any(|word| word == "hypervisor");
        self.path("sys/hypervisor/type").exists() || self.read("proc/cpuinfo").is_ok_and(flagged)
    }

    /// The first of `cpus` in each package and die.
    pub fn one_cpu_per_package(&self, cpus: &CpuSet) -> Result<CpuSet, HostError> {
        let (mut seen, mut chosen) = (BTreeSet::new(), Vec::new());
        for cpu in cpus.iter() {
            let id = |name| self.read(format!("sys/devices/system/cpu/cpu{cpu}/topology/{name}"));
            if seen.insert((id("physical_package_id")?, id("die_id").ok())) {
                chosen.push(cpu);
            }
        }
        Ok(chosen.into_iter().collect())
    }

    fn file_names(&self, directory: &Path) -> Result<Vec<String>, HostError> {
        let path = self.path(directory);
        let names = fs::read_dir(&path).and_then(|entries| {
            entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
        });
        let mut names: Vec<_> = names.map_err(|cause| HostError::Unreadable { path, cause })?;
        names.sort();
        Ok(names)
    }
}

impl Pmu {
    fn read(host: &Host, name: String) -> Result<Self, HostError> {
        let number = host.parse(Path::new(DEVICES).join(&name).join("type"), str::parse)?;
        let mut pmu =
            Self { name, second_name: None, number, kind: PmuKind::Other, host: host.clone() };
        pmu.second_name = pmu.optional("alias", str::parse)?;
        pmu.kind = match (pmu.optional("cpus", str::parse)?, pmu.optional("cpumask", str::parse)?) {
            (Some(cpus), _) => PmuKind::Core(Some(cpus)),
            _ if matches!(pmu.name.as_str(), "cpu" | "cpum_cf") => PmuKind::Core(None),
            (None, Some(cpus)) => PmuKind::Uncore(cpus),
            (None, None) => PmuKind::Other,
        };
        Ok(pmu)
    }

    /// Whether it serves generic events such as `cycles`.
    pub fn is_core(&self) -> bool {
        matches!(self.kind, PmuKind::Core(_))
    }

    /// The highest `precise_ip` that it takes, if it says.
    pub fn max_precise(&self) -> Result<Option<u8>, HostError> {
        self.optional("caps/max_precise", str::parse)
    }

    /// The terms that its events are written with.
    pub fn term_names(&self) -> Vec<String> {
        self.host.file_names(&self.file("format")).unwrap_or_default()
    }

    /// Parses the description of the bits that `term` sets, if there is such a term.
    pub fn format<T: std::str::FromStr<Err: std::fmt::Display>>(
        &self,
        term: &str,
    ) -> Result<Option<T>, HostError> {
        self.optional(&format!("format/{term}"), str::parse)
    }

    /// The events that it has names for.
    pub fn alias_names(&self) -> Vec<String> {
        let sidecars = [".scale", ".unit", ".per-pkg", ".snapshot"];
        let mut names = self.host.file_names(&self.file("events")).unwrap_or_default();
        names.retain(|name| !sidecars.iter().any(|suffix| name.ends_with(suffix)));
        names
    }

    /// The event called `name`, in any case.
    pub fn alias(&self, name: &str) -> Result<Option<Alias>, HostError> {
        let mut names = self.alias_names().into_iter();
        names
            .find(|known| known.eq_ignore_ascii_case(name))
            .map(|name| self.listed_alias(&name))
            .transpose()
    }

    /// The event with one of the [`alias_names`](Self::alias_names).
    pub fn listed_alias(&self, name: &str) -> Result<Alias, HostError> {
        let sidecar = |suffix| format!("events/{name}.{suffix}");
        let flag = |suffix| self.host.path(self.file(&sidecar(suffix))).exists();
        let positive = |text: &str| {
            let scale = text.parse().ok().filter(|scale: &f64| scale.is_finite() && *scale > 0.0);
            scale.ok_or("not a positive number")
        };
        Ok(Alias {
            terms: self.host.parse(self.file(&format!("events/{name}")), str::parse)?,
            scale: self.optional(&sidecar("scale"), positive)?.unwrap_or(1.0),
            unit: self.optional(&sidecar("unit"), str::parse)?,
            per_package: flag("per-pkg"),
            is_level: flag("snapshot"),
        })
    }

    fn file(&self, relative: &str) -> PathBuf {
        Path::new(DEVICES).join(&self.name).join(relative)
    }

    fn optional<T, E: std::fmt::Display>(
        &self,
        relative: &str,
        parser: impl FnOnce(&str) -> Result<T, E>,
    ) -> Result<Option<T>, HostError> {
        let file = self.file(relative);
        self.host.path(&file).is_file().then(|| self.host.parse(&file, parser)).transpose()
    }
}
