//! Finding a cgroup by its name.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::TargetError;
use crate::host::Host;

/// A cgroup that existed when it was looked up.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Cgroup {
    /// What the user called it.
    pub name: String,
    /// Its directory.
    pub path: PathBuf,
    /// Whether it is the top of the hierarchy.
    pub is_root: bool,
}

impl Cgroup {
    /// Looks up a name within the hierarchy, such as `system.slice`, or a directory's whole path.
    pub fn find(host: &Host, name: &str) -> Result<Self, TargetError> {
        let mount = host.perf_cgroup_mount()?.ok_or(TargetError::NoHierarchy)?;
        let within = Path::new(name).strip_prefix(&mount).unwrap_or(Path::new(name));
        let relative = |path: &Path| path.strip_prefix("/").unwrap_or(path).to_owned();
        let path = host.path(relative(&mount).join(relative(within)));
        let is_root = path.canonicalize().ok() == host.path(relative(&mount)).canonicalize().ok();
        let cgroup = Self { name: name.to_owned(), path, is_root };
        cgroup.open().map(|_| cgroup)
    }

    /// Its id in the kernel, if it belongs to version 2, where that is its inode's number.
    pub fn v2_id(&self) -> Result<Option<u64>, TargetError> {
        let metadata = self.open()?.metadata();
        let metadata =
            metadata.map_err(|cause| TargetError::NoCgroup { path: self.path.clone(), cause })?;
        Ok(self.path.join("cgroup.controllers").exists().then_some(metadata.ino()))
    }

    /// Whether any cgroup is so many `levels` below this one, which must be of version 2.
    pub(super) fn reaches_down(&self, levels: usize) -> bool {
        reaches_down(&self.path, levels)
    }

    /// Opens its directory, by which the kernel knows it.
    pub fn open(&self) -> Result<File, TargetError> {
        // The dot makes this fail for anything but a directory.
        File::open(self.path.join("."))
            .map_err(|cause| TargetError::NoCgroup { path: self.path.clone(), cause })
    }
}

/// Enters no branch that has too few cgroups to be that deep, which is nearly every one.
fn reaches_down(directory: &Path, levels: usize) -> bool {
    let descendants = || {
        let statistics = fs::read_to_string(directory.join("cgroup.stat")).ok()?;
        statistics.lines().find_map(|line| line.strip_prefix("nr_descendants ")?.parse().ok())
    };
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    let mut children = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
    levels == 0
        || (descendants() >= Some(levels)
            && children.any(|child| reaches_down(&child.path(), levels - 1)))
}
