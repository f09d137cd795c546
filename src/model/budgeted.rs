//! Ties a buffer to the memory budget permit that accounts for it. Proposals and HTTP responses use
//! it to stay counted for as long as their bytes are in memory.

use bytes::Bytes;

/// Bytes together with their permit. Pass it to `Bytes::from_owner`, and the permit is released
/// when the last clone of those `Bytes` is dropped. That can be long after the request was
/// answered, if a stalled disk or peer still holds the bytes.
pub(crate) struct BudgetedBytes<Permit> {
    pub(crate) data: Bytes,
    pub(crate) _permit: Permit,
}

impl<Permit> AsRef<[u8]> for BudgetedBytes<Permit> {
    fn as_ref(&self) -> &[u8] {
        &self.data
    }
}
