//! Durations on the command line. Each is above zero and fits 64 bits of nanoseconds.

use std::time::Duration;

/// Enough for any sensible duration, and too little for the sums whose overflow panics `humantime`.
const LONGEST_TEXT: usize = 20;

/// Parses a duration that names its unit, such as `1.5s`, `100us` or `1m30s`.
pub fn parse(text: &str) -> Result<Duration, String> {
    if text.len() > LONGEST_TEXT {
        return Err(format!("write the duration in at most {LONGEST_TEXT} characters"));
    }
    let zero = if text.starts_with('.') { "0" } else { "" };
    let text = format!("{zero}{text}");
    // The micro sign and the Greek letter look alike, and keyboards produce either.
    match humantime::parse_duration(&text.replace(['\u{b5}', '\u{3bc}'], "u")) {
        Ok(Duration::ZERO) => Err("the duration must be above zero".into()),
        Ok(duration) if u64::try_from(duration.as_nanos()).is_ok() => Ok(duration),
        Ok(_) => Err("the duration is too long".into()),
        Err(_) => Err("write a number and a unit (ns, us, ms, s, m or h), such as 1.5s".into()),
    }
}

/// Like [`parse`], and takes a bare number as seconds.
pub fn seconds_by_default(text: &str) -> Result<Duration, String> {
    with_default_unit(text, "s")
}

/// Like [`parse`], and takes a bare number as milliseconds.
pub fn milliseconds_by_default(text: &str) -> Result<Duration, String> {
    with_default_unit(text, "ms")
}

fn with_default_unit(text: &str, unit: &str) -> Result<Duration, String> {
    let is_bare = text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.');
    if is_bare { parse(&format!("{text}{unit}")) } else { parse(text) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn units_and_fractions_parse() {
        assert_eq!(parse("1.5s"), Ok(Duration::from_millis(1500)));
        for text in ["100us", "100\u{b5}s", "100\u{3bc}s", "0.1ms", ".1ms"] {
            assert_eq!(parse(text), Ok(Duration::from_micros(100)), "{text}");
        }
    }

    #[test]
    fn a_bare_number_takes_the_flags_unit() {
        assert_eq!(seconds_by_default("0.25"), Ok(Duration::from_millis(250)));
        assert_eq!(milliseconds_by_default("250"), Ok(Duration::from_millis(250)));
        assert_eq!(milliseconds_by_default("2s"), Ok(Duration::from_secs(2)));
        assert!(parse("250").is_err());
    }

    #[test]
    fn nonsense_is_refused() {
        let overflow = "18446744073709551615s 1000ms";
        for text in ["", "0", "0s", "-1", "1..2", "soon", "1e9", "999999y", overflow] {
            assert!(seconds_by_default(text).is_err(), "{text}");
        }
    }
}
