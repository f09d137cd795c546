//! Builds the HTTP request that delivers a stored event to a subscriber. The request has the
//! sender's method, headers and body, plus the `nightdesk-*` headers, the subscription's own
//! headers and any signature. `EventSender` calls this for every attempt.

use bytes::Bytes;
use http::header::{CONTENT_LENGTH, HOST, USER_AGENT};
use http::{HeaderMap, HeaderName, HeaderValue, Request};
use http_body_util::Full;

use crate::model::{
    Accept, Caller, Event, HOPS_HEADER, REPLY_GRANT_HEADER, REPLY_TO_HEADER, Secret, Sign,
    SubscriptionSpec, Timestamp, TopicSpec, WAIT_HEADER, is_forwarding_header,
};
use crate::signatures::{self, WebhookKey};

/// Stored headers that are for Nightdesk itself.
pub(in crate::delivery) const NOT_DELIVERED: [&str; 4] =
    [HOPS_HEADER, WAIT_HEADER, REPLY_TO_HEADER, REPLY_GRANT_HEADER];

// Constants, so that these names are not parsed for each delivery.
const ID: HeaderName = HeaderName::from_static("nightdesk-id");
const TOPIC: HeaderName = HeaderName::from_static("nightdesk-topic");
const OFFSET: HeaderName = HeaderName::from_static("nightdesk-offset");
const ATTEMPT: HeaderName = HeaderName::from_static("nightdesk-attempt");
const HOPS: HeaderName = HeaderName::from_static(HOPS_HEADER);
const RECEIVED_AT: HeaderName = HeaderName::from_static("nightdesk-received-at");
const FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
const FORWARDED_HOST: HeaderName = HeaderName::from_static("x-forwarded-host");
const FORWARDED_PROTO: HeaderName = HeaderName::from_static("x-forwarded-proto");

/// Enough for most deliveries, so that the map of headers seldom grows.
const USUAL_HEADERS: usize = 24;

pub(in crate::delivery) fn signing_keys(
    secrets: &[(Secret, Timestamp)],
) -> Vec<(WebhookKey, Timestamp)> {
    secrets
        .iter()
        .filter_map(|(secret, until)| Some((WebhookKey::parse(secret)?, *until)))
        .collect()
}

