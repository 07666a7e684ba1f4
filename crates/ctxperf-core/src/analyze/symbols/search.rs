//! Finding the very file that ran.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use super::binary::Binary;
use super::debug_files::DebugFiles;
use super::image::Image;
use super::images::Images;
use super::machine::{is_running_kernel, is_same_build, is_this_host, our_vdso, recorded_id};
use super::patience::Patience;
use super::trust::{Doubt, Trust};
use crate::analyze::Map;
use crate::analyze::objects::{Kind, Object, Objects};
use crate::host::Host;
use crate::host::untrusted::Root;
use crate::model::Unresolved;

/// Where a recording's files may be.
#[derive(Debug)]
pub(super) struct Search<'a> {
    objects: &'a Objects,
    symfs: Option<PathBuf>,
    /// Whether it was recorded on this machine, if it tells.
    is_local: Option<bool>,
    /// Recorders note one id for each path, even if several files had that path.
    shared_ids: HashSet<(&'a Path, &'a [u8])>,
    patience: Patience,
    images: Images,
    our_vdso: OnceLock<Option<Arc<Image>>>,
    pub trust: Trust,
}

/// What a file must have to be the one that ran.
#[derive(Debug, Clone, Copy, Default)]
struct Proof<'a> {
    build_id: Option<&'a [u8]>,
    inode: Option<u64>,
}

impl<'a> Search<'a> {
    pub(super) fn new(objects: &'a Objects, symfs: Option<PathBuf>) -> Self {
        Self {
            objects,
            symfs,
            is_local: is_this_host(&Host::live(), objects),
            shared_ids: shared_ids(objects),
            patience: Patience::default(),
            images: Images::default(),
            our_vdso: OnceLock::new(),
            trust: Trust::default(),
        }
    }

    /// Where these processes had their files, best first.
    pub(super) fn roots(&self, pids: &[u32]) -> Vec<Root> {
        if let Some(tree) = &self.symfs {
            return vec![Root::Tree(tree.clone())];
        }
        // Not by host name: a container has its own.
        pids.iter().rev().map(|&pid| Root::Process(pid)).chain([Root::Ours]).collect()
    }

    /// Whether a path alone is reason enough to use a file.
    pub(super) fn trusts_paths(&self) -> bool {
        self.symfs.is_some() || self.is_local == Some(true)
    }

    pub(super) fn binary(&self, id: usize) -> Result<Binary, Unresolved> {
        let object = &self.objects.all[id];
        let roots = self.roots(self.objects.users.get(id).map_or(&[], Vec::as_slice));
        let image = match object.kind {
            Kind::File { .. } => self.file(object, &roots)?,
            Kind::Vdso { is_32_bit: false } => self.vdso(object).ok_or(Unresolved::FileMissing)?,
            // Neither ours nor the one whose id recorders note.
            Kind::Vdso { is_32_bit: true } => return Err(Unresolved::FileMissing),
            _ => return Err(Unresolved::Anonymous),
        };
        Ok(Binary::new(
            image,
            &DebugFiles { search: self, roots: &roots, path: present_path(object) },
        ))
    }

    fn file(&self, object: &Object, roots: &[Root]) -> Result<Arc<Image>, Unresolved> {
        // Inodes mean nothing on another machine, or in a copy.
        let has_inodes = self.symfs.is_none() && self.is_local != Some(false);
        let (build_id, inode) = (recorded_id(object), inode_of(object).filter(|_| has_inodes));
        let is_shared =
            |id| inode_of(object).is_some() && self.shared_ids.contains(&(&*object.path, id));
        let (proof, doubt) = match (build_id, inode) {
            (Some(id), _) if !is_shared(id) => (Proof { build_id, inode: None }, None),
            (_, Some(_)) => (Proof { build_id, inode }, Some(Doubt::InodeOnly)),
            (None, None) if !self.trusts_paths() => {
                self.trust.doubt(Doubt::Elsewhere, &object.path);
                return Err(Unresolved::FileMissing);
            }
            (_, None) => (Proof { build_id, inode }, Some(Doubt::PathOnly)),
        };
        let mut why = Unresolved::FileMissing;
        let mut at_path = roots.iter().map(|root| self.check(proof, root, present_path(object)));
        // Of several reasons, the later in `Unresolved` tells more.
        let image = at_path.find_map(|it| it.inspect_err(|&other| why = why.max(other)).ok());
        let image = image.or_else(|| self.in_cache(proof, "elf")).ok_or(why)?;
        doubt.inspect(|&doubt| self.trust.doubt(doubt, &object.path));
        Ok(image)
    }

