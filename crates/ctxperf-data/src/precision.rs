//! ctxperf's own record of how precisely an event was set to sample.

use crate::encode::{Encode, WORD};

pub(crate) const TAG: [u8; 8] = *b"ctxPRECS";

/// What was planned for one event, and accepted by the kernel.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PrecisionPlan {
    /// Its `precise_ip`.
    pub level: u8,
    /// Such as `PDist`, or `none`.
    pub mechanism: String,
    /// Such as `fixed0,gp0`; empty if any would do.
    pub counters: String,
}

impl PrecisionPlan {
    /// Appends it as that of the event with this `id`.
    pub fn append_to(&self, out: &mut Vec<u8>, id: u64) {
        out.put_own_record(TAG, |out| {
            out.put([id, self.level.into()]);
            out.put_padded(self.mechanism.as_bytes(), WORD);
            out.put_padded(self.counters.as_bytes(), WORD);
        });
    }
}
