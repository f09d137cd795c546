//! Who may send to a topic.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Invalid, Secret, SubscriberUrl, check_header_name, limits};

// Variants with braces, since serde lets a unit variant have unknown fields.
/// Of a provider's secrets, any verifies and the first signs.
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
        /// The topic's URL as Twilio knows it, if a proxy changes that.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        url: Option<SubscriberUrl>,
    },
    Meta {
        secrets: Vec<Secret>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        verify_token: Option<Secret>,
    },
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

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Encoding {
    #[default]
    Hex,
    Base64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Algorithm {
    Sha1,
    #[default]
    Sha256,
    Sha384,
    Sha512,
}

/// One that proves nothing about its sender, so a topic must ask for it.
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
    pub(crate) fn is_provider(&self) -> bool {
        !matches!(self, Accept::Token {} | Accept::Open {})
    }

    /// Whether its signature covers a URL, so that a subscription can choose part of what is signed.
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

    pub(crate) fn masked(mut self) -> Self {
        self.secrets_mut().fill(Secret(Secret::MASK.into()));
        self.verify_token().into_iter().for_each(|it| it.0 = Secret::MASK.into());
        self
    }

    /// The masks stand for the secrets of `old`, in order, so that what was read can be put back.
    pub(crate) fn unmask(&mut self, mut old: Accept) {
        let masks = self.secrets_mut().iter_mut().filter(|it| it.0 == Secret::MASK);
        masks.zip(old.secrets()).for_each(|(mask, old)| mask.clone_from(old));
        if let Some((mask, old)) =
            self.verify_token().filter(|it| it.0 == Secret::MASK).zip(old.verify_token())
        {
            mask.clone_from(old);
        }
    }

    pub(super) fn check(&self) -> Result<(), Invalid> {
        let (secrets, most) = (self.secrets(), limits::SECRETS);
        let counted = !self.is_provider() || (1..=most).contains(&secrets.len());
        Invalid::unless(counted, "accept.secrets", format!("must have 1 to {most} secrets"))?;
        let usable = |it: &Secret| !it.0.is_empty() && it.0 != Secret::MASK && it.0.trim() == it.0;
        let problem = "a secret must not be empty or the mask, nor start or end with white space";
        Invalid::unless(secrets.iter().all(usable), "accept.secrets", problem)?;
        if let Accept::Hmac { header, prefix, .. } = self {
            check_header_name("accept.header", header)?;
            Invalid::unless(
                prefix.parse::<http::HeaderValue>().is_ok(),
                "accept.prefix",
                "cannot be part of a header",
            )?;
        }
        Ok(())
    }
}
