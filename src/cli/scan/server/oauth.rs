//! A server's OAuth metadata (RFC 9728), and that of the issuers that it names (RFC 8414).
//!
//! The server chooses these addresses. Each is vetted like any other, and is sent no credential.

use anyhow::{Context as _, bail};
use enigmagent_import::convert::brief;
use http::StatusCode;
use regex::Regex;
use serde::Serialize;
use serde_json::Value;

use super::Findings;
use crate::cli::connect::Network;
use crate::cli::connect::install::Secrets;
use crate::cli::connect::mcp::server::{Address, Server, explained, wait_for};
use crate::cli::context::Context;
use crate::custody::Fetched;
use crate::manifest::Endpoint;
use crate::model::without_bom;

const MOST_ISSUERS: usize = 5;

#[derive(Serialize)]
pub struct Metadata {
    /// Where it was found.
    url: String,
    resource: String,
    authorization_servers: Vec<Issuer>,
}

#[derive(Serialize)]
struct Issuer {
    issuer: String,
    /// `None` if its metadata could not be read.
    pkce_s256: Option<bool>,
}

/// `knock` is the server's answer to a request with no credential.
pub fn check(
    address: &Address,
    knock: Option<&Fetched>,
    network: &Network,
    findings: &mut Findings,
    context: &mut Context,
) -> Option<Metadata> {
    let (origin, path) = split(&address.url).ok()?;
    let root = format!("{origin}/.well-known/oauth-protected-resource");
    let named = knock.and_then(|knock| named_in(&knock.challenge));
    let slash = if address.url.ends_with('/') && !path.is_empty() { "/" } else { "" };
    let places = named.clone().map_or(vec![format!("{root}{path}{slash}"), root], |url| vec![url]);
    let (url, document) = match first_of(places, "resource", network, context) {
        Ok(found) => found,
        Err(why) => {
            if named.is_some() {
                findings.problem("resource_metadata_unreadable", format!("{why:#}"));
            } else if knock.is_some_and(|knock| knock.status == StatusCode::UNAUTHORIZED) {
                let message = "it wants a credential, and has no OAuth protected-resource metadata";
                findings.warn("no_resource_metadata", message.into());
            }
            return None;
        }
    };

    let resource = document["resource"].as_str().unwrap_or_default();
    if !split(resource).is_ok_and(|(at, under)| at == origin && [path, ""].contains(&under)) {
        let message = format!("it asks for tokens that are meant for {}", brief(resource));
        findings.problem("resource_mismatch", message);
    }
    let issuers = document["authorization_servers"].as_array().map_or(&[][..], Vec::as_slice);
    if issuers.is_empty() {
        findings.problem("no_authorization_server", "its metadata names none".into());
    } else if issuers.len() > MOST_ISSUERS {
        findings.warn("issuers_not_checked", format!("only the first {MOST_ISSUERS} were checked"));
    }
    let check = |issuer: &Value| {
        let issuer = issuer.as_str().unwrap_or_default();
        let pkce_s256 = check_issuer(issuer, network, findings, context);
        Issuer { issuer: brief(issuer), pkce_s256 }
    };
    let authorization_servers = issuers.iter().take(MOST_ISSUERS).map(check).collect();
    Some(Metadata { url: brief(&url), resource: brief(resource), authorization_servers })
}

