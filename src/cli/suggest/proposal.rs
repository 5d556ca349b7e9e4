//! The narrowest operations and grants for some refused requests, as manifest text.
//!
//! An agent chose each host, path and name here. None may become anything but text: not another
//! table, a reference to a secret, an argument, or a command.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use enigmagent_import::convert::writer;
use heck::ToSnakeCase;
use http::Method;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use serde_json::{Value, json};

use super::Refused;
use crate::audit::RefusalDetails;
use crate::manifest::{Endpoint, Manifest, Operation, Paths, Service};
use crate::model::{Reach, printable};
use crate::operator::AgentInfo;
use crate::request;

/// Beyond so many paths on one host, nobody would read each.
const MOST_PATHS: usize = 20;
const METHODS: [Method; 7] = [
    Method::GET,
    Method::HEAD,
    Method::OPTIONS,
    Method::POST,
    Method::PUT,
    Method::PATCH,
    Method::DELETE,
];
/// Braces would name a secret or an argument.
const ESCAPED: &AsciiSet = &CONTROLS.add(b' ').add(b'{').add(b'}');

pub struct Proposal<'a> {
    manifest: &'a Manifest,
    /// By their names.
    services: BTreeMap<String, NewRoutes>,
    grants: BTreeMap<String, BTreeSet<String>>,
    notes: BTreeSet<String>,
}

#[derive(Default)]
struct NewRoutes {
    /// Its URL, if the service itself is new.
    url: Option<String>,
    has_secret: bool,
    /// By their request lines.
    operations: BTreeMap<String, NewOperation>,
    is_cut_short: bool,
}

struct NewOperation {
    name: String,
    query: BTreeSet<String>,
}

impl<'a> Proposal<'a> {
    pub fn new(manifest: &'a Manifest) -> Self {
        let (services, grants, notes) = Default::default();
        Self { manifest, services, grants, notes }
    }

    pub fn add(
        &mut self,
        agent: &AgentInfo,
        Refused { details, operation, is_ungranted }: &Refused,
    ) {
        let RefusalDetails { method, host, path, reason, .. } = details;
        let outcome = match (operation, host) {
            (None, None) => return,
            _ if !is_ungranted => Err(reason.as_deref().unwrap_or("see the audit log")),
            (Some(name), _) => Ok(self.manifest.operation(name).map(|_| name.clone())),
            (None, Some(host)) => self.operation_for(agent, host, details),
        };
        match outcome {
            Ok(name) => {
                if let Some(name) = name.filter(|name| !agent.allow.allows(name)) {
                    self.grants.entry(agent.name.to_string()).or_default().insert(name);
                }
            }
            Err(why) => {
                let [method, host, path] =
                    [method, host, path].map(|it| it.as_deref().unwrap_or_default());
                let request = format!("{method} {host}{path}");
                let subject = operation.as_deref().filter(|_| host.is_empty()).unwrap_or(&request);
                self.notes.insert(printable(&format!("{subject}: {why}")));
            }
        }
    }

    /// `program` begins each command.
    pub fn text(&self, program: &str) -> String {
        let mut text = String::new();
        for (name, routes) in &self.services {
            routes.write(name, &mut text);
        }
        for (agent, names) in &self.grants {
            for operation in names.iter().filter_map(|name| self.manifest.operation(name)) {
                let (name, effect, what) =
                    (&operation.name, json!(operation.effect), &operation.description);
                let line = format!("# {name} exists already, with the effect {effect}. {what}");
                let _ = writeln!(text, "{}", printable(line.trim_end()));
            }
            let names = Vec::from_iter(names.iter().map(String::as_str)).join(" ");
            let _ = writeln!(text, "# {} agent grant {agent} {names}", printable(program));
        }
        if !self.notes.is_empty() {
            text += if text.is_empty() { "# Left out:\n" } else { "\n# Left out:\n" };
        }
        for note in self.notes.iter().take(MOST_PATHS) {
            let _ = writeln!(text, "#   {note}");
        }
        if self.notes.len() > MOST_PATHS {
            let _ = writeln!(text, "#   and {} more", self.notes.len() - MOST_PATHS);
        }
        text
    }

    /// The name of an operation that takes the request, whether it exists or is proposed here.
    fn operation_for(
        &mut self,
        agent: &AgentInfo,
        host: &str,
        RefusalDetails { method, plain_http, path, query, .. }: &RefusalDetails,
    ) -> Result<Option<String>, &'static str> {
        let method = METHODS.iter().find(|known| Some(known.as_str()) == method.as_deref());
        let method = method.ok_or("no operation could have this method")?;
        let path = path.as_deref().filter(|path| request::is_plain_path(path));
        let path = path.ok_or("its path is too long, holds a key, or could be read in two ways")?;
        let scheme = if *plain_http { "http" } else { "https" };
        let endpoint =
            Endpoint::parse(&format!("{scheme}://{host}")).map(|(endpoint, _)| endpoint)?;

