//! What a guest said, and whether that shows a fault of the machine as a whole.

use std::time::Duration;

use humantime::format_duration;
use lab_relay::Message;

/// How the kernel begins the report of a bug of its own.
const BUG_REPORTS: [&str; 14] = [
    "WARNING:",
    "BUG:",
    "kernel BUG at",
    "watchdog: BUG:",
    "Oops",
    "Internal error:",
    "Unable to handle kernel",
    "general protection fault",
    "Kernel panic",
    "------------[ cut here ]",
    "rcu: INFO:",
    "INFO: task",
    "Disabling IRQ #",
    // The relay says this, and a report may be among what was lost.
    "(the kernel overwrote",
];

/// What pseries says of the blank NVRAM that QEMU gives it, before it formats that.
const BLANK_NVRAM: &str = "WARNING: nvram corruption detected: 0-length partition";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum End {
    /// The command ended with this status.
    Exited(u8),
    /// The command wrote nothing for this long.
    Hung(Duration),
    /// QEMU ended before the command did.
    Stopped,
}

#[derive(Debug, Default)]
pub struct Transcript {
    stdout: Vec<u8>,
    stderr: Vec<u8>,
    /// Everything in order, as a plain console would have shown it.
    console: Vec<u8>,
    first_bug_report: Option<String>,
}

impl Transcript {
    /// Takes a line of the console, and returns the relay's message if it is one.
    pub fn record(&mut self, line: &str) -> Option<Message> {
        let message = Message::parse(line);
        match &message {
            Some(Message::Stdout(bytes)) => {
                self.stdout.extend(bytes);
                self.console.extend(bytes);
            }
            Some(Message::Stderr(bytes)) => {
                self.stderr.extend(bytes);
                self.console.extend(bytes);
            }
            Some(Message::Kernel(line)) => self.record_system_line(&String::from_utf8_lossy(line)),
            Some(Message::Exit(_)) => {}
            None => self.record_system_line(line),
        }
        message
    }

    fn record_system_line(&mut self, line: &str) {
        // Firmware clears the screen, which must not happen to whoever reads the log.
        let line = line.replace(|it: char| it.is_control() && it != '\t', "");
        let text = line.split_once("] ").map_or(line.as_str(), |(_time, text)| text);
        if text != BLANK_NVRAM && BUG_REPORTS.iter().any(|start| text.starts_with(start)) {
            self.first_bug_report.get_or_insert_with(|| text.to_owned());
        }
        self.console.extend(line.bytes().chain(*b"\n"));
    }

    pub fn stdout(&self) -> String {
        String::from_utf8_lossy(&self.stdout).into_owned()
    }

    pub fn stderr(&self) -> String {
        String::from_utf8_lossy(&self.stderr).into_owned()
    }

    pub fn console(&self) -> String {
        String::from_utf8_lossy(&self.console).trim_end().to_owned()
    }

    /// The command's exit status, or the fault of the guest that makes it worthless.
    pub fn status(&self, end: End) -> Result<u8, String> {
        match (&self.first_bug_report, end) {
            (Some(report), _) => Err(format!("the kernel reported `{report}`")),
            (None, End::Exited(status)) => Ok(status),
            (None, End::Stopped) => Err("the machine stopped before its command ended".to_owned()),
            (None, End::Hung(silence)) => Err(format!(
                "it hung: no output for {}; if it is only slow, raise --timeout",
                format_duration(silence)
            )),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn transcript(lines: &[String]) -> Transcript {
        let mut transcript = Transcript::default();
        for line in lines {
            transcript.record(line);
        }
        transcript
    }

    fn relayed(message: fn(Vec<u8>) -> Message, text: &str) -> String {
        format!("{}\r", message(text.into()))
    }

    #[test]
    fn streams_are_kept_apart_from_each_other_and_from_noise() {
        let transcript = transcript(&[
            "firmware\x07\r".to_owned(),
            relayed(Message::Stdout, "one "),
            relayed(Message::Stderr, "two\n"),
            relayed(Message::Kernel, "[    1.000000] three"),
            relayed(Message::Stdout, "four"),
        ]);
        assert_eq!(transcript.stdout(), "one four");
        assert_eq!(transcript.stderr(), "two\n");
        assert_eq!(transcript.console(), "firmware\none two\n[    1.000000] three\nfour");
        assert_eq!(transcript.status(End::Exited(3)), Ok(3));
    }

    #[test]
    fn a_kernel_bug_outweighs_success_whether_relayed_or_not() {
        for line in [
            "[    4.100000] WARNING: CPU: 0 PID: 1 at kernel/events/core.c:1 f+0x1/0x2",
            "[    4.100000] BUG: sleeping function called from invalid context",
            "[    4.100000] Oops: Kernel access of bad area, sig: 11 [#1]",
        ] {
            for line in [line.to_owned(), relayed(Message::Kernel, line)] {
                assert!(transcript(&[line]).status(End::Exited(0)).is_err());
            }
        }
    }

    #[test]
    fn advice_and_the_words_of_the_command_are_no_kernel_bugs() {
        let transcript = transcript(&[
            "[    0.100000] RETBleed: WARNING: Spectre v2 mitigation leaves CPU vulnerable".into(),
            format!("[    0.200000] {BLANK_NVRAM}"),
            relayed(Message::Stdout, "BUG: only a test\n"),
        ]);
        assert_eq!(transcript.status(End::Exited(0)), Ok(0));
    }

    #[test]
    fn a_command_that_never_ends_has_no_status() {
        for end in [End::Stopped, End::Hung(Duration::from_secs(1))] {
            assert!(Transcript::default().status(end).is_err());
        }
    }
}
