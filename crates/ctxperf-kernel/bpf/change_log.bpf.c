// SPDX-License-Identifier: MIT OR Apache-2.0
// A log of what each CPU runs, written into the ring that its samples go to, and so in their order.
//
// These hooks fire after those that change the stack, on the same tracepoints.
#include "account.h"
#include "actor.h"

struct {
	__uint(type, MAP_PERF_EVENT_ARRAY);
	__uint(key_size, sizeof(u32));
	__uint(value_size, sizeof(u32));
} change_logs SEC(".maps");

struct last_change {
	struct change change;
};

PRIVATE_PER_CPU(last_change)

// The handler in the innermost frame, once `skipped` hardirq frames are left out.
static __always_inline void find_handler(struct cpu *cpu, u64 skipped, struct actor *handler)
{
	u64 depth = READ_ONCE(level_of(cpu, LEVEL_HARDIRQ)->depth);
	struct frame *frame = frame_at(cpu, LEVEL_HARDIRQ, depth - skipped - 1);

	if (!frame)
		frame = top_frame(cpu, LEVEL_SOFTIRQ);
	if (!frame)
		frame = top_frame(cpu, LEVEL_TASK);
	if (frame)
		*handler = frame->key.handler;
}

static __always_inline void log_change(void *args)
{
	struct cpu *cpu = measured_cpu();
	struct last_change *last = cpu ? last_change_of(cpu) : NULL;
	struct change now = {};

	if (!last)
		return;
	find_handler(cpu, 0, &now.running);
	find_handler(cpu, 1, &now.interrupted);
	if (same_actor(&now.running, &last->change.running) &&
	    same_actor(&now.interrupted, &last->change.interrupted))
		return;
	last->change = now;
	// If the ring is full, the next hook tries again.
	if (bpf_perf_event_output(args, &change_logs, OUTPUT_CURRENT_CPU, &now, sizeof(now)))
		last->change.running.kind = ACTOR_UNKNOWN;
}

// One program for each level, since the kernel skips a program that interrupts itself.
SEC("raw_tp")
int log_hardirq(void *args)
{
	log_change(args);
	return 0;
}

SEC("raw_tp")
int log_softirq(void *args)
{
	hold_cpu(settings.softirqs_sleep);
	log_change(args);
	release_cpu(settings.softirqs_sleep);
	return 0;
}

SEC("raw_tp")
int log_switch(void *args)
{
	log_change(args);
	return 0;
}
