pub(crate) mod scenarios;
mod stores;

use std::sync::Arc;

use nightdesk_states::Trace;

use super::identity::SocketIdentity;
use super::{MockFrameSink, Outgoing, SocketGrant};
use crate::model::Timestamp;

pub(super) fn pass(name: &str, subjects: Option<&[String]>) -> SocketGrant {
    SocketGrant::new(SocketIdentity::new(1, name), subjects)
}

/// A connection that notes what it is sent.
pub(super) fn line(name: &'static str, trace: &Trace) -> Arc<MockFrameSink> {
    let (mut line, trace) = (MockFrameSink::new(), trace.clone());
    line.expect_send().returning(move |frame| {
        let text = match frame {
            Outgoing::Text(text) => text,
            Outgoing::Record(record, is_old) => record.frame(is_old, Timestamp(0)).unwrap(),
            Outgoing::Cached(all) => {
                format!("cached {:?}", Vec::from_iter(all.iter().flat_map(|it| it.upgrade())))
            }
            other => format!("{other:?}"),
        };
        trace.note(format!("to {name}: {text}"));
    });
    line.into()
}
