//! Tokens from an outside authority.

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

/// None with a shared secret, for which a public key could be passed off.
const ALGORITHMS: [Algorithm; 9] = [RS256, RS384, RS512, PS256, PS384, PS512, ES256, ES384, EdDSA];

type JwtError = Box<dyn Error + Send + Sync>;

pub(crate) struct JwtIssuer {
    /// A file or a URL.
    source: String,
    name: String,
    audience: String,
    /// With when they were last asked for.
    keys: parking_lot::Mutex<(Arc<JwkSet>, Instant)>,
    loading: Mutex<()>,
}

#[derive(Deserialize)]
struct Claims {
    sub: String,
    exp: f64,
    nbf: Option<f64>,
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
        .with_tls_config(crate::network::client_tls(roots))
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
    /// A file must be good. A URL is not called yet, since events must be taken while that is away.
    pub(crate) async fn new([source, name, audience]: [String; 3]) -> Result<Self, Invalid> {
        let keys = if is_url(&source) {
            JwkSet { keys: Vec::new() }
        } else {
            load(&source)
                .await
                .map_err(|error| Invalid::new("jwks", format!("{source}: {error}")))?
        };
        let long_ago = Instant::now()
            .checked_sub(limits::MIN_JWKS_REFRESH_INTERVAL)
            .unwrap_or_else(Instant::now);
        Ok(JwtIssuer {
            source,
            name,
            audience,
            keys: (keys.into(), long_ago).into(),
            loading: Mutex::default(),
        })
    }

    async fn keys(&self, id: Option<&str>) -> Arc<JwkSet> {
        let has = |keys: &JwkSet| id.map_or(!keys.keys.is_empty(), |id| keys.find(id).is_some());
        let (keys, asked) = self.keys.lock().clone();
        if has(&keys) && asked.elapsed() < limits::JWKS_CACHE_LIFETIME {
            return keys;
        }
        let _alone = self.loading.lock().await;
        if self.keys.lock().1 == asked {
            tokio::time::sleep_until(asked + limits::MIN_JWKS_REFRESH_INTERVAL).await;
            let fresh = Box::pin(load(&self.source))
                .await
                .inspect_err(|error| tracing::warn!("the keys in jwks stay as they were: {error}"));
            *self.keys.lock() = (fresh.map_or(keys, Arc::new), Instant::now());
        }
        self.keys.lock().0.clone()
    }

    pub(super) async fn verify(
        &self,
        token: &str,
        now: Timestamp,
    ) -> Result<SocketGrant, FrameError> {
        let refused = |why: &dyn std::fmt::Display| {
            FrameError::new(ErrorCode::Unauthorized, format!("the JWT is refused: {why}"))
        };
        // The library parses the header before any signature is checked: see `parse_json`.
        let header = BASE64_URL_SAFE_NO_PAD.decode(token.split('.').next().unwrap_or_default());
        parse_json(&header.map_err(|error| refused(&error))?).map_err(|error| refused(&error))?;
        let header = jsonwebtoken::decode_header(token).map_err(|error| refused(&error))?;
        if !ALGORITHMS.contains(&header.alg) {
            return Err(refused(&"its algorithm is not allowed"));
        }
        let mut rules = Validation::new(header.alg);
        // The times are checked below, by the node's clock, which ignores a jump.
        (rules.validate_exp, rules.validate_nbf) = (false, false);
        rules.set_issuer(&[&self.name]);
        rules.set_audience(&[&self.audience]);
        rules.set_required_spec_claims(&["exp", "iss", "aud", "sub"]);
        let (keys, mut fault) =
            (self.keys(header.kid.as_deref()).await, refused(&"its key is not known"));
        if keys.keys.is_empty() {
            return Err(FrameError::of(
                ErrorCode::Unavailable,
                "the authority's keys cannot be had; try again",
            ));
        }
        for key in
            keys.keys.iter().filter(|it| header.kid.is_none() || it.common.key_id == header.kid)
        {
            match DecodingKey::from_jwk(key)
                .and_then(|key| jsonwebtoken::decode::<Claims>(token, &key, &rules))
                .map(|it| it.claims)
            {
                Ok(claims) if !crate::model::subject::is_label(&claims.sub) => {
                    fault = refused(&"its sub is empty, too long, or not plain text")
                }
                Ok(claims) if claims.exp * 1000.0 <= now.0 as f64 => {
                    fault = refused(&"it has expired")
                }
                Ok(claims) if claims.nbf.is_some_and(|nbf| nbf.floor() * 1000.0 > now.0 as f64) => {
                    fault = refused(&"it is not valid yet")
                }
                Ok(Claims { sub, exp, subjects, .. }) => {
                    let pass = SocketGrant::new(
                        SocketIdentity::new(0, format_args!("jwt:{sub}")),
                        subjects.as_deref(),
                    );
                    return Ok(SocketGrant {
                        expires: Some(Timestamp((exp * 1000.0) as u64)),
                        ..pass
                    });
                }
                Err(error) => fault = refused(&error),
            }
        }
        Err(fault)
    }
}
