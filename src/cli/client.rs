//! The HTTP client through which commands call a node, and the flags that configure it. It chooses
//! the credential, sets up TLS, applies a timeout, and turns error responses into [`CliError`]s.

use std::error::Error;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use http::header::{AUTHORIZATION, CONTENT_TYPE};
use http::{Method, Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper_rustls::HttpsConnector;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::{self};
use hyper_util::rt::TokioExecutor;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};
use serde_json::Value;

use super::local_node::LocalNode;
use super::settings::DEFAULT_DATA;
use super::url::url_encode;
use super::{CliError, Result};
use crate::cli::limits;

#[derive(clap::Args)]
#[command(next_help_heading = "Connection")]
pub(super) struct ConnectionFlags {
    /// The node to call [default: the one whose data folder is NIGHTDESK_DATA, or else http://127.0.0.1:7410]
    #[arg(long, global = true, env = "NIGHTDESK_URL", value_name = "URL")]
    node: Option<String>,
    /// The credential to use [default: the session from `nightdesk login`, or else the token in
    /// ./nightdesk-data/admin.token]
    #[arg(long, global = true, env = "NIGHTDESK_TOKEN", hide_env_values = true)]
    token: Option<String>,
    /// Trust the certificate authorities in this PEM file, instead of the system's
    #[arg(long, global = true, env = "NIGHTDESK_CA", value_name = "FILE")]
    ca: Option<PathBuf>,
    /// Print the API's JSON, not a table
    #[arg(long, global = true)]
    json: bool,
}

/// A client for one node. Clones share a connection pool.
#[derive(Clone)]
pub(super) struct ApiClient {
    http: legacy::Client<HttpsConnector<HttpConnector>, Full<Bytes>>,
    /// The node's base URL, without a trailing slash.
    pub(super) url: String,
    /// The token or session that authenticates calls. `None` if none was found.
    pub(super) token: Option<String>,
    /// Whether commands print JSON instead of tables.
    pub(super) json: bool,
}

/// The certificates to trust: those in the file `ca`, or else the system's if `url` needs TLS.
fn trusted_certificates(ca: Option<&Path>, url: &str) -> Result<Vec<CertificateDer<'static>>> {
    match ca {
        Some(file) => CertificateDer::pem_file_iter(file)
            .and_then(Iterator::collect)
            .map_err(|error| CliError::Usage(format!("{}: {error}", file.display()))),
        None if url.starts_with("https:") => Ok(rustls_native_certs::load_native_certs().certs),
        None => Ok(Vec::new()),
    }
}

/// A connector for HTTP and HTTPS. It trusts the PEM file `ca`, or else the system's authorities.
pub(super) fn connector(ca: Option<&Path>, url: &str) -> Result<HttpsConnector<HttpConnector>> {
    let mut roots = RootCertStore::empty();
    let mut tcp = HttpConnector::new();
    roots.add_parsable_certificates(trusted_certificates(ca, url)?);
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    #[allow(
        deprecated,
        reason = "ring lacks post-quantum key exchange, and is far quicker to build"
    )]
    let tls = ClientConfig::builder().with_root_certificates(roots).with_no_client_auth();
    Ok((tcp, tls).into())
}

impl ApiClient {
    /// Uses the first credential that exists: `--token`, the saved session for this URL, or
    /// the admin's token of a node on this machine.
    pub(super) fn new(ConnectionFlags { node, token, ca, json }: ConnectionFlags) -> Result<Self> {
        let (node, local_token, local_ca) = match LocalNode::find().filter(|_| node.is_none()) {
            Some(local) => (local.url, local.admin_token, local.ca),
            None => (node.unwrap_or("http://127.0.0.1:7410".into()), None, None),
        };
        if !["http://", "https://"].iter().any(|scheme| node.starts_with(scheme)) {
            return Err(CliError::Usage(format!(
                "the node's URL, {node:?}, must start with http:// or https://"
            )));
        }
        let connector = connector(ca.or(local_ca).as_deref(), &node)?;
        let token = token
            .filter(|token| !token.is_empty())
            .or_else(|| super::state_folder::saved_session(node.trim_end_matches('/')));
        let token = token
            .or(local_token)
            .or_else(|| std::fs::read_to_string(Path::new(DEFAULT_DATA).join("admin.token")).ok());
        Ok(ApiClient {
            http: legacy::Client::builder(TokioExecutor::new()).build(connector),
            url: node.trim_end_matches('/').into(),
            token: token.map(|token| token.trim().into()),
            json,
        })
    }

