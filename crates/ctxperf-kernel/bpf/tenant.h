// SPDX-License-Identifier: MIT OR Apache-2.0
// The task level of `stat --by context`: whose turn it is on each CPU.
#pragma once

#include "run.h"

enum { PID_LIMIT = 1 << 22 };

// A bit for each possible id, so that no number of children can fill it.
struct {
	__uint(type, MAP_ARRAY);
	__type(key, u32);
	__type(value, u64);
} targets SEC(".maps");

static __always_inline u32 target_id(struct task_struct *task, u64 ids)
{
	ids = visible_ids(task, ids);
	return settings.target == TARGET_THREADS ? ids : ids >> 32;
}

static __always_inline u64 *target_word(u32 id)
{
	u32 index = id / 64;

	return bpf_map_lookup_elem(&targets, &index);
}

static __always_inline bool is_target(u32 id)
{
	u64 *word = target_word(id);

	return word && (READ_ONCE(*word) >> (id % 64) & 1);
}

// Only the task that creates an id writes its bit, so an atomic add can stand in for the atomic
// bit operations that 5.10 lacks.
static __always_inline void set_target(u32 id, bool wanted)
{
	u64 *word = target_word(id);
	u64 bit = 1ull << (id % 64);

	if (word && is_target(id) != wanted)
		__sync_fetch_and_add(word, wanted ? bit : -bit);
}

static __always_inline bool in_target_cgroup(struct task_struct *task)
{
	struct cgroup *cgroup = BPF_CORE_READ(task, cgroups, dfl_cgrp);
	struct cpu *cpu;

#pragma nounroll
	for (int depth = 0; cgroup && depth < MAX_CGROUP_DEPTH; depth++) {
		if (BPF_CORE_READ(cgroup, kn, id) == settings.cgroup)
			return true;
		cgroup = BPF_CORE_READ(cgroup, self.parent, cgroup);
	}
	cpu = cgroup ? cpu_at(bpf_get_smp_processor_id()) : NULL;
	if (cpu)
		tally(cpu, TALLY_CGROUP_TOO_DEEP);
	return false;
}

static __always_inline enum tenant tenant_of(struct task_struct *task, u64 ids)
{
	if (!ids)
		return TENANT_IDLE;
	if (settings.target == TARGET_NONE)
		return TENANT_OTHER;
	if (settings.target == TARGET_CGROUP)
		return in_target_cgroup(task) ? TENANT_TARGET : TENANT_OTHER;
	return is_target(target_id(task, ids)) ? TENANT_TARGET : TENANT_OTHER;
}

// One frame stays open for good, so no nanosecond falls between two tenants.
static __noinline int hand_over(struct cpu *cpu, enum tenant tenant)
{
	const struct reading *own;

	if (!begin_change(cpu, LEVEL_TASK))
		return 0;
	own = stop_frame(cpu, LEVEL_TASK, &cpu->stack.turn);
	charge_tenant(cpu, LEVEL_TASK, own);
	WRITE_ONCE(cpu->stack.tenant, tenant);
	continue_frame(&cpu->stack.turn, own);
	end_change(cpu, LEVEL_TASK);
	return 0;
}

static __always_inline void change_tenant(struct cpu *cpu, enum tenant tenant)
{
	if (tenant != cpu->stack.tenant)
		hand_over(cpu, tenant);
}

// Changes whenever a task's tenant can: with the thread, and with its move to another cgroup.
static __always_inline u64 tenancy_of(struct task_struct *task, u32 thread)
{
	if (settings.target == TARGET_CGROUP)
		return (u64)BPF_CORE_READ(task, cgroups) + thread;
	return thread;
}

// Opens the turn of whichever task a CPU runs as it is started.
static __always_inline void begin_turns(struct cpu *cpu, struct task_struct *task, u64 ids)
{
	cpu->stack.tenant = tenant_of(task, ids);
	cpu->stack.tenancy = tenancy_of(task, ids);
	if (!begin_change(cpu, LEVEL_TASK))
		return;
	start_frame(cpu, LEVEL_TASK, &cpu->stack.turn);
	end_change(cpu, LEVEL_TASK);
}

static __noinline int catch_up(struct cpu *cpu)
{
	u64 ids = bpf_get_current_pid_tgid();
	enum tenant tenant = tenant_of(current_task(), ids);
	u64 seen_ns = level_of(cpu, LEVEL_TASK)->latest.ns;

	if (level_of(cpu, LEVEL_SOFTIRQ)->depth || level_of(cpu, LEVEL_HARDIRQ)->depth)
		return 0;
	WRITE_ONCE(cpu->stack.tenancy, tenancy_of(current_task(), ids));
	if (tenant == cpu->stack.tenant)
		return 0;
	if (seen_ns < level_of(cpu, LEVEL_HARDIRQ)->latest.ns)
		seen_ns = level_of(cpu, LEVEL_HARDIRQ)->latest.ns;
	if (seen_ns < cpu->stack.turn.start.ns)
		seen_ns = cpu->stack.turn.start.ns;
	tally(cpu, TALLY_SWITCH_UNSEEN);
	__sync_fetch_and_add(&cpu->tallies[TALLY_UNCERTAIN_NS], bpf_ktime_get_ns() - seen_ns);
	return hand_over(cpu, tenant);
}

// A running task may be moved to another cgroup, and a kernel may skip a switch's hook without
// counting it. Time then goes to the wrong tenant: this ends that, and tallies how much it was
// at most.
static __always_inline void verify_tenant_is(struct cpu *cpu, u32 current_thread)
{
	struct task_struct *task = settings.target == TARGET_CGROUP ? current_task() : NULL;

	if (tenancy_of(task, current_thread) != cpu->stack.tenancy)
		catch_up(cpu);
}

static __always_inline void verify_tenant(struct cpu *cpu)
{
	if (settings.by_context && cpu)
		verify_tenant_is(cpu, bpf_get_current_pid_tgid());
}
