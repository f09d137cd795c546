//! The signature schemes of webhook providers such as GitHub and Stripe. Ingest calls [`verify`] on
//! an incoming request. Delivery calls [`sign_again`], because the original signature may cover a
//! time or a URL that no longer fits.

use std::collections::BTreeSet;

use super::{SignatureError, SignatureHeaders, WebhookKey, decode, encode, mac, matches_any};
use crate::model::Algorithm::{self, Sha1, Sha256};
use crate::model::Encoding::{self, Base64, Hex};
use crate::model::{Accept, Invalid, Record, Secret, Timestamp, json_at, limits};

const STRIPE_HEADER: &str = "stripe-signature";
const TWILIO_HEADER: &str = "x-twilio-signature";

/// How a provider computes its signature, and which headers carry it.
enum Scheme<'a> {
    /// An HMAC of the body alone, written after `prefix` in `header`.
    Plain { header: &'a str, prefix: &'a str, encoding: Encoding, algorithm: Algorithm },
    /// An HMAC of `v0:<time>:<body>`. The field `time` names the header with the timestamp.
    V0 { header: &'static str, time: &'static str },
    /// An HMAC of `<time>.<body>`. One header holds the time and the signatures.
    Stripe,
    /// An HMAC of the URL followed by the sorted form fields.
    Twilio,
    /// Standard Webhooks: see `standard.rs`.
    Standard,
}

/// Returns `None` if the topic does not use signatures.
fn scheme(accept: &Accept) -> Option<Scheme<'_>> {
    let plain =
        |header, prefix, encoding| Scheme::Plain { header, prefix, encoding, algorithm: Sha256 };
    Some(match accept {
        Accept::Token {} | Accept::Open {} | Accept::Basic { .. } | Accept::Header { .. } => {
            return None;
        }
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

fn header_text<'a>(record: &Record<'a>, name: &str) -> Result<&'a str, SignatureError> {
    record
        .header(name)
        .and_then(|it| str::from_utf8(it).ok())
        .ok_or_else(|| SignatureError::Missing(name.into()))
}

/// The signatures in a header's value. While a sender rotates its secret it may list several, each after `prefix`.
fn signatures_in<'a>(list: &'a str, prefix: &str) -> Vec<&'a str> {
    const SEPARATORS: [char; 3] = [',', ' ', ';'];
    if prefix.is_empty() {
        return list.split(SEPARATORS).filter(|it| !it.is_empty()).collect();
    }
    // Only the end of a signature is found by a separator, because the prefix may have one too.
    let starts = list.match_indices(prefix).take(limits::MAX_SECRETS * 2);
    starts.filter_map(|(at, _)| list[at + prefix.len()..].split(SEPARATORS).next()).collect()
}

/// The names of the id, timestamp and signature headers of Standard Webhooks. Svix sends the same
/// headers with the prefix `svix-`.
fn standard_header_names(record: &Record) -> [String; 3] {
    let is_svix =
        record.header("webhook-signature").is_none() && record.header("svix-signature").is_some();
    ["id", "timestamp", "signature"]
        .map(|it| format!("{}-{it}", if is_svix { "svix" } else { "webhook" }))
}

/// The text that follows the URL in what Twilio signs: the sorted form fields, or nothing if the
/// URL has the body's hash. Returns `None` if a signature would not cover this body.
fn twilio_fields(record: &Record) -> Option<String> {
    let query = form_urlencoded::parse(record.query.unwrap_or_default());
    if let Some((_, hash)) = query.into_iter().find(|(name, _)| name == "bodySHA256") {
        return (decode(Hex, &hash)?
            == ring::digest::digest(&ring::digest::SHA256, record.body).as_ref())
        .then(String::new);
    }
    let fields = (record.is_form() || record.body.is_empty())
        .then(|| BTreeSet::from_iter(form_urlencoded::parse(record.body)))?;
    Some(fields.into_iter().flat_map(|(name, value)| [name, value]).collect())
}

/// The URLs that Twilio may have signed for this request. Either scheme is possible, and Twilio
/// signs some URLs with their default port and some without.
fn twilio_urls(accept: &Accept, mount_path: &str, record: &Record) -> Vec<String> {
    let query = record.query.map(String::from_utf8_lossy);
    let path = String::from_utf8_lossy(record.path);
    let host = header_text(record, "x-forwarded-host").unwrap_or_default();

    let (host, target) = match accept {
        Accept::Twilio { url: Some(url), .. } => (
            url.uri().authority().map_or("", |it| it.as_str()),
            url.target(&path, query.as_deref()),
        ),
        _ => (
            host,
            mount_path.to_owned() + &path + &query.map_or(String::new(), |it| format!("?{it}")),
        ),
    };
    let hostname = host
        .rsplit_once(':')
        .filter(|(_, port)| port.parse::<u16>().is_ok())
        .map_or(host, |(hostname, _)| hostname);
    let origins = [
        format!("https://{host}"),
        format!("http://{host}"),
        format!("https://{hostname}"),
        format!("http://{hostname}"),
        format!("https://{hostname}:443"),
        format!("http://{hostname}:80"),
    ];
    BTreeSet::from(origins).into_iter().map(|origin| origin + &target).collect()
}

/// Checks that the secrets of a Standard Webhooks topic are valid keys. Other providers' secrets
/// may be any text.
pub(crate) fn check_secrets(accept: &Accept) -> Result<(), Invalid> {
    let is_valid = !matches!(accept, Accept::StandardWebhooks { .. })
        || accept.secrets().iter().all(|it| WebhookKey::parse(it).is_some());
    Invalid::unless(
        is_valid,
        "accept.secrets",
        "each secret must be whsec_ or whpk_, followed by base64",
    )
}

