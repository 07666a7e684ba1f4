//! Typed reads of BPF maps.

use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::ptr;

use libbpf_rs::{Map, MapCore, MapFlags};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::error::check;

const BATCH_ENTRIES: usize = 256;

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

/// Visits every entry. Keys shorter than `K` are filled up with zeros.
///
/// libbpf-rs has an iterator for this, but it hides errors and takes a short batch for the last
/// one, which in a hash map it need not be.
pub(super) fn for_each<K: FromBytes + IntoBytes, V: FromBytes + IntoBytes>(
    map: &Map<'_>,
    mut visit: impl FnMut(K, &V),
) -> io::Result<()> {
    let key_size = map.key_size() as usize;
    if key_size > size_of::<K>() || map.value_size() as usize != size_of::<V>() {
        return Err(io::Error::other("its layout is not the expected one"));
    }
    let mut keys = vec![0_u8; key_size * BATCH_ENTRIES];
    let mut values: Vec<V> = (0..BATCH_ENTRIES).map(|_| V::new_zeroed()).collect();
    let mut position = 0_u32;
    let mut resume_at: *mut u32 = ptr::null_mut();
    loop {
        let mut count = BATCH_ENTRIES as u32;
        let stopped_at = &raw mut position;
        // SAFETY: both buffers hold `count` entries of the map's sizes, any bytes are a valid
        // `V`, and the position in a hash map or an array is one `u32`.
        let status = check(unsafe {
            libbpf_sys::bpf_map_lookup_batch(
                map.as_fd().as_raw_fd(),
                resume_at.cast(),
                stopped_at.cast(),
                keys.as_mut_ptr().cast(),
                values.as_mut_ptr().cast(),
                &raw mut count,
                ptr::null(),
            )
        });
        resume_at = stopped_at;
        let finished = match status {
            Ok(()) => false,
            Err(error) if error.kind() == io::ErrorKind::NotFound => true,
            Err(error) => return Err(error),
        };
        for (bytes, value) in keys.chunks_exact(key_size).zip(&values).take(count as usize) {
            let mut key = K::new_zeroed();
            key.as_mut_bytes()[..key_size].copy_from_slice(bytes);
            visit(key, value);
        }
        if finished {
            return Ok(());
        }
    }
}
