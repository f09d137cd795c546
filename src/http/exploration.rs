//! The inputs with which the explorer drives the HTTP server.

use nightdesk_states::{Event, Exploration};

use super::{Drained, Http, MockHttpIo};
use crate::exploration::{accept_calls, answer, explorer};

pub(crate) fn explore() -> Exploration {
    explorer(|replies| {
        let mut io = MockHttpIo::new();
        accept_calls!(io: expect_serve, expect_reload_certificate);
        answer!(replies, io.expect_drain(), () => [Drained]);
        Http { io: Box::new(io), stop_delay: std::time::Duration::from_secs(5) }
    })
    .events(|_| [Event::FileChanged("cert.pem".into())])
    .run()
}
