//! Noticing CPUs that have gone offline, even if they are already back.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;

use super::Cpus;
use crate::host::{Host, HostError};

/// Tells one spell online from the next.
///
/// The kernel removes a CPU's `topology` directory when it goes offline, and the next one gets a
/// new inode. Unlike reading a counter to see if it has frozen, looking there interrupts no CPU.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Spell(Option<u64>);

/// The current spell of each of `cpus` that is online.
pub(crate) fn spells(host: &Host, cpus: &Cpus) -> Result<BTreeMap<u32, Spell>, HostError> {
    let spell = |cpu| {
        let topology = host.path(format!("sys/devices/system/cpu/cpu{cpu}/topology"));
        (cpu, Spell(topology.metadata().ok().map(|directory| directory.ino())))
    };
    Ok(cpus.online(host)?.iter().map(spell).collect())
}
