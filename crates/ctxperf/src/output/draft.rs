//! A new file that does not have its name yet.

use std::fs::File;
use std::io;

use super::entry::Entry;

/// Dropping it unnamed leaves no trace. Nor does SIGKILL, where a file can be without any name.
#[derive(Debug)]
pub struct Draft {
    temporary: Entry,
    /// The file, while it lacks even the temporary name.
    nameless: Option<File>,
}

impl Draft {
    pub fn beside(entry: &Entry, permissions: u32) -> io::Result<(Self, File)> {
        // The time tells apart the runs of containers, which may all have one pid.
        let now = std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos();
        let temporary = entry.sibling(format!(".ctxperf-{}-{now:x}", std::process::id()).into())?;
        let (file, nameless) = match temporary.create_nameless(permissions) {
            Some(file) => (file.try_clone()?, Some(file)),
            None => (temporary.create(permissions)?, None),
        };
        Ok((Self { temporary, nameless }, file))
    }

    /// Gives it the name `chosen`, and what had that the name `old`.
    pub fn replace(mut self, chosen: &Entry, old: &Entry) -> io::Result<()> {
        // A link cannot take a name that is in use, as a rename can.
        self.nameless.take().map_or(Ok(()), |file| self.temporary.link(&file))?;
        if chosen.file_type()?.is_some() {
            chosen.rename_to(old)?;
        }
        Ok(self.temporary.rename_to(chosen)?)
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        let _ = self.temporary.remove();
    }
}
