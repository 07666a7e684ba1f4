use super::{Host, HostError};
use crate::model::CpuSet;

impl Host {
    /// The CPUs that run now.
    pub fn online_cpus(&self) -> Result<CpuSet, HostError> {
        self.cpu_list("online")
    }

    /// Every CPU that could come online without a reboot.
    pub fn possible_cpus(&self) -> Result<CpuSet, HostError> {
        self.cpu_list("possible")
    }

    /// The CPUs that the operator has set aside, with `isolcpus` or `nohz_full`.
    pub fn isolated_cpus(&self) -> CpuSet {
        // Either file is absent, or reads `(null)`, where the feature is not in use.
        let listed = |name: &str| self.cpu_list(name).unwrap_or_default();
        listed("isolated").union(&listed("nohz_full"))
    }

    fn cpu_list(&self, name: &str) -> Result<CpuSet, HostError> {
        self.parse(format!("sys/devices/system/cpu/{name}"), str::parse)
    }
}
