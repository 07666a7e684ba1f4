//! Following the kernel's log.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::os::fd::{AsFd, BorrowedFd};

use rustix::fs::{Mode, OFlags};

/// The syslog level of a warning. Lower is worse.
pub const WARNING: u8 = 4;
/// The lowest level of all.
pub const DEBUG: u8 = 7;

#[derive(Debug)]
pub struct KernelLog(File);

impl KernelLog {
    pub fn open() -> io::Result<Self> {
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
        Ok(Self(rustix::fs::open("/dev/kmsg", flags, Mode::empty())?.into()))
    }

    /// The lines logged since the last call, as `dmesg` shows them, down to `least_level`.
    pub fn news(&mut self, least_level: u8) -> io::Result<Vec<String>> {
        let mut lines = Vec::new();
        let mut record = [0; 8192];
        loop {
            match self.0.read(&mut record) {
                Ok(length) => {
                    lines.extend(render(&String::from_utf8_lossy(&record[..length]), least_level));
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(lines),
                Err(error) if error.kind() == ErrorKind::BrokenPipe => {
                    lines.push("(the kernel overwrote some of its log)".to_owned());
                }
                Err(error) => return Err(error),
            }
        }
    }
}

impl AsFd for KernelLog {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// A record is `PRIORITY,SEQUENCE,MICROSECONDS,FLAGS;TEXT`, then lines of properties.
fn render(record: &str, least_level: u8) -> Option<String> {
    let (header, text) = record.lines().next()?.split_once(';')?;
    let mut fields = header.split(',');
    let level = fields.next()?.parse::<u8>().ok()? % 8;
    let seconds = fields.nth(1)?.parse::<f64>().ok()? / 1e6;
    (level <= least_level).then(|| format!("[{seconds:12.6}] {text}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn records_are_filtered_by_level_and_shown_like_dmesg() {
        let record = "6,339,5140900,-;pci 0000:00:04.0: on; off\n SUBSYSTEM=pci\n";
        assert_eq!(render(record, DEBUG).unwrap(), "[    5.140900] pci 0000:00:04.0: on; off");
        assert_eq!(render(record, WARNING), None);
    }
}
