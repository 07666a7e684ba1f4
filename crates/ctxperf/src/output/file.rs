//! The file of results that `-o` names.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;

use rustix::fs::OFlags;

use super::entry::{Entry, resolve};

/// A file that keeps its old contents, or its absence, until the first result is written.
#[derive(Debug)]
pub struct ResultFile {
    file: File,
    /// The entry to remove if no result ever comes.
    created: Option<Entry>,
    /// Whether its old contents are yet to go. Those of a descriptor, as after `>> log`, stay.
    is_stale: bool,
}

impl ResultFile {
    pub fn open(path: &Path) -> io::Result<Self> {
        let entry = resolve(path)?;
        match entry.open_existing(OFlags::APPEND) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                let file = entry.create(0o666)?;
                rustix::fs::fcntl_setfl(&file, OFlags::APPEND)?;
                Ok(Self { file, created: Some(entry), is_stale: false })
            }
            existing => {
                let file = existing?;
                let is_stale = !entry.is_descriptor() && file.metadata()?.is_file();
                Ok(Self { file, created: None, is_stale })
            }
        }
    }

    /// Adds all that `result` writes or, to a regular file, none: what is cut short looks whole.
    pub fn append(&mut self, result: impl FnOnce(&File) -> io::Result<()>) -> io::Result<()> {
        if std::mem::take(&mut self.is_stale) {
            self.file.set_len(0)?;
        }
        let length = self.file.metadata()?.len();
        result(&self.file).inspect_err(|_| drop(self.file.set_len(length)))?;
        self.created = None;
        Ok(())
    }

    pub fn append_bytes(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.append(|mut file| file.write_all(bytes))
    }
}

impl AsFd for ResultFile {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}

impl Drop for ResultFile {
    fn drop(&mut self) {
        if let Some(entry) = &self.created {
            let _ = entry.remove();
        }
    }
}
