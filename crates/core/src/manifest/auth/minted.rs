//! The kinds of `auth` that trade a lasting secret for a short-lived bearer token.

use serde_json::{Map, Value};

use super::reader::{Reader, plain, url, word};
use crate::manifest::Text;
use crate::manifest::node::{Node, Table};
use crate::model::SecretName;

pub struct OAuth2 {
    pub client_id: Text,
    pub client_secret: Option<Text>,
    /// The client's secret goes into the form, and not into basic authentication.
    pub secret_in_body: bool,
    /// With none, the grant is `client_credentials`.
    pub refresh_token: Option<SecretName>,
    /// Joined by spaces.
    pub scope: String,
    pub token_params: Vec<(String, String)>,
    pub authorize_url: Option<String>,
    pub authorize_params: Vec<(String, String)>,
    /// At the issuer.
    pub device_path: Option<String>,
}

pub struct GitHubApp {
    pub app_id: String,
    pub private_key: Text,
    /// What narrows the token, as the body of the request for it.
    pub narrowing: Value,
    /// The token is sent as a password, as git needs it.
    pub is_for_git: bool,
}

pub struct Google {
    /// The service account's JSON file.
    pub key: Text,
    pub scope: String,
    pub subject: Option<String>,
}

pub struct AppRole {
    pub role_id: Text,
    pub secret_id: Text,
}

/// The daemon sets these itself.
const OAUTH_PARAMS: &str = "client_id client_secret code code_challenge code_challenge_method \
    code_verifier device_code grant_type redirect_uri refresh_token response_type scope state";

impl OAuth2 {
    const KEYS: &[&str] = &[
        "type",
        "token_url",
        "client_id",
        "client_secret",
        "client_auth",
        "refresh_token",
        "scopes",
        "token_params",
        "authorize_url",
        "authorize_params",
        "device_url",
    ];

    pub(super) fn read<'a>(node: &Node<'a>, reader: &mut Reader<'a>) -> Option<Self> {
        let table = node.table(Self::KEYS)?;
        reader.issuer(&table, "token_url", None, "");
        let client_id = table.require("client_id", "\"ID\"").and_then(|node| reader.text(&node));
        let authorize_url = table.read("authorize_url", |node| {
            let (endpoint, path) = url(node)?;
            let is_local = endpoint.host.address().is_some_and(|address| address.is_loopback());
            if !endpoint.tls && !is_local && endpoint.host.as_str() != "localhost" {
                node.error("a person would log in over plain HTTP", "use https://");
            }
            if client_id.as_ref().is_some_and(|id| id.secrets().next().is_some()) {
                node.error("a login shows `client_id` in its link", "write the id out");
            }
            Some(endpoint.origin() + path)
        });
        let device_path = table.read("device_url", |node| {
            let ((endpoint, path), (_, issuer, _)) = (url(node)?, reader.issuer.as_ref()?);
            (endpoint.origin() == issuer.origin() && !path.is_empty()).then(|| path.into()).or_else(
                || {
                    node.fail(
                        "`device_url` must be a path at the host of `token_url`",
                        "check both",
                    )
                },
            )
        });
        if authorize_url.is_some() || device_path.is_some() {
            table.require("refresh_token", "\"{{NAME}}\", where `enigmagent login` stores it");
        }
        let places = [("basic", false), ("body", true)];
        Some(Self {
            client_secret: table.read("client_secret", |node| reader.secret(node)),
            secret_in_body: table.read("client_auth", |node| node.choice(&places)).unwrap_or(false),
            refresh_token: table.read("refresh_token", |node| reader.renewed(node)),
            scope: scope(&table),
            token_params: params(&table, "token_params"),
            authorize_params: params(&table, "authorize_params"),
            authorize_url,
            device_path,
            client_id: client_id?,
        })
    }
}

impl GitHubApp {
    const KEYS: &[&str] = &[
        "type",
        "app_id",
        "installation_id",
        "private_key",
        "repositories",
        "permissions",
        "api_url",
        "git",
    ];

    pub(super) fn read<'a>(node: &Node<'a>, reader: &mut Reader<'a>) -> Option<Self> {
        let table = node.table(Self::KEYS)?;
        let [app_id, installation] =
            ["app_id", "installation_id"].map(|key| word(&table.require(key, "12345")?));
        let path = format!("/app/installations/{}/access_tokens", installation.unwrap_or_default());
        reader.issuer(&table, "api_url", Some("https://api.github.com"), &path);
        let level = |node: &Node| Some((node.key.to_owned(), Value::from(word(node)?)));
        let mut narrowing = Map::new();
        for (key, value) in [
            ("repositories", Value::from(table.each("repositories", plain))),
            ("permissions", table.entries("permissions").iter().filter_map(level).collect()),
        ] {
            let Some(node) = table.get(key) else { continue };
            if value.get(0).is_none() && value.as_object().is_none_or(Map::is_empty) {
                node.error(format!("an empty `{key}` narrows nothing"), "name some, or remove it");
            }
            narrowing.insert(key.to_owned(), value);
        }
        Some(Self {
            is_for_git: table.read("git", Node::flag).unwrap_or(false),
            private_key: reader.private_key(&table.require("private_key", "\"{{NAME}}\"")?)?,
            app_id: app_id?,
            narrowing: narrowing.into(),
        })
    }
}

impl Google {
    /// It is also the audience of every assertion, whichever address that is sent to.
    pub const TOKEN_URL: &str = "https://oauth2.googleapis.com/token";

    pub(super) fn read<'a>(node: &Node<'a>, reader: &mut Reader<'a>) -> Option<Self> {
        let table = node.table(&["type", "key", "scopes", "subject", "token_url"])?;
        reader.issuer(&table, "token_url", Some(Self::TOKEN_URL), "");
        table.require("scopes", "[\"https://www.googleapis.com/auth/drive.readonly\"]");
        Some(Self {
            scope: scope(&table),
            subject: table.read("subject", plain),
            key: reader.private_key(&table.require("key", "\"{{NAME}}\"")?)?,
        })
    }
}

impl AppRole {
    pub(super) fn read<'a>(node: &Node<'a>, reader: &mut Reader<'a>) -> Option<Self> {
        let table = node.table(&["type", "role_id", "secret_id", "mount"])?;
        let mount = table.read("mount", word).unwrap_or_else(|| "approle".to_owned());
        let base = reader.base.clone();
        reader.issuer(&table, "url", Some(&base), &format!("/v1/auth/{mount}/login"));
        let role_id = table.require("role_id", "\"ID\"").and_then(|node| reader.text(&node));
        let secret_id = reader.secret(&table.require("secret_id", "\"{{NAME}}\"")?)?;
        Some(Self { role_id: role_id?, secret_id })
    }
}

fn scope(table: &Table) -> String {
    let nodes = table.get("scopes").map(|node| node.one_or_many()).unwrap_or_default();
    nodes.iter().filter_map(plain).collect::<Vec<_>>().join(" ")
}

fn params(table: &Table, key: &str) -> Vec<(String, String)> {
    let pair = |node: &Node| {
        if OAUTH_PARAMS.split_whitespace().any(|own| own == node.key) {
            return node.fail(format!("the daemon sets `{}` itself", node.key), "remove it");
        }
        Some((node.key.to_owned(), plain(node)?))
    };
    table.entries(key).iter().filter_map(pair).collect()
}
