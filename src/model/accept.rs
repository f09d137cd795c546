//! A topic's `accept` setting, which says how ingest authenticates senders. This file defines,
//! validates and masks the setting. The `signatures` module verifies the signatures.

use schemars::JsonSchema;
use serde::de::value::MapAccessDeserializer;
use serde::de::{DeserializeSeed, IntoDeserializer, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};

use super::addresses::AddressBlock;
use super::header_names::{is_forwarding_header, is_reserved_header};
use super::{Invalid, Secret, SubscriberUrl, check_header_name, limits};

/// How senders authenticate, and from where they may send.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, JsonSchema)]
pub(crate) struct AcceptRules {
    #[serde(flatten)]
    pub(crate) kind: Accept,
    /// Addresses or blocks, such as `10.0.0.0/8`. If absent, a sender may have any address.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) from: Option<Vec<AddressBlock>>,
}

/// `serde(flatten)` would read all fields in advance, so an error could not name the one that is wrong.
impl<'de> Deserialize<'de> for AcceptRules {
    fn deserialize<D: Deserializer<'de>>(source: D) -> Result<Self, D::Error> {
        source.deserialize_map(RulesVisitor)
    }
}

struct RulesVisitor;

impl<'de> Visitor<'de> for RulesVisitor {
    type Value = AcceptRules;

    fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, fields: A) -> Result<AcceptRules, A::Error> {
        let mut fields = WithoutFrom { fields, from: None };
        Ok(AcceptRules {
            kind: Accept::deserialize(MapAccessDeserializer::new(&mut fields))?,
            from: fields.from,
        })
    }
}

/// Passes on every field but `from`, which it keeps.
struct WithoutFrom<A> {
    fields: A,
    from: Option<Vec<AddressBlock>>,
}

impl<'de, A: MapAccess<'de>> MapAccess<'de> for WithoutFrom<A> {
    type Error = A::Error;

    fn next_key_seed<K: DeserializeSeed<'de>>(
        &mut self,
        seed: K,
    ) -> Result<Option<K::Value>, A::Error> {
        loop {
            match self.fields.next_key::<String>()? {
                Some(key) if key == "from" => self.from = self.fields.next_value()?,
                key => return key.map(|it| seed.deserialize(it.into_deserializer())).transpose(),
            }
        }
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, A::Error> {
        self.fields.next_value_seed(seed)
    }
}

impl From<Accept> for AcceptRules {
    fn from(kind: Accept) -> Self {
        AcceptRules { kind, from: None }
    }
}

impl AcceptRules {
    pub(crate) fn allows_address(&self, address: std::net::IpAddr) -> bool {
        self.from.as_ref().is_none_or(|blocks| blocks.iter().any(|it| it.contains(address)))
    }

    /// A copy with `Secret::MASK` in place of each secret, for showing in the API.
    pub(crate) fn masked(&self) -> Self {
        let mut masked = self.clone();
        masked.kind.secrets_mut().fill(Secret(Secret::MASK.into()));
        masked.kind.verify_token().into_iter().for_each(|it| it.0 = Secret::MASK.into());
        masked
    }

    pub(super) fn check(&self) -> Result<(), Invalid> {
        let is_usable = self.from.as_ref().is_none_or(|it| !it.is_empty());
        Invalid::unless(
            is_usable,
            "accept.from",
            "an empty list would refuse every sender; leave it out to allow all",
        )?;
        self.kind.check()
    }
}

