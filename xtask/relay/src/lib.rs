//! What a guest tells the host.
//!
//! The console is the one channel that every machine and kernel has without a driver to load. So
//! each message is a line on it, in a form that neither firmware nor the terminal can disturb.

use std::fmt;

const MARK: &str = "@lab ";

/// One line on the console.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Message {
    /// Part of the command's stdout.
    Stdout(Vec<u8>),
    /// Part of the command's stderr.
    Stderr(Vec<u8>),
    /// A line of the kernel's log.
    Kernel(Vec<u8>),
    /// The command's exit status, as a shell would give it. Nothing follows.
    Exit(u8),
}

impl Message {
    /// The message in a line of the console, unless something else wrote that line.
    pub fn parse(line: &str) -> Option<Self> {
        let (_unfinished_line, message) = line.trim_end().split_once(MARK)?;
        let (kind, body) = message.split_once(':')?;
        match kind {
            "stdout" => hex::decode(body).ok().map(Self::Stdout),
            "stderr" => hex::decode(body).ok().map(Self::Stderr),
            "kernel" => hex::decode(body).ok().map(Self::Kernel),
            "exit" => body.parse().ok().map(Self::Exit),
            _ => None,
        }
    }
}

impl fmt::Display for Message {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Stdout(bytes) => write!(out, "{MARK}stdout:{}", hex::encode(bytes)),
            Self::Stderr(bytes) => write!(out, "{MARK}stderr:{}", hex::encode(bytes)),
            Self::Kernel(bytes) => write!(out, "{MARK}kernel:{}", hex::encode(bytes)),
            Self::Exit(status) => write!(out, "{MARK}exit:{status}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_byte_survives_a_terminal() {
        let bytes: Vec<u8> = (0..=u8::MAX).collect();
        let streams = [Message::Stdout, Message::Stderr, Message::Kernel];
        for message in streams.map(|it| it(bytes.clone())).into_iter().chain([Message::Exit(137)]) {
            assert_eq!(Message::parse(&format!("\x1b[0m{message}\r\n")), Some(message));
        }
    }

    #[test]
    fn other_lines_are_no_messages() {
        for line in ["", "[ 0.1] exit:0", "@lab exit:", "@lab stdout:6f[ 2.5] Oops", "@lab x:00"] {
            assert_eq!(Message::parse(line), None, "{line}");
        }
    }
}
