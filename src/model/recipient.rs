//! Parses the public keys to which topics and backups are encrypted. The binary includes this file too.

use age::Recipient;

/// Parses a public key of type SSH Ed25519, post-quantum age or X25519 age.
#[allow(deprecated, reason = "these are the keys that people have")]
pub(crate) fn parse_recipient(text: &str) -> Option<Box<dyn Recipient>> {
    match text.trim() {
        text if text.starts_with("ssh-ed25519 ") => {
            Some(Box::new(text.parse::<age::ssh::Recipient>().ok()?))
        }
        text if text.starts_with("age1pq1") => {
            Some(Box::new(text.parse::<age::pq::Recipient>().ok()?))
        }
        text => Some(Box::new(text.parse::<age::x25519::Recipient>().ok()?)),
    }
}