/// Each of `keys` comes with the time at which it stops signing. Unless `with_credentials` is true,
/// the sender's `Authorization` and `Cookie` headers are left out. `attempt` counts from 1.
pub(in crate::delivery) fn build(
    topic: &TopicSpec,
    spec: &SubscriptionSpec,
    keys: &[(WebhookKey, Timestamp)],
    event: &Event,
    with_credentials: bool,
    attempt: u32,
    now: Timestamp,
) -> http::Result<Request<Full<Bytes>>> {
    let body = event.body();
    let uri = spec.url.uri();
    let configured_host = spec
        .headers
        .iter()
        .find(|(name, _)| name.eq_ignore_ascii_case("host"))
        .map(|(_, host)| host.as_str());
    let host =
        configured_host.unwrap_or(uri.authority().map_or("", |authority| authority.as_str()));
    let target = spec.url.target(event.path(), event.query());
    // An event from before the topic had a provider was never verified. The provider's signature would tell the
    // subscriber that it was.
    let is_verified = matches!(event.record().caller, Caller::SIGNED | Caller::HOST);
    let sign = match spec.sign {
        None if !is_verified => Sign::StandardWebhooks {},
        _ => spec.effective_sign(topic, with_credentials),
    };
    let signature_headers = match sign {
        Sign::StandardWebhooks {} | Sign::Ed25519 {} => {
            let keys = keys.iter().filter(|(_, until)| now < *until).map(|(key, _)| key);
            Some(signatures::standard_headers(keys, event.id().to_string(), now, &body))
        }
        Sign::Provider {} if !is_verified || topic.accept.kind.signs_url() && !with_credentials => {
            None
        }
        Sign::Provider {} => {
            let url = || format!("{}://{host}{target}", uri.scheme_str().unwrap_or_default());
            let mut headers = signatures::sign_again(&topic.accept.kind, &event.record(), url, now);
            // Whoever manages the topic chooses these names, and may not change the subscription.
            let is_free = |name: &str| {
                Accept::may_carry_signature(name)
                    && !spec.headers.keys().any(|it| it.eq_ignore_ascii_case(name))
            };
            headers.iter_mut().for_each(|it| it.retain(|(name, _)| is_free(name)));
            headers
        }
        Sign::None {} => None,
    };
    let mut headers = HeaderMap::with_capacity(USUAL_HEADERS);
    headers.append(HOST, host.try_into()?);
    // A service that trusts forwarding headers builds the signed URL from them, so they must name that URL.
    let signs_url =
        sign == Sign::Provider {} && signature_headers.is_some() && topic.accept.kind.signs_url();
    if signs_url {
        headers.append(FORWARDED_HOST, host.try_into()?);
        headers.append(FORWARDED_PROTO, uri.scheme_str().unwrap_or_default().try_into()?);
    }
    let names_other_url =
        |name: &str| signs_url && is_forwarding_header(name) && name != "x-forwarded-for";
    let is_delivered = |name: &str| {
        !NOT_DELIVERED.contains(&name)
            && !names_other_url(name)
            && (with_credentials || !Event::is_credential(name))
    };
    for (name, value) in event.headers().filter(|(name, _)| is_delivered(name)) {
        let name = match name {
            "x-forwarded-for" => FORWARDED_FOR,
            "x-forwarded-host" => FORWARDED_HOST,
            "x-forwarded-proto" => FORWARDED_PROTO,
            other => other.try_into()?,
        };
        headers.try_append(name, value.try_into()?)?;
    }
    // hyper would omit this header for an empty body, and some servers require it.
    headers.append(CONTENT_LENGTH, body.len().into());
    headers.append(ID, event.id().to_string().try_into()?);
    headers.append(TOPIC, topic.name.as_str().try_into()?);
    headers.append(OFFSET, event.offset().0.into());
    headers.append(ATTEMPT, attempt.into());
    headers.append(HOPS, event.hops().saturating_add(1).into());
    headers.append(RECEIVED_AT, event.time.to_string().try_into()?);
    // Only a request from a sender has `x-forwarded-for`. Firewalls refuse the others unless they name a client.
    if !headers.contains_key(FORWARDED_FOR) {
        let ours = HeaderValue::from_static(concat!("nightdesk/", env!("CARGO_PKG_VERSION")));
        headers.entry(USER_AGENT).or_insert(ours);
    }
    // The topic's own secret is not stored with the event, where every reader would see it.
    if let Some((name, value)) = signatures::shared_secret_header(&topic.accept.kind)
        && with_credentials
        && event.record().caller == Caller::SIGNED
    {
        headers.insert(HeaderName::try_from(name)?, value.try_into()?);
    }
    // An `hmac` topic may have its signature in `Authorization`, which then counts as a credential.
    let signature_headers = signature_headers
        .iter()
        .flatten()
        .filter(|(name, _)| with_credentials || !Event::is_credential(&name.to_ascii_lowercase()));
    for (name, value) in
        spec.headers.iter().chain(signature_headers.map(|(name, value)| (name, value)))
    {
        headers.insert(HeaderName::try_from(name)?, value.try_into()?);
    }
    let mut request =
        Request::builder().method(event.method()).uri(target).body(Full::new(body))?;
    *request.headers_mut() = headers;
    Ok(request)
}

