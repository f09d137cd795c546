//! Each provider's own scheme: checked at the door, and made anew at delivery.

use std::collections::BTreeSet;

use super::{SignatureError, SignatureHeaders, WebhookKey, decode, encode, is_among, mac};
use crate::model::Algorithm::{self, Sha1, Sha256};
use crate::model::Encoding::{self, Base64, Hex};
use crate::model::{Accept, Invalid, Record, Secret, Timestamp, json_at, limits};

const STRIPE: &str = "stripe-signature";
const TWILIO: &str = "x-twilio-signature";

enum Scheme<'a> {
    /// Over the body alone.
    Plain {
        header: &'a str,
        prefix: &'a str,
        encoding: Encoding,
        algorithm: Algorithm,
    },
    /// Over `v0:time:body`.
    V0 {
        header: &'static str,
        time: &'static str,
    },
    Stripe,
    Twilio,
    Standard,
}

fn scheme(accept: &Accept) -> Option<Scheme<'_>> {
    let plain =
        |header, prefix, encoding| Scheme::Plain { header, prefix, encoding, algorithm: Sha256 };
    Some(match accept {
        Accept::Token {} | Accept::Open {} => return None,
        Accept::Github { .. } | Accept::Meta { .. } => plain("x-hub-signature-256", "sha256=", Hex),
        Accept::Shopify { .. } => plain("x-shopify-hmac-sha256", "", Base64),
        &Accept::Hmac { ref header, ref prefix, encoding, algorithm, .. } => {
            Scheme::Plain { header, prefix, encoding, algorithm }
        }
        Accept::Slack { .. } => {
            Scheme::V0 { header: "x-slack-signature", time: "x-slack-request-timestamp" }
        }
        Accept::Zoom { .. } => {
            Scheme::V0 { header: "x-zm-signature", time: "x-zm-request-timestamp" }
        }
        Accept::Stripe { .. } => Scheme::Stripe,
        Accept::Twilio { .. } => Scheme::Twilio,
        Accept::StandardWebhooks { .. } => Scheme::Standard,
    })
}

fn text<'a>(record: &Record<'a>, name: &str) -> Result<&'a str, SignatureError> {
    record
        .header(name)
        .and_then(|it| str::from_utf8(it).ok())
        .ok_or_else(|| SignatureError::Missing(name.into()))
}

/// Svix sends the same three under its own name.
fn standard_names(record: &Record) -> [String; 3] {
    let is_svix =
        record.header("webhook-signature").is_none() && record.header("svix-signature").is_some();
    ["id", "timestamp", "signature"]
        .map(|it| format!("{}-{it}", if is_svix { "svix" } else { "webhook" }))
}

/// What follows the URL in what Twilio signs. `None` for a body that no signature would cover.
fn twilio_fields(record: &Record) -> Option<String> {
    let query = form_urlencoded::parse(record.query.unwrap_or_default());
    if let Some((_, hash)) = query.into_iter().find(|(name, _)| name == "bodySHA256") {
        return (decode(Hex, &hash)?
            == ring::digest::digest(&ring::digest::SHA256, record.body).as_ref())
        .then(String::new);
    }
    let is_form = text(record, "content-type")
        .is_ok_and(|it| it.to_ascii_lowercase().starts_with("application/x-www-form-urlencoded"));
    let fields = (is_form || record.body.is_empty())
        .then(|| BTreeSet::from_iter(form_urlencoded::parse(record.body)))?;
    Some(fields.into_iter().flat_map(|(name, value)| [name, value]).collect())
}

/// The URLs that Twilio may have called. It signs some with their default port, and some without.
fn twilio_urls(accept: &Accept, topic: &str, record: &Record) -> Vec<String> {
    let query = record.query.map(String::from_utf8_lossy);
    let (path, host, front) = (
        String::from_utf8_lossy(record.path),
        text(record, "x-forwarded-host").unwrap_or_default(),
        "/in/".to_owned() + topic,
    );
    let (host, target) = match accept {
        Accept::Twilio { url: Some(url), .. } => (
            url.uri().authority().map_or("", |it| it.as_str()),
            url.target(&path, query.as_deref()),
        ),
        _ => (host, front + &path + &query.map_or(String::new(), |it| format!("?{it}"))),
    };
    let bare = host
        .rsplit_once(':')
        .filter(|(_, port)| port.parse::<u16>().is_ok())
        .map_or(host, |(bare, _)| bare);
    let origins = [
        format!("https://{host}"),
        format!("http://{host}"),
        format!("https://{bare}"),
        format!("http://{bare}"),
        format!("https://{bare}:443"),
        format!("http://{bare}:80"),
    ];
    BTreeSet::from(origins).into_iter().map(|origin| origin + &target).collect()
}

pub(crate) fn check_secrets(accept: &Accept) -> Result<(), Invalid> {
    let fine = !matches!(accept, Accept::StandardWebhooks { .. })
        || accept.secrets().iter().all(|it| WebhookKey::parse(it).is_some());
    Invalid::unless(fine, "accept.secrets", "a secret here is whsec_ or whpk_, and then base64")
}