// `Token` and `Open` have braces because serde lets a unit variant have unknown fields.
/// Who may send to a topic: callers with a token (`token`), anyone (`open`), those who know a secret (`basic` and
/// `header`), or a provider that signs its requests. A signature by any of a provider's secrets is accepted. Deliveries are
/// signed with the first secret.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "kebab-case", deny_unknown_fields)]
pub(crate) enum Accept {
    Token {},
    Open {},
    /// HTTP Basic authentication, with any of the secrets as the password.
    Basic {
        user: String,
        secrets: Vec<Secret>,
    },
    /// Any of the secrets as the whole value of the header `name`.
    Header {
        name: String,
        secrets: Vec<Secret>,
    },
    Github {
        secrets: Vec<Secret>,
    },
    Stripe {
        secrets: Vec<Secret>,
    },
    Slack {
        secrets: Vec<Secret>,
    },
    Shopify {
        secrets: Vec<Secret>,
    },
    Zoom {
        secrets: Vec<Secret>,
    },
    StandardWebhooks {
        secrets: Vec<Secret>,
    },
    Twilio {
        secrets: Vec<Secret>,
        /// The topic's URL as Twilio calls it. It is needed if a proxy changes the URL, because
        /// Twilio's signature covers the URL.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        url: Option<SubscriberUrl>,
    },
    Meta {
        secrets: Vec<Secret>,
        /// The token that Meta's handshake must present. If absent, any of the secrets serves.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        verify_token: Option<Secret>,
    },
    /// Any sender that puts `prefix` and an HMAC of the body in `header`.
    Hmac {
        secrets: Vec<Secret>,
        header: String,
        #[serde(default)]
        prefix: String,
        #[serde(default)]
        encoding: Encoding,
        #[serde(default)]
        algorithm: Algorithm,
    },
}

/// How a signature is written in its header.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Encoding {
    #[default]
    Hex,
    Base64,
}

/// The hash function of an HMAC.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Algorithm {
    Sha1,
    #[default]
    Sha256,
    Sha384,
    Sha512,
}

/// A kind of request by which a provider tests a URL. These kinds do not authenticate their sender,
/// so a topic answers them only if its settings list them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Handshake {
    MicrosoftGraph,
    Cloudevents,
    /// A plain HEAD or GET.
    Probe,
}

impl Default for Accept {
    fn default() -> Self {
        Accept::Token {}
    }
}

/// Borrows the secrets of an `Accept`. It is a macro so that it serves both `&` and `&mut`.
macro_rules! secrets_of {
    ($accept:expr) => {{
        use Accept::*;
        match $accept {
            Token {} | Open {} => Default::default(),
            Github { secrets } | Stripe { secrets } | Slack { secrets } | Shopify { secrets } => {
                secrets
            }
            Zoom { secrets } | StandardWebhooks { secrets } | Twilio { secrets, .. } => secrets,
            Meta { secrets, .. } | Hmac { secrets, .. } => secrets,
            Basic { secrets, .. } | Header { secrets, .. } => secrets,
        }
    }};
}

impl Accept {
    /// Whether a signature may be in this header. Deliveries are signed again in the same header, so it
    /// must not be one that affects where or how they are sent.
    pub(crate) fn may_carry_signature(header: &str) -> bool {
        let name = header.to_ascii_lowercase();
        name != "host" && !is_forwarding_header(&name) && !is_reserved_header(&name)
    }

    /// Whether senders authenticate with a signature.
    pub(crate) fn is_provider(&self) -> bool {
        self.has_secrets() && self.secret_header().is_none()
    }

    pub(crate) fn has_secrets(&self) -> bool {
        !matches!(self, Accept::Token {} | Accept::Open {})
    }

    /// The header in which senders present one of the secrets itself, if they do.
    pub(crate) fn secret_header(&self) -> Option<&str> {
        match self {
            Accept::Basic { .. } => Some("authorization"),
            Accept::Header { name, .. } => Some(name),
            _ => None,
        }
    }

    /// Whether the provider's signature covers the URL. If so, a subscription's URL chooses part of
    /// the text that is signed with the topic's secret.
    pub(crate) fn signs_url(&self) -> bool {
        matches!(self, Accept::Twilio { .. })
    }

    pub(crate) fn secrets(&self) -> &[Secret] {
        secrets_of!(self)
    }