/// Verifies the request's signature and, if the scheme signs a time, that the time is close to
/// `now`. Returns the secret that matched. `mount_path` is what precedes the event's path in the request's URL.
pub(crate) fn verify<'a>(
    accept: &'a Accept,
    mount_path: &str,
    record: &Record,
    now: Timestamp,
) -> Result<&'a Secret, SignatureError> {
    let find_secret = |algorithm, parts: &[&[u8]], given: &[Vec<u8>]| {
        accept
            .secrets()
            .iter()
            .find(|it| matches_any(mac(algorithm, it.0.as_bytes(), parts), given))
    };
    let read_signature = |header: &str, prefix, encoding| {
        let values =
            record.headers().filter(|(name, _)| name.eq_ignore_ascii_case(header.as_bytes()));
        let lists = values.filter_map(|(_, value)| str::from_utf8(value).ok());
        let given =
            lists.flat_map(|it| signatures_in(it, prefix)).filter_map(|it| decode(encoding, it));
        Some(Vec::from_iter(given))
            .filter(|it| !it.is_empty())
            .ok_or_else(|| SignatureError::Missing(header.into()))
    };
    let (secret, time) = match scheme(accept).ok_or(SignatureError::Wrong)? {
        Scheme::Plain { header, prefix, encoding, algorithm } => (
            find_secret(algorithm, &[record.body], &read_signature(header, prefix, encoding)?),
            None,
        ),
        Scheme::V0 { header, time } => {
            let given = read_signature(header, "v0=", Hex)?;
            let time = header_text(record, time)?;
            (find_secret(Sha256, &[b"v0:", time.as_bytes(), b":", record.body], &given), Some(time))
        }
        Scheme::Stripe => {
            let list = header_text(record, STRIPE_HEADER)?;
            let values = |name| list.split(',').filter_map(move |it| it.trim().strip_prefix(name));
            let time =
                values("t=").next().ok_or_else(|| SignatureError::Missing(STRIPE_HEADER.into()))?;
            let given = Vec::from_iter(values("v1=").filter_map(|it| decode(Hex, it)));
            (find_secret(Sha256, &[time.as_bytes(), b".", record.body], &given), Some(time))
        }
        Scheme::Twilio => {
            let given = read_signature(TWILIO_HEADER, "", Base64)?;
            let fields = twilio_fields(record).ok_or(SignatureError::Wrong)?;
            (
                twilio_urls(accept, mount_path, record).iter().find_map(|url| {
                    find_secret(Sha1, &[url.as_bytes(), fields.as_bytes()], &given)
                }),
                None,
            )
        }
        Scheme::Standard => {
            let [id, time, list] =
                standard_header_names(record).map(|name| header_text(record, &name));
            let list = list?;
            let id = id?;
            let time = time?;
            let has_signed = |it: &&Secret| {
                WebhookKey::parse(it).is_some_and(|key| key.verifies(id, time, record.body, list))
            };
            (accept.secrets().iter().find(has_signed), Some(time))
        }
    };
    let is_fresh = |time: &str| {
        time.parse::<u64>()
            .is_ok_and(|it| it.abs_diff(now.0 / 1000) <= limits::SIGNATURE_TOLERANCE.as_secs())
    };
    let secret = secret.ok_or(SignatureError::Wrong)?;
    if time.is_none_or(is_fresh) { Ok(secret) } else { Err(SignatureError::Stale) }
}

/// The provider's own id for the event, which stays the same when the provider resends it. Ingest
/// uses it as the dedupe key. Returns `None` if there is no such id.
pub(crate) fn event_id(accept: &Accept, record: &Record) -> Option<String> {
    let in_header = |name: &str| header_text(record, name).ok().map(String::from);
    let in_body = |pointer| json_at(record.body, pointer)?.as_str().map(String::from);
    let id = match accept {
        Accept::Github { .. } => in_header("x-github-delivery"),
        Accept::Shopify { .. } => in_header("x-shopify-webhook-id"),
        Accept::StandardWebhooks { .. } => in_header(&standard_header_names(record)[0]),
        Accept::Stripe { .. } => in_body("/id"),
        Accept::Slack { .. } => in_body("/event_id"),
        _ => None,
    };
    id.filter(|id| !id.is_empty())
}

/// Signs `record` with the topic's first secret, as the provider would if it sent the request to
/// `url` at `now`. Returns `None` if that is impossible, for example with only a public key.
pub(crate) fn sign_again(
    accept: &Accept,
    record: &Record,
    url: impl FnOnce() -> String,
    now: Timestamp,
) -> Option<SignatureHeaders> {
    let secret = accept.secrets().first()?;
    let time = (now.0 / 1000).to_string();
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
            STRIPE_HEADER.into(),
            format!("t={time},v1={}", sign(Sha256, Hex, &[time.as_bytes(), b".", record.body])),
        )],
        Scheme::Twilio => vec![(
            TWILIO_HEADER.into(),
            sign(Sha1, Base64, &[url().as_bytes(), twilio_fields(record)?.as_bytes()]),
        )],
        Scheme::Standard => {
            let [id, time_header, header] = standard_header_names(record);
            let id = header_text(record, &id).ok()?;
            vec![
                (header, WebhookKey::parse(secret)?.sign(id, &time, record.body)?),
                (time_header, time),
            ]
        }
    };
    // Some subscribers check the legacy SHA-1 header, so it must also use the current secret.
    if matches!(accept, Accept::Github { .. } | Accept::Meta { .. })
        && record.header("x-hub-signature").is_some()
    {
        signed
            .push(("x-hub-signature".into(), format!("sha1={}", sign(Sha1, Hex, &[record.body]))));
    }
    Some(signed)
}
