//! Tests of the signature schemes, against published test vectors and by signing and then
//! verifying.

use serde_json::{Value, json};

use super::*;
use crate::model::{
    Accept, Algorithm, Caller, Encoding, Method, RecordBuilder, Secret, Timestamp, TopicId,
};

/// The timestamp in the Standard Webhooks test vector.
const SIGNED_AT: Timestamp = Timestamp(1_614_265_330_000);
const FORM: (&str, &str) = ("content-type", "application/x-www-form-urlencoded");

fn request(query: Option<&str>, headers: &[(&str, &str)], body: &str) -> RecordBuilder {
    let mut record = RecordBuilder::new(TopicId(1), Caller::SIGNED, Method::Post, "", query);
    headers.iter().for_each(|(name, value)| record.header(name, value.as_bytes()));
    record.body(body.as_bytes());
    record
}

fn verify_request(
    accept: &Value,
    request: &RecordBuilder,
    now: Timestamp,
) -> Result<(), SignatureError> {
    verify(&serde_json::from_value(accept.clone()).unwrap(), "/in/t", &request.view(), now)
        .map(drop)
}

#[test]
fn the_published_vectors_verify() {
    let github = [(
        "x-hub-signature-256",
        "sha256=757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17",
    )];
    let standard = |signature| {
        let headers = [
            ("webhook-id", "msg_p5jXN8AQM9LWM0D4loKWxJek"),
            ("webhook-timestamp", "1614265330"),
            ("webhook-signature", signature),
        ];
        request(None, &headers, r#"{"test": 2432232314}"#)
    };
    let form = "To=%2B18005551212&CallSid=CA1234567890ABCDE&Caller=%2B14158675309&Digits=1234&From=%2B14158675309";
    for (kind, secret, request) in [
        ("github", "It's a Secret to Everybody", request(None, &github, "Hello, World!")),
        (
            "standard-webhooks",
            "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw",
            standard("v1,AAAA v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE="),
        ),
        (
            "standard-webhooks",
            "whpk_1SiA4o9hyqTCpIqC5V9HUakiiaeACeqfZTInDBbOir4=",
            standard(
                "v1a,hnO3f9T8Ytu9HwrXslvumlUpqtNVqkhqw/enGzPCXe5BdqzCInXqYXFymVJaA7AZdpXwVLPo3mNl8EM+m7TBAg==",
            ),
        ),
        (
            "twilio",
            "12345",
            request(
                Some("foo=1&bar=2"),
                &[FORM, ("x-twilio-signature", "RSOYDt4T1cUTdK1PDd93/VVr8B8=")],
                form,
            ),
        ),
    ] {
        let mut accept = json!({ "kind": kind, "secrets": ["AAAA", secret] });
        if kind == "twilio" {
            accept["url"] = json!("https://mycompany.com/myapp.php");
        }
        assert_eq!(verify_request(&accept, &request, SIGNED_AT), Ok(()), "{secret}");
        accept["secrets"] = json!(["AAAA"]);
        assert_eq!(
            verify_request(&accept, &request, SIGNED_AT),
            Err(SignatureError::Wrong),
            "{secret}"
        );
    }
}

#[test]
fn each_scheme_verifies_its_own_signature_and_rejects_altered_unsigned_or_stale_requests() {
    // The last four kinds sign a timestamp, so only their signatures can be stale.
    let kinds = [
        "github",
        "meta",
        "shopify",
        "twilio",
        "hmac",
        "stripe",
        "slack",
        "zoom",
        "standard-webhooks",
    ];
    for (index, kind) in kinds.into_iter().enumerate() {
        let mut accept = json!({ "kind": kind, "secrets": ["whsec_AAAA"] });
        if kind == "hmac" {
            json_patch::merge(
                &mut accept,
                &json!({ "header": "X-Sig", "prefix": "s=", "encoding": "base64", "algorithm": "sha512" }),
            );
        }
        let spec: Accept = serde_json::from_value(accept.clone()).unwrap();
        let other_headers = [FORM, ("webhook-id", "1"), ("x-forwarded-host", "h:8080")];
        let plain = request(None, &other_headers, "a=1");
        let signed =
            sign_again(&spec, &plain.view(), || "https://h/in/t".into(), SIGNED_AT).unwrap();
        let headers = Vec::from_iter(
            signed.iter().map(|(name, value)| (&**name, &**value)).chain(other_headers),
        );
        assert_eq!(
            verify_request(
                &accept,
                &request(None, &headers, "a=1"),
                Timestamp(SIGNED_AT.0 + 300_000)
            ),
            Ok(()),
            "{kind}"
        );
        assert_eq!(
            verify_request(&accept, &request(None, &headers, "a=2"), SIGNED_AT),
            Err(SignatureError::Wrong),
            "{kind}"
        );
        assert!(
            matches!(verify_request(&accept, &plain, SIGNED_AT), Err(SignatureError::Missing(_))),
            "{kind}"
        );
        for now in [SIGNED_AT.0 + 301_000, SIGNED_AT.0 - 301_000] {
            let expected = if index >= 5 { Err(SignatureError::Stale) } else { Ok(()) };
            assert_eq!(
                verify_request(&accept, &request(None, &headers, "a=1"), Timestamp(now)),
                expected,
                "{kind}"
            );
        }
    }
}

#[test]
fn twilio_covers_a_json_body_only_by_its_hash() {
    let accept = json!({ "kind": "twilio", "secrets": ["s"], "url": "https://h/" });
    let hash = "bodySHA256=44136fa355b3678a1146ad16f7e8649e94fb4fc21fe77e8310c060f61caaff8a";
    for (query, body, is_valid) in
        [(hash, "{}", true), (hash, "[]", false), ("a", "", true), ("a", "{}", false)]
    {
        let signature = encode(
            Encoding::Base64,
            mac(Algorithm::Sha1, b"s", &[b"https://h/?", query.as_bytes()]),
        );
        assert_eq!(
            verify_request(
                &accept,
                &request(Some(query), &[("x-twilio-signature", &signature)], body),
                SIGNED_AT
            )
            .is_ok(),
            is_valid,
            "{query} {body}"
        );
    }
}

#[test]
fn what_a_private_key_signs_its_public_key_verifies() {
    let entropy: crate::model::Entropy = std::sync::Arc::new(rand::random);
    let secret =
        WebhookKey::secret_for(Some(&crate::model::Sign::Ed25519 {}), None, &entropy).unwrap();
    let public = WebhookKey::parse(&Secret(WebhookKey::public_of(&secret).unwrap())).unwrap();
    let list = WebhookKey::parse(&secret).unwrap().sign("id", "1", b"body").unwrap();
    assert!(
        public.verifies("id", "1", b"body", &list) && !public.verifies("id", "2", b"body", &list)
    );
}
