//! The file of results that `-o` names.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;

use rustix::fs::OFlags;
use rustix::io::Errno;

use super::entry::{Entry, resolve};

/// A file that keeps its old contents, or its absence, until the first result is written.
#[derive(Debug)]
pub struct ResultFile {
    file: File,
    /// The entry to remove if no result ever comes.
    created: Option<Entry>,
    written: bool,
}

impl ResultFile {
    pub fn open(path: &Path) -> io::Result<Self> {
        let entry = resolve(path)?;
        let (fd, created) = match entry.open(OFlags::WRONLY | OFlags::NOCTTY) {
            Err(Errno::NOENT) => (entry.create(0o666)?, Some(entry)),
            existing => (existing?, None),
        };
        Ok(Self { file: fd.into(), created, written: false })
    }

    pub fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        if !std::mem::replace(&mut self.written, true) && self.file.metadata()?.is_file() {
            self.file.set_len(0)?;
        }
        self.file.write_all(bytes)
    }
}

impl AsFd for ResultFile {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}

impl Drop for ResultFile {
    fn drop(&mut self) {
        if let (Some(entry), false) = (&self.created, self.written) {
            let _ = entry.remove();
        }
    }
}
