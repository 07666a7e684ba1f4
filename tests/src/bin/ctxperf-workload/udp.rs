use std::net::{Ipv4Addr, UdpSocket};
use std::time::Instant;

use anyhow::{Context, Result};

use crate::Gate;

#[derive(Debug, clap::Args)]
pub struct Udp {
    count: u64,

    /// Print the time per datagram
    #[arg(long)]
    time: bool,
}

impl Udp {
    pub fn run(self, gate: Gate) -> Result<()> {
        let socket = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0)).context("is loopback up?")?;
        socket.connect(socket.local_addr()?)?;
        gate.pass()?;
        let start = Instant::now();
        let mut datagram = [0];
        for _ in 0..self.count {
            // With one datagram in flight, no softirq run can serve two.
            socket.send(&datagram)?;
            socket.recv(&mut datagram)?;
        }
        if self.time {
            crate::print_cost(start.elapsed(), self.count, "datagram");
        }
        Ok(())
    }
}
