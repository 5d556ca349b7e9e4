//! A `[services.NAME]` table: one API, and what all of its operations share.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::ops::RangeFrom;
use std::path::Path;
use std::sync::Arc;

use ipnet::IpNet;
use rustls::RootCertStore;
use sha2::{Digest, Sha256};

use super::auth::Reader;
use super::node::{Node, Table};
use super::settings::{Egress, certificates};
use super::shape::Shape;
use super::template::Scope;
use super::{Auth, Endpoint, Meter, Proxy, SecretUse, Severity, Text, path, program};
use crate::model::{Blocked, Host, Reach};

pub struct Service {
    pub index: usize,
    pub name: String,
    /// Private data may move among the services of one group. By default it is the name.
    pub group: Arc<str>,
    /// What its reads return is `private`, unless they say otherwise.
    pub is_private: bool,
    pub endpoint: Endpoint,
    /// How many segments the path of its URL has.
    pub depth: usize,
    pub reach: Reach,
    /// Trusted besides the platform's roots.
    pub roots: RootCertStore,
    pub proxy: Option<Arc<Proxy>>,
    pub auth: Option<Auth>,
    pub issuer: Option<Issuer>,
    /// PEM text with a chain and its private key.
    pub client_certificate: Option<Text>,
    /// What every request needs: those of `auth`, the certificate and the proxy.
    pub secrets: Vec<SecretUse>,
    /// It differs once anything that a token depends on is written differently.
    pub definition: [u8; 32],
    /// `None` if it has a secret in it.
    pub url: Option<String>,
    /// What `enigmagent run` sets, if the operator has said.
    pub env: Option<BTreeMap<String, String>>,
    /// What `enigmagent run` writes: by a variable's name, or by a path that begins with `~/`.
    pub files: BTreeMap<String, String>,
    /// The origins on which its answers may hand out URLs.
    pub storage: Vec<String>,
    pub meter: Option<Meter>,
}

/// Where a service's short-lived credentials come from.
pub struct Issuer {
    /// It has the networks, roots and proxy of the service that it issues for.
    pub service: Arc<Service>,
    pub path: String,
}

/// How a service or a store is reached, and so its issuer too.
pub(super) struct ConnectSettings<'a> {
    index: usize,
    name: &'a str,
    group: Arc<str>,
    allow_networks: Vec<IpNet>,
    roots: RootCertStore,
    egress: &'a Egress,
    use_proxy: bool,
}

/// A service while its operations are being read.
#[derive(Default)]
pub struct ServiceDraft {
    /// `None` if the table is too broken to tell where the service is.
    pub service: Option<Arc<Service>>,
    pub shape: Shape,
    /// Its URL ends in a slash, which `shape` leaves out.
    pub has_final_slash: bool,
    pub secrets: Vec<SecretUse>,
    /// Each is reached as the service is, and gets none of its credentials.
    storage: Vec<Service>,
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
        "client_certificate",
        "proxy",
        "timeout",
        "max_response",
        "forward_headers",
        "drop_headers",
        "forward_query",
        "failure",
        "env",
        "files",
        "open",
        "storage",
        "meter",
        "prices",
        "output_limit",
        "group",
        "private",
    ];

    pub fn read(node: &Node, index: usize, egress: &Egress, folder: &Path) -> Self {
        let Some(table) = node.table(Self::KEYS) else { return Self::default() };
        table.read("description", Node::text);
        let mut scope = Scope::default();
        let mut shape = Shape::read(&table, table.get("encoding"), &mut scope);
        shape.timeout.get_or_insert(egress.timeout);
        shape.max_response.get_or_insert(egress.max_response);

        let connect_settings = ConnectSettings::read(&table, index, egress, folder);
        let (env, files) =
            (table.read("env", program::read_env), table.read("files", program::read_files));
        let storage = table.each("storage", |node| connect_settings.storage_host(node));

        let url = table.require("url", "\"https://api.example.com\"");
        let Some((url, (endpoint, base))) = url.and_then(|url| Some((url, Endpoint::read(&url)?)))
        else {
            return Self { shape, ..Self::default() };
        };
        shape.path = path::read(base, &url, &mut scope);
        let has_final_slash = url.text().is_some_and(|url| url.trim_end().ends_with('/'));
        let mut secrets = scope.mentions.bound_for(&endpoint.host);
        let meter = Meter::read(&table, &endpoint.host);
        let service = connect_settings.service(&table, (&url, endpoint, base), Auth::of_service);
        secrets.extend(service.secrets.iter().cloned());
        let (files, origins) = (files.unwrap_or_default(), storage.iter());
        let origins = origins.map(|host| host.endpoint.origin()).collect();
        let is_private = table.read("private", Node::flag) == Some(true);
        let service = Service { env, files, storage: origins, meter, is_private, ..service };
        let service = Some(Arc::new(Service { depth: shape.path.len(), ..service }));
        Self { service, shape, has_final_slash, secrets, storage }
    }

    /// Each becomes a service of its own, with the next of `indices`.
    pub fn take_storage_hosts(&mut self, indices: &mut RangeFrom<usize>) -> Vec<Self> {
        let Shape { timeout, silence, max_response, .. } = self.shape;
        let draft = |(host, index): (Service, usize)| Self {
            secrets: host.secrets.clone(),
            service: Some(Arc::new(Service { index, ..host })),
            shape: Shape { timeout, silence, max_response, ..Shape::default() },
            ..Self::default()
        };
        self.storage.drain(..).zip(indices).map(draft).collect()
    }
}