/// Gives the secret that it was signed with.
pub(crate) fn verify<'a>(
    accept: &'a Accept,
    topic: &str,
    record: &Record,
    now: Timestamp,
) -> Result<&'a Secret, SignatureError> {
    let find = |algorithm, parts: &[&[u8]], given: &[Vec<u8>]| {
        accept.secrets().iter().find(|it| is_among(mac(algorithm, it.0.as_bytes(), parts), given))
    };
    let given = |header: &str, prefix, encoding| {
        let signature =
            text(record, header)?.strip_prefix(prefix).and_then(|it| decode(encoding, it));
        signature.map(|it| [it]).ok_or_else(|| SignatureError::Missing(header.into()))
    };
    let (secret, time) = match scheme(accept).ok_or(SignatureError::Wrong)? {
        Scheme::Plain { header, prefix, encoding, algorithm } => {
            (find(algorithm, &[record.body], &given(header, prefix, encoding)?), None)
        }
        Scheme::V0 { header, time } => {
            let (given, time) = (given(header, "v0=", Hex)?, text(record, time)?);
            (find(Sha256, &[b"v0:", time.as_bytes(), b":", record.body], &given), Some(time))
        }
        Scheme::Stripe => {
            let list = text(record, STRIPE)?;
            let values = |name| list.split(',').filter_map(move |it| it.trim().strip_prefix(name));
            let time = values("t=").next().ok_or_else(|| SignatureError::Missing(STRIPE.into()))?;
            let given = Vec::from_iter(values("v1=").filter_map(|it| decode(Hex, it)));
            (find(Sha256, &[time.as_bytes(), b".", record.body], &given), Some(time))
        }
        Scheme::Twilio => {
            let (given, fields) =
                (given(TWILIO, "", Base64)?, twilio_fields(record).ok_or(SignatureError::Wrong)?);
            (
                twilio_urls(accept, topic, record)
                    .iter()
                    .find_map(|url| find(Sha1, &[url.as_bytes(), fields.as_bytes()], &given)),
                None,
            )
        }
        Scheme::Standard => {
            let [id, time, list] = standard_names(record).map(|name| text(record, &name));
            let (list, id, time) = (list?, id?, time?);
            let signed = |it: &&Secret| {
                WebhookKey::parse(it).is_some_and(|key| key.verifies(id, time, record.body, list))
            };
            (accept.secrets().iter().find(signed), Some(time))
        }
    };
    let is_fresh = |time: &str| {
        time.parse::<u64>()
            .is_ok_and(|it| it.abs_diff(now.0 / 1000) <= limits::SIGNATURE_AGE.as_secs())
    };
    let secret = secret.ok_or(SignatureError::Wrong)?;
    if time.is_none_or(is_fresh) { Ok(secret) } else { Err(SignatureError::Stale) }
}

/// What the provider calls this event, the same each time that it sends it.
pub(crate) fn event_id(accept: &Accept, record: &Record) -> Option<String> {
    let (in_header, in_body) = (
        |name: &str| text(record, name).ok().map(String::from),
        |pointer| json_at(record.body, pointer)?.as_str().map(String::from),
    );
    let id = match accept {
        Accept::Github { .. } => in_header("x-github-delivery"),
        Accept::Shopify { .. } => in_header("x-shopify-webhook-id"),
        Accept::StandardWebhooks { .. } => in_header(&standard_names(record)[0]),
        Accept::Stripe { .. } => in_body("/id"),
        Accept::Slack { .. } => in_body("/event_id"),
        _ => None,
    };
    id.filter(|id| !id.is_empty())
}

/// As the provider would sign it now, for `url`, with the first secret.
pub(crate) fn sign_again(
    accept: &Accept,
    record: &Record,
    url: impl FnOnce() -> String,
    now: Timestamp,
) -> Option<SignatureHeaders> {
    let (secret, time) = (accept.secrets().first()?, (now.0 / 1000).to_string());
    let sign = |algorithm, encoding, parts: &[&[u8]]| {
        encode(encoding, mac(algorithm, secret.0.as_bytes(), parts))
    };
    let mut signed = match scheme(accept)? {
        Scheme::Plain { header, prefix, encoding, algorithm } => {
            vec![(header.into(), prefix.to_owned() + &sign(algorithm, encoding, &[record.body]))]
        }
        Scheme::V0 { header, time: time_header } => {
            let signature = sign(Sha256, Hex, &[b"v0:", time.as_bytes(), b":", record.body]);
            vec![(header.into(), format!("v0={signature}")), (time_header.into(), time)]
        }
        Scheme::Stripe => vec![(
            STRIPE.into(),
            format!("t={time},v1={}", sign(Sha256, Hex, &[time.as_bytes(), b".", record.body])),
        )],
        Scheme::Twilio => vec![(
            TWILIO.into(),
            sign(Sha1, Base64, &[url().as_bytes(), twilio_fields(record)?.as_bytes()]),
        )],
        Scheme::Standard => {
            let [id, time_header, header] = standard_names(record);
            let id = text(record, &id).ok()?;
            vec![
                (header, WebhookKey::parse(secret)?.sign(id, &time, record.body)?),
                (time_header, time),
            ]
        }
    };
    // Some older handlers check this one, and it must follow a change of secret too.
    if matches!(accept, Accept::Github { .. } | Accept::Meta { .. })
        && record.header("x-hub-signature").is_some()
    {
        signed
            .push(("x-hub-signature".into(), format!("sha1={}", sign(Sha1, Hex, &[record.body]))));
    }
    Some(signed)
}
