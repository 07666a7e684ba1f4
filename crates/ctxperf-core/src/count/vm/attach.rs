//! Starting the hooks of `vm`, and telling them of the vCPUs that they would not see.

use std::os::fd::AsFd;
use std::time::Instant;

use ctxperf_kernel::bpf::abi::{self, MAX_COUNTERS, NO_REASON, NOT_KNOWN, Phase};
use ctxperf_kernel::bpf::{Attached, Hook, KernelBtf, Probes};
use ctxperf_kernel::perf_event::{self, Attr, PerfEvent, Scope};
use ctxperf_kernel::tracefs::Tracefs;

use super::reasons::{Reasons, place_of};
use super::{Vcpus, VmMeasurement, VmOptions};
use crate::context::{self, guest};
use crate::count::Target;
use crate::count::stack::{ContextStack, Request, StackError};
use crate::event::{EventList, PerCpuEvents};
use crate::host::{HaltedVcpu, Host};
use crate::model::text_from_bytes;

impl VmMeasurement {
    /// Attaches the hooks, and starts measuring.
    pub fn start(
        host: &Host,
        mut events: EventList,
        options: VmOptions,
    ) -> Result<Self, StackError> {
        let kernel = KernelBtf::read()?;
        let vms = vms_of(host, &options.target)?;
        let guest_twins = events.split_off_guests();
        if events.events().len() > MAX_COUNTERS {
            return Err(StackError::Unsupported(format!(
                "too many events: a hardware event takes two of the {MAX_COUNTERS} counters that \
                 hooks can read, for host and guest; split them over several runs"
            )));
        }
        let tracefs = Tracefs::open().map_err(no_tracefs)?;
        let find = |hook: Hook| RecordHook::find(&tracefs, hook);
        let exit_record = find(guest::EXIT_RECORD_HOOK)?.ok_or_else(no_kvm)?;
        let reasons = options.by_reason.then(|| exit_record.reasons()).transpose()?;
        let (halt, vmm_exit) =
            (find(guest::HALT_HOOK)?, guest::vmm_exit_hook().map_or(Ok(None), find)?);
        let offset = |hook: &Option<RecordHook>, field| {
            Some(place_of(&hook.as_ref()?.format, field)?.0.into())
        };
        let halt_offset = offset(&halt, "ns");
        let config = abi::Config {
            by_vcpu: true.into(),
            vcpus_by_cpu: options.by_cpu.into(),
            vcpus_by_reason: options.by_reason.into(),
            nested: options.nested.into(),
            reason_offset: reasons.as_ref().map_or(0, |it| it.offset),
            reason_bytes: reasons.as_ref().map_or(0, |it| it.bytes),
            reason_kind_offset: reasons.as_ref().and_then(|it| it.kind_offset).unwrap_or(0),
            halt_offset: halt_offset.unwrap_or(0),
            load_offset: offset(&vmm_exit, "load").unwrap_or(0),
            ..abi::Config::default()
        };

        let mut records =
            vec![find(guest::VMM_ENTRY_HOOK)?, vmm_exit, halt.filter(|_| halt_offset.is_some())];
        for hook in guest::NESTING_HOOKS.into_iter().filter(|_| options.nested) {
            records.push(find(hook)?);
        }
        records.push(Some(exit_record).filter(|_| options.by_reason));
        let records: Vec<RecordHook> = records.into_iter().flatten().collect();
        let raw = &guest::HOOKS[..if options.by_reason { 1 } else { 2 }];
        let hooks = [context::all_hooks(&kernel), vec![guest::WAKEUP_HOOK]].concat();
        let request = Request {
            module_hooks: raw.iter().copied().chain(records.iter().map(|it| it.hook)).collect(),
            ..Request::new(config, hooks, PerCpuEvents::new(events)?)
        };
        let mut stack =
            ContextStack::attach(host, &kernel, request.following(host, &options.target)?)?;

        let raw =
            raw.iter().map(|&hook| stack.probes().attach_if_present(hook)?.ok_or_else(no_kvm));
        let attached = raw
            .chain(records.iter().map(|it| it.attach(stack.probes())))
            .collect::<Result<_, _>>()?;
        stack.start_cpus()?;
        introduce_halted(host, &stack, &vms, &options.target)?;
        Ok(Self {
            options,
            host: host.clone(),
            _attached: attached,
            stack,
            reasons,
            guest_twins,
            vcpus: Vcpus::new(),
            shown: Vcpus::new(),
            has_seen_exit: false,
            harvested: Instant::now(),
        })
    }
}

