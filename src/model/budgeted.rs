use bytes::Bytes;

/// Bytes, with the room that they take. As the owner of a `Bytes` it gives that back when their
/// last user is done: a disk or a peer that is stuck may hold them long after any answer.
pub(crate) struct BudgetedBytes<Room> {
    pub(crate) data: Bytes,
    pub(crate) _room: Room,
}

impl<Room> AsRef<[u8]> for BudgetedBytes<Room> {
    fn as_ref(&self) -> &[u8] {
        &self.data
    }
}
