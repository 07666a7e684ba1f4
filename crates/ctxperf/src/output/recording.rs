//! Where a recording goes: a private file that takes its name once the run has begun, or a stream.

use std::fs::File;
use std::io::{self, IsTerminal};
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use ctxperf_data::writer::Sink;
use rustix::fs::{FileType, OFlags};

use super::draft::Draft;
use super::entry::{Entry, resolve};
use crate::failure::Usage;

/// Samples hold addresses, and with DWARF stacks the workload's own data.
const PRIVATE: u32 = 0o600;

/// The name that a recording is to have. Dropping it unclaimed leaves no trace.
#[derive(Debug)]
pub struct RecordingFile(Option<Names>);

#[derive(Debug)]
struct Names {
    draft: Draft,
    chosen: Entry,
    old: Entry,
}

impl RecordingFile {
    /// Opens `path`, where `-` is stdout. Call it before forking COMMAND.
    pub fn open(path: &Path) -> Result<(Self, Sink)> {
        if path == Path::new("-") {
            let stream =
                io::stdout().as_fd().try_clone_to_owned().context("cannot write to stdout")?;
            return Ok((Self(None), stream_sink(stream)?));
        }
        Self::open_path(path).with_context(|| format!("cannot write to {}", path.display()))
    }

    fn open_path(path: &Path) -> Result<(Self, Sink)> {
        let chosen = resolve(path)?;
        let existing = chosen.file_type()?;
        if existing.is_some_and(|kind| kind != FileType::RegularFile) {
            let stream = chosen.open_existing(OFlags::APPEND)?.into();
            return Ok((Self(None), stream_sink(stream)?));
        }
        let old = chosen.sibling([chosen.name(), ".old".as_ref()].into_iter().collect())?;
        ensure!(
            existing.is_none() || old.file_type()? != Some(FileType::Directory),
            "it exists, and cannot be kept as {}, which is a directory; move either away",
            old.name().display()
        );
        ensure!(
            existing.is_none() || !(chosen.is_protected()? || old.is_protected()?),
            "it or its .old is another user's; choose another name with -o"
        );
        let (draft, file) = Draft::beside(&chosen, PRIVATE)?;
        Ok((Self(Some(Names { draft, chosen, old })), Sink::File(Box::new(file))))
    }

    /// Gives the recording its name, and keeps what had that as `.old`.
    pub fn claim(&mut self) -> Result<()> {
        let Some(Names { draft, chosen, old }) = self.0.take() else { return Ok(()) };
        let failed = || format!("cannot replace {}", chosen.name().display());
        draft.replace(&chosen, &old).with_context(failed)
    }
}

fn stream_sink(stream: OwnedFd) -> Result<Sink> {
    if stream.is_terminal() {
        bail!(Usage::new(
            "a recording is not for a terminal; pipe it into a reader, or name a file"
        ));
    }
    let is_device = FileType::from_raw_mode(rustix::fs::fstat(&stream)?.st_mode).is_char_device();
    if !is_device && super::is_same_file(stream.as_fd(), io::stderr().as_fd()) {
        bail!(Usage::new("the summary would land among the records; send stderr elsewhere"));
    }
    if !is_device && super::is_same_file(stream.as_fd(), io::stdout().as_fd()) {
        // What COMMAND prints would land among the records.
        rustix::stdio::dup2_stdout(io::stderr()).context("cannot give COMMAND another stdout")?;
    }
    // Fewer, larger writes. This fails for what is no pipe, and past the user's allowance.
    let _ = rustix::pipe::fcntl_setpipe_size(&stream, 1 << 20);
    Ok(Sink::Pipe(Box::new(File::from(stream))))
}
