//! System calls that each carry their own number, so that any gap, repeat or swap shows.

use std::io;
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::process::{Pid, getpriority_process};

/// For each line `COUNT [PAUSE_US]` on stdin, makes the next calls and then prints "ready".
pub fn run() -> Result<()> {
    let mut numbers = 1..;
    println!("ready");
    for line in io::stdin().lines() {
        let words = line?.split_whitespace().map(str::parse).collect::<Result<Vec<u64>, _>>()?;
        let count = *words.first().context("a line starts with a count")?;
        for number in numbers.by_ref().take(count as usize) {
            let _ = getpriority_process(Pid::from_raw(number));
            words.get(1).inspect(|&&pause| std::thread::sleep(Duration::from_micros(pause)));
        }
        println!("ready");
    }
    Ok(())
}
