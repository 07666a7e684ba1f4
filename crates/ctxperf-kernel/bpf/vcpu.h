// SPDX-License-Identifier: MIT OR Apache-2.0
// The life of each vCPU thread, cut into phases that add up to its elapsed time.
//
// While it has a CPU it is that CPU's task frame, so interrupts are no part of its other phases.
#pragma once

#include "tenant.h"
#include "thread.h"

// By thread id, as our user sees it.
struct {
	__uint(type, MAP_HASH);
	__uint(key_size, sizeof(u32));
	__uint(value_size, sizeof(struct vcpu));
} vcpus SEC(".maps");

// What finds this full goes to the vCPU's own sums, so they stay whole.
struct {
	__uint(type, MAP_HASH);
	__uint(key_size, sizeof(struct vcpu_key));
	__uint(value_size, sizeof(struct vcpu_sums));
} vcpu_details SEC(".maps");

// By process id. Saved on first sight, because a VM may be gone before anyone asks.
struct {
	__uint(type, MAP_HASH);
	__uint(key_size, sizeof(u32));
	__uint(value_size, sizeof(struct command_line));
} command_lines SEC(".maps");

union {
	struct vcpu vcpu;
	struct command_line command_line;
} zeros;

static __always_inline struct vcpu *vcpu_of(struct task_struct *task, u64 ids)
{
	u32 thread = visible_ids(task, ids);
	struct vcpu *vcpu = bpf_map_lookup_elem(&vcpus, &thread);

	return vcpu && !vcpu->has_ended ? vcpu : NULL;
}

static __always_inline struct vcpu_sums *sums_on(struct cpu *cpu, struct vcpu *vcpu, u32 where)
{
	struct vcpu_key key = { .thread = vcpu->thread, .cpu = NOT_KNOWN, .reason = NO_REASON };
	struct vcpu_sums *sums;

	if (!settings.vcpus_by_cpu && !settings.vcpus_by_reason)
		return &vcpu->sums;
	if (settings.vcpus_by_cpu)
		key.cpu = where;
	if (settings.vcpus_by_reason)
		key.reason = vcpu->reason;
	sums = bpf_map_lookup_elem(&vcpu_details, &key);
	if (sums)
		return sums;
	bpf_map_update_elem(&vcpu_details, &key, &zeros, UPDATE_IF_ABSENT);
	sums = bpf_map_lookup_elem(&vcpu_details, &key);
	if (sums)
		return sums;
	tally(cpu, TALLY_DETAIL_DROPPED);
	return &vcpu->sums;
}

static __always_inline struct vcpu_sums *sums_of(struct cpu *cpu, struct vcpu *vcpu)
{
	return sums_on(cpu, vcpu, vcpu->cpu);
}

// Books the time up to `now`: `own_ns` of it to the present phase, and the rest to interrupts.
static __always_inline void book(struct vcpu *vcpu, struct vcpu_sums *sums, u64 now, u64 own_ns)
{
	u64 phase = vcpu->phase, elapsed_ns = now > vcpu->since_ns ? now - vcpu->since_ns : 0;

	if (own_ns > elapsed_ns)
		own_ns = elapsed_ns;
	vcpu->since_ns += elapsed_ns;
	sums->phase_ns[PHASE_IRQ] += elapsed_ns - own_ns;
	if (phase == PHASE_KERNEL)
		vcpu->handling_ns += own_ns;
	if (phase == PHASE_HALT)
		vcpu->idle_ns += own_ns;
	if (settings.nested && phase == PHASE_GUEST && vcpu->is_in_l2)
		sums->l2_ns += own_ns;
	barrier_var(phase);
	if (phase < PHASES)
		sums->phase_ns[phase] += own_ns;
}

// Makes it this CPU's task frame.
static __noinline int arrive(struct cpu *cpu, struct vcpu *vcpu)
{
	struct frame *frame = begin_entry(cpu, LEVEL_TASK, vcpu->thread);

	if (!frame)
		return 0;
	start_frame(cpu, LEVEL_TASK, frame);
	book(vcpu, sums_of(cpu, vcpu), frame->start.ns, -1);
	vcpu->cpu = cpu->stack.cpu;
	vcpu->is_asleep = false;
	vcpu->phase = vcpu->running_phase;
	end_change(cpu, LEVEL_TASK);
	return 0;
}

// Books what the running vCPU has done since its last hook.
static __noinline int catch_up_with(struct cpu *cpu, struct vcpu *vcpu)
{
	struct frame *frame = top_frame(cpu, LEVEL_TASK);
	const struct reading *own;
	struct vcpu_sums *sums;

	// It is new to us, or the kernel ran no hook when it was switched in.
	if (!frame || frame->cookie != vcpu->thread)
		return arrive(cpu, vcpu);
	if (!begin_change(cpu, LEVEL_TASK))
		return 0;
	own = stop_frame(cpu, LEVEL_TASK, frame);
	sums = sums_of(cpu, vcpu);
	book(vcpu, sums, level_of(cpu, LEVEL_TASK)->latest.ns, own->ns);
	if (settings.counters)
		reading_add(vcpu->phase == PHASE_GUEST ? &sums->guest : &sums->host, own);
	continue_frame(frame, own);
	end_change(cpu, LEVEL_TASK);
	return 0;
}

