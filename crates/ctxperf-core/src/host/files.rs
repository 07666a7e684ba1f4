//! Reaching a host's files. A saved host may come from a stranger, so its files are bounded.

use std::borrow::Cow;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;

use super::archive::Archive;
use super::tree::Tree;
use super::{Host, HostError};
use crate::model::{as_utf8, size_text, text_from_bytes};

/// For a file directly in `proc/`. The interrupts of 1,152 CPUs and 4,000 IRQs take 50 MB.
const MOST_TABLE_BYTES: u64 = 256 << 20;

/// For any other file. The kernel gives each a page, and the largest page is 64 KiB.
const MOST_SETTING_BYTES: u64 = 256 << 10;

enum Source<'a> {
    Live,
    Tree(Tree<'a>),
    Archive(&'a Archive),
}

impl Host {
    /// Reads a whole file as text.
    pub fn read(&self, relative: impl AsRef<Path>) -> Result<String, HostError> {
        let relative = relative.as_ref();
        let text = self.bytes(relative).and_then(|bytes| self.text(&bytes));
        text.map_err(|cause| HostError::Unreadable { path: self.path(relative), cause })
    }

    /// Reads no more than the first `bytes` of a file, as text.
    pub fn start_of(&self, relative: &str, bytes: u64) -> io::Result<String> {
        let file: Box<dyn Read> = match self.source() {
            Source::Live => Box::new(File::open(self.path(relative))?),
            Source::Tree(tree) => Box::new(tree.file(relative.as_ref())?),
            Source::Archive(archive) => Box::new(archive.file(relative.as_ref())?),
        };
        self.text(&read_at_most(file, bytes)?)
    }

    /// Whether there is anything of this name, even a link that leads nowhere.
    pub fn has(&self, relative: impl AsRef<Path>) -> bool {
        match self.source() {
            Source::Live => self.path(relative).symlink_metadata().is_ok(),
            Source::Tree(tree) => tree.has(relative.as_ref()),
            Source::Archive(archive) => archive.has(relative.as_ref()),
        }
    }

    /// The names in a directory, sorted.
    pub fn file_names(&self, directory: impl AsRef<Path>) -> Result<Vec<String>, HostError> {
        let directory = directory.as_ref();
        let names = match self.source() {
            Source::Live => fs::read_dir(self.path(directory))
                .and_then(|entries| entries.map(|entry| Ok(entry?.file_name())).collect()),
            Source::Tree(tree) => tree.names_in(directory),
            Source::Archive(archive) => archive.names_in(directory),
        };
        let names =
            names.map_err(|cause| HostError::Unreadable { path: self.path(directory), cause })?;
        let mut names: Vec<_> = names.iter().map(|it| it.to_string_lossy().into_owned()).collect();
        // The kernel hides nothing that we read, but a Mac leaves `._NAME` beside each file.
        names.retain(|name| !name.starts_with('.'));
        names.sort();
        Ok(names)
    }

    /// The names in a directory that are numbers, rising; none if it is unreadable.
    pub(super) fn numbers_in(&self, directory: &str) -> Vec<u32> {
        let names = self.file_names(directory).unwrap_or_default();
        let mut numbers: Vec<_> = names.iter().filter_map(|name| name.parse().ok()).collect();
        numbers.sort_unstable();
        numbers
    }

    pub(super) fn bytes(&self, relative: &Path) -> io::Result<Cow<'_, [u8]>> {
        let is_table = relative.parent() == Some(Path::new("proc"));
        let most = if is_table { MOST_TABLE_BYTES } else { MOST_SETTING_BYTES };
        let admit = |length: u64| match length <= most {
            true => Ok(()),
            false => Err(io::Error::other(format!(
                "it is over {}, which no kernel writes; save the host again",
                size_text(most)
            ))),
        };
        let content = match self.source() {
            Source::Live => return fs::read(self.path(relative)).map(Cow::from),
            Source::Tree(tree) => {
                let file = tree.file(relative)?;
                admit(file.metadata()?.len())?;
                // In a mounted `/proc`, a file's size tells nothing.
                Cow::from(read_at_most(file, most + 1)?)
            }
            Source::Archive(archive) => Cow::from(archive.file(relative)?),
        };
        admit(content.len() as u64).map(|()| content)
    }

    fn text(&self, file: &[u8]) -> io::Result<String> {
        if self.is_live() {
            return Ok(text_from_bytes(file));
        }
        let file = as_utf8(file);
        // tar pads a file of sysfs with zeros. What follows one must not go unread.
        match file.contains(&0) && file.iter().skip_while(|&&it| it != 0).any(|&it| it != 0) {
            true => Err(io::Error::other("it is no text; save it in UTF-8")),
            false => Ok(text_from_bytes(&file)),
        }
    }

    fn source(&self) -> Source<'_> {
        match &self.archive {
            Some(archive) => Source::Archive(archive),
            None if self.is_live() => Source::Live,
            None => Source::Tree(Tree(&self.root)),
        }
    }
}

fn read_at_most(file: impl Read, bytes: u64) -> io::Result<Vec<u8>> {
    let mut content = Vec::with_capacity(bytes.min(4096) as usize);
    file.take(bytes).read_to_end(&mut content).map(|_| content)
}