/// Returns whether it offers PKCE with S256.
fn check_issuer(
    issuer: &str,
    network: &Network,
    findings: &mut Findings,
    context: &mut Context,
) -> Option<bool> {
    let shown = brief(issuer);
    let found = split(issuer).and_then(|(origin, path)| {
        let places = vec![
            format!("{origin}/.well-known/oauth-authorization-server{path}"),
            format!("{origin}/.well-known/openid-configuration{path}"),
            format!("{origin}{path}/.well-known/openid-configuration"),
        ];
        first_of(places, "issuer", network, context)
    });
    let unreadable =
        |why| findings.problem("issuer_metadata_unreadable", format!("{shown}: {why:#}"));
    let (_, document) = found.map_err(unreadable).ok()?;

    let own = document["issuer"].as_str().unwrap_or_default();
    if own.trim_end_matches('/') != issuer.trim_end_matches('/') {
        findings.problem("issuer_mismatch", format!("{shown} calls itself {}", brief(own)));
    }
    let lists = |key: &str, word: &str| {
        document[key].as_array().is_some_and(|all| all.contains(&word.into()))
    };
    let has_s256 = lists("code_challenge_methods_supported", "S256");
    if !has_s256 {
        findings.problem("no_pkce_s256", format!("{shown} does not offer PKCE with S256"));
    }
    if lists("code_challenge_methods_supported", "plain") {
        findings.warn("plain_pkce", format!("{shown} also takes PKCE with no hash"));
    }
    for grant in
        ["implicit", "password"].iter().filter(|grant| lists("grant_types_supported", grant))
    {
        findings.warn(
            "retired_grant",
            format!("{shown} offers the {grant} grant, which OAuth 2.1 drops"),
        );
    }
    for key in ["authorization_endpoint", "token_endpoint"] {
        let is_plain = |url: &str| url.to_lowercase().starts_with("http:");
        if document[key].as_str().is_some_and(is_plain) && !is_plain(issuer) {
            findings.problem("endpoint_without_tls", format!("the {key} of {shown} is plain HTTP"));
        }
    }
    Some(has_s256)
}

/// The first document that has this key, and its URL; or why the first place had none.
fn first_of(
    mut urls: Vec<String>,
    key: &str,
    network: &Network,
    context: &mut Context,
) -> anyhow::Result<(String, Value)> {
    urls.dedup();
    let mut failure = None;
    for url in urls {
        match fetch(&url, key, network, context) {
            Ok(document) => return Ok((url, document)),
            Err(why) => failure = failure.or(Some(why.context(brief(&url)))),
        }
    }
    Err(failure.context("there is no address")?)
}

fn fetch(url: &str, key: &str, network: &Network, context: &mut Context) -> anyhow::Result<Value> {
    // Only the words are kept, since a fault in this address is no misuse of the command.
    let address = Address::new(url, &[], network).map_err(|why| anyhow::Error::msg(why.0))?;
    let Ok(server) = Server::new(&address, "metadata", "none", context) else {
        bail!("its address is not public and over TLS, and no --allow-network opens it");
    };
    let survey = server.survey(&Secrets::none(), context)?;
    let Fetched { status, body, .. } = wait_for(survey.get())?.map_err(explained)?;
    match serde_json::from_slice::<Value>(without_bom(&body)) {
        Ok(document) if status.is_success() && document[key].is_string() => Ok(document),
        _ => bail!("it answered {}, with no metadata", status.as_u16()),
    }
}

/// An origin, and a path with no final slash.
fn split(url: &str) -> anyhow::Result<(String, &str)> {
    let (endpoint, path) = Endpoint::parse(url).map_err(anyhow::Error::msg)?;
    Ok((endpoint.origin(), path))
}

fn named_in(challenge: &str) -> Option<String> {
    let parameter = Regex::new(r#"(?i)(?:^|[\s,])resource_metadata\s*=\s*"?([^"\s,]+)"#).ok()?;
    Some(parameter.captures(challenge)?[1].to_owned())
}

impl Metadata {
    pub fn text(&self) -> String {
        let one = |Issuer { issuer, pkce_s256 }: &Issuer| match pkce_s256 {
            Some(true) => format!("{issuer}, with PKCE S256"),
            Some(false) => format!("{issuer}, without PKCE S256"),
            None => format!("{issuer}, not read"),
        };
        let issuers = Vec::from_iter(self.authorization_servers.iter().map(one)).join("; ");
        format!("tokens for {} come from {issuers}", self.resource)
    }
}
