//! The tables of `ctxperf vm`.

use libbpf_rs::{MapCore, MapFlags};
use zerocopy::IntoBytes;

use super::abi::{CommandLine, Vcpu, VcpuKey, VcpuSums};
use super::error::During;
use super::{BpfError, Probes, typed_map};

impl Probes {
    /// Visits each vCPU that the hooks follow, or have followed to its end.
    pub fn for_each_vcpu(&self, mut visit: impl FnMut(&Vcpu)) -> Result<(), BpfError> {
        let visit_complete = |_: u32, vcpu: &Vcpu| {
            if vcpu.first_ns != 0 {
                visit(vcpu);
            }
        };
        typed_map::for_each(&self.map("vcpus")?, visit_complete).during("read the table of vCPUs")
    }

    /// Visits the sums that are split by CPU or by reason.
    pub fn for_each_vcpu_detail(
        &self,
        visit: impl FnMut(VcpuKey, &VcpuSums),
    ) -> Result<(), BpfError> {
        typed_map::for_each(&self.map("vcpu_details")?, visit).during("read the table of vCPUs")
    }

    /// Has the hooks follow a vCPU that they have not seen, unless they have or there is no room.
    pub fn introduce_vcpu(&self, vcpu: &Vcpu) -> Result<(), BpfError> {
        let _ =
            self.map("vcpus")?.update(vcpu.thread.as_bytes(), vcpu.as_bytes(), MapFlags::NO_EXIST);
        Ok(())
    }

    /// Frees the entries of a vCPU that has ended.
    pub fn forget_vcpu(
        &self,
        thread: u32,
        details: impl Iterator<Item = VcpuKey>,
    ) -> Result<(), BpfError> {
        let table = self.map("vcpu_details")?;
        // The only failure is an entry that is not there.
        details.for_each(|key| drop(table.delete(key.as_bytes())));
        self.map("vcpus")?.delete(thread.as_bytes()).during("free a vCPU's entry")
    }

    /// Takes the start of the command line that a process had when its latest vCPU was first seen.
    pub fn take_command_line(&self, process: u32) -> Result<Option<CommandLine>, BpfError> {
        let table = self.map("command_lines")?;
        let line = typed_map::lookup(&table, &process).during("read a VM's command line")?;
        let _ = table.delete(process.as_bytes());
        Ok(line)
    }
}
