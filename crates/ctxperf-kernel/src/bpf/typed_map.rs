//! Typed reads of BPF maps.

use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::ptr;

use libbpf_rs::{Map, MapCore, MapFlags};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::error::check;

/// Looks up a key, of which the map may use only the first bytes.
pub(super) fn lookup<K: IntoBytes + Immutable + ?Sized, V: FromBytes>(
    map: &impl MapCore,
    key: &K,
) -> libbpf_rs::Result<Option<V>> {
    let value = map.lookup(key_prefix(map, key), MapFlags::ANY)?;
    Ok(value.and_then(|bytes| V::read_from_bytes(&bytes).ok()))
}

pub(super) fn key_prefix<'key>(
    map: &impl MapCore,
    key: &'key (impl IntoBytes + Immutable + ?Sized),
) -> &'key [u8] {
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