        let existing = request::operations_for(self.manifest, &endpoint.origin(), method, path);
        // A grant of any path is never the narrowest.
        let fits = |it: &&&Operation| {
            it.paths() == Paths::Declared || agent.allow.allows(it.name.as_str())
        };
        let names = Vec::from_iter(existing.iter().filter(fits).map(|it| it.name.to_string()));
        if let Some(name) = names.iter().find(|name| agent.allow.allows(name)).or(names.first()) {
            return Ok(Some(name.clone()));
        }
        let (service, rest) = self.service_for(&endpoint, path)?;
        let request = format!(
            "{method} {}",
            utf8_percent_encode(if rest.is_empty() { "/" } else { rest }, ESCAPED)
        );
        let kind = match *method {
            Method::DELETE => "delete",
            Method::POST | Method::PUT | Method::PATCH => "write",
            _ => "read",
        };
        let name = unused(&format!("{service}_{kind}_{}", slug(rest)), |name| {
            let mut proposed = self.services.values().flat_map(|routes| routes.operations.values());
            self.manifest.operation(name).is_some() || proposed.any(|it| it.name == name)
        });
        let routes = self.services.entry(service).or_default();
        if routes.operations.len() == MOST_PATHS && !routes.operations.contains_key(&request) {
            routes.is_cut_short = true;
            return Ok(None);
        }
        let new = || NewOperation { name, query: BTreeSet::new() };
        let operation = routes.operations.entry(request).or_insert_with(new);
        let is_name = |name: &&String| name.is_ascii() && !name.contains('*');
        operation.query.extend(query.iter().filter(is_name).cloned());
        Ok(Some(operation.name.clone()))
    }

    /// Its name, and the path below its URL.
    fn service_for<'p>(
        &mut self,
        endpoint: &Endpoint,
        path: &'p str,
    ) -> Result<(String, &'p str), &'static str> {
        let origin = endpoint.origin();
        let below = |service: &'a Service| {
            let rest = path.strip_prefix(service.url.as_ref()?.strip_prefix(&origin)?)?;
            let is_here = service.endpoint.origin() == origin && is_name(&service.name);
            (is_here && (rest.is_empty() || rest.starts_with('/'))).then_some((service, rest))
        };
        let known = self.manifest.services.values().filter_map(|service| below(service));
        if let Some((service, rest)) = known.min_by_key(|(_, rest)| rest.len()) {
            let uses = &self.manifest.secrets_by_service[service.index];
            self.services.entry(service.name.clone()).or_default().has_secret = !uses.is_empty();
            return Ok((service.name.clone(), rest));
        }
        let public = Reach { allow_networks: Vec::new(), plain_http: false };
        let is_local = endpoint.host.is_localhost();
        if is_local || endpoint.host.address().is_some_and(|address| public.vet([address]).is_err())
        {
            return Err(
                "this is no public address, and only you can say that an agent may reach it",
            );
        }
        if !endpoint.tls {
            return Err("plain HTTP goes to this machine only; have the tool use https://");
        }
        let proposed =
            self.services.iter().find(|(_, routes)| routes.url.as_ref() == Some(&origin));
        let name = proposed.map(|(name, _)| name.clone()).unwrap_or_else(|| {
            // Not the name of a preset, which an agent's `github_*` would cover.
            let name = format!("host_{}", slug(endpoint.authority.as_str()));
            unused(&name, |it| {
                self.manifest.services.contains_key(it) || self.services.contains_key(it)
            })
        });
        self.services.entry(name.clone()).or_default().url = Some(origin);
        Ok((name, path))
    }
}

impl NewRoutes {
    fn write(&self, service: &str, text: &mut String) {
        let mut table = |header: String, lines: Vec<(&str, Value)>| {
            *text += &header;
            text.extend(lines.iter().map(|(key, value)| writer::line(&[key], value)));
            *text += "\n";
        };
        if let Some(url) = &self.url {
            table(format!("[services.{service}]\n"), vec![("url", json!(url)), ("env", json!({}))]);
        }
        for (request, NewOperation { name, query }) in &self.operations {
            let mut lines = vec![
                ("service", json!(service)),
                ("request", json!(request)),
                ("passthrough", json!("only")),
                ("untrusted", json!(true)),
            ];
            lines.extend((!query.is_empty()).then(|| ("forward_query", json!(query))));
            let warning =
                if self.has_secret { "# This is sent with the service's key.\n" } else { "" };
            table(format!("{warning}[operations.{name}]\n"), lines);
        }
        if self.is_cut_short {
            let _ = writeln!(
                text,
                "# More paths were refused here. To allow every read, put open = \"read\" under [services.{service}],\n\
                 # and grant {service}_read_any.\n"
            );
        }
    }
}

/// Short enough to begin an operation's name with.
fn is_name(service: &str) -> bool {
    service.len() <= 40 && format!("{service}_").parse::<crate::model::OperationName>().is_ok()
}

fn slug(text: &str) -> String {
    let words = text.replace(|c: char| !c.is_ascii_alphanumeric(), " ").to_snake_case();
    let words = words[words.len().saturating_sub(30)..].trim_matches('_');
    if words.is_empty() { "root" } else { words }.to_owned()
}

/// It fits the 64 characters that an operation's name may have.
fn unused(name: &str, is_taken: impl Fn(&str) -> bool) -> String {
    let name = &name[..name.len().min(59)];
    let numbered = (2..).map(|number| format!("{name}_{number}"));
    std::iter::once(name.to_owned())
        .chain(numbered)
        .find(|it| !is_taken(it))
        .expect("numbers do not end")
}
