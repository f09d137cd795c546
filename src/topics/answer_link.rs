//! The secret in `/answers/{secret}`. It names one event, and is signed with a key of the event's topic. So every
//! node can make it and check it, and nothing is stored for it.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use bytes::Buf;
use ring::hmac;
use subtle::ConstantTimeEq;

use crate::catalog::Catalog;
use crate::model::{EventId, Offset, TopicId};

const SIGNATURE_BYTES: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct AnswerLink {
    pub(crate) topic: TopicId,
    pub(crate) offset: Offset,
    pub(crate) id: EventId,
}

impl AnswerLink {
    /// `None` if the topic is gone, or has never had `respond`.
    pub(crate) fn secret(&self, catalog: &Catalog) -> Option<String> {
        let key = hmac::Key::new(
            hmac::HMAC_SHA256,
            catalog.topic(self.topic)?.answer_key.as_ref()?.0.as_bytes(),
        );
        let named =
            [&self.id.0[..], &self.topic.0.to_be_bytes(), &self.offset.0.to_be_bytes()].concat();
        let signature = hmac::sign(&key, &named);
        Some(
            BASE64_URL_SAFE_NO_PAD
                .encode([&signature.as_ref()[..SIGNATURE_BYTES], &named].concat()),
        )
    }

    /// `None` unless `secret` is one that [`secret`](Self::secret) has made.
    pub(crate) fn verify(secret: &str, catalog: &Catalog) -> Option<Self> {
        let bytes = BASE64_URL_SAFE_NO_PAD.decode(secret).ok()?;
        let mut named = bytes.get(SIGNATURE_BYTES..)?;
        let link = AnswerLink {
            id: EventId(named.try_get_u128().ok()?.to_be_bytes()),
            topic: TopicId(named.try_get_u64().ok()?),
            offset: Offset(named.try_get_u64().ok()?),
        };
        bool::from(link.secret(catalog)?.as_bytes().ct_eq(secret.as_bytes())).then_some(link)
    }
}
