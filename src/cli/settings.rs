//! The settings of `nightdesk serve`, and their conversion to the library's [`Config`]. Each
//! setting can come from a flag, an environment variable or the TOML file, in that order of
//! precedence.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use clap::builder::BoolishValueParser;
use nightdesk::{Config, SyncPolicy};
use serde::Deserialize;
use toml::de::DeValue;

use super::secrets_key::SecretsKeyFlags;
use super::toml_file::{TomlFile, leading_variable, variable};
use super::values::{ByteSize, Level, ListenAddress, LogFormat, TextList, scalar};
use super::wording::without_type_names;
use super::{CliError, Result};

/// The default data folder, relative to the working directory.
pub(super) const DEFAULT_DATA: &str = "nightdesk-data";
const LOCALHOST: [u8; 4] = [127, 0, 0, 1];

// Both clap and the TOML parser fill this struct. `None` means that the source did not set the
// field, so defaults are applied only in `into_config` or by the library.
#[derive(clap::Args, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct NodeSettings {
    /// The data folder [default: ./nightdesk-data]
    #[arg(long, env = "NIGHTDESK_DATA", value_name = "DIR")]
    data: Option<PathBuf>,
    /// The address for senders, the API and the console; port 0 picks a free port [default:
    /// 127.0.0.1:7410]
    #[arg(long, env = "NIGHTDESK_LISTEN", value_name = "ADDR")]
    listen: Option<ListenAddress>,
    /// Deliver what is posted to /in/default to this URL
    #[arg(long, env = "NIGHTDESK_FORWARD_TO", value_name = "URL", hide_env_values = true)]
    #[serde(alias = "forward-to")]
    pub(super) forward_to: Option<String>,
    /// With --forward-to: give callers the service's own answers, and pass their reads on too
    #[arg(long, env = "NIGHTDESK_RESPOND", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    #[arg(value_parser = BoolishValueParser::new(), value_name = "BOOL", hide_possible_values = true)]
    #[serde(deserialize_with = "scalar")]
    respond: Option<bool>,
    /// When events are synced to disk [default: always]
    #[arg(long, env = "NIGHTDESK_SYNC")]
    sync: Option<SyncPolicy>,
    /// Serve without TLS on any address, for use behind a load balancer that terminates TLS
    #[arg(long, env = "NIGHTDESK_PLAIN_HTTP", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    #[arg(value_parser = BoolishValueParser::new(), value_name = "BOOL", hide_possible_values = true)]
    #[serde(alias = "plain-http", deserialize_with = "scalar")]
    plain_http: Option<bool>,
    /// The admin's token; used only at the first start [default: a random one, in DIR/admin.token]
    #[arg(long, env = "NIGHTDESK_ADMIN_TOKEN", value_name = "TOKEN", hide_env_values = true)]
    #[serde(alias = "admin-token")]
    admin_token: Option<String>,
    /// The address for connections from other nodes [default: 127.0.0.1:7411, or a free port if
    /// that is taken]
    #[arg(long, env = "NIGHTDESK_PEER_LISTEN", value_name = "ADDR")]
    #[serde(alias = "peer-listen")]
    peer_listen: Option<ListenAddress>,
    /// The host and port at which other nodes reach this one [default: the --peer-listen address]
    #[arg(long, env = "NIGHTDESK_ADVERTISE", value_name = "ADDR")]
    advertise: Option<String>,
    /// This node's name; a node that joins with an empty data folder replaces the member of the
    /// same name [default: its id]
    #[arg(long, env = "NIGHTDESK_NAME")]
    name: Option<String>,
    /// Join a cluster with this token from `nightdesk cluster invite`, if the data folder is empty
    #[arg(long, env = "NIGHTDESK_JOIN", value_name = "TOKEN", hide_env_values = true)]
    join: Option<String>,
    /// Form a cluster with the nodes at these addresses; each needs the same cluster secret
    #[arg(long, env = "NIGHTDESK_PEERS", value_name = "ADDR,ADDR,ADDR")]
    peers: Option<TextList>,
    /// The secret that the nodes in --peers share; make it long and random, since anyone who has it
    /// can join
    #[arg(long, env = "NIGHTDESK_CLUSTER_SECRET", value_name = "SECRET", hide_env_values = true)]
    #[serde(alias = "cluster-secret")]
    cluster_secret: Option<String>,
    /// Encrypt stored secrets with this key of 32 or more random characters; NEW,OLD rotates it
    #[arg(long, env = "NIGHTDESK_SECRETS_KEY", value_name = "KEY", hide_env_values = true)]
    #[serde(alias = "secrets-key")]
    secrets_key: Option<String>,
    /// A file that holds the value of --secrets-key
    #[arg(long, env = "NIGHTDESK_SECRETS_KEY_FILE", value_name = "FILE")]
    #[serde(alias = "secrets-key-file")]
    secrets_key_file: Option<PathBuf>,
    /// After SIGTERM, fail /readyz but go on serving for this long, so that a load balancer can react [default: 0s]
    #[arg(long, env = "NIGHTDESK_STOP_DELAY", value_name = "DURATION")]
    #[serde(alias = "stop-delay")]
    stop_delay: Option<String>,
    /// Join as a node that never votes
    #[arg(long, env = "NIGHTDESK_LEARNER", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    #[arg(value_parser = BoolishValueParser::new(), value_name = "BOOL", hide_possible_values = true)]
    #[serde(deserialize_with = "scalar")]
    learner: Option<bool>,
    /// How long to wait for a silent leader before an election; set it above five network round
    /// trips [default: 500ms]
    #[arg(long, env = "NIGHTDESK_ELECTION_TIMEOUT", value_name = "DURATION")]
    #[serde(alias = "election-timeout")]
    election_timeout: Option<String>,
    /// The most bytes a second to send to a peer that is catching up [default: 256MiB]
    #[arg(long, env = "NIGHTDESK_CATCH_UP_RATE", value_name = "SIZE")]
    #[serde(alias = "catch-up-rate", deserialize_with = "scalar")]
    catch_up_rate: Option<ByteSize>,
    /// Store the fleet tip and the market's requests and offers in this Redis, such as
    /// redis://:PASSWORD@host:6379
    #[arg(long, env = "NIGHTDESK_REDIS", value_name = "URL", hide_env_values = true)]
    redis: Option<String>,
    /// How long a silent node holds the fleet tip back [default: 2s]
    #[arg(long, env = "NIGHTDESK_FLEET_LEASE", value_name = "DURATION")]
    #[serde(alias = "fleet-lease")]
    fleet_lease: Option<String>,
    /// A PEM certificate chain, reloaded when it changes [default: a certificate from the cluster's
    /// own authority, which is in DIR/ca.pem]
    #[arg(long, env = "NIGHTDESK_TLS_CERT", value_name = "FILE")]
    #[serde(alias = "tls-cert")]
    tls_cert: Option<PathBuf>,
    /// The private key for --tls-cert
    #[arg(long, env = "NIGHTDESK_TLS_KEY", value_name = "FILE")]
    #[serde(alias = "tls-key")]
    tls_key: Option<PathBuf>,
    /// More host names for the certificate from the cluster's own authority
    #[arg(long, env = "NIGHTDESK_TLS_NAMES", value_name = "NAME,NAME")]
    #[serde(alias = "tls-names")]
    tls_names: Option<TextList>,
    /// Trust X-Forwarded-* headers from these addresses or blocks
    #[arg(long, env = "NIGHTDESK_TRUSTED_PROXIES", value_name = "CIDR,CIDR")]
    #[serde(alias = "trusted-proxies")]
    trusted_proxies: Option<TextList>,
    /// Networks that non-admin users' subscriptions may reach, in addition to the public internet
    #[arg(long, env = "NIGHTDESK_MEMBER_NETWORKS", value_name = "CIDR,CIDR")]
    #[serde(alias = "member-networks")]
    member_networks: Option<TextList>,
    /// Call subscribers through this HTTP proxy, such as http://USER:PASSWORD@proxy:3128
    #[arg(long, env = "NIGHTDESK_DELIVERY_PROXY", value_name = "URL", hide_env_values = true)]
    #[serde(alias = "delivery-proxy")]
    delivery_proxy: Option<String>,
    /// Call these hosts, domains and address blocks without --delivery-proxy
    #[arg(long, env = "NIGHTDESK_DELIVERY_NO_PROXY", value_name = "HOST,CIDR")]
    #[serde(alias = "delivery-no-proxy")]
    delivery_no_proxy: Option<TextList>,
    /// The most client connections; at the limit, idle ones are closed [default: 16384]
    #[arg(long, env = "NIGHTDESK_MAX_CONNECTIONS", value_name = "N")]
    #[serde(alias = "max-connections", deserialize_with = "scalar")]
    max_connections: Option<usize>,
    /// Memory for requests that are still arriving; at the limit, the oldest are refused [default:
    /// 256MiB]
    #[arg(long, env = "NIGHTDESK_REQUEST_MEMORY", value_name = "SIZE")]
    #[serde(alias = "request-memory", deserialize_with = "scalar")]
    request_memory: Option<ByteSize>,
    /// Memory for responses that clients have not yet read; at the limit, the connections with the
    /// oldest are closed [default: 512MiB]
    #[arg(long, env = "NIGHTDESK_RESPONSE_MEMORY", value_name = "SIZE")]
    #[serde(alias = "response-memory", deserialize_with = "scalar")]
    response_memory: Option<ByteSize>,
    /// Memory for events that are being delivered [default: 256MiB]
    #[arg(long, env = "NIGHTDESK_DELIVERY_MEMORY", value_name = "SIZE")]
    #[serde(alias = "delivery-memory", deserialize_with = "scalar")]
    delivery_memory: Option<ByteSize>,
    /// The most connections to subscribers, for all subscriptions together [default: 8192]
    #[arg(long, env = "NIGHTDESK_DELIVERY_CONNECTIONS", value_name = "N")]
    #[serde(alias = "delivery-connections", deserialize_with = "scalar")]
    delivery_connections: Option<usize>,
    /// How long a backup's download may stall before it is aborted [default: 30s]
    #[arg(long, env = "NIGHTDESK_BACKUP_STALL", value_name = "DURATION")]
    #[serde(alias = "backup-stall")]
    backup_stall: Option<String>,
    /// The longest chain of deliveries from topic to topic; it ends loops [default: 16]
    #[arg(long, env = "NIGHTDESK_MAX_HOPS", value_name = "N")]
    #[serde(alias = "max-hops", deserialize_with = "scalar")]
    max_hops: Option<u32>,
    /// Beyond this many subscriptions, /metrics has series only for those in trouble [default: 1000]
    #[arg(long, env = "NIGHTDESK_METRICS_SUBSCRIPTIONS", value_name = "N")]
    #[serde(alias = "metrics-subscriptions", deserialize_with = "scalar")]
    metrics_subscriptions: Option<usize>,
    /// Let WebSocket clients publish market requests and offers without a credential
    #[arg(long, env = "NIGHTDESK_ALLOW_ANONYMOUS", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    #[arg(value_parser = BoolishValueParser::new(), value_name = "BOOL", hide_possible_values = true)]
    #[serde(alias = "allow-anonymous", deserialize_with = "scalar")]
    allow_anonymous: Option<bool>,
    /// Accept JWTs on the WebSocket that are signed by the keys in this file or at this URL
    #[arg(long, env = "NIGHTDESK_JWKS", value_name = "FILE|URL")]
    jwks: Option<String>,
    /// The iss claim that a JWT must have
    #[arg(long, env = "NIGHTDESK_JWT_ISSUER", value_name = "ISSUER")]
    #[serde(alias = "jwt-issuer")]
    jwt_issuer: Option<String>,
    /// The aud claim that a JWT must have
    #[arg(long, env = "NIGHTDESK_JWT_AUDIENCE", value_name = "AUDIENCE")]
    #[serde(alias = "jwt-audience")]
    jwt_audience: Option<String>,
    /// The most frames a second from one socket [default: no limit]
    #[arg(long, env = "NIGHTDESK_SOCKET_RATE", value_name = "N")]
    #[serde(alias = "socket-rate", deserialize_with = "scalar")]
    socket_rate: Option<u32>,
    /// Call no subscriber while this node is the leader, as in a restore drill
    #[arg(long, env = "NIGHTDESK_PAUSE_DELIVERY", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    #[arg(value_parser = BoolishValueParser::new(), value_name = "BOOL", hide_possible_values = true)]
    #[serde(alias = "pause-delivery", deserialize_with = "scalar")]
    pause_delivery: Option<bool>,
    /// The format of log lines [default: text]
    #[arg(long, env = "NIGHTDESK_LOG_FORMAT", value_name = "FORMAT")]
    #[serde(alias = "log-format")]
    pub(super) log_format: Option<LogFormat>,
    /// How much to log [default: info]
    #[arg(long, env = "NIGHTDESK_LOG", value_name = "LEVEL")]
    pub(super) log: Option<Level>,
}

