//! Finding the file that a process has mapped.

use std::ffi::OsStr;
use std::fs::{File, Metadata};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, SystemTime};

use ctxperf_data::synthetic::Mapping;

use crate::count::stack::KernelClock;
use crate::host::untrusted::Root;

/// A file of code that some process has mapped.
#[derive(Debug)]
pub(crate) struct MappedFile {
    pid: u32,
    pub(super) inode: u64,
    pub(super) path: Vec<u8>,
    /// When, if that was during the recording.
    time: Option<u64>,
}

impl MappedFile {
    pub(crate) fn of(mapping: &Mapping, path: &[u8], time: Option<u64>) -> Option<Self> {
        let Mapping { pid, inode, .. } = *mapping;
        (mapping.is_executable() && inode != 0 && path.starts_with(b"/")).then(|| Self {
            pid,
            inode,
            path: path.to_vec(),
            time,
        })
    }

    /// What has its path now, where its process would look and then where we would. That may be
    /// a device or a FIFO by now, so nothing is opened for reading.
    pub(super) fn candidates(&self) -> impl Iterator<Item = (File, Metadata)> {
        [Root::Process(self.pid), Root::Ours].into_iter().filter_map(|root| {
            let place = File::from(root.find(OsStr::from_bytes(&self.path).as_ref()).ok()?);
            place.metadata().ok().filter(Metadata::is_file).map(|metadata| (place, metadata))
        })
    }

    pub(super) fn is(&self, metadata: &Metadata, clock: KernelClock) -> bool {
        let mapped = self.time.map(|time| clock.wall_origin() + Duration::from_nanos(time));
        let was_rewritten = (mapped.zip(metadata.modified().ok()))
            .is_some_and(|(mapped, written)| mapped < written && written <= SystemTime::now());
        // A file that is being overwritten is empty before it gets its new time.
        let is_empty = metadata.len() == 0;
        // Not the device: overlayfs and btrfs give another to `stat` than to mappings.
        metadata.ino() == self.inode && !was_rewritten && !is_empty
    }
}
