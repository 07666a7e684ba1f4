// SPDX-License-Identifier: MIT OR Apache-2.0
// Reading the counters, and arithmetic on readings.
#pragma once

#include "state.h"

// Counter `i` of CPU `n` is entry `n * MAX_COUNTERS + i`.
struct {
	__uint(type, MAP_PERF_EVENT_ARRAY);
	__uint(key_size, sizeof(u32));
	__uint(value_size, sizeof(u32));
} counters SEC(".maps");

#define for_each_counter(i) \
	_Pragma("nounroll") for (u64 i = 0; i < MAX_COUNTERS && i < settings.counters; i++)

// Never inlined: every hook then runs the same instructions between its two readings, and
// calibration measures exactly those.
static __noinline int read_each_counter(struct stack *stack, struct reading *into)
{
	for_each_counter(i)
		stack->unreadable[i] |= bpf_perf_event_read_value(&counters,
			stack->cpu * MAX_COUNTERS + i, (void *)&into->counters[i], sizeof(struct counter));
	return 0;
}

static __always_inline void read_counters(struct stack *stack, struct reading *into)
{
	if (settings.counters)
		read_each_counter(stack, into);
}

// Defines `name(left, right)`, which applies an assignment to each field in use. The counters get
// a function of their own, because inlined loops would slow the loading of every program.
#define READING_OPERATION(name, assignment)                                                         \
	static __noinline int name##_counters(struct counter *left, const struct counter *right)    \
	{                                                                                           \
		for_each_counter(i) {                                                               \
			left[i].value assignment right[i].value;                                    \
			left[i].enabled_ns assignment right[i].enabled_ns;                          \
			left[i].running_ns assignment right[i].running_ns;                          \
		}                                                                                   \
		return 0;                                                                           \
	}                                                                                           \
	static __always_inline void name(struct reading *left, const struct reading *right)         \
	{                                                                                           \
		left->ns assignment right->ns;                                                      \
		if (settings.counters)                                                              \
			name##_counters(left->counters, right->counters);                           \
	}

READING_OPERATION(reading_copy, =)
READING_OPERATION(reading_copy_negated, = -)
READING_OPERATION(reading_add, +=)
READING_OPERATION(reading_subtract, -=)
