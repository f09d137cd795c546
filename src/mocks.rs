//! Mocks of the subsystems' handles and consumers, for tests of a host's states. They need no runtime.
//!
//! Each mock is made by [mockall](https://docs.rs/mockall): a method `name` has an `expect_name`.
//! The functions here build the values that only this crate can otherwise make.
//!
//! ```
//! use nightdesk::mocks::MockNodesHandle;
//! use nightdesk::nodes::NodesHandle;
//!
//! let mut nodes = MockNodesHandle::new();
//! nodes.expect_is_leader().return_const(true);
//! assert!(nodes.is_leader());
//! ```

use std::time::SystemTime;

#[cfg(feature = "server")]
#[doc(inline)]
pub use crate::delivery::machines::MockOutbox;
#[doc(inline)]
pub use crate::fleet::{MockFleetConsumer, MockFleetHandle};
use crate::model::{Caller, LogIndex, Method, RecordBuilder, Sealed, TopicId};
#[doc(inline)]
pub use crate::network::{MockNetworkConsumer, MockNetworkHandle};
use crate::nodes::ClusterMember;
#[doc(inline)]
pub use crate::nodes::{MockNodesConsumer, MockNodesHandle};
#[doc(inline)]
pub use crate::storage::{MockStorageConsumer, MockStorageHandle};
#[doc(inline)]
pub use crate::topics::{MockTopicsConsumer, MockTopicsHandle};
use crate::{Error, ErrorKind, Event, EventId, NodeId, Offset, Page, Receipt};

impl<P: Send + Sync + 'static> Sealed for MockFleetHandle<P> {}
impl Sealed for MockNetworkHandle {}
impl Sealed for MockNodesHandle {}
impl Sealed for MockStorageHandle {}
impl Sealed for MockTopicsHandle {}

/// An error of this kind, with this text.
pub fn error(kind: ErrorKind, message: &str) -> Error {
    Error::new(kind, message)
}

/// A voter with this id and name, and no address.
pub fn member(id: NodeId, name: &str) -> ClusterMember {
    ClusterMember { id, name: name.into(), address: String::new(), is_voter: true }
}

/// The receipt for a new event at `offset`. Its id is that of the same offset in a [`page`].
pub fn receipt(offset: Offset) -> Receipt {
    Receipt { id: EventId::new(offset.0, 0), offset: Some(offset), duplicate: false, due_at: None }
}

/// A page of POSTs with these bodies, of which the first is at `from`.
pub fn page(from: Offset, bodies: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Page {
    let events = bodies.into_iter().zip(from.0..).filter_map(|(body, offset)| {
        let mut record = RecordBuilder::new(TopicId(0), Caller::HOST, Method::Post, "", None);
        record.body(body.as_ref());
        let record = record.finish(receipt(Offset(offset)).id, None);
        Event::new(Offset(offset), SystemTime::UNIX_EPOCH.into(), record.into())
    });
    let events = Vec::from_iter(events);
    Page { first: Offset(0), next: from.plus(events.len() as u64), events, read_at: LogIndex(0) }
}

/// A first attempt at `event`, as [`Worker::receive`](crate::Worker::receive) returns it.
#[cfg(feature = "server")]
pub fn leased(event: Event) -> crate::LeasedEvent {
    crate::LeasedEvent {
        lease: crate::LeaseId { offset: event.offset(), ticket: 0 },
        event,
        attempt: 1,
    }
}
