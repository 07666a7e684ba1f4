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
    /// The id of the first file under each path, if that has one.
    ids: BTreeMap<Vec<u8>, Option<Vec<u8>>>,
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
        let entry = |(path, id): (_, Option<_>)| Some(BuildId { path, id: id?, is_kernel: false });
        ids.into_iter().filter_map(entry).collect()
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
        if !done.insert(version) {
            continue;
        }
        let id = build_id_at(&place);
        let is_unchanged = place.metadata().is_ok_and(|now| file.is(&now, clock));
        let mut found = locked(found);
        if !is_unchanged {
            found.doubtful.insert(file.path);
            continue;
        }
        if let Some(earlier) = found.ids.get(&file.path) {
            let differs = *earlier != id;
            found.doubtful.extend(differs.then_some(file.path));
            continue;
        }
        found.ids.insert(file.path.clone(), id.clone());
        if let Some((id, queue)) = id.zip(stream) {
            let mut record = Vec::new();
            BuildId { path: file.path, id, is_kernel: false }.append_to(&mut record);
            queue.push(Item::Records(record));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::fs::File;
    use std::io::Write;

    use ctxperf_data::synthetic::Mapping;

    use super::*;
    use crate::host::Host;

    /// Whether one path is in doubt after it was mapped with each of `contents`.
    fn is_doubtful(contents: &[&[u8]]) -> bool {
        let program = tempfile::NamedTempFile::new().unwrap();
        let path = program.path().as_os_str().as_encoded_bytes();
        let files = contents.iter().zip(1..).map(|(content, second)| {
            let mut file = File::create(&program).unwrap();
            file.write_all(content).unwrap();
            file.set_modified(std::time::UNIX_EPOCH + Duration::from_secs(second)).unwrap();
            let inode = file.metadata().unwrap().ino();
            let mapping = Mapping { inode, protection: Mapping::EXECUTABLE, ..Mapping::default() };
            MappedFile::of(&mapping, path, None).unwrap()
        });
        let found = Mutex::default();
        read_each(files, KernelClock::new(&Host::live()), &found, None);
        !locked(&found).doubtful.is_empty()
    }

    #[test]
    fn a_build_without_an_id_differs_from_one_that_has_it() {
        let with_id = std::fs::read("/bin/sh").unwrap();
        assert!(!is_doubtful(&[&with_id, &with_id]) && !is_doubtful(&[b"none", b"none"]));
        assert!(is_doubtful(&[b"none", &with_id]) && is_doubtful(&[&with_id, b"none"]));
    }

    #[test]
    fn a_file_that_has_just_been_emptied_is_not_what_ran() {
        assert!(is_doubtful(&[b""]));
    }
}
