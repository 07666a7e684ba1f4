//! The memory through which slots reach us. `bpf/slot_copy.bpf.c` says why.

use std::io;
use std::os::fd::{AsFd, AsRawFd};

use libbpf_rs::Map;
use memmap2::{MmapMut, MmapOptions};
use zerocopy::FromBytes;

use super::BpfError;
use super::abi::{Key, SLOTS_PER_COPYING, Slot, SlotCopy};

#[derive(Debug)]
pub(super) struct SlotCopies(MmapMut);

impl SlotCopies {
    pub(super) fn map(array: &Map<'_>) -> io::Result<Self> {
        let length = SLOTS_PER_COPYING * size_of::<SlotCopy>();
        // SAFETY: only one program writes there, which `visit` runs while it holds no reference.
        unsafe { MmapOptions::new().len(length).map_mut(array.as_fd().as_raw_fd()) }.map(Self)
    }

    /// Visits those of `keys` that have a slot. `copy` runs the program for so many entries.
    pub(super) fn visit(
        &mut self,
        keys: &[Key],
        copy: impl Fn(u64) -> Result<(), BpfError>,
        mut visit: impl FnMut(Key, &Slot),
    ) -> Result<(), BpfError> {
        for keys in keys.chunks(SLOTS_PER_COPYING) {
            for (entry, &key) in self.entries()?.iter_mut().zip(keys) {
                entry.key = key;
            }
            copy(keys.len() as u64)?;
            for entry in self.entries()?.iter().take(keys.len()).filter(|it| it.is_found != 0) {
                visit(entry.key, &entry.slot);
            }
        }
        Ok(())
    }

    fn entries(&mut self) -> Result<&mut [SlotCopy], BpfError> {
        <[SlotCopy]>::mut_from_bytes(&mut self.0).map_err(|_| BpfError::Incomplete("slot_copies"))
    }
}
