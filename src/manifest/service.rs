//! A `[services.NAME]` table: one API, and what all of its operations share.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::path::Path;
use std::sync::Arc;

use http::uri::Authority;
use ipnet::IpNet;
use rustls::RootCertStore;

use super::node::Node;
use super::passthrough::read_env;
use super::settings::{Egress, certificates};
use super::shape::Shape;
use super::template::{Mentions, Place, Scope};
use super::{Proxy, SecretUse, Severity, Text, path};
use crate::model::{Blocked, Host, Reach};

pub struct Service {
    pub index: usize,
    pub name: String,
    pub endpoint: Endpoint,
    pub reach: Reach,
    /// Trusted besides the platform's roots.
    pub roots: RootCertStore,
    pub proxy: Option<Arc<Proxy>>,
    /// Sent as basic authentication.
    pub login: Option<Login>,
    /// `None` if it has a secret in it.
    pub url: Option<String>,
    /// What `enigmagent run` sets, if the operator has said.
    pub env: Option<BTreeMap<String, String>>,
}

/// The part of a URL that says where to connect.
pub struct Endpoint {
    pub tls: bool,
    pub host: Host,
    pub port: u16,
    /// The host, with the port unless it is the scheme's usual one.
    pub authority: Authority,
}

/// A user name and password, joined by a colon.
pub struct Login(pub Text);

/// A service while its operations are being read.
#[derive(Default)]
pub struct ServiceDraft {
    /// `None` if the table is too broken to tell where the service is.
    pub service: Option<Arc<Service>>,
    pub shape: Shape,
    /// Its URL ends in a slash, which `shape` leaves out.
    pub has_final_slash: bool,
    pub secrets: Vec<SecretUse>,
}

impl ServiceDraft {
    const KEYS: &[&str] = &[
        "url",
        "description",
        "headers",
        "query",
        "body",
        "auth",
        "encoding",
        "allow_networks",
        "ca_file",
        "proxy",
        "timeout",
        "max_response",
        "forward_headers",
        "forward_query",
        "env",
    ];

    pub fn read(node: &Node, index: usize, egress: &Egress, folder: &Path) -> Self {
        let Some(table) = node.table(Self::KEYS) else { return Self::default() };
        table.read("description", Node::text);
        let mut scope = Scope::default();
        let mut shape = Shape::read(&table, &mut scope);
        shape.timeout.get_or_insert(egress.timeout);
        shape.max_response.get_or_insert(egress.max_response);

        let login = table.read("auth", |node| Login::read(node, &mut scope.mentions));
        let allow_networks = table.each("allow_networks", network);
        let roots = table.read("ca_file", |node| roots(node, folder));
        let env = table.read("env", read_env);
        let use_proxy = table.read("proxy", Node::flag).unwrap_or(true);

        let url = table.require("url", "\"https://api.example.com\"");
        let Some((url, (endpoint, base))) = url.and_then(|url| Some((url, Endpoint::read(&url)?)))
        else {
            return Self { shape, ..Self::default() };
        };
        shape.path = path::read(base, &url, &mut scope);
        let has_final_slash = url.text().is_some_and(|url| url.trim_end().ends_with('/'));
        let reach = Reach { allow_networks, plain_http: !endpoint.tls };
        check_literal_address(&url, &endpoint.host, &reach);

        // Plain HTTP goes to this machine only, and a proxy would be able to read it.
        let proxy = egress.proxy.clone().filter(|_| use_proxy && endpoint.tls);
        let mut secrets = scope.mentions.bound_for(&endpoint.host);
        secrets.extend(egress.secrets.iter().filter(|_| proxy.is_some()).cloned());
        let roots = roots.unwrap_or_else(RootCertStore::empty);
        let name = node.key.to_owned();
        let url = (!base.contains('{')).then(|| endpoint.origin() + base);
        let service = Service { index, name, endpoint, reach, roots, proxy, login, url, env };
        Self { service: Some(Arc::new(service)), shape, has_final_slash, secrets }
    }
}

impl Endpoint {
    pub fn origin(&self) -> String {
        format!("{}://{}", if self.tls { "https" } else { "http" }, self.authority)
    }

