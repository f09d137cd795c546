//! The hash for dedupe keys, order keys, tokens and other fixed-size identifiers.

/// Returns the first `N` bytes of the SHA-256 of `parts`. Each part is hashed with its length, so
/// that two different lists never give the same input.
pub(crate) fn digest<const N: usize>(parts: &[&[u8]]) -> [u8; N] {
    let mut context = ring::digest::Context::new(&ring::digest::SHA256);
    for part in parts {
        context.update(&(part.len() as u64).to_le_bytes());
        context.update(part);
    }
    let full = context.finish();
    std::array::from_fn(|at| full.as_ref()[at])
}