/// Turns a request from `build` into a read, which has no stored event to refer to.
pub(super) fn into_read(
    mut request: Request<Full<Bytes>>,
    method: &http::Method,
) -> Request<Full<Bytes>> {
    *request.method_mut() = method.clone();
    let headers = request.headers_mut();
    for name in [ID, OFFSET, ATTEMPT] {
        headers.remove(name);
    }
    if headers.get(CONTENT_LENGTH).is_some_and(|it| it == "0") {
        headers.remove(CONTENT_LENGTH);
    }
    request
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::model::*;

    fn build_request(accept: serde_json::Value, sign: &str, now_s: u64) -> Request<Full<Bytes>> {
        let topic = serde_json::from_value(json!({ "name": "t", "accept": accept })).unwrap();
        let spec = serde_json::from_value(
            json!({ "name": "s", "url": "http://h", "sign": { "kind": sign } }),
        )
        .unwrap();
        let keys = [("AAAA", u64::MAX), ("BBBB", 100_000)].map(|(key, until)| {
            (WebhookKey::parse(&Secret(key.into())).unwrap(), Timestamp(until))
        });
        let mut record = RecordBuilder::new(TopicId(1), Caller::SIGNED, Method::Post, "", None);
        record.header("stripe-signature", b"t=0,v1=00");
        let event =
            Event::new(Offset(0), Timestamp(0), record.finish(EventId::new(0, 0), None).into())
                .unwrap();
        build(&topic, &spec, &keys, &event, true, 1, Timestamp(now_s * 1000)).unwrap()
    }

    #[test]
    fn a_signature_in_authorization_is_withheld_with_the_other_credentials() {
        let accept = json!({ "kind": "hmac", "header": "Authorization", "secrets": ["s"] });
        let topic = serde_json::from_value(json!({ "name": "t", "accept": accept })).unwrap();
        let spec = json!({ "name": "s", "url": "http://h", "sign": { "kind": "provider" } });
        let spec = serde_json::from_value(spec).unwrap();
        let record = RecordBuilder::new(TopicId(1), Caller::SIGNED, Method::Post, "", None);
        let event =
            Event::new(Offset(0), Timestamp(0), record.finish(EventId::new(0, 0), None).into())
                .unwrap();
        for with_credentials in [true, false] {
            let request =
                build(&topic, &spec, &[], &event, with_credentials, 1, Timestamp(0)).unwrap();
            assert_eq!(request.headers().contains_key("authorization"), with_credentials);
        }
    }

    #[test]
    fn a_providers_signature_replaces_neither_the_host_nor_the_subscriptions_headers() {
        let spec = json!({ "name": "s", "url": "http://h", "sign": { "kind": "provider" }, "headers": { "x-key": "k" } });
        let spec = serde_json::from_value(spec).unwrap();
        let record = RecordBuilder::new(TopicId(1), Caller::SIGNED, Method::Post, "", None);
        let event =
            Event::new(Offset(0), Timestamp(0), record.finish(EventId::new(0, 0), None).into())
                .unwrap();
        for (header, value) in [("Host", "h"), ("X-Key", "k")] {
            let accept = json!({ "kind": "hmac", "header": header, "secrets": ["s"] });
            let topic = serde_json::from_value(json!({ "name": "t", "accept": accept })).unwrap();
            let request = build(&topic, &spec, &[], &event, true, 1, Timestamp(0)).unwrap();
            assert_eq!(request.headers()[header], value);
        }
    }

    #[test]
    fn a_rotated_secret_signs_until_its_overlap_ends() {
        let count = |now| {
            build_request(json!({ "kind": "open" }), "standard-webhooks", now).headers()["webhook-signature"].to_str().unwrap().split(' ').count()
        };
        assert_eq!([count(99), count(100)], [2, 1]);
    }

    #[test]
    fn a_late_delivery_replaces_the_providers_signature_with_a_fresh_one() {
        let request =
            build_request(json!({ "kind": "stripe", "secrets": ["s"] }), "provider", 3600);
        let signatures_sent = Vec::from_iter(request.headers().get_all("stripe-signature"));
        assert!(
            signatures_sent.len() == 1 && signatures_sent[0].as_bytes().starts_with(b"t=3600,v1="),
            "{signatures_sent:?}"
        );
    }
}
