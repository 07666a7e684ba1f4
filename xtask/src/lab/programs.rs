//! Building the programs that a guest runs.

use std::fs;
use std::io::{self, IsTerminal};
use std::path::Path;

use anyhow::{Context, Result};

use super::cache::Cache;
use super::sources;
use super::toolchain::Toolchain;
use crate::process::{cargo, executable, read};

/// The name of the end-to-end tests on a guest's `PATH`.
pub const TESTS: &str = "ctxperf-e2e";

const BUILD: &str = "build --locked --profile lab --message-format json-render-diagnostics \
    -p ctxperf -p ctxperf-tests -p lab-relay --bins --test e2e";

/// Each program's name to cargo, and its name in the guest.
const BUILT: [(&str, &str); 4] = [
    ("ctxperf", "ctxperf"),
    ("ctxperf-workload", "ctxperf-workload"),
    ("e2e", TESTS),
    ("lab-relay", "lab-relay"),
];

/// Held in memory, since the next build may come from another checkout and replace the file.
#[derive(Debug)]
pub struct Program {
    /// Where it goes in the guest, from the root.
    pub path: String,
    pub content: Vec<u8>,
}

pub fn build(cache: &Cache, toolchain: &Toolchain) -> Result<Vec<Program>> {
    let _lock = cache.lock("build")?;
    let copy = cache.path("source");
    sources::synchronize(Path::new("."), &copy)?;

    let mut command = cargo(BUILD);
    toolchain.configure(command.current_dir(copy), cache);
    if !io::stderr().is_terminal() {
        command.arg("--quiet");
    }
    let messages = read(&mut command)
        .with_context(|| format!("cannot build for {}", toolchain.architecture().rust_target()))?;

    let mut programs = vec![load(&toolchain.busybox(), "bin/busybox".to_owned())?];
    for (target, name) in BUILT {
        let file = executable(&messages, target);
        let file = file.with_context(|| format!("cargo built no program called {target}"))?;
        programs.push(load(file.as_ref(), format!("usr/bin/{name}"))?);
    }
    Ok(programs)
}

fn load(file: &Path, path: String) -> Result<Program> {
    let content = fs::read(file).with_context(|| format!("cannot read {}", file.display()))?;
    Ok(Program { path, content })
}
