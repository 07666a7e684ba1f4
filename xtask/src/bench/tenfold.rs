//! How a run's cost grows with ten times the events, vCPUs or IRQs.

use std::fs;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Result, bail};
use rustix::process::{Pid, WaitId, WaitIdOptions, waitid};

use super::intervals::cpu_ms_so_far;
use super::reports::anonymous_kib;
use super::rig::Rig;
use super::targets::{Lifetime, Tool};

pub const MANY_EVENTS: Tool = tool("stat, 1,000 events", &["stat", "1000"]);
pub const FEW_EVENTS: Tool = tool("stat, 100 events", &["stat", "100"]);
pub const MANY_VCPUS: Tool = tool("vm, 1,000 vCPUs", &["vm", "1000"]);
pub const FEW_VCPUS: Tool = tool("vm, 100 vCPUs", &["vm", "100"]);
pub const MANY_IRQS: Tool = tool("irq, 10,000 IRQs", &["irq", "10000"]);
pub const FEW_IRQS: Tool = tool("irq, 1,000 IRQs", &["irq", "1000"]);

const fn tool(name: &'static str, command_and_size: &'static [&'static str]) -> Tool {
    let lifetime = Lifetime::TrailingCommand;
    Tool { name, program: "ctxperf", arguments: command_and_size, lifetime }
}

#[derive(Debug)]
pub struct Cost {
    pub cpu_ms: f64,
    pub peak_mib: f64,
}

pub fn cost(rig: &Rig, tool: Tool) -> Result<Cost> {
    let [command, size] = *tool.arguments else { bail!("{} names no size", tool.name) };
    let size: u32 = size.parse()?;
    let mut call = match command {
        "stat" => {
            let event = |number| format!("--event=software/config=3,name=e{number}/");
            let events: Vec<String> = (0..size).map(event).collect();
            let flags: Vec<&str> = events.iter().map(String::as_str).collect();
            let arguments = &["stat", "-a", "--by", "cpu", "-I", "100ms"];
            rig.command(Tool { arguments, ..tool }, &flags, "/bin/sleep 1")?
        }
        "vm" => {
            let guest = format!("./workload guest writes 2 --vcpus {size}");
            rig.command(Tool { arguments: &["vm", "--by", "vcpu"], ..tool }, &[], &guest)?
        }
        _ => irq_among(rig, size)?,
    };
    let mut child = call.stdout(Stdio::null()).spawn()?;
    // It stays a zombie until its CPU time has been read.
    let look = WaitIdOptions::EXITED | WaitIdOptions::NOWAIT | WaitIdOptions::NOHANG;
    let mut peak_kib = 0;
    while waitid(WaitId::Pid(Pid::from_child(&child)), look)?.is_none() {
        peak_kib = peak_kib.max(anonymous_kib(&child).unwrap_or(0));
        std::thread::sleep(Duration::from_micros(200));
    }
    let cpu_ms = cpu_ms_so_far(&child)?;
    rig.check(child.wait()?)?;
    Ok(Cost { cpu_ms, peak_mib: peak_kib as f64 / 1024.0 })
}

/// Runs `irq` where the kernel seems to list `count` IRQs. Only those that are real ever fire.
fn irq_among(rig: &Rig, count: u32) -> Result<Command> {
    let (directory, file) = (rig.path(&format!("irqs-{count}")), rig.path("interrupts"));
    let real = fs::read_to_string("/proc/interrupts")?;
    let header = real.lines().next().unwrap_or_default();
    let zeros = " 0".repeat(header.split_whitespace().count());
    let mut lines = vec![header.to_owned()];
    for irq in 0..count {
        fs::create_dir_all(directory.join(irq.to_string()))?;
        lines.push(format!("{irq}:{zeros} PCI-MSI {irq}-edge queue{irq}"));
    }
    fs::write(&file, lines.join("\n") + "\n")?;

    let script = r#"mount --bind "$1" /sys/kernel/irq && mount --bind "$2" /proc/interrupts &&
        exec "$0" irq -I 100ms -d 1s"#;
    let mut call = Command::new("unshare");
    call.args(["--mount", "sh", "-c", script]).args([rig.program("ctxperf"), directory, file]);
    call.stderr(fs::File::create(rig.log())?);
    Ok(call)
}
