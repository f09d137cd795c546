//! The `nightdesk user` and `nightdesk token` commands, which manage users and their long-lived
//! credentials through a node's API.

use http::Method;
use serde_json::{Value, json};

use super::client::ApiClient;
use super::url::url_encode;
use super::values::ByteSize;
use super::{Result, fields, login, output};

#[derive(clap::Subcommand)]
pub(super) enum UserCommand {
    /// List the users
    List,
    /// Create a user
    Create(UserFlags),
    /// Show a user
    #[command(visible_alias = "show")]
    Get { name: String },
    /// Change a user; a new password or key ends all of that user's sessions, except the one that
    /// makes the change
    Update(UserFlags),
    /// Remove a user, with all of its sessions and tokens
    Delete { name: String },
}

#[derive(clap::Args)]
pub(super) struct UserFlags {
    name: String,
    /// admin or member; without this flag, a new user is a member and an existing one is unchanged
    #[arg(long)]
    role: Option<String>,
    /// Ask for a password, or read it from standard input
    #[arg(long, alias = "password-stdin")]
    password: bool,
    /// An Ed25519 public key to log in with, such as ~/.ssh/id_ed25519.pub
    #[arg(long, value_name = "FILE", value_parser = fields::file_text)]
    public_key: Option<String>,
    /// The most topics that the user may own; 0 makes a customer's account [default: no limit]
    #[arg(long, value_name = "N")]
    quota_topics: Option<u64>,
    /// The most subscriptions that the user may own [default: no limit]
    #[arg(long, value_name = "N")]
    quota_subscriptions: Option<u64>,
    /// The most that the user's topics may retain, such as 10GiB [default: no limit]
    #[arg(long, value_name = "SIZE")]
    quota_bytes: Option<ByteSize>,
    /// Reset these fields to their defaults, such as quota,public_key
    #[arg(long, value_name = "FIELDS", value_delimiter = ',')]
    unset: Vec<String>,
}

#[derive(clap::Subcommand)]
pub(super) enum TokenCommand {
    /// List the tokens
    List,
    /// Create a token; it is shown only once
    Create {
        /// A name that says what the token is for
        name: String,
        /// The user who owns the token [default: you]
        #[arg(long)]
        user: Option<String>,
        /// Limit the token to these rights: publish, subscribe, manage, monitor
        #[arg(long, value_delimiter = ',')]
        rights: Option<Vec<String>>,
        /// Limit the token's rights to these topics; needs --rights, which says what it may do there
        #[arg(long, value_delimiter = ',', requires = "rights")]
        topics: Option<Vec<String>>,
        /// Limit the token to these market subjects, such as 'hotels/*'; the market needs no
        /// rights, so with this flag alone the token can use only the market
        #[arg(long, value_delimiter = ',')]
        subjects: Option<Vec<String>>,
        /// How long until the token expires [default: never]
        #[arg(long, value_name = "DURATION")]
        expires_in: Option<String>,
    },
    /// Revoke a token, on every node
    #[command(visible_alias = "delete")]
    Revoke { id: String },
}

impl UserFlags {
    /// The JSON body that creates or updates the user. Prompts for a password if `--password` is
    /// set.
    fn body(&self) -> Result<Option<Value>> {
        let password = self.password.then(|| login::read_secret("New password: ")).transpose()?;
        // Some editors start a file with a byte order mark.
        let key = self.public_key.as_ref().map(|it| it.trim_start_matches('\u{feff}').trim());
        let mut body = fields::without_unset(json!({
            "name": self.name, "role": self.role, "password": password, "public_key": key,
            "quota": { "topics": self.quota_topics, "subscriptions": self.quota_subscriptions, "bytes": self.quota_bytes.map(|it| it.0) },
        }));
        self.unset.iter().for_each(|field| body[field] = Value::Null);
        Ok(Some(body))
    }
}

impl UserCommand {
    pub(super) async fn run(self, client: &ApiClient) -> Result {
        let path = |name: &str| format!("/users/{}", url_encode(name));
        let user = match self {
            UserCommand::List => {
                return output::list(
                    "users",
                    &["name", "role", "has_password", "created_at"],
                    client.list("/users", "users").await?,
                    client.json,
                );
            }
            UserCommand::Create(user) => client.call(Method::POST, "/users", user.body()?).await?,
            UserCommand::Get { name } => client.get(&path(&name)).await?,
            UserCommand::Update(user) => {
                client.call(Method::PATCH, &path(&user.name), user.body()?).await?
            }
            UserCommand::Delete { name } => {
                return client.call_raw(Method::DELETE, &path(&name), None).await.map(drop);
            }
        };
        output::record(&user, client.json)
    }
}

impl TokenCommand {
    pub(super) async fn run(self, client: &ApiClient) -> Result {
        match self {
            TokenCommand::List => output::list(
                "tokens",
                &["id", "name", "user", "expires_at", "scope"],
                client.list("/tokens", "tokens").await?,
                client.json,
            ),
            TokenCommand::Create { name, user, rights, topics, subjects, expires_in } => {
                let scope = json!({ "rights": rights, "topics": topics, "subjects": subjects });
                let body = fields::without_unset(
                    json!({ "name": name, "user": user, "scope": scope, "expires_in": expires_in }),
                );
                output::record(
                    &client.call(Method::POST, "/tokens", Some(body)).await?,
                    client.json,
                )
            }
            TokenCommand::Revoke { id } => client
                .call_raw(Method::DELETE, &format!("/tokens/{}", url_encode(&id)), None)
                .await
                .map(drop),
        }
    }
}
