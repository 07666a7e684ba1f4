//! What takes an event's samples, which decides what they can show and how their loss is known.

use ctxperf_kernel::perf_event::Rate;

use super::Options;
use crate::event::{Encoding, Event, EventError};
use crate::host::Host;
use crate::model::Note;

/// PMUs that write a trace of their own format, and no samples.
const TRACERS: [&str; 6] = ["intel_pt", "intel_bts", "cs_etm", "arm_spe", "hisi_ptt", "vpa_dtl"];

/// What takes an event's samples.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Facility {
    /// The code that causes the event: tracepoints, breakpoints, page faults and the like.
    Inline,
    /// A timer's interrupt.
    Timer,
    /// A counter's overflow.
    Overflow {
        /// Whether its interrupt goes through the kernel's table of handlers, as a device's does.
        is_hardirq: bool,
        /// Whether it gets through while interrupts are off.
        is_unmaskable: bool,
    },
    /// POWER's `trace_imc`, which fills memory of its own and overwrites it without telling.
    ImcTrace,
    /// Nothing, for this reason.
    None(&'static str),
}

impl Facility {
    pub(super) fn of(host: &Host, event: &Event, encoding: &Encoding) -> Self {
        let pmu = encoding.pmu.as_str();
        if event.is_clock() {
            Self::Timer
        } else if encoding.is_software() {
            Self::Inline
        } else if pmu == "trace_imc" {
            Self::ImcTrace
        } else if TRACERS.iter().any(|tracer| pmu.starts_with(tracer)) {
            Self::None("it writes a hardware trace and no samples; record it with perf")
        } else if encoding.is_blind_to_modes() {
            Self::None("its PMU only counts; count it with `ctxperf stat`")
        } else if pmu.starts_with("arm") || pmu.starts_with("apple") {
            let arguments = host.read("proc/cmdline").unwrap_or_default();
            let is_unmaskable = (arguments.split_whitespace())
                .filter_map(|word| word.strip_prefix("irqchip.gicv3_pseudo_nmi="))
                .any(|value| value.starts_with(['1', 'y', 'Y']) || value == "on");
            Self::Overflow { is_hardirq: true, is_unmaskable }
        } else {
            Self::Overflow { is_hardirq: false, is_unmaskable: true }
        }
    }

    /// Refuses what it cannot do, before the kernel is asked.
    pub(super) fn admit(&self, event: &Event, options: &Options) -> Result<(), EventError> {
        let problem = match self {
            Self::None(why) => why,
            Self::ImcTrace if options.call_graph.is_some() => {
                "asking this PMU for call chains crashes the kernel; leave out -g and --call-graph"
            }
            _ if self.keeps_own_buffer() && options.follows_contexts() => {
                "its samples arrive late, so their context is unknown; leave out --context and --irq"
            }
            _ => return Ok(()),
        };
        Err(EventError::invalid(&event.text, problem))
    }

    /// The rate that it will really sample at.
    pub(super) fn adjust_rate(
        &self,
        _event: &Event,
        rate: Rate,
        _notes: &mut Vec<Note>,
    ) -> Result<Rate, EventError> {
        Ok(rate)
    }

    /// The most events that a CPU is likely to have in a second, if there is any telling.
    pub(super) fn events_per_second(&self) -> Option<u64> {
        match self {
            Self::Timer => Some(1_000_000_000),
            Self::Overflow { .. } => Some(4_000_000_000),
            Self::Inline | Self::ImcTrace | Self::None(_) => None,
        }
    }

    /// Whether a sample is taken inside a hardirq, and shows the code which that interrupted.
    pub(super) fn samples_from_hardirq(&self) -> bool {
        matches!(self, Self::Timer | Self::Overflow { is_hardirq: true, .. })
    }

    /// Whether a sample can fall inside a hardirq's handler.
    pub(super) fn sees_hardirqs(&self) -> bool {
        !matches!(self, Self::Timer | Self::Overflow { is_unmaskable: false, .. })
    }

    /// Whether samples wait in the hardware's own buffer, which drops them without telling.
    pub(super) fn keeps_own_buffer(&self) -> bool {
        matches!(self, Self::ImcTrace)
    }
}
