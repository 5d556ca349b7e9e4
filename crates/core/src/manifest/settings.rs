//! The `[listen]`, `[resolve]`, `[egress]` and `[audit]` tables.

use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use super::SecretUse;
use super::auth::Login;
use super::endpoint::Endpoint;
use super::node::{Node, Table};
use super::template::Mentions;
use crate::model::{Host, without_bom};
use crate::sys::{Layout, process};

/// Where agents connect, and how much they may ask of the daemon.
pub struct Listen {
    pub tcp: Option<SocketAddr>,
    pub tls: Option<Tls>,
    /// Names that a `Host` header may carry, besides this machine's own.
    pub hosts: Vec<Host>,
    pub socket_mode: u32,
    pub socket_group: Option<u32>,
    pub max_request: usize,
    /// For a passthrough body that has to be read whole, to be checked.
    pub max_checked_body: usize,
    /// For the bodies of all requests together.
    pub max_buffered: usize,
    pub max_depth: usize,
    pub max_calls: usize,
    pub max_calls_per_agent: usize,
    /// For a new connection's first request, and for any request's body.
    pub client_timeout: Duration,
    pub idle_timeout: Duration,
}

/// The TCP port's certificate and key.
pub struct Tls(pub Arc<rustls::ServerConfig>);

/// Defaults for every service.
pub struct Egress {
    pub timeout: Duration,
    pub max_response: usize,
    pub proxy: Option<Arc<Proxy>>,
    pub secrets: Vec<SecretUse>,
}

/// A company proxy, which is asked for tunnels with `CONNECT`.
pub struct Proxy {
    pub endpoint: Endpoint,
    pub login: Option<Login>,
    /// The proxy is given the service's name, and not an address that we vetted.
    pub resolves: bool,
}

/// The listeners that give raw values to trusted backends.
#[derive(PartialEq, Eq)]
pub struct Resolve {
    /// Always on loopback.
    pub tcp: Option<SocketAddr>,
    pub socket_mode: u32,
    pub socket_group: Option<u32>,
}

impl Resolve {
    pub(super) fn read(node: Node) -> Option<Self> {
        let table = node.table(&["enabled", "tcp", "socket_mode", "socket_group"])?;
        let resolve = Self {
            tcp: table.read("tcp", |node| tcp_address(node, false)),
            socket_mode: table.read("socket_mode", socket_mode).unwrap_or(0o660),
            socket_group: table.read("socket_group", socket_group),
        };
        table.require("enabled", "true")?.flag()?.then_some(resolve)
    }
}

/// When the audit log begins a new file, and when it removes old ones.
#[derive(Clone, Copy)]
pub struct Retention {
    pub file_size: usize,
    pub keep: Option<Duration>,
    pub max_size: Option<usize>,
    /// How many bytes of records an agent may cause in an hour by acts that no limit counts.
    pub allowance: usize,
}

impl Default for Retention {
    fn default() -> Self {
        Self { file_size: 64 << 20, keep: None, max_size: None, allowance: 2 << 20 }
    }
}

impl Retention {
    pub(super) fn read(table: Table) -> Self {
        let default = Self::default();
        let max_size = table.read("max_size", Node::size);
        // Only whole files are removed, so they must be small beside the total.
        let usual = default.file_size.min(max_size.unwrap_or(usize::MAX).div_ceil(4));
        let file_size = table.read("file_size", Node::size).unwrap_or(usual).max(4096);
        let usual = default.allowance.min(max_size.unwrap_or(usize::MAX).div_ceil(64));
        let allowance = table.read("allowance", Node::size).unwrap_or(usual);
        Self { file_size, keep: table.read("keep", Node::duration), max_size, allowance }
    }
}

impl Default for Listen {
    fn default() -> Self {
        Self {
            tcp: None,
            tls: None,
            hosts: Vec::new(),
            socket_mode: 0o660,
            socket_group: None,
            max_request: 1 << 20,
            max_checked_body: 64 << 20,
            max_buffered: 512 << 20,
            max_depth: 64,
            max_calls: 2048,
            max_calls_per_agent: 1024,
            client_timeout: Duration::from_secs(10),
            idle_timeout: Duration::from_secs(75),
        }
    }
}

impl Listen {
    const KEYS: &[&str] = &[
        "tcp",
        "tls",
        "hosts",
        "socket_mode",
        "socket_group",
        "max_request",
        "max_checked_body",
        "max_buffered",
        "max_depth",
        "max_calls",
        "max_calls_per_agent",
        "client_timeout",
        "idle_timeout",
    ];

    /// Whether the sockets that were made for `other` are right for these settings too.
    pub fn has_sockets_of(&self, other: &Self) -> bool {
        let sockets = |listen: &Self| {
            (listen.tcp, listen.tls.is_some(), listen.socket_mode, listen.socket_group)
        };
        sockets(self) == sockets(other)
    }

