//! `lab-relay FILE` runs the command in FILE, each of whose arguments ends in a NUL, and writes its
//! output, its exit status and the kernel's log to stdout as [`Message`]s.

mod kernel_log;

use std::ffi::OsStr;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus};
use std::{env, fs};

use anyhow::{Context, Result};
use lab_relay::Message;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::{ioctl_fionread, read, retry_on_intr};
use rustix::process::{Pid, PidfdFlags, pidfd_open};

use self::kernel_log::{DEBUG, KernelLog, WARNING};

/// Keeps a message within what the terminal writes in one piece.
const BYTES_PER_MESSAGE: usize = 512;

fn main() -> Result<()> {
    let mut kernel_log = KernelLog::open().context("cannot open the kernel's log")?;
    // The whole story of the boot would take longer to send than most commands take to run.
    relay_kernel_log(&mut kernel_log, WARNING)?;

    // `command` keeps the writing ends open, so the pipes never hang up and spin the loop.
    let mut command = read_command()?;
    let (stdout, stdout_writer) = io::pipe()?;
    let (stderr, stderr_writer) = io::pipe()?;
    command.stdout(stdout_writer).stderr(stderr_writer);
    let mut child = command.spawn().with_context(|| format!("cannot run {command:?}"))?;
    let exit = pidfd_open(Pid::from_child(&child), PidfdFlags::empty())?;

    loop {
        let sources = [stdout.as_fd(), stderr.as_fd(), kernel_log.as_fd(), exit.as_fd()];
        let mut sources = sources.map(|source| PollFd::from_borrowed_fd(source, PollFlags::IN));
        retry_on_intr(|| poll(&mut sources, None))?;
        // Asked first, so that all it wrote before its end is relayed below.
        let status = child.try_wait()?;
        relay_pipe(&stdout, Message::Stdout)?;
        relay_pipe(&stderr, Message::Stderr)?;
        relay_kernel_log(&mut kernel_log, DEBUG)?;
        if let Some(status) = status {
            return Ok(send(&Message::Exit(as_a_shell_reports(status)))?);
        }
    }
}

fn read_command() -> Result<Command> {
    let file = fs::read(env::args_os().nth(1).context("usage: lab-relay FILE")?)?;
    let words = file.strip_suffix(b"\0").context("the command does not end in a NUL")?;
    let mut words = words.split(|&byte| byte == 0).map(OsStr::from_bytes);
    let mut command = Command::new(words.next().unwrap_or_default());
    command.args(words);
    Ok(command)
}

/// Sends what `pipe` holds now, without waiting for more.
fn relay_pipe(pipe: impl AsFd, message: fn(Vec<u8>) -> Message) -> Result<()> {
    let mut bytes = vec![0; ioctl_fionread(&pipe)?.try_into()?];
    let length = read(&pipe, &mut bytes)?;
    for part in bytes[..length].chunks(BYTES_PER_MESSAGE) {
        send(&message(part.to_vec()))?;
    }
    Ok(())
}

fn relay_kernel_log(log: &mut KernelLog, least_level: u8) -> io::Result<()> {
    log.news(least_level)?.into_iter().try_for_each(|line| send(&Message::Kernel(line.into())))
}

fn send(message: &Message) -> io::Result<()> {
    io::stdout().write_all(format!("{message}\n").as_bytes())
}

fn as_a_shell_reports(status: ExitStatus) -> u8 {
    let code = status.code().or(status.signal().map(|signal| 128 + signal));
    code.and_then(|code| code.try_into().ok()).unwrap_or(u8::MAX)
}
