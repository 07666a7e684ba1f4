//! One line on a terminal, rewritten as a run goes on.

use std::io::{self, IsTerminal, Write};

use ctxperf_core::export::printable;
use rustix::termios::{tcgetpgrp, tcgetwinsize};

const ERASE_LINE: &str = "\r\x1b[K";

/// Dropping it erases the line. It shows nothing unless stderr is a terminal.
#[derive(Debug, Default)]
pub struct StatusLine {
    shown: String,
}

impl StatusLine {
    pub fn show(&mut self, text: &str) {
        let stderr = io::stderr();
        // From the background, it would write over whatever the user is doing.
        let is_behind =
            || tcgetpgrp(&stderr).is_ok_and(|group| group != rustix::process::getpgrp());
        let is_dumb = || std::env::var_os("TERM").is_some_and(|kind| kind == "dumb");
        if text == self.shown || !stderr.is_terminal() || is_behind() || is_dumb() {
            return;
        }
        // A line that wrapped could not be erased.
        let columns = tcgetwinsize(&stderr).map_or(0, |size| usize::from(size.ws_col));
        let line: String = printable(text).chars().take(columns.wrapping_sub(2)).collect();
        let _ = stderr.lock().write_all(format!("{ERASE_LINE}{line} ").as_bytes());
        text.clone_into(&mut self.shown);
    }
}

impl Drop for StatusLine {
    fn drop(&mut self) {
        if !self.shown.is_empty() {
            let _ = io::stderr().write_all(ERASE_LINE.as_bytes());
        }
    }
}
