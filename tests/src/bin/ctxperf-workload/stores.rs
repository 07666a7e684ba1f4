use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::Result;

use crate::Gate;

static WORD: AtomicU64 = AtomicU64::new(0);

pub fn run(count: u64, gate: Gate) -> Result<()> {
    println!("{:p}", &WORD);
    gate.pass()?;
    for value in 0..count {
        std::hint::black_box(&WORD).store(value, Ordering::Relaxed);
    }
    Ok(())
}