    pub(super) fn read(node: Option<Node>, layout: &Layout) -> Self {
        let default = Self::default();
        let Some(table) = node.and_then(|node| node.table(Self::KEYS)) else { return default };
        let count = |key, most| table.read(key, |node| node.count(most));
        let size = |key, usual| table.read(key, Node::size).unwrap_or(usual);
        let max_request = size("max_request", default.max_request);
        let max_checked_body = size("max_checked_body", default.max_checked_body);
        let max_calls = count("max_calls", 1_000_000).unwrap_or(default.max_calls);
        Self {
            tcp: table.read("tcp", |node| tcp_address(node, table.get("tls").is_some())),
            tls: table.read("tls", |node| Tls::read(node, &layout.config)),
            hosts: table.each("hosts", |node| node.parse("list the names that agents connect to")),
            socket_mode: table.read("socket_mode", socket_mode).unwrap_or(default.socket_mode),
            socket_group: table.read("socket_group", socket_group),
            max_request,
            max_checked_body,
            // One agent may have half, and that must hold its largest request with all its copies.
            max_buffered: size("max_buffered", default.max_buffered)
                .max(2 * (128 * max_request).max(4 * max_checked_body)),
            // The JSON parser itself stops at 128 levels.
            max_depth: count("max_depth", 120).unwrap_or(default.max_depth),
            max_calls,
            max_calls_per_agent: count("max_calls_per_agent", max_calls)
                .unwrap_or(max_calls.div_ceil(2)),
            client_timeout: (table.read("client_timeout", Node::duration))
                .unwrap_or(default.client_timeout),
            idle_timeout: table
                .read("idle_timeout", Node::duration)
                .unwrap_or(default.idle_timeout),
        }
    }
}

fn tcp_address(node: &Node, has_tls: bool) -> Option<SocketAddr> {
    let text = node.text()?.trim().to_lowercase().replace("localhost:", "127.0.0.1:");
    let Ok(address) = text.parse::<SocketAddr>() else {
        return node
            .fail("`tcp` must be an IP address and a port", "for example: \"127.0.0.1:3737\"");
    };
    if !address.ip().is_loopback() && !has_tls {
        node.error(
            "off loopback, tokens would cross the network unencrypted",
            "listen on 127.0.0.1; or, under [listen], add tls = { cert_file = \"cert.pem\", key_file = \"key.pem\" }",
        );
    }
    Some(address)
}

fn socket_group(node: &Node) -> Option<u32> {
    process::group_id(node.text()?.trim())
        .or_else(|| node.fail("there is no such group", "create it with `groupadd`"))
}

fn socket_mode(node: &Node) -> Option<u32> {
    (node.value.as_str())
        .and_then(|octal| u32::from_str_radix(octal.trim(), 8).ok())
        .filter(|mode| *mode <= 0o777)
        .or_else(|| {
            node.fail("`socket_mode` must be octal digits in quotes", "for example: \"0660\"")
        })
}

impl Tls {
    fn read(node: &Node, folder: &Path) -> Option<Self> {
        let table = node.table(&["cert_file", "key_file"])?;
        let chain =
            table.require("cert_file", "\"cert.pem\"").and_then(|n| certificates(&n, folder));
        let key_file = table.require("key_file", "\"key.pem\"")?;
        let pem = key_file.file(folder)?;
        let Ok(key) = PrivateKeyDer::from_pem_slice(without_bom(&pem)) else {
            return key_file
                .fail("`key_file` holds no private key", "it must be PEM, with no password");
        };
        let chain = chain?;
        let config = rustls::ServerConfig::builder_with_provider(default_provider().into())
            .with_safe_default_protocol_versions()
            .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key));
        match config {
            Ok(config) => Some(Self(Arc::new(config))),
            Err(why) => node.fail(
                format!("the certificate and key cannot be used: {why}"),
                "the first certificate in `cert_file` must be the one for `key_file`",
            ),
        }
    }
}

/// The certificates in the PEM file that `node` names.
pub(super) fn certificates(node: &Node, folder: &Path) -> Option<Vec<CertificateDer<'static>>> {
    let pem = node.file(folder)?;
    let found: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(without_bom(&pem)).collect();
    found.ok().filter(|found| !found.is_empty()).or_else(|| {
        let hint = "it must be PEM text, with a -----BEGIN CERTIFICATE----- line";
        node.fail(format!("`{}` holds no certificate", node.key), hint)
    })
}

impl Egress {
    const KEYS: &[&str] = &["timeout", "max_response", "proxy", "proxy_auth", "proxy_resolves"];

    pub(super) fn read(node: Option<Node>) -> Self {
        let mut egress = Self {
            timeout: Duration::from_secs(30),
            max_response: 16 << 20,
            proxy: None,
            secrets: Vec::new(),
        };
        let Some(table) = node.and_then(|node| node.table(Self::KEYS)) else { return egress };
        egress.timeout = table.read("timeout", Node::duration).unwrap_or(egress.timeout);
        egress.max_response = table.read("max_response", Node::size).unwrap_or(egress.max_response);

        let mut mentions = Mentions::default();
        let login = table.read("proxy_auth", |node| Login::read(node, &mut mentions));
        let resolves = table.read("proxy_resolves", Node::flag).unwrap_or(false);
        if login.is_some() || resolves {
            table.require("proxy", "\"http://proxy.example.com:3128\"");
        }
        if let Some(endpoint) = table.read("proxy", proxy_endpoint) {
            egress.secrets = mentions.bound_for(&endpoint.host);
            egress.proxy = Some(Arc::new(Proxy { endpoint, login, resolves }));
        }
        egress
    }
}

fn proxy_endpoint(node: &Node) -> Option<Endpoint> {
    match Endpoint::read(node)? {
        (endpoint, "") if !endpoint.tls => Some(endpoint),
        _ => node.fail(
            "`proxy` must be an http:// URL with no path",
            "calls cross the proxy inside their own TLS; for example: \"http://proxy.example.com:3128\"",
        ),
    }
}
