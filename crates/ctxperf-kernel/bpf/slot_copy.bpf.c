// SPDX-License-Identifier: MIT OR Apache-2.0
// Copying slots for user space.
//
// While a task is preempted inside a system call that reads a map's values, that CPU hides each
// tracepoint with a hook on its formatted record, from the hook and from perf. Listing keys and
// running a program hide nothing.
#include "slots.h"

struct {
	__uint(type, MAP_ARRAY);
	__uint(map_flags, MAP_MMAPABLE);
	__uint(max_entries, SLOTS_PER_COPYING);
	__type(key, u32);
	__type(value, struct slot_copy);
} slot_copies SEC(".maps");

static __always_inline struct slot *existing_slot(const struct key *key)
{
	u32 index = key->cpu * SOFTIRQS + key->handler.number;

	if (key->victim.kind || key->cause.kind)
		return bpf_map_lookup_elem(&details, key);
	if (key->handler.kind == ACTOR_SOFTIRQ && key->handler.number < SOFTIRQS)
		return bpf_map_lookup_elem(&softirqs, &index);
	return bpf_map_lookup_elem(&handlers, key);
}

static __noinline int fill_copy(u32 index)
{
	struct slot_copy *copy = bpf_map_lookup_elem(&slot_copies, &index);
	struct slot *slot = copy ? existing_slot(&copy->key) : NULL;

	if (copy)
		copy->is_found = slot && !bpf_probe_read_kernel(&copy->slot, sizeof(*slot), slot);
	return 0;
}

// Takes how many of the copies have their key.
SEC("raw_tp")
int copy_slots(u64 *args)
{
	u64 count = args[0];

#pragma nounroll
	for (u32 index = 0; index < SLOTS_PER_COPYING && index < count; index++)
		fill_copy(index);
	return 0;
}