    /// Splits a URL into its endpoint and its path, which loses any final slash.
    pub(super) fn read<'a>(node: &Node<'a>) -> Option<(Self, &'a str)> {
        let wrong = |why: &str| {
            let hint = "for example: \"https://api.example.com/v1\"";
            node.error(format!("`{}` is not valid: {why}", node.key), hint);
        };
        Self::parse(node.text()?.trim()).map_err(wrong).ok()
    }

    pub fn parse(url: &str) -> Result<(Self, &str), &'static str> {
        let (tls, rest) = match url.split_once("://") {
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case("https") => (true, rest),
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case("http") => (false, rest),
            _ => return Err("it must begin with https://"),
        };
        if rest.contains(['?', '#']) {
            return Err("a query belongs in the `query` table, and a fragment is never sent");
        }
        let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        if authority.contains('@') {
            return Err("a user name and password belong in `auth`");
        }
        if authority.contains('{') {
            return Err("the host must be written out, with no secret or argument in it");
        }
        let usual = if tls { 443 } else { 80 };
        let (host, port) = match authority.rsplit_once(':') {
            Some((host, port)) if !authority.ends_with(']') => {
                let port = port.parse().ok().filter(|port| *port != 0);
                (host, port.ok_or("the port must be a number from 1 to 65535")?)
            }
            _ => (authority, usual),
        };
        if host.contains(':') && !host.starts_with('[') {
            return Err("an IPv6 address needs brackets");
        }
        let host = host.parse::<Host>().map_err(|invalid| invalid.0)?;
        let written =
            if port == usual { host.in_url() } else { format!("{}:{port}", host.in_url()) };
        let authority = written.parse().map_err(|_| "the host cannot be part of a URL")?;
        Ok((Self { tls, host, port, authority }, path.trim_end_matches('/')))
    }
}

impl Login {
    pub(super) fn read(node: &Node, mentions: &mut Mentions) -> Option<Self> {
        let table = node.table(&["type", "username", "password"])?;
        table.read("type", |node| node.choice(&[("basic", ())]));
        let mut text = |node: &Node| Text::read(node.text()?, node, Place::Header, mentions);
        let username = table.require("username", "\"name\"");
        if let Some(node) = username.filter(|node| node.value.as_str().is_some_and(has_bare_colon))
        {
            node.error("a user name cannot contain a colon", "put what follows it in `password`");
        }
        let username = username.as_ref().and_then(&mut text);
        let password = table.read("password", text).unwrap_or_default();
        Some(Self(username?.joined(":", password)))
    }
}

fn has_bare_colon(username: &str) -> bool {
    username.contains(':') && !username.contains("{{")
}

fn network(node: &Node) -> Option<IpNet> {
    let text = node.text()?.trim();
    (text.parse::<IpNet>().ok())
        .or_else(|| text.parse::<IpAddr>().ok().map(IpNet::from))
        .or_else(|| node.fail("this is not an address range", "for example: \"10.1.2.0/24\""))
}

fn roots(node: &Node, folder: &Path) -> Option<RootCertStore> {
    let mut roots = RootCertStore::empty();
    match roots.add_parsable_certificates(certificates(node, folder)?) {
        (_, 0) => Some(roots),
        _ => node.fail("`ca_file` holds a damaged certificate", "export it again as PEM"),
    }
}

/// Reports an address that egress is sure to refuse. Other names are vetted when they resolve.
fn check_literal_address(url: &Node, host: &Host, reach: &Reach) {
    let loopback = [IpAddr::from(Ipv4Addr::LOCALHOST), Ipv6Addr::LOCALHOST.into()];
    let verdict = match host.address() {
        Some(address) => reach.vet([address]),
        None if host.as_str().rsplit('.').next() == Some("localhost") => reach.vet(loopback),
        None if reach.plain_http => reach.vet(loopback).map_err(|_| Blocked::PlainHttp),
        None => return,
    };
    if let Err(blocked) = verdict {
        let hint = match blocked {
            Blocked::PlainHttp => "use https://".to_owned(),
            Blocked::NotPublic => {
                let range = IpNet::from(host.address().unwrap_or(loopback[0]));
                format!("if you mean it, add allow_networks = [\"{range}\"] to this service")
            }
        };
        url.report(
            Severity::Unusable,
            format!("calls to {host} would be refused: {blocked}"),
            hint,
        );
    }
}
