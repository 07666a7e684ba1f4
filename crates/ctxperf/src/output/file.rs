//! The file that `-o` names, opened with the care that root owes to paths others can write to.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::{self, AtFlags, CWD, FileType, Mode, OFlags, PROC_SUPER_MAGIC};
use rustix::io::Errno;

/// As many links as the kernel follows in one path.
const MOST_LINKS: usize = 40;

/// A file that keeps its old contents, or its absence, until the first result is written.
#[derive(Debug)]
pub struct ResultFile {
    file: File,
    /// The entry to remove if no result ever comes.
    created: Option<Entry>,
    written: bool,
}

/// A name in a directory that is held open, so that nobody can swap the path to it.
#[derive(Debug)]
struct Entry {
    directory: OwnedFd,
    name: OsString,
    /// `NOFOLLOW`, unless the name is a link of procfs.
    follow: OFlags,
}

impl ResultFile {
    pub fn open(path: &Path) -> io::Result<Self> {
        let entry = resolve(path)?;
        let flags = OFlags::WRONLY | OFlags::NOCTTY;
        let (fd, created) = match entry.open(flags) {
            Err(Errno::NOENT) => (entry.open(flags | OFlags::CREATE | OFlags::EXCL)?, Some(entry)),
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
            let _ = fs::unlinkat(&entry.directory, &entry.name, AtFlags::empty());
        }
    }
}

impl Entry {
    fn open(&self, flags: OFlags) -> Result<OwnedFd, Errno> {
        let mode = Mode::from_raw_mode(if flags.contains(OFlags::CREATE) { 0o666 } else { 0 });
        fs::openat(&self.directory, &self.name, flags | self.follow | OFlags::CLOEXEC, mode)
    }

    /// The symbolic link of this name, if it is one, and one that we may follow.
    fn trusted_link(&self) -> io::Result<Option<OwnedFd>> {
        let Ok(fd) = self.open(OFlags::PATH) else { return Ok(None) };
        let stat = fs::fstat(&fd)?;
        if FileType::from_raw_mode(stat.st_mode) != FileType::Symlink {
            return Ok(None);
        }
        if rustix::process::geteuid().is_root() && stat.st_uid != 0 {
            return Err(io::Error::other(format!(
                "`{}` is a symbolic link of user {}, which root does not follow; name its target",
                self.name.display(),
                stat.st_uid
            )));
        }
        Ok(Some(fd))
    }
}

/// Walks `path` a name at a time, so as to see who owns each symbolic link on the way.
fn resolve(path: &Path) -> io::Result<Entry> {
    let mut directory = fs::openat(CWD, ".", OFlags::PATH | OFlags::CLOEXEC, Mode::empty())
        // An absolute path needs no access to the working directory.
        .or_else(|error| if path.is_absolute() { root_directory() } else { Err(error) })?;
    let mut remaining: Vec<_> = names_last_first(path).collect();
    let mut links = 0;
    while let Some(name) = remaining.pop() {
        let mut entry = Entry { directory, name, follow: OFlags::NOFOLLOW };
        if let Some(link) = entry.trusted_link()? {
            links += 1;
            if links > MOST_LINKS {
                return Err(Errno::LOOP.into());
            }
            if fs::fstatfs(&link)?.f_type != PROC_SUPER_MAGIC {
                let target = fs::readlinkat(&link, "", Vec::new())?;
                remaining.extend(names_last_first(OsStr::from_bytes(target.as_bytes()).as_ref()));
                directory = entry.directory;
                continue;
            }
            // Only the kernel can follow a link such as /proc/self/fd/1.
            entry.follow = OFlags::empty();
        }
        if remaining.is_empty() {
            return Ok(entry);
        }
        directory = entry.open(OFlags::PATH | OFlags::DIRECTORY)?;
    }
    Err(Errno::NOENT.into())
}

fn root_directory() -> Result<OwnedFd, Errno> {
    fs::open("/", OFlags::PATH | OFlags::CLOEXEC, Mode::empty())
}

fn names_last_first(path: &Path) -> impl Iterator<Item = OsString> {
    // `Path` drops a final slash, which asks for a directory.
    let slash = path.as_os_str().as_bytes().ends_with(b"/").then(|| ".".into());
    slash.into_iter().chain(path.iter().rev().map(OsStr::to_owned))
}