type BoolSetter = fn(Config) -> Config;
type SizeSetter = fn(Config, usize) -> Config;
type DurationSetter = fn(Config, std::time::Duration) -> Config;
type ListSetter = fn(Config, Vec<String>) -> Config;
type TextSetter = fn(Config, String) -> Config;

impl NodeSettings {
    /// A value that is exactly `${NAME}` is replaced by that variable. Other strings are left as they are,
    /// because a secret may contain those characters.
    pub(super) fn from_file(path: &Path) -> Result<Self> {
        let file = TomlFile::read(path)?;
        let mut table = file.parse()?;
        for (_, value) in table.get_mut().iter_mut() {
            let position = value.span().start;
            if let DeValue::String(text) = value.get_mut()
                && let Some(name) =
                    leading_variable(text).filter(|it| it.len() + "${}".len() == text.len())
            {
                *text = variable(name).map_err(|why| file.error((position, why)))?.into();
            }
        }
        serde_path_to_error::deserialize(toml::de::Deserializer::from(table)).map_err(|error| {
            let why = format!("{}: {}", error.path(), without_type_names(error.inner().message()));
            file.error((error.inner().span().map_or(0, |it| it.start), why))
        })
    }

    /// Fills each setting that `self` lacks from `fallback`.
    pub(super) fn with_fallback(self, fallback: NodeSettings) -> NodeSettings {
        // The two are one setting, so either overrides both.
        let key = if self.secrets_key.is_some() || self.secrets_key_file.is_some() {
            &self
        } else {
            &fallback
        };
        NodeSettings {
            secrets_key: key.secrets_key.clone(),
            secrets_key_file: key.secrets_key_file.clone(),
            stop_delay: self.stop_delay.or(fallback.stop_delay),
            data: self.data.or(fallback.data),
            listen: self.listen.or(fallback.listen),
            forward_to: self.forward_to.or(fallback.forward_to),
            respond: self.respond.or(fallback.respond),
            delivery_proxy: self.delivery_proxy.or(fallback.delivery_proxy),
            delivery_no_proxy: self.delivery_no_proxy.or(fallback.delivery_no_proxy),
            sync: self.sync.or(fallback.sync),
            plain_http: self.plain_http.or(fallback.plain_http),
            admin_token: self.admin_token.or(fallback.admin_token),
            peer_listen: self.peer_listen.or(fallback.peer_listen),
            advertise: self.advertise.or(fallback.advertise),
            name: self.name.or(fallback.name),
            join: self.join.or(fallback.join),
            peers: self.peers.or(fallback.peers),
            cluster_secret: self.cluster_secret.or(fallback.cluster_secret),
            learner: self.learner.or(fallback.learner),
            election_timeout: self.election_timeout.or(fallback.election_timeout),
            catch_up_rate: self.catch_up_rate.or(fallback.catch_up_rate),
            redis: self.redis.or(fallback.redis),
            fleet_lease: self.fleet_lease.or(fallback.fleet_lease),
            tls_cert: self.tls_cert.or(fallback.tls_cert),
            tls_key: self.tls_key.or(fallback.tls_key),
            tls_names: self.tls_names.or(fallback.tls_names),
            trusted_proxies: self.trusted_proxies.or(fallback.trusted_proxies),
            member_networks: self.member_networks.or(fallback.member_networks),
            max_connections: self.max_connections.or(fallback.max_connections),
            request_memory: self.request_memory.or(fallback.request_memory),
            response_memory: self.response_memory.or(fallback.response_memory),
            delivery_memory: self.delivery_memory.or(fallback.delivery_memory),
            delivery_connections: self.delivery_connections.or(fallback.delivery_connections),
            backup_stall: self.backup_stall.or(fallback.backup_stall),
            max_hops: self.max_hops.or(fallback.max_hops),
            metrics_subscriptions: self.metrics_subscriptions.or(fallback.metrics_subscriptions),
            log_format: self.log_format.or(fallback.log_format),
            allow_anonymous: self.allow_anonymous.or(fallback.allow_anonymous),
            jwks: self.jwks.or(fallback.jwks),
            jwt_issuer: self.jwt_issuer.or(fallback.jwt_issuer),
            jwt_audience: self.jwt_audience.or(fallback.jwt_audience),
            socket_rate: self.socket_rate.or(fallback.socket_rate),
            pause_delivery: self.pause_delivery.or(fallback.pause_delivery),
            log: self.log.or(fallback.log),
        }
    }

