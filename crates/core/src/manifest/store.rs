//! A `[stores.NAME]` table: a HashiCorp Vault or OpenBao server that holds secrets' values.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use http::HeaderValue;

use super::node::Node;
use super::service::ConnectSettings;
use super::settings::Egress;
use super::{Auth, Endpoint, Role, Service};

pub struct Store {
    /// It has no operations, so no agent can reach it.
    pub service: Arc<Service>,
    /// What comes before `/v1`.
    pub base: String,
    pub namespace: Option<HeaderValue>,
    /// How long a value is used before it is read again.
    pub cache: Duration,
    pub timeout: Duration,
}

impl Store {
    const KEYS: &[&str] = &[
        "url",
        "auth",
        "namespace",
        "cache",
        "timeout",
        "allow_networks",
        "ca_file",
        "client_certificate",
        "proxy",
    ];

    pub(super) fn read(node: &Node, index: usize, egress: &Egress, folder: &Path) -> Option<Self> {
        let table = node.table(Self::KEYS)?;
        table.require("auth", "{ type = \"token\", token = \"{{VAULT_TOKEN}}\" }");
        let namespace = table.read("namespace", |node| node.parse("for example: \"admin/team\""));
        let cache = table.read("cache", Node::duration).unwrap_or(Duration::from_secs(30));
        let timeout = table.read("timeout", Node::duration).unwrap_or(Duration::from_secs(5));
        let connect_settings = ConnectSettings::read(&table, index, egress, folder);
        let url = table.require("url", "\"https://vault.example.com:8200\"")?;
        let (endpoint, base) = Endpoint::read(&url)?;
        if base.ends_with("/v1")
            || base.contains('{')
            || base.parse::<http::Uri>().is_err() && !base.is_empty()
        {
            url.error("this is not a store's address", "write it as in VAULT_ADDR, with no /v1");
        }
        let mut service = connect_settings.service(&table, (&url, endpoint, base), Auth::of_store);
        for wanted in service.secrets.iter_mut().filter(|wanted| wanted.role == Role::Sent) {
            wanted.role = Role::OpensStore;
        }
        Some(Self { service: Arc::new(service), base: base.to_owned(), namespace, cache, timeout })
    }
}
