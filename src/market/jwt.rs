//! Verifies the JSON Web Tokens (JWTs) with which WebSocket clients may authenticate. An outside
//! issuer signs them. Its public keys come from a JSON Web Key Set (JWKS), which is a file or a
//! URL, and are cached here.

use std::error::Error;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use bytes::Bytes;
use http_body_util::{BodyExt, Empty, Limited};
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use jsonwebtoken::Algorithm::{self, *};
use jsonwebtoken::jwk::JwkSet;
use jsonwebtoken::{DecodingKey, Validation};
use serde::Deserialize;
use tokio::sync::Mutex;
use tokio::time::Instant;

use super::identity::{SocketGrant, SocketIdentity};
use super::{ErrorCode, FrameError};
use crate::model::{Invalid, Timestamp, limits, parse_json};

/// Only public-key algorithms are allowed. With a shared-secret algorithm such as HS256, an
/// attacker could sign a token by using a public key as the secret.
const ALGORITHMS: [Algorithm; 9] = [RS256, RS384, RS512, PS256, PS384, PS512, ES256, ES384, EdDSA];

type JwtError = Box<dyn Error + Send + Sync>;

pub(crate) struct JwtIssuer {
    /// The path or URL of the key set.
    source: String,
    /// The value that a token's `iss` claim must have.
    name: String,
    /// The value that a token's `aud` claim must have.
    audience: String,
    /// The cached keys, and the time of the last attempt to load them.
    keys: parking_lot::Mutex<(Arc<JwkSet>, Instant)>,
    /// Held while the keys are loaded, so that concurrent callers share one load.
    loading: Mutex<()>,
}

#[derive(Deserialize)]
struct Claims {
    sub: String,
    /// The expiry time, in seconds since the Unix epoch.
    exp: f64,
    /// The time before which the token is not valid, in the same unit.
    nbf: Option<f64>,
    /// Patterns of the market subjects that the client may use. `None` allows all.
    subjects: Option<Vec<String>>,
}

fn is_url(source: &str) -> bool {
    source.starts_with("https://") || source.starts_with("http://")
}

async fn download(url: &str) -> Result<Bytes, JwtError> {
    let mut roots = rustls::RootCertStore::empty();
    roots.add_parsable_certificates(
        tokio::task::spawn_blocking(rustls_native_certs::load_native_certs).await?.certs,
    );
    let connector = hyper_rustls::HttpsConnectorBuilder::new()
        .with_tls_config(crate::network::client_tls_config(roots))
        .https_or_http()
        .enable_http1()
        .build();
    let response = Client::builder(TokioExecutor::new())
        .build::<_, Empty<Bytes>>(connector)
        .get(url.parse()?)
        .await?;
    if !response.status().is_success() {
        return Err(format!("the answer was {}", response.status()).into());
    }
    Ok(Limited::new(response.into_body(), limits::JWKS_BYTES).collect().await?.to_bytes())
}

async fn load(source: &str) -> Result<JwkSet, JwtError> {
    let (file, bytes);
    if is_url(source) {
        bytes = tokio::time::timeout(limits::CONNECT_TIMEOUT, download(source)).await??;
    } else {
        file = source.to_owned();
        bytes = tokio::task::spawn_blocking(move || std::fs::read(file)).await??.into();
    }
    Ok(serde_json::from_str(str::from_utf8(&bytes)?.trim_start_matches('\u{feff}'))?)
}

impl JwtIssuer {
    /// Takes the settings `jwks`, `jwt_issuer` and `jwt_audience`. A file is loaded now, and must
    /// be valid. A URL is not fetched until it is needed, because the node must start and accept
    /// events even while that server is down.
    pub(crate) async fn new([source, name, audience]: [String; 3]) -> Result<Self, Invalid> {
        let keys = if is_url(&source) {
            JwkSet { keys: Vec::new() }
        } else {
            load(&source)
                .await
                .map_err(|error| Invalid::new("jwks", format!("{source}: {error}")))?
        };
        // Backdate the last load, so that the first token does not have to wait for a reload.
        let last_load = Instant::now()
            .checked_sub(limits::MIN_JWKS_REFRESH_INTERVAL)
            .unwrap_or_else(Instant::now);
        Ok(JwtIssuer {
            source,
            name,
            audience,
            keys: (keys.into(), last_load).into(),
            loading: Mutex::default(),
        })
    }

