//! The names of Nightdesk's own headers and cookie that several layers use.

/// The header that marks an event whose body is encrypted, in the age file format.
pub(crate) const ENCRYPTED_HEADER: &str = "nightdesk-encrypted";

/// The header that counts how many deliveries in a row have led to an event. Ingest limits the
/// count, which ends a loop in which a subscription feeds its own topic.
pub(crate) const HOPS_HEADER: &str = "nightdesk-hops";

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
    RESERVED.contains(&name) || name.starts_with("nightdesk-")
}
