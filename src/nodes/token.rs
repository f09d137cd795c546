//! The join token that `nightdesk cluster invite` prints, and that a new node is started with. Its
//! text is `ndj_` followed by the URL-safe base64 of the fields of `JoinToken` and a CRC-32.

use std::str::FromStr;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;

use crate::network::AuthorityPin;

const PREFIX: &str = "ndj_";

#[derive(Clone, PartialEq)]
pub(crate) struct JoinToken {
    /// Identifies the cluster's certificate authority, so that the new node can authenticate
    /// members.
    pub(super) pin: AuthorityPin,
    /// Proves to the cluster that the new node was invited.
    pub(super) secret: [u8; 16],
    /// The members that the new node can ask to admit it.
    pub(super) addresses: Vec<String>,
}

impl JoinToken {
    /// The token as text. This is not `Display`, so that the secret is not logged by accident.
    pub(super) fn reveal(&self) -> String {
        let bytes = [&self.pin.0[..], &self.secret, self.addresses.join(",").as_bytes()].concat();
        format!(
            "{PREFIX}{}",
            BASE64.encode([&bytes[..], &crc32fast::hash(&bytes).to_le_bytes()].concat())
        )
    }
}

impl FromStr for JoinToken {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parse = || {
            let bytes = BASE64.decode(text.trim().strip_prefix(PREFIX)?).ok()?;
            let (bytes, _) = bytes
                .split_last_chunk()
                .filter(|(it, sum)| crc32fast::hash(it).to_le_bytes() == **sum)?;
            let (pin, rest) = bytes.split_first_chunk()?;
            let (secret, addresses) = rest.split_first_chunk()?;
            let addresses = str::from_utf8(addresses).ok()?.split(',').map(String::from).collect();
            Some(JoinToken { pin: AuthorityPin(*pin), secret: *secret, addresses })
        };
        parse().ok_or("the token is mistyped or cut short; copy all of what `nightdesk cluster invite` prints")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_round_trips_unless_it_is_mistyped_or_truncated() {
        let token = JoinToken {
            pin: AuthorityPin([1; 32]),
            secret: [2; 16],
            addresses: vec!["a:1".into(), "[::1]:2".into()],
        };
        let text = token.reveal();
        assert!(format!(" {text}\n").parse() == Ok(token));
        for at in 0..text.len() {
            let other = if &text[at..=at] == "A" { "B" } else { "A" };
            assert!(text[..at].parse::<JoinToken>().is_err());
            assert!(
                [&text[..at], other, &text[at + 1..]].concat().parse::<JoinToken>().is_err(),
                "{at}"
            );
        }
    }
}