    pub(super) fn open(&self, root: &Root, path: &Path) -> io::Result<File> {
        self.patience.open(root, path).inspect_err(|error| {
            if error.kind() == ErrorKind::TimedOut {
                let tree = if let Root::Tree(tree) = root { tree } else { Path::new("/") };
                self.trust
                    .doubt(Doubt::NoAnswer, &tree.join(path.strip_prefix("/").unwrap_or(path)));
            }
        })
    }

    /// That of a `file` which was found at `path`.
    pub(super) fn image_of(&self, file: &File, path: &Path) -> Option<Arc<Image>> {
        self.images.of(file, path, &self.trust)
    }

    fn vdso(&self, object: &Object) -> Option<Arc<Image>> {
        let proof = Proof { build_id: recorded_id(object), inode: None };
        let is_ours = |image: &Arc<Image>| match proof.build_id {
            Some(_) => proof.fits(image),
            None => is_running_kernel(&Host::live(), self.objects),
        };
        let ours = self.our_vdso.get_or_init(|| our_vdso().map(Arc::new));
        ours.clone().filter(is_ours).or_else(|| self.in_cache(proof, "vdso"))
    }

    fn check(&self, proof: Proof<'_>, root: &Root, path: &Path) -> Result<Arc<Image>, Unresolved> {
        let file = self.open(root, path).map_err(|error| match error.kind() {
            ErrorKind::NotFound | ErrorKind::NotADirectory => Unresolved::FileMissing,
            _ => Unresolved::FileUnreadable,
        })?;
        // Not the device: overlayfs and btrfs give another to `stat` than to mappings.
        if proof.inode.is_some_and(|inode| !file.metadata().is_ok_and(|it| it.ino() == inode)) {
            return Err(Unresolved::OtherBuild);
        }
        let image = self.image_of(&file, path).ok_or(Unresolved::FileUnreadable)?;
        if proof.fits(&image) { Ok(image) } else { Err(Unresolved::OtherBuild) }
    }

    /// Looks among the copies that perf keeps.
    fn in_cache(&self, proof: Proof<'_>, name: &str) -> Option<Arc<Image>> {
        let (id, cache) = (proof.build_id?, perf_cache()?);
        // The shorter lengths are those of ids that may have been padded.
        let ids = [id.len(), 16, 8].into_iter().filter_map(|length| id.get(..length));
        let entries = ids.filter_map(by_build_id);
        // Before version 4.8 the entry itself was the file.
        let mut paths = entries.flat_map(|entry| [entry.join(name), entry]);
        paths.find_map(|path| self.check(proof, &cache, &path).ok())
    }
}

impl Proof<'_> {
    fn fits(self, image: &Image) -> bool {
        self.build_id.is_none_or(|id| image.build_id().is_some_and(|it| is_same_build(id, it)))
    }
}

/// The paths and ids that go with more than one inode.
fn shared_ids(objects: &Objects) -> HashSet<(&Path, &[u8])> {
    let mut first_inodes = Map::default();
    let known =
        objects.all.iter().filter_map(|it| Some(((&*it.path, recorded_id(it)?), inode_of(it)?)));
    let others = known.filter(|&(key, inode)| *first_inodes.entry(key).or_insert(inode) != inode);
    others.map(|(key, _)| key).collect()
}

pub(super) fn path_from(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

pub(super) fn perf_cache() -> Option<Root> {
    std::env::home_dir().map(|home| Root::Tree(home.join(".debug")))
}

/// Such as `.build-id/ab/cdef`.
pub(super) fn by_build_id(id: &[u8]) -> Option<PathBuf> {
    let (first, rest) = id.split_first()?;
    Some(format!(".build-id/{first:02x}/{}", hex::encode(rest)).into())
}

fn inode_of(object: &Object) -> Option<u64> {
    match object.kind {
        Kind::File { identity: Some((_, _, inode)) } if inode != 0 => Some(inode),
        _ => None,
    }
}

/// A file that was replaced while it ran may have been replaced by the same build.
fn present_path(object: &Object) -> &Path {
    let name = object.path.as_os_str().as_bytes();
    name.strip_suffix(b" (deleted)").map_or(&object.path, path_from)
}
