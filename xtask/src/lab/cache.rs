//! The directory of fetched and built things, which every checkout on the machine shares.

use std::env;
use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{self, Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::process::run;

const VARIABLE: &str = "CTXPERF_LAB_CACHE";

#[derive(Debug)]
pub struct Cache(PathBuf);

impl Cache {
    pub fn open() -> Result<Self> {
        let from = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let user_cache = from("XDG_CACHE_HOME").or_else(|| Some(env::home_dir()?.join(".cache")));
        let directory = from(VARIABLE).or_else(|| Some(user_cache?.join("ctxperf/lab")));
        let directory = directory.with_context(|| format!("there is no home; set {VARIABLE}"))?;
        fs::create_dir_all(&directory).with_context(|| {
            format!("cannot create {}; set {VARIABLE} to another place", directory.display())
        })?;
        Ok(Self(path::absolute(directory)?))
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.join(name)
    }

    /// Keeps other labs away from `name` until the result is dropped, or this process ends.
    pub fn lock(&self, name: &str) -> Result<File> {
        let path = self.path(&format!("{name}.lock"));
        let file = File::create(&path).with_context(|| format!("cannot create {path:?}"))?;
        match file.try_lock() {
            Err(TryLockError::WouldBlock) => {
                eprintln!("Waiting for another lab to finish with {name}");
                file.lock()?;
            }
            result => result?,
        }
        Ok(file)
    }

    /// Whether [`Self::fetch`] would return at once.
    pub fn has(&self, part: &str, arguments: &[&str]) -> bool {
        self.path(&entry_name(part, arguments)).exists()
    }

    /// The directory that `scripts/fetch-lab-part` fills for these arguments, fetched only once.
    pub fn fetch(&self, part: &str, arguments: &[&str]) -> Result<PathBuf> {
        let name = entry_name(part, arguments);
        self.fill_once(&name, |directory| {
            eprintln!("Fetching {part} {}", arguments.join(" "));
            run(fetch_script(part).arg(directory).args(arguments))
        })
    }

    /// Installs these packages, and what any build needs, while no other lab uses apt.
    pub fn install(&self, packages: &[String]) -> Result<()> {
        let _lock = self.lock("apt")?;
        run(fetch_script("build-tools").args(packages))
    }

    fn fill_once(&self, name: &str, fill: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
        let _lock = self.lock(name)?;
        let finished = self.path(name);
        if !finished.exists() {
            // Renamed last, so that an interrupted fetch is not taken for a finished one.
            let partial = self.path(&format!("{name}.partial"));
            if partial.exists() {
                fs::remove_dir_all(&partial)?;
            }
            fs::create_dir(&partial)?;
            fill(&partial).with_context(|| format!("cannot fetch {name}"))?;
            fs::rename(partial, &finished)?;
        }
        Ok(finished)
    }
}

/// A call of the script, which leaves our stdout to the guest's command.
fn fetch_script(part: &str) -> Command {
    let mut command = Command::new("scripts/fetch-lab-part");
    command.arg(part).stdout(io::stderr());
    command
}

/// Holds every argument, so that asking for something else fetches again.
fn entry_name(part: &str, arguments: &[&str]) -> String {
    format!("{part}-{}", arguments.join("-"))
}

#[cfg(test)]
mod tests {
    use anyhow::bail;

    use super::*;

    #[test]
    fn an_interrupted_fetch_starts_afresh_and_a_finished_one_is_kept() {
        let directory = tempfile::tempdir().unwrap();
        let cache = Cache(directory.path().into());
        let interrupted = cache.fill_once("part", |it| {
            fs::write(it.join("half"), "")?;
            bail!("interrupted")
        });
        assert!(interrupted.is_err());
        let part = cache.fill_once("part", |it| Ok(fs::write(it.join("whole"), "")?)).unwrap();
        assert!(part.join("whole").exists() && !part.join("half").exists());
        assert_eq!(cache.fill_once("part", |_| bail!("fetched again")).unwrap(), part);
    }
}