    fn secrets_mut(&mut self) -> &mut [Secret] {
        secrets_of!(self)
    }

    fn verify_token(&mut self) -> Option<&mut Secret> {
        if let Accept::Meta { verify_token, .. } = self { verify_token.as_mut() } else { None }
    }

    /// Replaces the masks with the secrets of `old`, in order. This lets a client write back the
    /// masked settings that it has read.
    pub(crate) fn unmask(&mut self, mut old: Accept) {
        let masks = self.secrets_mut().iter_mut().filter(|it| it.0 == Secret::MASK);
        masks.zip(old.secrets()).for_each(|(mask, old)| mask.clone_from(old));
        if let Some((mask, old)) =
            self.verify_token().filter(|it| it.0 == Secret::MASK).zip(old.verify_token())
        {
            mask.clone_from(old);
        }
    }

    /// Whether this uses a secret of `old` with a different scheme. Adding and removing secrets
    /// does not change the scheme.
    pub(crate) fn repurposes_secret_of(&self, old: &Accept) -> bool {
        let is_same_scheme = match (self, old) {
            (Accept::Hmac { .. }, Accept::Hmac { secrets, .. }) => {
                let mut with_old_secrets = self.clone();
                if let Accept::Hmac { secrets: replaced, .. } = &mut with_old_secrets {
                    replaced.clone_from(secrets);
                }
                with_old_secrets == *old
            }
            (Accept::Header { name, .. }, Accept::Header { name: old_name, .. }) => {
                name.eq_ignore_ascii_case(old_name)
            }
            _ => std::mem::discriminant(self) == std::mem::discriminant(old),
        };
        !is_same_scheme && self.secrets().iter().any(|it| old.secrets().contains(it))
    }

    fn check(&self) -> Result<(), Invalid> {
        let secrets = self.secrets();
        let max = limits::MAX_SECRETS;
        let is_count_valid = !self.has_secrets() || (1..=max).contains(&secrets.len());
        Invalid::unless(is_count_valid, "accept.secrets", format!("must have 1 to {max} secrets"))?;
        let is_usable =
            |it: &Secret| !it.0.is_empty() && it.0 != Secret::MASK && it.0.trim() == it.0;
        let problem = "a secret must not be empty or the mask, nor start or end with white space";
        Invalid::unless(secrets.iter().all(is_usable), "accept.secrets", problem)?;
        if let Accept::Meta { verify_token: Some(token), .. } = self {
            Invalid::unless(is_usable(token), "accept.verify_token", problem)?;
        }
        let check_header = |field: &str, name: &str| {
            check_header_name(field, name)?;
            Invalid::unless(Accept::may_carry_signature(name), field, format!("{name} is reserved"))
        };
        let check_value = |field: &str, text: &str| {
            Invalid::unless(
                text.parse::<http::HeaderValue>().is_ok(),
                field,
                "cannot be part of a header",
            )
        };
        match self {
            Accept::Hmac { header, prefix, .. } => {
                check_header("accept.header", header)?;
                check_value("accept.prefix", prefix)
            }
            Accept::Header { name, secrets } => {
                check_header("accept.name", name)?;
                secrets.iter().try_for_each(|it| check_value("accept.secrets", &it.0))
            }
            Accept::Basic { user, .. } => {
                Invalid::unless(!user.contains(':'), "accept.user", "must not have a colon")
            }
            _ => Ok(()),
        }
    }
}

#[cfg(test)]
#[test]
fn a_verify_token_is_checked_like_a_secret() {
    for (token, is_valid) in [("word", true), ("", false), (Secret::MASK, false), (" word", false)]
    {
        let verify_token = Some(Secret(token.into()));
        let accept = Accept::Meta { secrets: vec![Secret("secret".into())], verify_token };
        assert_eq!(
            accept.check().err().map(|it| it.field),
            (!is_valid).then(|| "accept.verify_token".into())
        );
    }
}
