// SPDX-License-Identifier: MIT OR Apache-2.0
// The tables of sums. Each key belongs to one CPU, and claims preallocated memory on first use.
#pragma once

#include "reading.h"

// Keyed by CPU and handler.
struct {
	__uint(type, MAP_HASH);
	__uint(key_size, __builtin_offsetof(struct key, victim));
	__uint(value_size, sizeof(struct slot));
} handlers SEC(".maps");

// Every CPU runs softirqs, and runs them most often, so theirs are found without hashing.
// Softirq `i` of CPU `n` is entry `n * SOFTIRQS + i`.
struct {
	__uint(type, MAP_ARRAY);
	__uint(key_size, sizeof(u32));
	__uint(value_size, sizeof(struct slot));
} softirqs SEC(".maps");

// Keyed by victim and cause too. Runs that find it full go to the others, so sums stay whole.
struct {
	__uint(type, MAP_HASH);
	__uint(key_size, sizeof(struct key));
	__uint(value_size, sizeof(struct slot));
} details SEC(".maps");

struct slot empty_slot;

// How a charge leaves its run.
enum outcome { RUN_CONTINUES, RUN_ENDS, RUN_ENDS_UNHANDLED };

static __always_inline struct slot *claim_slot(void *table, const struct key *key)
{
	struct slot *slot = bpf_map_lookup_elem(table, key);

	if (slot)
		return slot;
	bpf_map_update_elem(table, key, &empty_slot, UPDATE_IF_ABSENT);
	return bpf_map_lookup_elem(table, key);
}

static __always_inline struct slot *slot_for(struct cpu *cpu, enum level level, const struct key *key)
{
	u32 index = key->cpu * SOFTIRQS + key->handler.number;
	struct slot *slot;

	if ((settings.by_victim || settings.by_cause) && (key->victim.kind || key->cause.kind)) {
		slot = claim_slot(&details, key);
		if (slot)
			return slot;
		tally(cpu, TALLY_DETAIL_DROPPED);
	}
	if (level == LEVEL_SOFTIRQ && key->handler.number < SOFTIRQS)
		slot = bpf_map_lookup_elem(&softirqs, &index);
	else
		slot = claim_slot(&handlers, key);
	if (!slot)
		tally(cpu, TALLY_RUN_DROPPED);
	return slot;
}

// Eight buckets for each power of two, and one for each value below 16.
static __always_inline u64 bucket_of(u64 ns)
{
	u64 halvings = 0;

	// Few runs take half a millisecond, so this step is cheaper as a branch.
	if (ns >> 19) {
		if (ns >> 34)
			return HISTOGRAM_BUCKETS - 1;
		ns >>= 16;
		halvings = 16;
	}
#pragma unroll
	for (u64 step = 8; step; step /= 2) {
		// Negative if `ns` has four bits left after the step. Hidden from the compiler, which
		// would turn the mask into a branch that mispredicts.
		s64 margin = (8ull << step) - 1 - ns;
		u64 fits;

		barrier_var(margin);
		fits = margin >> 63;
		ns >>= step & fits;
		halvings += step & fits;
	}
	return (halvings * 8 + ns) % HISTOGRAM_BUCKETS;
}

// Adds a stretch of a run to a slot. `run_ns` is the whole run so far.
static __always_inline void add_to_slot(struct slot *slot, const struct reading *own, u64 run_ns,
					enum outcome outcome)
{
	u64 charges = slot->charges_begun + 1;

	WRITE_ONCE(slot->charges_begun, charges);
	barrier();
	if (own)
		reading_add(&slot->own, own);
	if (outcome != RUN_CONTINUES) {
		slot->runs++;
		slot->unhandled += outcome == RUN_ENDS_UNHANDLED;
		if (run_ns > slot->max_ns)
			slot->max_ns = run_ns;
		slot->histogram[bucket_of(run_ns)]++;
	}
	barrier();
	WRITE_ONCE(slot->charges_ended, charges);
}
