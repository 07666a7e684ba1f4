//! Which build of each mapped binary ran.
//!
//! The kernel can tell that itself, but then marks the mappings that it reports to other profilers
//! as having ids that they lack.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use ctxperf_data::synthetic::BuildId;

use super::backlog::{self, FileSender};
use super::elf_notes::build_id_at;
use super::mapped_file::MappedFile;
use crate::count::stack::KernelClock;
use crate::lock::locked;
use crate::model::{Note, text_from_bytes};
use crate::record::queue::{Item, Queue};

/// How long the end of a recording waits for files that are slow to read.
const PATIENCE: Duration = Duration::from_secs(2);

/// A thread that reads the id of each file that it is sent, since any file can be slow to read.
#[derive(Debug)]
pub(crate) struct BuildIds {
    files: FileSender,
    /// Closes when the thread ends.
    end: Receiver<()>,
    found: Arc<Mutex<Found>>,
}

#[derive(Debug, Default)]
struct Found {
    /// The first id under each path.
    ids: BTreeMap<Vec<u8>, Vec<u8>>,
    /// The paths that led to several builds, or no longer lead to the one that ran.
    doubtful: BTreeSet<Vec<u8>>,
}

impl BuildIds {
    /// Starts the thread. A pipe has no table of ids, so each goes into its `stream` when found.
    pub(crate) fn start(clock: KernelClock, stream: Option<Arc<Queue>>) -> io::Result<Self> {
        let (files, inbox) = backlog::open();
        let (is_running, end) = mpsc::channel();
        let found = Arc::default();
        let shared = Arc::clone(&found);
        thread::Builder::new().name("ctxperf-ids".into()).spawn(move || {
            read_each(inbox, clock, &shared, stream.as_deref());
            drop::<Sender<()>>(is_running);
        })?;
        Ok(Self { files, end, found })
    }

    pub(crate) fn files(&self) -> FileSender {
        self.files.another()
    }

    /// The ids, once nobody else can send files.
    pub(crate) fn finish(self, notes: &mut Vec<Note>) -> Vec<BuildId> {
        let has_overflowed = self.files.has_overflowed();
        drop(self.files);
        let is_late = self.end.recv_timeout(PATIENCE) == Err(mpsc::RecvTimeoutError::Timeout);
        if is_late || has_overflowed {
            let why = match is_late {
                true => "one was too slow to read",
                false => "they were mapped faster than they could be read",
            };
            let message = format!("some binaries have no build id in the recording: {why}");
            notes.push(Note::new("build_ids_missing", message));
        }
        let Found { ids, doubtful } = std::mem::take(&mut *locked(&self.found));
        if let Some(path) = doubtful.first() {
            let others = match doubtful.len() - 1 {
                0 => String::new(),
                count => format!(" and {count} more"),
            };
            let message = format!(
                "not all that ran as {}{others} is the file that is there now, so its symbols may \
                 be wrong or missing",
                text_from_bytes(path)
            );
            notes.push(Note::new("several_builds", message));
        }
        ids.into_iter().map(|(path, id)| BuildId { path, id, is_kernel: false }).collect()
    }
}

fn read_each(
    files: impl Iterator<Item = MappedFile>,
    clock: KernelClock,
    found: &Mutex<Found>,
    stream: Option<&Queue>,
) {
    let mut done = HashSet::new();
    for file in files {
        let mut exists = false;
        let mut candidates = file.candidates().inspect(|_| exists = true);
        let it = candidates.find(|(_, metadata)| file.is(metadata, clock));
        drop(candidates);
        let Some((place, metadata)) = it else {
            locked(found).doubtful.extend(exists.then_some(file.path));
            continue;
        };
        let version = (metadata.dev(), metadata.ino(), metadata.modified().ok(), file.path.clone());
        let Some(id) = done.insert(version).then(|| build_id_at(&place)).flatten() else {
            continue;
        };
        let mut found = locked(found);
        if let Some(earlier) = found.ids.get(&file.path) {
            let differs = *earlier != id;
            found.doubtful.extend(differs.then_some(file.path));
            continue;
        }
        found.ids.insert(file.path.clone(), id.clone());
        if let Some(queue) = stream {
            let mut record = Vec::new();
            BuildId { path: file.path, id, is_kernel: false }.append_to(&mut record);
            queue.push(Item::Records(record));
        }
    }
}
