//! Which build of each mapped binary ran.
//!
//! The kernel can tell that itself, but then marks the mappings that it reports to other profilers
//! as having ids that they lack.

use std::collections::{BTreeMap, HashSet};
use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use ctxperf_data::synthetic::{BuildId, Mapping};
use elf::ElfStream;
use elf::endian::AnyEndian;
use elf::note::{Note as ElfNote, NoteGnuBuildId};
use rustix::fs::{Mode, OFlags};

use crate::model::{Note, text_from_bytes};
use crate::record::locked;
use crate::record::queue::{Item, Queue};

/// How long the end of a recording waits for files that are slow to read.
const PATIENCE: Duration = Duration::from_secs(2);

/// A file of code that some process has mapped.
#[derive(Debug)]
pub(crate) struct MappedFile {
    pid: u32,
    device: [u32; 2],
    inode: u64,
    path: Vec<u8>,
}

/// A thread that reads the id of each file that it is sent, since any file can be slow to read.
#[derive(Debug)]
pub(crate) struct BuildIds {
    files: Sender<MappedFile>,
    /// Closes when the thread ends.
    end: Receiver<()>,
    found: Arc<Mutex<Found>>,
}

/// By path; `None` where one path led to several builds.
type Found = BTreeMap<Vec<u8>, Option<Vec<u8>>>;

impl MappedFile {
    pub(crate) fn of(mapping: &Mapping, path: &[u8]) -> Option<Self> {
        let Mapping { pid, major, minor, inode, .. } = *mapping;
        (mapping.is_executable() && inode != 0 && path.starts_with(b"/")).then(|| Self {
            pid,
            device: [major, minor],
            inode,
            path: path.to_vec(),
        })
    }

    /// Looks where its process would, which may be in a container, and then where we would.
    fn build_id(&self) -> Option<Vec<u8>> {
        let within = [format!("/proc/{}/root", self.pid).as_bytes(), &self.path].concat();
        let file = [&within, &self.path].into_iter().find_map(|path| self.open(path).ok()?)?;
        let mut elf = ElfStream::<AnyEndian, _>::open_stream(file).ok()?;
        let segments = elf.segments().clone();
        let mut notes = segments.iter().filter(|segment| segment.p_type == elf::abi::PT_NOTE);
        notes.find_map(|segment| build_id_among(elf.segment_data_as_notes(segment).ok()?))
    }

    /// Opens the file at `path` only if it is the one that was mapped, and so no device or FIFO.
    fn open(&self, path: &[u8]) -> io::Result<Option<File>> {
        let flags = OFlags::PATH | OFlags::CLOEXEC;
        let place = File::from(rustix::fs::open(OsStr::from_bytes(path), flags, Mode::empty())?);
        let metadata = place.metadata()?;
        // Not the device: overlayfs and btrfs give another to `stat` than to mappings.
        let is_it = metadata.is_file() && metadata.ino() == self.inode;
        is_it.then(|| File::open(format!("/proc/self/fd/{}", place.as_raw_fd()))).transpose()
    }
}

pub(super) fn build_id_among<'a>(mut notes: impl Iterator<Item = ElfNote<'a>>) -> Option<Vec<u8>> {
    notes.find_map(|note| match note {
        ElfNote::GnuBuildId(NoteGnuBuildId(id)) => Some(id.to_vec()),
        _ => None,
    })
}

impl BuildIds {
    /// Starts the thread. A pipe has no table of ids, so each goes into its `stream` when found.
    pub(crate) fn start(stream: Option<Arc<Queue>>) -> io::Result<Self> {
        let (files, inbox) = mpsc::channel();
        let (is_running, end) = mpsc::channel();
        let found = Arc::default();
        let shared = Arc::clone(&found);
        thread::Builder::new().name("ctxperf-ids".into()).spawn(move || {
            read_each(inbox, &shared, stream.as_deref());
            drop::<Sender<()>>(is_running);
        })?;
        Ok(Self { files, end, found })
    }

    pub(crate) fn files(&self) -> Sender<MappedFile> {
        self.files.clone()
    }

    /// The ids, once nobody else can send files.
    pub(crate) fn finish(self, notes: &mut Vec<Note>) -> Vec<BuildId> {
        drop(self.files);
        if self.end.recv_timeout(PATIENCE) == Err(mpsc::RecvTimeoutError::Timeout) {
            let message =
                "some binaries have no build id in the recording: one was too slow to read";
            notes.push(Note::new("build_ids_missing", message));
        }
        let found = std::mem::take(&mut *locked(&self.found));
        let mut ambiguous = found.iter().filter(|(_, id)| id.is_none());
        if let Some((path, _)) = ambiguous.next() {
            let others = match ambiguous.count() {
                0 => String::new(),
                count => format!(" and {count} more"),
            };
            let message = format!(
                "different builds ran under one path ({}{others}), so their symbols may be wrong",
                text_from_bytes(path)
            );
            notes.push(Note::new("several_builds", message));
        }
        let id = |(path, id): (_, Option<_>)| Some(BuildId { path, id: id?, is_kernel: false });
        found.into_iter().filter_map(id).collect()
    }
}

fn read_each(files: Receiver<MappedFile>, found: &Mutex<Found>, stream: Option<&Queue>) {
    let mut done = HashSet::new();
    for file in files {
        let key = (file.device, file.inode, file.path.clone());
        let Some(id) = (!done.contains(&key)).then(|| file.build_id()).flatten() else { continue };
        done.insert(key);
        let mut found = locked(found);
        if let Some(earlier) = found.get_mut(&file.path) {
            earlier.take_if(|earlier| *earlier != id);
            continue;
        }
        found.insert(file.path.clone(), Some(id.clone()));
        if let Some(queue) = stream {
            let mut record = Vec::new();
            BuildId { path: file.path, id, is_kernel: false }.append_to(&mut record);
            queue.push(Item::Records(record));
        }
    }
}
