// SPDX-License-Identifier: MIT OR Apache-2.0
// Where vCPUs and their sums are kept.
//
// They are in arrays that user space maps, and hashes only find their slots. `slot_copy.bpf.c` says
// why a system call must not read them.
#pragma once

#include "tenant.h"

// In place of the reason of a recent detail, where there is none.
#define NO_KEY (NO_REASON - 1)

#define MAPPED_ARRAY(name, entry)                   \
	struct {                                    \
		__uint(type, MAP_ARRAY);            \
		__uint(map_flags, MAP_MMAPABLE);    \
		__uint(key_size, sizeof(u32));      \
		__uint(value_size, sizeof(entry));  \
	} name SEC(".maps")

#define SLOT_INDEX(name, key)                    \
	struct {                                 \
		__uint(type, MAP_HASH);          \
		__uint(key_size, sizeof(key));   \
		__uint(value_size, sizeof(u32)); \
	} name SEC(".maps")

#define FREE_SLOTS(name)                         \
	struct {                                 \
		__uint(type, MAP_STACK);         \
		__uint(value_size, sizeof(u32)); \
	} name SEC(".maps")

MAPPED_ARRAY(vcpus, struct vcpu);
// By thread id, as our user sees it. A thread leaves this as it ends, and its slot later.
SLOT_INDEX(vcpu_slots, u32);
FREE_SLOTS(free_vcpus);

// By the vCPU's slot. Saved on first sight, because a VM may be gone before anyone asks.
MAPPED_ARRAY(command_lines, struct command_line);

MAPPED_ARRAY(vcpu_details, struct vcpu_detail);
SLOT_INDEX(detail_slots, struct vcpu_key);
FREE_SLOTS(free_details);

static __always_inline struct vcpu *vcpu_at(u32 slot)
{
	return bpf_map_lookup_elem(&vcpus, &slot);
}

static __always_inline struct vcpu_detail *detail_at(u32 slot)
{
	return bpf_map_lookup_elem(&vcpu_details, &slot);
}

static __always_inline struct vcpu *vcpu_of(struct task_struct *task, u64 ids)
{
	u32 thread = visible_ids(task, ids);
	u32 *slot = bpf_map_lookup_elem(&vcpu_slots, &thread);

	return slot ? vcpu_at(*slot) : NULL;
}

// Starts following a thread, unless that has begun or there is no room.
static __always_inline struct vcpu *claim_vcpu(u32 thread, u32 process, u32 cpu, enum phase phase)
{
	u64 now = bpf_ktime_get_ns();
	struct vcpu *vcpu;
	u32 slot;

	if (bpf_map_pop_elem(&free_vcpus, &slot) || !(vcpu = vcpu_at(slot)))
		return NULL;
	vcpu->thread = thread;
	vcpu->process = process;
	vcpu->index = NOT_KNOWN;
	vcpu->cpu = cpu;
	vcpu->slot = slot;
	vcpu->reason = NO_REASON;
	vcpu->recent[0].reason = vcpu->recent[1].reason = NO_KEY;
	vcpu->phase = phase;
	vcpu->running_phase = PHASE_KERNEL;
	vcpu->is_asleep = phase == PHASE_HALT;
	vcpu->since_ns = now;
	if (bpf_map_update_elem(&vcpu_slots, &thread, &slot, UPDATE_IF_ABSENT)) {
		bpf_map_push_elem(&free_vcpus, &slot, UPDATE_ANY);
		return NULL;
	}
	WRITE_ONCE(vcpu->first_ns, now);
	return vcpu;
}

static __always_inline void end_vcpu(struct vcpu *vcpu)
{
	bpf_map_delete_elem(&vcpu_slots, &vcpu->thread);
	WRITE_ONCE(vcpu->has_ended, true);
}

// The slot for this key, or `NOT_KNOWN` if there is no room.
__noinline int find_detail(u32 vcpu_slot, u32 cpu, u64 reason)
{
	struct vcpu_key key = { .slot = vcpu_slot, .cpu = cpu, .reason = reason };
	u32 *known = bpf_map_lookup_elem(&detail_slots, &key);
	struct vcpu_detail *detail;
	u32 slot;

	if (known)
		return *known;
	if (bpf_map_pop_elem(&free_details, &slot) || !(detail = detail_at(slot)))
		return NOT_KNOWN;
	detail->key = key;
	if (bpf_map_update_elem(&detail_slots, &key, &slot, UPDATE_IF_ABSENT)) {
		bpf_map_push_elem(&free_details, &slot, UPDATE_ANY);
		return NOT_KNOWN;
	}
	WRITE_ONCE(detail->is_claimed, true);
	return slot;
}

// What finds the details full goes to the vCPU's own sums, so they stay whole.
static __always_inline struct vcpu_sums *sums_on(struct cpu *cpu, struct vcpu *vcpu, u32 where)
{
	struct recent_detail *recent = &vcpu->recent[1];
	u64 reason = vcpu->reason;
	struct vcpu_detail *detail;

	if (settings.vcpus_by_cpu) {
		if (reason == NO_REASON)
			recent = &vcpu->recent[0];
		if (recent->reason != reason || recent->cpu != where)
			*recent = (struct recent_detail){ reason, where, find_detail(vcpu->slot, where, reason) };
	} else if (reason == NO_REASON) {
		return &vcpu->sums;
	} else if (recent->reason != reason) {
		*recent = (struct recent_detail){ reason, NOT_KNOWN, find_detail(vcpu->slot, NOT_KNOWN, reason) };
	}
	detail = detail_at(recent->slot);
	if (detail)
		return &detail->sums;
	recent->reason = NO_KEY;
	tally(cpu, TALLY_DETAIL_DROPPED);
	return &vcpu->sums;
}

static __always_inline struct vcpu_sums *sums_of(struct cpu *cpu, struct vcpu *vcpu)
{
	return sums_on(cpu, vcpu, vcpu->cpu);
}
