//! The values of the flags that say how to sample.

use ctxperf_core::record::Options;
use ctxperf_kernel::perf_event::{CallGraph, Rate};

const DEFAULT_STACK_BYTES: u16 = 8192;

/// Parses `-F`: a number of hertz, or `max`.
pub fn frequency(text: &str) -> Result<Rate, String> {
    match text {
        "max" => Ok(Options::HIGHEST_FREQUENCY),
        _ => {
            positive(text).map(Rate::Frequency).ok_or("write a whole number above 0, or max".into())
        }
    }
}

/// Parses `-c`.
pub fn period(text: &str) -> Result<Rate, String> {
    positive(text).map(Rate::Period).ok_or("write a whole number above 0".into())
}

/// Parses `fp`, `dwarf` or `dwarf,BYTES`.
pub fn call_graph(text: &str) -> Result<CallGraph, String> {
    let stack_bytes = match text.split_once(',') {
        None if text == "fp" => return Ok(CallGraph::FramePointers),
        None if text == "dwarf" => Some(DEFAULT_STACK_BYTES),
        Some(("dwarf", bytes)) => {
            positive(bytes).and_then(|it| it.next_multiple_of(8).try_into().ok())
        }
        _ => return Err("write fp, dwarf or dwarf,BYTES".into()),
    };
    let too_much = "the stack's copy is from 8 to 65528 bytes, as in dwarf,16384";
    stack_bytes.map(|stack_bytes| CallGraph::Dwarf { stack_bytes }).ok_or(too_much.into())
}

/// Parses `0.5` or `0.5%`, into a share of 1.
pub fn percentage(text: &str) -> Result<f64, String> {
    match text.trim().trim_end_matches('%').parse::<f64>() {
        Ok(percent @ 0.0..=100.0) => Ok(percent / 100.0),
        _ => Err("write a percentage from 0 to 100, such as 0.5".into()),
    }
}

/// The kernel refuses a number whose top bit is set.
fn positive(text: &str) -> Option<u64> {
    text.trim().parse::<i64>().ok().filter(|&number| number > 0).map(i64::unsigned_abs)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stack_is_whole_words_that_fit_a_record() {
        assert_eq!(call_graph("dwarf,1001"), Ok(CallGraph::Dwarf { stack_bytes: 1008 }));
        assert_eq!(call_graph("dwarf,65528"), Ok(CallGraph::Dwarf { stack_bytes: 65528 }));
        for text in ["dwarf,65529", "dwarf,0", "dwarf,", "fp,8", "lbr", ""] {
            assert!(call_graph(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_percentage_may_have_its_sign() {
        assert_eq!(["0", "50", "50%"].map(percentage), [Ok(0.0), Ok(0.5), Ok(0.5)]);
        assert!(["-1", "101", "NaN", "%"].iter().all(|text| percentage(text).is_err()));
    }
}