    /// Returns the key set. It is reloaded first if it is too old or lacks the key `id`, but at
    /// most once in `MIN_JWKS_REFRESH_INTERVAL`. If the reload fails, the old keys are returned.
    async fn keys(&self, id: Option<&str>) -> Arc<JwkSet> {
        let has_key =
            |keys: &JwkSet| id.map_or(!keys.keys.is_empty(), |id| keys.find(id).is_some());
        let (keys, last_load) = self.keys.lock().clone();
        if has_key(&keys) && last_load.elapsed() < limits::JWKS_CACHE_LIFETIME {
            return keys;
        }
        let _loading = self.loading.lock().await;
        // Another caller may have reloaded the keys while this one waited for the lock.
        if self.keys.lock().1 == last_load {
            tokio::time::sleep_until(last_load + limits::MIN_JWKS_REFRESH_INTERVAL).await;
            let fresh = Box::pin(load(&self.source)).await.inspect_err(|error| {
                tracing::warn!("jwks cannot be reloaded, so the old keys stay in use: {error}")
            });
            *self.keys.lock() = (fresh.map_or(keys, Arc::new), Instant::now());
        }
        self.keys.lock().0.clone()
    }

    /// Checks a token's signature and claims, and returns the grant for the identity `jwt:SUB`.
    pub(super) async fn verify(
        &self,
        token: &str,
        now: Timestamp,
    ) -> Result<SocketGrant, FrameError> {
        let refused = |why: &dyn std::fmt::Display| {
            FrameError::new(ErrorCode::Unauthorized, format!("the JWT is refused: {why}"))
        };
        // The library parses the header before it checks any signature. Pass the header through
        // `parse_json` first, which rejects JSON that is unsafe to parse.
        let header = BASE64_URL_SAFE_NO_PAD.decode(token.split('.').next().unwrap_or_default());
        parse_json(&header.map_err(|error| refused(&error))?).map_err(|error| refused(&error))?;
        let header = jsonwebtoken::decode_header(token).map_err(|error| refused(&error))?;
        if !ALGORITHMS.contains(&header.alg) {
            return Err(refused(&"its algorithm is not allowed"));
        }
        let mut validation = Validation::new(header.alg);
        // The times are checked below against `now`, because the node's clock ignores clock jumps
        // and the library's does not.
        (validation.validate_exp, validation.validate_nbf) = (false, false);
        validation.set_issuer(&[&self.name]);
        validation.set_audience(&[&self.audience]);
        validation.set_required_spec_claims(&["exp", "iss", "aud", "sub"]);
        let keys = self.keys(header.kid.as_deref()).await;
        let mut failure = refused(&"its key is not known");
        if keys.keys.is_empty() {
            return Err(FrameError::from_static(
                ErrorCode::Unavailable,
                "the JWT issuer's keys cannot be loaded; try again",
            ));
        }
        for key in
            keys.keys.iter().filter(|it| header.kid.is_none() || it.common.key_id == header.kid)
        {
            match DecodingKey::from_jwk(key)
                .and_then(|key| jsonwebtoken::decode::<Claims>(token, &key, &validation))
                .map(|it| it.claims)
            {
                Ok(claims) if !crate::model::subject::is_label(&claims.sub) => {
                    failure = refused(&"its sub is empty, too long, or not plain text")
                }
                Ok(claims) if claims.exp * 1000.0 <= now.0 as f64 => {
                    failure = refused(&"it has expired")
                }
                Ok(claims)
                    if claims.nbf.is_some_and(|nbf| {
                        nbf.floor() * 1000.0 > now.plus(limits::JWT_LEEWAY).0 as f64
                    }) =>
                {
                    failure = refused(&"it is not valid yet")
                }
                Ok(Claims { sub, exp, subjects, .. }) => {
                    let grant = SocketGrant::new(
                        SocketIdentity::new(0, format_args!("jwt:{sub}")),
                        subjects.as_deref(),
                    );
                    return Ok(SocketGrant {
                        expires: Some(Timestamp((exp * 1000.0) as u64)),
                        ..grant
                    });
                }
                Err(error) => failure = refused(&error),
            }
        }
        Err(failure)
    }
}