impl<'a> ConnectSettings<'a> {
    pub fn read(table: &Table<'a>, index: usize, egress: &'a Egress, folder: &Path) -> Self {
        let roots = table.read("ca_file", |node| roots(node, folder));
        Self {
            index,
            name: table.node.key,
            group: table.read("group", Node::text).map_or(table.node.key, str::trim).into(),
            allow_networks: table.each("allow_networks", network),
            roots: roots.unwrap_or_else(RootCertStore::empty),
            egress,
            use_proxy: table.read("proxy", Node::flag).unwrap_or(true),
        }
    }

    pub fn service(
        &self,
        table: &Table<'a>,
        (url, endpoint, base): (&Node, Endpoint, &str),
        read_auth: fn(&Node<'a>, &mut Reader<'a>) -> Option<Auth>,
    ) -> Service {
        let mut reader = Reader::new(endpoint.origin() + base);
        let auth = table.read("auth", |node| read_auth(node, &mut reader));
        let client_certificate = table.read("client_certificate", |node| match endpoint.tls {
            true => reader.private_key(node),
            false => node.fail("a client certificate needs TLS", "use https://"),
        });
        let issuer = reader.issuer.clone().map(|(node, endpoint, path)| Issuer {
            service: Arc::new(self.at(&node, endpoint)),
            path,
        });
        let bare = self.at(url, endpoint);
        let mut secrets = reader.uses(&bare.endpoint.host);
        if bare.proxy.is_some() || issuer.iter().any(|issuer| issuer.service.proxy.is_some()) {
            secrets.extend(self.egress.secrets.iter().cloned());
        }
        let written = ["url", "auth", "namespace"].map(|key| table.read(key, Node::json));
        Service {
            url: (!base.contains('{')).then(|| bare.endpoint.origin() + base),
            definition: Sha256::digest(serde_json::json!(written).to_string()).into(),
            auth,
            issuer,
            client_certificate,
            secrets,
            ..bare
        }
    }

    fn storage_host(&self, node: &Node) -> Option<Service> {
        let (endpoint, "") = Endpoint::read(node)? else {
            return node.fail(
                "`storage` lists origins, with no path",
                "for example: [\"https://files.example.com\"]",
            );
        };
        let bare = self.at(node, endpoint);
        let secrets = bare.proxy.iter().flat_map(|_| self.egress.secrets.iter().cloned()).collect();
        Some(Service { secrets, ..bare })
    }

    /// A service with no credentials.
    fn at(&self, url: &Node, endpoint: Endpoint) -> Service {
        let reach =
            Reach { allow_networks: self.allow_networks.clone(), plain_http: !endpoint.tls };
        check_literal_address(url, &endpoint.host, &reach);
        Service {
            index: self.index,
            name: self.name.to_owned(),
            group: self.group.clone(),
            is_private: false,
            depth: 0,
            // Plain HTTP goes to this machine only, and a proxy would be able to read it.
            proxy: self.egress.proxy.clone().filter(|_| self.use_proxy && endpoint.tls),
            endpoint,
            reach,
            roots: self.roots.clone(),
            auth: None,
            issuer: None,
            client_certificate: None,
            secrets: Vec::new(),
            definition: [0; 32],
            url: None,
            env: None,
            files: BTreeMap::new(),
            storage: Vec::new(),
            meter: None,
        }
    }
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
        None if host.is_localhost() => reach.vet(loopback),
        None if reach.plain_http => reach.vet(loopback).map_err(|_| Blocked::PlainHttp),
        None => return,
    };
    if let Err(blocked) = verdict {
        let hint = match blocked {
            Blocked::PlainHttp => "use https://".to_owned(),
            Blocked::Metadata => "use another address".to_owned(),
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
