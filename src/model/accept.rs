//! A topic's `accept` setting, which says how ingest authenticates senders. This file defines,
//! validates and masks the setting. The `signatures` module verifies the signatures.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::header_names::is_reserved_header;
use super::{Invalid, Secret, SubscriberUrl, check_header_name, limits};

// `Token` and `Open` have braces because serde lets a unit variant have unknown fields.
/// Who may send to a topic: callers with a token (`token`), anyone (`open`), or a provider that
/// signs its requests. A signature by any of a provider's secrets is accepted. Deliveries are
/// signed with the first secret.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "kebab-case", deny_unknown_fields)]
pub(crate) enum Accept {
    Token {},
    Open {},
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
        }
    }};
}

impl Accept {
    /// Whether a signature may be in this header. Deliveries are signed again in the same header, so it
    /// must not be one that affects where or how they are sent.
    pub(crate) fn may_carry_signature(header: &str) -> bool {
        let name = header.to_ascii_lowercase();
        name != "host" && !name.starts_with("x-forwarded-") && !is_reserved_header(&name)
    }

    /// Whether senders authenticate with a signature.
    pub(crate) fn is_provider(&self) -> bool {
        !matches!(self, Accept::Token {} | Accept::Open {})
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

    /// Replaces each secret with `Secret::MASK`, for showing in the API.
    pub(crate) fn masked(mut self) -> Self {
        self.secrets_mut().fill(Secret(Secret::MASK.into()));
        self.verify_token().into_iter().for_each(|it| it.0 = Secret::MASK.into());
        self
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
            _ => std::mem::discriminant(self) == std::mem::discriminant(old),
        };
        !is_same_scheme && self.secrets().iter().any(|it| old.secrets().contains(it))
    }

    pub(super) fn check(&self) -> Result<(), Invalid> {
        let secrets = self.secrets();
        let max = limits::MAX_SECRETS;
        let is_count_valid = !self.is_provider() || (1..=max).contains(&secrets.len());
        Invalid::unless(is_count_valid, "accept.secrets", format!("must have 1 to {max} secrets"))?;
        let is_usable =
            |it: &Secret| !it.0.is_empty() && it.0 != Secret::MASK && it.0.trim() == it.0;
        let problem = "a secret must not be empty or the mask, nor start or end with white space";
        Invalid::unless(secrets.iter().all(is_usable), "accept.secrets", problem)?;
        if let Accept::Meta { verify_token: Some(token), .. } = self {
            Invalid::unless(is_usable(token), "accept.verify_token", problem)?;
        }
        if let Accept::Hmac { header, prefix, .. } = self {
            check_header_name("accept.header", header)?;
            Invalid::unless(
                Accept::may_carry_signature(header),
                "accept.header",
                format!("{header} is reserved"),
            )?;
            Invalid::unless(
                prefix.parse::<http::HeaderValue>().is_ok(),
                "accept.prefix",
                "cannot be part of a header",
            )?;
        }
        Ok(())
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
