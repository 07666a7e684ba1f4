use std::io::{self, Read, Write};
use std::thread;

use anyhow::Result;

use crate::Gate;
use crate::stopwatch::Stopwatch;

#[derive(Debug, clap::Args)]
pub struct Switch {
    /// The context switches to cause: two per round trip
    count: u64,
}

impl Switch {
    pub fn run(self, gate: Gate) -> Result<()> {
        crate::pin_to(rustix::thread::sched_getcpu())?;
        let (mut pings, mut ping) = io::pipe()?;
        let (mut pongs, mut pong) = io::pipe()?;
        let (mut own_out, mut own_in) = io::pipe()?;
        thread::spawn(move || {
            while pings.read_exact(&mut [0]).and_then(|()| pong.write_all(&[0])).is_ok() {}
        });
        gate.pass()?;
        let round_trips = self.count.div_ceil(2);
        let mut stopwatch = Stopwatch::start();
        for _ in 0..round_trips {
            ping.write_all(&[0])?;
            pongs.read_exact(&mut [0])?;
            stopwatch.lap();
            own_in.write_all(&[0])?;
            own_out.read_exact(&mut [0])?;
            stopwatch.lap();
        }
        stopwatch.print(2, "switch");
        Ok(())
    }
}