static __always_inline void change_phase(struct cpu *cpu, struct vcpu *vcpu, enum phase phase)
{
	catch_up_with(cpu, vcpu);
	vcpu->phase = vcpu->running_phase = phase;
}

static __always_inline void save_command_line(struct task_struct *task, u32 process)
{
	u64 start = BPF_CORE_READ(task, mm, arg_start);
	u64 length = BPF_CORE_READ(task, mm, arg_end) - start;
	struct command_line *line;

	bpf_map_update_elem(&command_lines, &process, &zeros, UPDATE_IF_ABSENT);
	line = bpf_map_lookup_elem(&command_lines, &process);
	if (!line)
		return;
	barrier_var(length);
	if (length > COMMAND_LINE_BYTES)
		length = COMMAND_LINE_BYTES;
	bpf_probe_read_user(line->text, length, (void *)start);
}

// Starts following the current thread, if it is of the target.
static __noinline int adopt_current(struct cpu *cpu)
{
	struct task_struct *task = current_task();
	u64 ids = bpf_get_current_pid_tgid();
	u64 visible = visible_ids(task, ids);
	u32 thread = visible;
	struct vcpu *vcpu;

	if (thread == PID_HIDDEN || (settings.target && tenant_of(task, ids) != TENANT_TARGET))
		return 0;
	vcpu = bpf_map_update_elem(&vcpus, &thread, &zeros, UPDATE_IF_ABSENT) ?
		       NULL :
		       bpf_map_lookup_elem(&vcpus, &thread);
	if (!vcpu) {
		tally(cpu, TALLY_RUN_DROPPED);
		return 0;
	}
	save_command_line(task, visible >> 32);
	vcpu->thread = thread;
	vcpu->process = visible >> 32;
	vcpu->index = NOT_KNOWN;
	vcpu->cpu = cpu->stack.cpu;
	vcpu->reason = NO_REASON;
	vcpu->phase = vcpu->running_phase = PHASE_KERNEL;
	vcpu->since_ns = bpf_ktime_get_ns();
	barrier();
	WRITE_ONCE(vcpu->first_ns, vcpu->since_ns);
	return 0;
}

static __always_inline struct vcpu *known_vcpu(void)
{
	return vcpu_of(current_task(), bpf_get_current_pid_tgid());
}

// For a hook that only vCPUs fire.
static __always_inline struct vcpu *current_vcpu(struct cpu *cpu)
{
	struct vcpu *vcpu = cpu ? known_vcpu() : NULL;

	if (vcpu || !cpu)
		return vcpu;
	adopt_current(cpu);
	return known_vcpu();
}

// arm64's tracepoints name no vCPU, and older kernels do not describe KVM's types. But a running
// vCPU's notifier is on its thread's list, and is followed by its CPU and its id on every kernel.
static __always_inline void learn_index(struct vcpu *vcpu)
{
	struct task_struct *task = NULL;
	void *notifier;

	if (vcpu->index != NOT_KNOWN || !bpf_core_field_exists(task->preempt_notifiers))
		return;
	notifier = BPF_CORE_READ(current_task(), preempt_notifiers.first);
	if (notifier)
		bpf_probe_read_kernel(&vcpu->index, sizeof(vcpu->index),
				      notifier + bpf_core_type_size(struct preempt_notifier) + sizeof(int));
}

// KVM halts interruptibly. Any other sleep is part of the work that it was doing.
static __always_inline void depart(struct cpu *cpu, struct vcpu *vcpu, u64 state, bool preempted)
{
	catch_up_with(cpu, vcpu);
	if (top_frame(cpu, LEVEL_TASK))
		pop_frame(cpu, LEVEL_TASK);
	vcpu->has_ended = !preempted && (state & STATE_DEAD);
	vcpu->is_asleep = !preempted && state != STATE_RUNNABLE;
	if (!vcpu->is_asleep) {
		vcpu->phase = PHASE_WAIT;
	} else if (vcpu->phase == PHASE_KERNEL && (state & STATE_INTERRUPTIBLE)) {
		vcpu->phase = PHASE_HALT;
		if (!vcpu->halted_ns) {
			vcpu->halted_ns = vcpu->since_ns;
			vcpu->halted_cpu = vcpu->cpu;
		}
	}
}

static __always_inline void switch_vcpus(struct cpu *cpu, struct task_struct *prev,
					 struct task_struct *next, bool preempted)
{
	struct vcpu *vcpu = top_frame(cpu, LEVEL_TASK) ? known_vcpu() : NULL;

	if (vcpu)
		depart(cpu, vcpu, state_of(prev), preempted);
	abandon_frames(cpu, LEVEL_TASK, 0);
	vcpu = vcpu_of(next, (u64)next->tgid << 32 | (u32)next->pid);
	if (vcpu)
		arrive(cpu, vcpu);
}
