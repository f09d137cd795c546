//! The inputs with which the explorer drives a socket's protocol.

use nightdesk_states::{Event, Exploration, Trace};

use super::ProtocolMessage::*;
use super::states::{AwaitingAuth, Closing};
use super::{FrameContext, MockProtocolIo, SocketProtocol, parse};
use crate::exploration::{accept_calls, answer, explorer};
use crate::market::tests::{grant_for, tracing_sink};
use crate::market::{AuthResult, ErrorCode, FrameError, GrantStatus};

const REFUSAL: FrameError = FrameError::from_static(ErrorCode::Unauthorized, "no");

pub(crate) fn explore() -> Exploration {
    let admitted = || Ok(AuthResult { grant: grant_for("ann", None), token: None });
    explorer(move |replies| {
        let mut io = MockProtocolIo::new();
        accept_calls!(io: expect_submit, expect_leave);
        answer!(replies, io.expect_authenticate(), (_) => [Authenticated(admitted()), Authenticated(Err(REFUSAL))]);
        // The credential ends at its third check.
        let mut statuses = [GrantStatus::Valid, GrantStatus::Unsure].into_iter();
        io.expect_grant_status().returning(move |_| statuses.next().unwrap_or(GrantStatus::Ended));
        let outbox = tracing_sink("it", &Trace::new());
        SocketProtocol { client_id: 1, outbox, io: Box::new(io), rate: Some(2), authenticated: None }
    })
    // The socket's task reads no frame while a credential is being checked.
.messages(|machine| {
let is_reading = machine.state::<AwaitingAuth>().is_none_or(|it| it.0.is_none());
let frames = [r#"{"op":"auth","token":"t"}"#, r#"{"op":"subscribe","channel":"request/*"}"#, "{"];
        frames.into_iter().filter(move |_| is_reading).map(parse).map(|(reference, command)| Frame(command, FrameContext { reference, permit: None }))
    })
    .messages(|_| [Pong, Overflowed, Unreadable(REFUSAL)])
    // The task stops a closing machine itself, once the close frame has been written.
.events(|machine| machine.is_active::<Closing>().then_some(Event::Stop))
.wait(crate::model::limits::SOCKET_IDLE_TIMEOUT)
.run()
}
