//! Long softirqs: the kernel copies a broadcast to every listener within one NET_RX run.

use std::net::{Ipv4Addr, SocketAddrV4, UdpSocket};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::net::{AddressFamily, SocketType, bind, socket, sockopt};

use crate::Gate;

const LOOPBACK_BROADCAST: Ipv4Addr = Ipv4Addr::new(127, 255, 255, 255);

#[derive(Debug, clap::Args)]
pub struct Fanout {
    count: u64,

    /// How many sockets receive each datagram
    #[arg(long, default_value_t = 800)]
    listeners: u32,

    /// Sleep this long after each datagram
    #[arg(long, value_parser = humantime::parse_duration)]
    pause: Option<Duration>,
}

impl Fanout {
    pub fn run(self, gate: Gate) -> Result<()> {
        let first = listen(0)?;
        let port = first.local_addr()?.port();
        let mut listeners: Vec<UdpSocket> =
            (1..self.listeners).map(|_| listen(port)).collect::<Result<_>>()?;
        listeners.push(first);
        let sender = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0))?;
        sender.set_broadcast(true)?;
        gate.pass()?;
        for _ in 0..self.count {
            sender.send_to(&[0], (LOOPBACK_BROADCAST, port))?;
            for listener in &listeners {
                listener.recv(&mut [0])?;
            }
            if let Some(pause) = self.pause {
                thread::sleep(pause);
            }
        }
        Ok(())
    }
}

fn listen(port: u16) -> Result<UdpSocket> {
    let listener = socket(AddressFamily::INET, SocketType::DGRAM, None)?;
    sockopt::set_socket_reuseaddr(&listener, true)?;
    bind(&listener, &SocketAddrV4::new(LOOPBACK_BROADCAST, port)).context("is loopback up?")?;
    Ok(listener.into())
}
