//! System calls that each carry their own number, so that any gap, repeat or swap shows.

use std::fs::File;
use std::io::{self, Seek, SeekFrom};
use std::time::Duration;

use anyhow::{Context, Result};

/// For each line `COUNT [PAUSE_US]` on stdin, seeks to the next numbers and then prints "ready".
pub fn run() -> Result<()> {
    let (mut file, mut numbers) = (File::open("/dev/null")?, 0..);
    println!("ready");
    for line in io::stdin().lines() {
        let words = line?.split_whitespace().map(str::parse).collect::<Result<Vec<u64>, _>>()?;
        let count = *words.first().context("a line starts with a count")?;
        for number in numbers.by_ref().take(count as usize) {
            file.seek(SeekFrom::Start(number))?;
            words.get(1).inspect(|&&pause| std::thread::sleep(Duration::from_micros(pause)));
        }
        println!("ready");
    }
    Ok(())
}
