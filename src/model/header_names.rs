//! The names of Nightdesk's own headers and cookie that several layers use, and which headers a relay passes on.

use http::header::CONNECTION;
use http::{HeaderMap, HeaderName, HeaderValue};

/// The start of the name of each header that is Nightdesk's own.
const OWN_PREFIX: &str = "nightdesk-";

/// The header that marks an event whose body is encrypted, in the age file format.
pub(crate) const ENCRYPTED_HEADER: &str = "nightdesk-encrypted";

/// The header that counts how many deliveries in a row have led to an event. Ingest limits the
/// count, which ends a loop in which a subscription feeds its own topic.
pub(crate) const HOPS_HEADER: &str = "nightdesk-hops";

/// The stored header with the milliseconds for which the event's caller waits for the answer. It is not delivered.
pub(crate) const WAIT_HEADER: &str = "nightdesk-wait-ms";

/// The header of a timer's event that names its machine. The event's body is the instance's key.
pub(crate) const MACHINE_HEADER: &str = "nightdesk-machine";

/// The name of the cookie that holds a session's token.
pub(crate) const SESSION_COOKIE: &str = "nightdesk_session";

/// Whether only Nightdesk may set this header on a delivery. `name` is in lower case.
pub(super) fn is_reserved_header(name: &str) -> bool {
    const RESERVED: [&str; 8] = [
        "connection",
        "content-length",
        "expect",
        "keep-alive",
        "te",
        "trailer",
        "transfer-encoding",
        "upgrade",
    ];
    RESERVED.contains(&name) || name.starts_with(OWN_PREFIX)
}

/// The headers of a request or a response that a relay passes on: all but the hop-by-hop ones, `Content-Length`,
/// and those that Nightdesk sets itself.
pub(crate) fn end_to_end(headers: &HeaderMap) -> impl Iterator<Item = (&HeaderName, &HeaderValue)> {
    let options = headers
        .get_all(CONNECTION)
        .iter()
        .flat_map(|list| list.as_bytes().split(|byte| *byte == b','));
    let options: Vec<&[u8]> = options.map(<[u8]>::trim_ascii).collect();
    headers.iter().filter(move |(name, _)| match name.as_str() {
        "proxy-authenticate" | "proxy-authorization" | "proxy-connection" => false,
        name => {
            !is_reserved_header(name)
                && !options.iter().any(|it| it.eq_ignore_ascii_case(name.as_bytes()))
        }
    })
}

/// Whether a proxy uses this header to describe the original request. `name` is in lower case.
pub(crate) fn is_forwarding_header(name: &str) -> bool {
    name == "forwarded" || name.starts_with("x-forwarded-")
}

/// Returns `headers` if any of them is Nightdesk's own. Most requests have none, and this is quicker than looking for each.
pub(crate) fn with_own_headers(headers: &HeaderMap) -> Option<&HeaderMap> {
    headers.keys().any(|it| it.as_str().starts_with(OWN_PREFIX)).then_some(headers)
}
