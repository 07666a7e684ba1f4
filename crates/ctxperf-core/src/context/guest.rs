//! KVM's guests. Their tracepoints differ by architecture, and are usually a module's.

use ctxperf_kernel::bpf::Hook;

/// The tracepoints of one architecture.
struct Tracepoints {
    system: &'static str,
    entry: &'static str,
    exit: &'static str,
    /// Fires early in `KVM_RUN`.
    run: Option<&'static str>,
}

const TRACEPOINTS: Tracepoints = if cfg!(target_arch = "powerpc64") {
    let run = Some("kvmppc_run_vcpu_enter");
    Tracepoints { system: "kvm_hv", entry: "kvm_guest_enter", exit: "kvm_guest_exit", run }
} else if cfg!(target_arch = "s390x") {
    Tracepoints { system: "kvm", entry: "kvm_s390_sie_enter", exit: "kvm_s390_sie_exit", run: None }
} else {
    let run =
        Some(if cfg!(target_arch = "aarch64") { "kvm_timer_restore_state" } else { "kvm_fpu" });
    Tracepoints { system: "kvm", entry: "kvm_entry", exit: "kvm_exit", run }
};

/// The subsystems that their tracepoints are in.
pub const SYSTEMS: [&str; 2] = [TRACEPOINTS.system, "kvm"];

/// Bracket each stay in a guest.
pub const HOOKS: [Hook; 2] = [
    Hook { program: "guest_entry", tracepoint: TRACEPOINTS.entry },
    Hook { program: "guest_exit", tracepoint: TRACEPOINTS.exit },
];

/// Takes the place of the second of those, and also reads the reason.
pub const EXIT_RECORD_HOOK: Hook =
    Hook { program: "guest_exit_record", tracepoint: TRACEPOINTS.exit };

/// Sees a sleeping vCPU become ready to run.
pub const WAKEUP_HOOK: Hook = Hook { program: "vcpu_wakeup", tracepoint: "sched_wakeup" };

/// See an x86 guest head for its own guest, under either name, and back.
pub const NESTING_HOOKS: [Hook; 3] = [
    Hook { program: "nested_entry", tracepoint: "kvm_nested_vmenter" },
    Hook { program: "nested_entry", tracepoint: "kvm_nested_vmrun" },
    Hook { program: "nested_exit", tracepoint: "kvm_nested_vmexit_inject" },
];

/// Sees a vCPU return to its VMM.
pub const VMM_ENTRY_HOOK: Hook = Hook { program: "vmm_entry", tracepoint: "kvm_userspace_exit" };

/// Sees it come back from there, where any tracepoint tells.
pub fn vmm_exit_hook() -> Option<Hook> {
    TRACEPOINTS.run.map(|tracepoint| Hook { program: "vmm_exit", tracepoint })
}

/// Sees the end of a halt, and its length.
pub const HALT_HOOK: Hook = Hook { program: "halt_end", tracepoint: "kvm_vcpu_wakeup" };