    /// Starts a request without credentials. `path` is relative to the node's base URL.
    pub(super) fn request(&self, method: Method, path: &str) -> http::request::Builder {
        Request::builder().method(method).uri(format!("{}{path}", self.url))
    }

    /// Awaits one network operation. A timeout or a transport error becomes `Unavailable`.
    async fn with_timeout<T, E: Error + 'static>(
        &self,
        operation: impl Future<Output = std::result::Result<T, E>>,
    ) -> Result<T> {
        let no_answer = |cause: String| {
            CliError::Unavailable(format!(
                "no answer from {}: {cause}; is a node running, and is NIGHTDESK_URL right?",
                self.url
            ))
        };
        tokio::time::timeout(limits::RESPONSE_TIMEOUT, operation)
            .await
            .map_err(|elapsed| no_answer(elapsed.to_string()))?
            .map_err(|error| {
                let causes =
                    std::iter::successors(Some(&error as &dyn Error), |error| (*error).source());
                no_answer(causes.last().map(ToString::to_string).unwrap_or_default())
            })
    }

    /// Sends a request, and returns the whole body of its 2xx response. Other statuses are errors.
    pub(super) async fn send(&self, request: http::request::Builder, body: Bytes) -> Result<Bytes> {
        Ok(self.with_timeout(self.send_streaming(request, body).await?.collect()).await?.to_bytes())
    }

    /// Sends a request, and returns its 2xx or 101 response with the body unread. Any other status
    /// becomes an error with the `detail` of the node's problem document.
    pub(super) async fn send_streaming(
        &self,
        request: http::request::Builder,
        body: Bytes,
    ) -> Result<Response<Incoming>> {
        let request = request
            .body(Full::new(body))
            .map_err(|error| CliError::Usage(format!("no request can be made of this: {error}")))?;
        let response = self.with_timeout(self.http.request(request)).await?;
        let status = response.status();
        if status.is_success() || status == http::StatusCode::SWITCHING_PROTOCOLS {
            return Ok(response);
        }
        let problem: Value =
            serde_json::from_slice(&self.with_timeout(response.collect()).await?.to_bytes())
                .unwrap_or_default();
        let detail = problem
            .get("detail")
            .map_or_else(|| format!("the answer was {status}"), super::output::text);
        Err(match status.as_u16() {
            400 => CliError::Usage(detail),
            502..=504 => CliError::Unavailable(detail),
            // A failed login has its own message ("the user and the password ..."), and needs no
            // hint about tokens.
            401 if detail.starts_with("the ") => CliError::Other(detail),
            401 if self.token.is_none() => CliError::Other(format!("{detail}; set NIGHTDESK_TOKEN")),
            401 => {
                CliError::Other("the node does not know this token; check NIGHTDESK_TOKEN, or run `nightdesk login`".into())
            }
            _ => CliError::Other(detail),
        })
    }

    /// Starts an authenticated JSON request. `path` is relative to `/api/v1`.
    pub(super) fn api_request(&self, method: Method, path: &str) -> http::request::Builder {
        let request = self
            .request(method, &format!("/api/v1{path}"))
            .header(CONTENT_TYPE, "application/json");
        self.token.iter().fold(request, |request, token| {
            request.header(AUTHORIZATION, format!("Bearer {token}"))
        })
    }

    /// Calls the API, and returns the response body unparsed.
    pub(super) async fn call_raw(
        &self,
        method: Method,
        path: &str,
        body: Option<Value>,
    ) -> Result<Bytes> {
        self.send(
            self.api_request(method, path),
            body.map(|body| body.to_string()).unwrap_or_default().into(),
        )
        .await
    }

    /// Calls the API, and parses the response body as JSON.
    pub(super) async fn call(
        &self,
        method: Method,
        path: &str,
        body: Option<Value>,
    ) -> Result<Value> {
        let answer = self.call_raw(method, path, body).await?;
        serde_json::from_slice(&answer).map_err(|_| {
            CliError::Other(format!("{} did not answer in JSON; is it a node?", self.url))
        })
    }

    pub(super) async fn get(&self, path: &str) -> Result<Value> {
        self.call(Method::GET, path, None).await
    }

    /// Fetches every page of a list that is ordered by name. `key` is the field with a page's
    /// items.
    pub(super) async fn list(&self, path: &str, key: &str) -> Result<Vec<Value>> {
        let mut all = Vec::new();
        let mut from = String::new();
        loop {
            let page = self.get(&format!("{path}?limit=500&from={from}")).await?;
            all.extend(page[key].as_array().into_iter().flatten().cloned());
            match page["next"].as_str() {
                Some(next) => from = url_encode(next),
                None => return Ok(all),
            }
        }
    }
}
