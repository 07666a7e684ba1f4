// SPDX-License-Identifier: MIT OR Apache-2.0
// Who asked for a softirq or an IPI.
#pragma once

#include "account.h"
#include "actor.h"

struct request {
	struct actor cause;
	u64 raises;
};

// A hardirq may raise a softirq while its entry hook collects the request. So raises fill one
// side while the hook empties the other.
struct softirq_requests {
	u64 filling;
	struct request sides[2];
	// The request that the latest run took.
	struct request taken;
};

struct requests {
	struct softirq_requests softirqs[SOFTIRQS];
};
PRIVATE_PER_CPU(requests)

struct mailbox {
	u32 cpu;
	u32 vector;
};

// The sender of each IPI in flight. The one map that two CPUs write, as the IPI itself does.
struct {
	__uint(type, MAP_HASH);
	__type(key, struct mailbox);
	__type(value, struct actor);
} senders SEC(".maps");

// The innermost frame, or NULL if the CPU runs an ordinary task.
static __always_inline struct frame *running_frame(struct cpu *cpu)
{
	return top_frame(cpu, LEVEL_HARDIRQ) ?: top_frame(cpu, LEVEL_SOFTIRQ) ?: top_frame(cpu, LEVEL_TASK);
}

static __always_inline void identify_running(struct cpu *cpu, struct actor *actor)
{
	struct frame *frame = running_frame(cpu);

	if (frame)
		*actor = frame->key.handler;
	else
		identify_current(actor);
}

static __always_inline void merge_cause(struct actor *cause, const struct actor *another)
{
	if (cause->kind == ACTOR_NONE)
		*cause = *another;
	else if (!same_actor(cause, another))
		set_actor(cause, ACTOR_MIXED, 0);
}

static __always_inline struct softirq_requests *requests_for(struct cpu *cpu, u64 softirq)
{
	struct requests *all = requests_of(cpu);

	barrier_var(softirq);
	return all && softirq < SOFTIRQS ? &all->softirqs[softirq] : NULL;
}

static __always_inline void request_softirq(struct cpu *cpu, u64 softirq, const struct actor *cause)
{
	struct softirq_requests *pending = requests_for(cpu, softirq);
	struct request *request;

	if (!pending)
		return;
	request = &pending->sides[pending->filling & 1];
	merge_cause(&request->cause, cause);
	request->raises++;
}

static __always_inline void take_softirq_cause(struct cpu *cpu, u64 softirq, struct actor *cause)
{
	struct softirq_requests *pending = requests_for(cpu, softirq);
	struct request *request;

	if (!pending)
		return;
	request = &pending->sides[pending->filling & 1];
	WRITE_ONCE(pending->filling, pending->filling + 1);
	barrier();
	if (request->raises)
		pending->taken = *request;
	else if (pending->taken.raises > 1)
		// A raise that came after the kernel had listed its pending softirqs, but before the
		// last run began, was taken then and causes this run too.
		pending->taken.raises = 1;
	else
		set_actor(&pending->taken.cause, ACTOR_UNKNOWN, 0);
	*cause = pending->taken.cause;
	*request = (struct request){};
}

static __always_inline void post_sender(u32 target, enum vector vector, const struct actor *sender)
{
	struct mailbox mailbox = { .cpu = target, .vector = vector };
	struct actor *waiting;

	if (!bpf_map_update_elem(&senders, &mailbox, sender, UPDATE_IF_ABSENT))
		return;
	waiting = bpf_map_lookup_elem(&senders, &mailbox);
	if (waiting)
		merge_cause(waiting, sender);
}

static __always_inline void collect_sender(struct cpu *cpu, enum vector vector, struct actor *cause)
{
	struct mailbox mailbox = { .cpu = cpu->stack.cpu, .vector = vector };
	struct actor *sender = bpf_map_lookup_elem(&senders, &mailbox);

	if (!sender)
		return;
	merge_cause(cause, sender);
	bpf_map_delete_elem(&senders, &mailbox);
}

// Finds the sender of the IPI that begins; other vectors have no cause.
static __always_inline void take_vector_cause(struct cpu *cpu, enum vector vector, struct actor *cause)
{
	bool any = vector == VECTOR_DOORBELL;
	bool call = vector == VECTOR_CALL_FUNCTION || vector == VECTOR_CALL_FUNCTION_SINGLE;

	set_actor(cause, ACTOR_NONE, 0);
	if (!any && !call && vector != VECTOR_RESCHEDULE && vector != VECTOR_IRQ_WORK)
		return;
	if (any || vector == VECTOR_RESCHEDULE)
		collect_sender(cpu, VECTOR_RESCHEDULE, cause);
	// Either vector of x86 drains the same queue of calls.
	if (any || call)
		collect_sender(cpu, VECTOR_CALL_FUNCTION, cause);
	if (vector == VECTOR_IRQ_WORK)
		collect_sender(cpu, VECTOR_IRQ_WORK, cause);
	if (cause->kind == ACTOR_NONE)
		cause->kind = ACTOR_UNKNOWN;
}
