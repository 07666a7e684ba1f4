//! Recorders in a storm of samples. perf counts the samples in every file, whoever wrote it.

use std::fs::{self, File};
use std::io::{self, Read};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use rustix::process::{Pid, WaitId, WaitIdOptions, waitid};

use super::rig::Rig;
use super::targets::Tool;

const CALLS: u64 = 2_000_000;
const STORM: &str = "./workload syscalls 125000 --threads 15";
const FILE: &str = "storm.data";

/// The pipe stalls once this much has come, which is well into the storm.
const STALL_AFTER_BYTES: u64 = 16 << 20;
const STALL: Duration = Duration::from_millis(500);

pub fn loss(rig: &Rig, tool: Tool) -> Result<f64> {
    rig.check(rig.command(tool, &["-o", FILE], STORM)?.status()?)?;
    take_samples(rig).map(percent_lost)
}

pub fn loss_when_stalled(rig: &Rig, tool: Tool) -> Result<f64> {
    let mut child = rig.command(tool, &["-o", "-"], STORM)?.stdout(Stdio::piped()).spawn()?;
    let mut pipe = child.stdout.take().context("no stdout")?;
    let mut file = File::create(rig.path(FILE))?;
    io::copy(&mut (&mut pipe).take(STALL_AFTER_BYTES), &mut file)?;
    std::thread::sleep(STALL);
    io::copy(&mut pipe, &mut file)?;
    rig.check(child.wait()?)?;
    take_samples(rig).map(percent_lost)
}

pub fn cpu_per_sample(rig: &Rig, tool: Tool) -> Result<f64> {
    let mut child = rig.command(tool, &["-o", FILE], STORM)?.spawn()?;
    let cpu_ns = own_cpu_ns(&child)?;
    rig.check(child.wait()?)?;
    Ok(cpu_ns / take_samples(rig)? as f64)
}

/// For perf, that of the smallest `-m` that loses nothing. For us, infinite if any is lost.
pub fn locked_kib(rig: &Rig, tool: Tool) -> Result<f64> {
    let one_cpu = format!("./workload syscalls {CALLS} --cpu {}", rig.cpu());
    let attempt = |flags: &[&str]| {
        let mut child = rig.command(tool, &[flags, &["-o", FILE]].concat(), &one_cpu)?.spawn()?;
        let kib = most_locked_kib(&mut child)?;
        rig.check(child.wait()?)?;
        anyhow::Ok((take_samples(rig)? == CALLS).then_some(kib))
    };
    if tool.program == "ctxperf" {
        return Ok(attempt(&[])?.unwrap_or(f64::INFINITY));
    }
    for pages in (3..=16).map(|bits| 1u32 << bits) {
        if let Some(kib) = attempt(&["-m", &pages.to_string()])? {
            return Ok(kib);
        }
    }
    bail!("it loses samples with every ring")
}

fn percent_lost(samples: u64) -> f64 {
    (1.0 - samples as f64 / CALLS as f64) * 100.0
}

/// Counts the samples, and deletes the file before the disk gets busy with it.
fn take_samples(rig: &Rig) -> Result<u64> {
    // Not `report --stats`, which fails on tracepoints in pipe mode, in perf's own files too.
    let mut perf = Command::new(rig.program("perf"));
    perf.args(["script", "--hide-call-graph", "-F", "tid", "-i"]).arg(rig.path(FILE));
    // Its warnings of loss are no news here.
    let output = perf.output().context("cannot run perf")?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let samples = output.stdout.iter().filter(|&&byte| byte == b'\n').count();
    fs::remove_file(rig.path(FILE))?;
    Ok(samples as u64)
}

/// Waits for the exit, and reads the time of all its threads and none of its children.
fn own_cpu_ns(child: &Child) -> Result<f64> {
    waitid(WaitId::Pid(Pid::from_child(child)), WaitIdOptions::EXITED | WaitIdOptions::NOWAIT)?;
    let stat = fs::read_to_string(format!("/proc/{}/stat", child.id()))?;
    let fields = stat.rsplit(')').next().unwrap_or_default().split_whitespace();
    let ticks = fields.skip(11).take(2).map(str::parse::<f64>).sum::<Result<f64, _>>()?;
    Ok(ticks * 1e9 / rustix::param::clock_ticks_per_second() as f64)
}

/// Watches its rings until it exits.
fn most_locked_kib(child: &mut Child) -> Result<f64> {
    let mut most = 0;
    while child.try_wait()?.is_none() {
        let maps = fs::read_to_string(format!("/proc/{}/maps", child.id())).unwrap_or_default();
        let length = |line: &str| {
            let (start, end) = line.split(' ').next()?.split_once('-')?;
            Some(u64::from_str_radix(end, 16).ok()? - u64::from_str_radix(start, 16).ok()?)
        };
        most = most
            .max(maps.lines().filter(|it| it.ends_with("[perf_event]")).filter_map(length).sum());
        std::thread::sleep(Duration::from_millis(50));
    }
    Ok(most as f64 / 1024.0)
}
