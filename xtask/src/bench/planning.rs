//! How planning and `list` grow with the machine, on generated hosts of two sizes.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};

use super::rig::Rig;
use super::targets::{Lifetime, Tool};

/// Both hosts have as many sockets and events, so work per pair of PMUs or of CPUs shows as 10x.
const SOCKETS: usize = 4;
const EVENTS_PER_PMU: usize = 8;
const INSTANCES: usize = 5;

/// The cost of a row may differ by this much from noise alone.
pub const LINEAR: f64 = 1.1;

pub const PLAN_LARGE: Tool = tool("--dry-run, 1,024 CPUs and 500 PMUs", &["large", "stat"]);
pub const PLAN_SMALL: Tool = tool("--dry-run, 100 CPUs and 50 PMUs", &["small", "stat"]);
pub const LIST_LARGE: Tool = tool("list, 1,024 CPUs and 500 PMUs", &["large", "list"]);
pub const LIST_SMALL: Tool = tool("list, 100 CPUs and 50 PMUs", &["small", "list"]);

const fn tool(name: &'static str, host_and_command: &'static [&'static str]) -> Tool {
    let lifetime = Lifetime::TrailingCommand;
    Tool { name, program: "ctxperf", arguments: host_and_command, lifetime }
}

/// Plans or lists every event of the tool's host, and returns the microseconds per row.
pub fn cost_per_row(rig: &Rig, tool: Tool) -> Result<f64> {
    let [size, command] = *tool.arguments else { bail!("{} names no host", tool.name) };
    let (cpus, pmus) = if size == "large" { (1024, 500) } else { (100, 50) };
    let (root, kinds) = (rig.path(size), pmus / INSTANCES);
    if !root.exists() {
        generate(&root, cpus, kinds).context("cannot generate a host")?;
    }
    let mut call = Command::new(rig.program(tool.program));
    call.args([command, "-x", ",", "--root"]).arg(root);
    let rows = if command == "list" {
        call.args(["--kind", "pmu"]);
        kinds * EVENTS_PER_PMU
    } else {
        call.args(["--dry-run", "-a", "-e", "cycles,cs"]).args(every_event(kinds));
        2 * cpus + pmus * EVENTS_PER_PMU * SOCKETS
    };
    let start = Instant::now();
    let output = call.output()?;
    let elapsed = start.elapsed();
    let printed = String::from_utf8_lossy(&output.stdout).lines().skip(1).count();
    ensure!(
        printed == rows,
        "{printed} rows of {rows}: {}",
        String::from_utf8_lossy(&output.stderr)
    );
    Ok(elapsed.as_secs_f64() * 1e6 / rows as f64)
}

/// Half of them with their PMU's name, and half by their own alone.
fn every_event(kinds: usize) -> impl Iterator<Item = String> {
    (0..kinds).flat_map(|kind| {
        (0..EVENTS_PER_PMU).map(move |event| match event % 2 {
            0 => format!("--event=unit{kind}x/traffic{kind}_{event}/"),
            _ => format!("--event=traffic{kind}_{event}"),
        })
    })
}

fn generate(root: &Path, cpus: usize, kinds: usize) -> Result<()> {
    let write = |path: String, text: &dyn ToString| {
        let path = root.join(path);
        path.parent().map(fs::create_dir_all).transpose()?;
        fs::write(path, text.to_string())
    };
    let per_socket = cpus / SOCKETS;
    write("sys/devices/system/cpu/online".into(), &format!("0-{}", cpus - 1))?;
    for cpu in 0..cpus {
        let topology = format!("sys/devices/system/cpu/cpu{cpu}/topology");
        write(format!("{topology}/physical_package_id"), &(cpu / per_socket))?;
        write(format!("{topology}/core_id"), &(cpu % per_socket / 2))?;
    }
    write("sys/bus/event_source/devices/cpu/type".into(), &4)?;
    let readers: Vec<_> = (0..cpus).step_by(per_socket).map(|cpu| cpu.to_string()).collect();
    for number in 0..kinds * INSTANCES {
        let (kind, instance) = (number / INSTANCES, number % INSTANCES);
        let pmu = format!("sys/bus/event_source/devices/uncore_unit{kind}x_{instance}");
        write(format!("{pmu}/type"), &(10 + number))?;
        write(format!("{pmu}/cpumask"), &readers.join(","))?;
        write(format!("{pmu}/format/event"), &"config:0-7,21")?;
        write(format!("{pmu}/format/umask"), &"config:8-15")?;
        for event in 0..EVENTS_PER_PMU {
            let alias = format!("{pmu}/events/traffic{kind}_{event}");
            write(format!("{alias}.scale"), &64)?;
            write(alias, &format!("event={event},umask=3"))?;
        }
    }
    Ok(())
}