fn no_kvm() -> StackError {
    let module = if cfg!(target_arch = "powerpc64") { "kvm_hv" } else { "kvm" };
    StackError::Absent(format!(
        "KVM is not loaded, so no VM can be running; `modprobe {module}` loads it"
    ))
}

/// The target's VMs that run already. A process or thread that was named must be of one.
fn vms_of(host: &Host, target: &Target) -> Result<Vec<u32>, StackError> {
    target.threads(host)?;
    let (Target::Processes(ids) | Target::Threads(ids)) = target else {
        let all = if matches!(target, Target::Command(_)) { Vec::new() } else { host.processes() };
        return Ok(all.into_iter().filter(|&pid| host.holds_vm(pid) == Some(true)).collect());
    };
    let vm = |&id: &u32| match host.process_of(id) {
        pid if host.holds_vm(pid) == Some(false) => Err(StackError::Absent(format!(
            "process {pid} is no VM: it has no descriptor of KVM's; `ctxperf vm` alone lists the VMs"
        ))),
        pid => Ok(pid),
    };
    ids.iter().map(vm).collect()
}

/// A vCPU that is halted now may stay so for the whole run.
fn introduce_halted(
    host: &Host,
    stack: &ContextStack,
    vms: &[u32],
    target: &Target,
) -> Result<(), StackError> {
    for &pid in vms {
        let is_wanted = |vcpu: &HaltedVcpu| match target {
            Target::Threads(tids) => tids.contains(&vcpu.tid),
            _ => true,
        };
        for HaltedVcpu { tid, index } in host.halted_vcpus(pid).into_iter().filter(is_wanted) {
            let now_ns = stack.clock().now_ns();
            stack.probes().introduce_vcpu(&abi::Vcpu {
                first_ns: now_ns,
                since_ns: now_ns,
                thread: tid,
                process: pid,
                index,
                cpu: NOT_KNOWN,
                phase: Phase::Halt as u8,
                running_phase: Phase::Kernel as u8,
                is_asleep: true.into(),
                reason: NO_REASON,
                ..abi::Vcpu::default()
            })?;
        }
    }
    Ok(())
}

fn no_tracefs(cause: impl std::fmt::Display) -> StackError {
    StackError::Absent(format!(
        "cannot use KVM's tracepoints through tracefs: {cause}; run as root"
    ))
}

/// A hook that reads its tracepoint's formatted record.
struct RecordHook {
    hook: Hook,
    id: u64,
    format: String,
}

impl RecordHook {
    fn find(tracefs: &Tracefs, hook: Hook) -> Result<Option<Self>, StackError> {
        for system in guest::SYSTEMS {
            if let Some(id) = tracefs.id(system, hook.tracepoint).map_err(no_tracefs)? {
                let format = tracefs.read(&format!("events/{system}/{}/format", hook.tracepoint));
                let format = text_from_bytes(&format.map_err(no_tracefs)?.unwrap_or_default());
                return Ok(Some(Self { hook, id, format }));
            }
        }
        Ok(None)
    }

    fn reasons(&self) -> Result<Reasons, StackError> {
        let problem =
            "this kernel traces exits with no reason that ctxperf knows; leave out --by reason";
        Reasons::parse(&self.format).ok_or_else(|| StackError::Absent(problem.to_owned()))
    }

    fn attach(&self, probes: &Probes) -> Result<Attached, StackError> {
        // The event only carries the hook, which runs for all threads, so it need count none but ours.
        let attr = Attr::new(perf_event::abi::PERF_TYPE_TRACEPOINT, self.id);
        let event = PerfEvent::open(&attr, Scope::Thread(0), None).map_err(no_tracefs)?;
        Ok(probes.attach_to_record(self.hook, event.as_fd())?)
    }
}
