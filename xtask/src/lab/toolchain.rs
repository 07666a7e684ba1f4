//! What it takes to compile for an architecture.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use super::cache::Cache;
use super::guest::Architecture;
use crate::process::{read, run};

/// The oldest release that the lab runs on: its static libraries link with any later C library.
const USERLAND_SUITE: &str = "bookworm";

#[derive(Debug)]
pub struct Toolchain {
    architecture: &'static Architecture,
    /// Busybox and the libraries that libbpf needs, unpacked.
    userland: PathBuf,
    /// The source of Rust's standard library, where there is no compiled one.
    std_source: Option<PathBuf>,
}

impl Toolchain {
    /// Installs or fetches what is missing.
    pub fn prepare(cache: &Cache, architecture: &'static Architecture) -> Result<Self> {
        let debian = architecture.debian_name;
        let cross_tools = [
            format!("gcc-{}", architecture.gnu_target().replace('_', "-")),
            format!("libc6-dev-{debian}-cross"),
        ];
        cache.install(if architecture.is_native() { &[] } else { &cross_tools })?;
        let packages = [debian, USERLAND_SUITE, "busybox-static", "libelf-dev", "zlib1g-dev"];
        Ok(Self {
            architecture,
            userland: cache.fetch("packages", &packages)?,
            std_source: provide_std(cache, &architecture.rust_target())?,
        })
    }

    pub fn architecture(&self) -> &'static Architecture {
        self.architecture
    }

    pub fn busybox(&self) -> PathBuf {
        self.userland.join("bin/busybox")
    }

    /// Holds libelf and zlib.
    pub fn libraries(&self) -> PathBuf {
        self.userland.join("usr/lib").join(self.architecture.gnu_target())
    }

    /// Holds the copyright and changelog of `libelf-dev` or `zlib1g-dev`.
    pub fn documents_of(&self, package: &str) -> PathBuf {
        self.userland.join("usr/share/doc").join(package)
    }

    /// Has a `cargo build` make static programs for the architecture, in the cache.
    pub fn configure(&self, cargo: &mut Command, cache: &Cache) {
        self.aim(cargo);
        cargo.env(self.setting("RUSTFLAGS"), "-C target-feature=+crt-static");
        cargo.env(format!("LIBBPF_SYS_LIBRARY_PATH_{}", self.suffix()), self.libraries());
        // Build scripts watch RUSTC_BOOTSTRAP, so the two kinds of build would undo each other.
        let directory = if self.std_source.is_some() { "target-with-std" } else { "target" };
        cargo.arg("--target-dir").arg(cache.path(directory));
    }

    /// Has cargo compile for the architecture, and leaves open how it links and where it writes.
    pub fn aim(&self, cargo: &mut Command) {
        cargo.args(["--target", &self.architecture.rust_target()]);
        // Either would take the place of the target's own flags.
        cargo.env_remove("RUSTFLAGS").env_remove("CARGO_ENCODED_RUSTFLAGS");
        if !self.architecture.is_native() {
            cargo.env(self.setting("LINKER"), format!("{}-gcc", self.architecture.gnu_target()));
        }
        let headers = self.userland.join("usr/include");
        cargo.env(format!("CFLAGS_{}", self.suffix()), format!("-I{}", headers.display()));
        if let Some(source) = &self.std_source {
            cargo.arg("-Zbuild-std").env("RUSTC_BOOTSTRAP", "1");
            cargo.env("__CARGO_TESTS_ONLY_SRC_ROOT", source);
        }
    }

    fn suffix(&self) -> String {
        self.architecture.rust_target().replace('-', "_")
    }

    fn setting(&self, name: &str) -> String {
        format!("CARGO_TARGET_{}_{name}", self.suffix().to_uppercase())
    }
}

/// Installs the standard library for `target`, or else returns the source to build it from.
fn provide_std(cache: &Cache, target: &str) -> Result<Option<PathBuf>> {
    let rustc = |arguments: &[&str]| read(Command::new("rustc").args(arguments));
    // Two of rustup at once can leave a toolchain half changed.
    let _lock = cache.lock("rustup")?;
    if Path::new(&rustc(&["--print", "target-libdir", "--target", target])?).exists() {
        return Ok(None);
    }
    let banner = rustc(&["--version"])?;
    let version = banner.split(' ').nth(1).context("rustc names no version")?;
    // With the source at hand, rustup has failed before, and a warm run must not need the network.
    if !cache.has("rust-source", &[version])
        && run(Command::new("rustup").args(["target", "add", target])).is_ok()
    {
        return Ok(None);
    }
    let source = cache.fetch("rust-source", &[version]).with_context(|| {
        format!(
            "Rust has no standard library for {target}: install rustup and run `rustup target add \
             {target}`, or install micromamba, which can fetch its source"
        )
    })?;
    Ok(Some(source.join("library")))
}
