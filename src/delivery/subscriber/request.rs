//! A stored event as the request that a subscriber gets.

use bytes::Bytes;
use http::header::{CONTENT_LENGTH, HOST};
use http::{HeaderName, Request};
use http_body_util::Full;

use crate::model::{Event, Name, SubscriberUrl};

pub(super) fn build(
    url: &SubscriberUrl,
    topic: &Name,
    event: &Event,
    attempt: u32,
) -> http::Result<Request<Full<Bytes>>> {
    let (body, ours) = (event.body(), HeaderName::from_static);
    let request = Request::builder()
        .method(event.method())
        .uri(url.target(event.path(), event.query()))
        .header(HOST, url.uri().authority().map_or("", |authority| authority.as_str()));
    event
        .headers()
        .fold(request, |request, (name, value)| request.header(name, value))
        // hyper would leave it out for an empty body, and some servers insist on it.
        .header(CONTENT_LENGTH, body.len())
        .header(ours("nightdesk-id"), event.id().to_string())
        .header(ours("nightdesk-topic"), topic.as_str())
        .header(ours("nightdesk-offset"), event.offset().0)
        .header(ours("nightdesk-attempt"), attempt)
        .header(ours("nightdesk-received-at"), event.time.to_string())
        .body(Full::new(body))
}
