//! Typed access to BPF maps.
//!
//! While a system call reads or changes a value, the kernel skips some hooks on its CPU, and goes on
//! skipping them for as long as the caller is preempted. So these calls run ahead of ordinary tasks.

use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::ptr;

use libbpf_rs::{Map, MapCore, MapFlags};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::error::check;
use crate::priority::ahead_of_ordinary_tasks;

/// Looks up a key, of which the map may use only the first bytes.
pub(super) fn lookup<K: IntoBytes + Immutable, V: FromBytes>(
    map: &impl MapCore,
    key: &K,
) -> libbpf_rs::Result<Option<V>> {
    let value = ahead_of_ordinary_tasks(|| map.lookup(key_prefix(map, key), MapFlags::ANY))?;
    Ok(value.and_then(|bytes| V::read_from_bytes(&bytes).ok()))
}

pub(super) fn update(
    map: &impl MapCore,
    key: &(impl IntoBytes + Immutable),
    value: &(impl IntoBytes + Immutable),
) -> libbpf_rs::Result<()> {
    ahead_of_ordinary_tasks(|| map.update(key_prefix(map, key), value.as_bytes(), MapFlags::ANY))
}

pub(super) fn delete(
    map: &impl MapCore,
    key: &(impl IntoBytes + Immutable),
) -> libbpf_rs::Result<()> {
    ahead_of_ordinary_tasks(|| map.delete(key_prefix(map, key)))
}

fn key_prefix<'key>(map: &impl MapCore, key: &'key (impl IntoBytes + Immutable)) -> &'key [u8] {
    let bytes = key.as_bytes();
    bytes.get(..map.key_size() as usize).unwrap_or(bytes)
}

/// Every key of a hash map from which nothing is deleted meanwhile, filled up with zeros.
///
/// libbpf-rs has an iterator for this, but it takes any error for the end.
pub(super) fn keys<K: FromBytes + IntoBytes>(map: &Map<'_>) -> io::Result<Vec<K>> {
    if map.key_size() as usize > size_of::<K>() {
        return Err(io::Error::other("its layout is not the expected one"));
    }
    let mut keys: Vec<K> = Vec::new();
    loop {
        let (last, mut next) = (keys.last().map_or(ptr::null(), ptr::from_ref), K::new_zeroed());
        // SAFETY: `last` is null or a key, `next` has room for one, and any bytes are a valid `K`.
        match check(unsafe {
            let next = (&raw mut next).cast();
            libbpf_sys::bpf_map_get_next_key(map.as_fd().as_raw_fd(), last.cast(), next)
        }) {
            Ok(()) => keys.push(next),
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(keys),
            Err(error) => return Err(error),
        }
    }
}