    /// Builds the node's configuration. Fails if a value is malformed, or if only some of the
    /// settings that belong together are set.
    pub(super) fn into_config(self) -> Result<Config> {
        let data = self.data.unwrap_or(DEFAULT_DATA.into());
        if data.as_os_str().is_empty() {
            return Err(CliError::Usage("data: must name a folder".into()));
        }
        let listen = self.listen.map_or(SocketAddr::from((LOCALHOST, 7410)), |it| it.0);
        let mut config = Config::on_disk(data).listen(listen).sync(self.sync.unwrap_or_default());
        config = SecretsKeyFlags {
            secrets_key: self.secrets_key,
            secrets_key_file: self.secrets_key_file,
        }
        .add_to(config)?;
        config = match self.peer_listen {
            Some(address) => config.peer_listen(address.0),
            None => config.peer_listen_or_any(
                (
                    LOCALHOST,
                    // With an arbitrary HTTP port, and no setting that relies on a known peer port,
                    // any free peer port will do.
                    if listen.port() == 0 && self.peers.is_none() && self.advertise.is_none() {
                        0
                    } else {
                        7411
                    },
                )
                    .into(),
            ),
        };
        config = config.peers(self.peers.map(TextList::items).unwrap_or_default());
        let lists: [(_, ListSetter); _] = [
            (self.tls_names, Config::tls_names),
            (self.trusted_proxies, Config::trusted_proxies),
            (self.member_networks, Config::member_networks),
            (self.delivery_no_proxy, Config::delivery_no_proxy),
        ];
        for (list, set) in lists {
            config = set(config, list.map(TextList::items).unwrap_or_default());
        }
        config = match (self.tls_cert, self.tls_key) {
            (Some(chain), Some(key)) => config.certificate(chain, key),
            (None, None) => config,
            _ => return Err(CliError::Usage("tls_cert and tls_key go together".into())),
        };
        let sizes: [(_, SizeSetter); _] = [
            (self.max_connections, Config::max_connections),
            (self.request_memory.map(ByteSize::in_memory), Config::request_memory),
            (self.response_memory.map(ByteSize::in_memory), Config::response_memory),
            (self.delivery_memory.map(ByteSize::in_memory), Config::delivery_memory),
            (self.delivery_connections, Config::delivery_connections),
        ];
        for (size, set) in sizes {
            config = size.into_iter().fold(config, set);
        }
        config = self.max_hops.into_iter().fold(config, Config::max_hops);
        config = self.metrics_subscriptions.into_iter().fold(config, Config::metrics_subscriptions);
        config = self.socket_rate.into_iter().fold(config, Config::socket_rate);
        config = match (self.jwks, self.jwt_issuer, self.jwt_audience) {
            (Some(keys), Some(issuer), Some(audience)) => config.jwt(keys, issuer, audience),
            (None, None, None) => config,
            _ => {
                return Err(CliError::Usage(
                    "jwks, jwt_issuer and jwt_audience go together".into(),
                ));
            }
        };
        let switches: [(_, BoolSetter); _] = [
            (self.plain_http, Config::plain_http),
            (self.learner, Config::learner),
            (self.respond, Config::respond),
            (self.pause_delivery, Config::pause_delivery),
            (self.allow_anonymous, Config::allow_anonymous),
        ];
        for (_, switch) in switches.into_iter().filter(|(on, _)| *on == Some(true)) {
            config = switch(config);
        }
        let texts: [(_, TextSetter); _] = [
            (self.forward_to, Config::forward_to),
            (self.delivery_proxy.filter(|url| !url.is_empty()), Config::delivery_proxy),
            (self.admin_token, Config::admin_token),
            (self.advertise, Config::advertise),
            (self.name, Config::name),
            // An empty token counts as none: a deployment template leaves it empty on the first
            // node.
            (self.join.filter(|token| !token.is_empty()), Config::join),
            (self.cluster_secret, Config::cluster_secret),
            (self.redis.filter(|url| !url.is_empty()), Config::redis),
        ];
        for (text, set) in texts {
            config = text.into_iter().fold(config, |config, text| set(config, text.trim().into()));
        }
        let durations: [(_, _, DurationSetter); _] = [
            ("election_timeout", self.election_timeout, Config::election_timeout),
            ("fleet_lease", self.fleet_lease, Config::fleet_lease),
            ("backup_stall", self.backup_stall, Config::backup_stall),
            ("stop_delay", self.stop_delay, Config::stop_delay),
        ];
        for (key, text, set) in durations {
            let Some(text) = text else { continue };
            let invalid_duration = || {
                CliError::Usage(format!("{key}: {text:?} is not a duration such as 500ms or 2s"))
            };
            config =
                set(config, super::duration::parse_duration(&text).ok_or_else(invalid_duration)?);
        }
        Ok(self.catch_up_rate.map(|it| it.0).into_iter().fold(config, Config::catch_up_rate))
    }
}
