//! The market's tests, and the helpers that they share with the tests in `protocol/`.

pub(crate) mod scenarios;
mod stores;

use std::sync::Arc;

use nightdesk_states::Trace;

use super::identity::SocketIdentity;
use super::{MockFrameSink, Outgoing, SocketGrant};
use crate::model::Timestamp;

/// The grant of the user `name`. With `subjects`, it allows only those patterns.
pub(super) fn grant_for(name: &str, subjects: Option<&[String]>) -> SocketGrant {
    SocketGrant::new(SocketIdentity::new(1, name), subjects)
}

/// A mock connection that writes each frame that it is sent to `trace`.
pub(super) fn tracing_sink(name: &'static str, trace: &Trace) -> Arc<MockFrameSink> {
    let mut sink = MockFrameSink::new();
    let trace = trace.clone();
    sink.expect_send().returning(move |frame| {
        let text = match frame {
            Outgoing::Text(text) => text,
            Outgoing::Record(record, cached) => record.to_frame(cached, Timestamp(0)).unwrap(),
            Outgoing::Cached(records) => {
                format!("cached {:?}", Vec::from_iter(records.iter().flat_map(|it| it.upgrade())))
            }
            other => format!("{other:?}"),
        };
        trace.note(format!("to {name}: {text}"));
    });
    sink.into()
}
