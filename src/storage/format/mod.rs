//! The bytes of each kind of file, as docs/storage.md lays them out. Nothing here does I/O.

pub(super) mod backup;
pub(super) mod document;
pub(super) mod frame;
pub(super) mod index;

use bytes::BufMut;

const CHECKSUM_BYTES: usize = 4;

fn checksum(seed: u32, bytes: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new_with_initial(seed);
    hasher.update(bytes);
    hasher.finalize()
}

/// Appends the checksum of `out[from..]`, and returns it.
fn close(out: &mut Vec<u8>, from: usize, seed: u32) -> u32 {
    let sum = checksum(seed, &out[from..]);
    out.put_u32_le(sum);
    sum
}

/// What [`close`] was given, and the checksum, if that is still right.
fn open(bytes: &[u8], seed: u32) -> Option<(&[u8], u32)> {
    let (content, sum) = bytes.split_last_chunk::<CHECKSUM_BYTES>()?;
    let sum = u32::from_le_bytes(*sum);
    (checksum(seed, content) == sum).then_some((content, sum))
}
