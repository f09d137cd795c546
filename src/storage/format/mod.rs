//! Encodes and parses each kind of file in the data folder, as specified in docs/storage.md.
//! Nothing here opens a file. This module has the checksum helpers that the formats share.

pub(super) mod backup;
pub(super) mod document;
pub(super) mod frame;
pub(super) mod index;
pub(super) mod table;

use bytes::BufMut;

const CHECKSUM_BYTES: usize = 4;

/// The CRC-32 of `bytes`, with `seed` as its initial value.
fn checksum(seed: u32, bytes: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new_with_initial(seed);
    hasher.update(bytes);
    hasher.finalize()
}

/// Appends the checksum of `out[from..]`, and returns it.
fn append_checksum(out: &mut Vec<u8>, from: usize, seed: u32) -> u32 {
    let sum = checksum(seed, &out[from..]);
    out.put_u32_le(sum);
    sum
}

/// The inverse of [`append_checksum`]: splits `bytes` into the content and its trailing checksum. Returns
/// `None` if the checksum does not match.
fn verify_checksum(bytes: &[u8], seed: u32) -> Option<(&[u8], u32)> {
    let (content, sum) = bytes.split_last_chunk::<CHECKSUM_BYTES>()?;
    let sum = u32::from_le_bytes(*sum);
    (checksum(seed, content) == sum).then_some((content, sum))
}
