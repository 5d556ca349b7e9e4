//! Security schemes. A description may say where in a request a secret goes, but never which.

use std::collections::BTreeSet;

use anyhow::{Context as _, bail, ensure};
use serde_json::{Value, json};

use super::document::{Document, Lenient};
use super::routes::Route;
use crate::Credential;
use crate::convert::{Converted, brief, cannot, writer};
use crate::{Misuse, Tell};

/// The credentials that go with every operation of the service.
#[derive(Default)]
pub struct Auth {
    schemes: Vec<Scheme>,
    /// What the description calls them, if they are its own.
    names: Option<Vec<String>>,
}

enum Scheme {
    Bearer,
    /// Sent as a bearer token too, unless the operator says where to mint one.
    OAuth2 {
        is_for_machines: bool,
    },
    /// With the keys of its `auth` that are no secrets.
    Minted {
        is_for_machines: bool,
        token_url: String,
        scopes: BTreeSet<String>,
    },
    Header(String),
    Basic,
    Query(String),
}

const CHOICES: &str = "bearer, basic, header:NAME, query:NAME or none";
const MOST_AT_ONCE: usize = 4;

impl Auth {
    pub fn choose(
        document: &Document,
        picked: &[&Route],
        given: Option<&str>,
        tell: Tell,
    ) -> anyhow::Result<Self> {
        if let Some(given) = given {
            let unknown = format!("--auth takes a scheme of the description, or {CHOICES}");
            let chosen = Self::described(document, vec![given]).or_else(|| Self::spelled(given));
            return chosen.ok_or_else(|| Misuse(unknown).into());
        }
        let demanded =
            picked.iter().map(|route| demands(document, route)).find(|all| !all.is_empty());
        let ways: Vec<Vec<&str>> = match demanded {
            Some(all) => all.iter().map(names_in).filter(|names| !names.is_empty()).collect(),
            None => declared(document).entries().map(|(name, _)| vec![name]).collect(),
        };
        if ways.is_empty() {
            tell("The description names no credential, so none is sent; --auth adds one.");
            return Ok(Self::default());
        }
        let usable = ways.into_iter().filter_map(|names| Self::described(document, names));
        // Of equals the first wins, since descriptions list such things as `Sudo` headers last.
        let rank = |auth: &Self| auth.schemes.iter().map(Scheme::rank).max();
        match usable.min_by_key(rank) {
            Some(auth) => Ok(auth),
            None => bail!(
                "no security scheme of the description can be used; give --auth with {CHOICES}"
            ),
        }
    }

    /// Has the daemon mint the tokens of an OAuth 2 scheme, with the scopes that `picked` demand.
    /// The description's own token URL is not used: it must not name a second host for a secret.
    pub fn mint_at(
        mut self,
        token_url: Option<&str>,
        document: &Document,
        picked: &[&Route],
        tell: Tell,
    ) -> anyhow::Result<Self> {
        let found = (self.schemes.iter_mut().zip(self.names.iter().flatten()))
            .find(|(scheme, _)| matches!(scheme, Scheme::OAuth2 { .. }));
        let (Some((scheme, name)), Some(token_url)) = (found, token_url) else {
            ensure!(
                token_url.is_none(),
                Misuse("--token-url is for an OAuth 2 scheme; choose one with --auth".into())
            );
            if self.schemes.iter().any(|scheme| matches!(scheme, Scheme::OAuth2 { .. })) {
                tell("This API uses OAuth 2. With --token-url, the daemon would mint its tokens.");
            }
            return Ok(self);
        };
        let demanded = picked
            .iter()
            .filter_map(|route| demands(document, route).iter().find_map(|way| way.get(name)));
        let is_scope = |scope: &&str| {
            (1..=256).contains(&scope.len())
                && scope.bytes().all(|b| b.is_ascii_graphic() && !b"{}".contains(&b))
        };
        let scopes = demanded.flat_map(|scopes| scopes.items()).map(|scope| scope.text());
        *scheme = Scheme::Minted {
            is_for_machines: matches!(scheme, Scheme::OAuth2 { is_for_machines: true }),
            token_url: token_url.to_owned(),
            scopes: scopes.filter(is_scope).map(String::from).collect(),
        };
        Ok(self)
    }

    /// The lines for the service's table, and the secrets that they mention.
    pub fn lines(&self, service: &str) -> anyhow::Result<(String, Vec<Credential>)> {
        let (mut lines, mut secrets) = (String::new(), Vec::new());
        for (position, scheme) in self.schemes.iter().enumerate() {
            let mut secret = |kind: &str, help: &str| -> anyhow::Result<String> {
                let number =
                    if position == 0 { String::new() } else { format!("_{}", position + 1) };
                let name = format!("{service}_{kind}{number}").to_uppercase().replace('-', "_");
                secrets.push(Credential {
                    name: name.parse().context("--name makes no name for a secret")?,
                    prompt: format!("Value of {name}, or nothing to set it later"),
                    help: help.to_owned(),
                });
                Ok(format!("{{{{{name}}}}}"))
            };
            lines += &match scheme {
                Scheme::Minted { is_for_machines, token_url, scopes } => {
                    let help = "It is for OAuth 2.";
                    let mut auth = json!({
                        "type": "oauth2",
                        "token_url": token_url,
                        "client_id": secret("client_id", help)?,
                        "client_secret": secret("client_secret", help)?,
                        "scopes": scopes,
                    });
                    if !is_for_machines {
                        auth["refresh_token"] = secret("refresh_token", help)?.into();
                    }
                    writer::line(&["auth"], &auth)
                }
                Scheme::Bearer | Scheme::OAuth2 { .. } => {
                    let token = secret("token", "It is sent as a bearer token.")?;
                    writer::line(&["headers", "Authorization"], &json!(format!("Bearer {token}")))
                }
                Scheme::Header(name) => {
                    let help = format!(
                        "It is the whole {name} header, with any prefix that the API wants."
                    );
                    writer::line(&["headers", name], &json!(secret("token", &help)?))
                }
                Scheme::Query(name) => {
                    let help = format!("It is sent in the query, as {name}.");
                    writer::line(&["query", name], &json!(secret("token", &help)?))
                }
                Scheme::Basic => {
                    let help = "It is for basic authentication.";
                    let (username, password) =
                        (secret("username", help)?, secret("password", help)?);
                    writer::line(
                        &["auth"],
                        &json!({ "type": "basic", "username": username, "password": password }),
                    )
                }
            };
        }
        Ok((lines, secrets))
    }

    /// Whether a credential goes under this name, in the `header` or the `query`.
    pub fn supplies(&self, place: &str, name: &str) -> bool {
        self.schemes.iter().any(|scheme| match (scheme, place) {
            (Scheme::Header(own), "header") | (Scheme::Query(own), "query") => {
                own.eq_ignore_ascii_case(name)
            }
            _ => false,
        })
    }

    pub fn check_suffices(&self, document: &Document, route: &Route) -> Converted<()> {
        let (Some(held), ways) = (&self.names, demands(document, route)) else { return Ok(()) };
        let is_met =
            |way: &Value| way.entries().all(|(name, _)| held.iter().any(|own| own == name));
        if ways.is_empty() || ways.iter().any(is_met) {
            return Ok(());
        }
        let wanted = ways[0]
            .entries()
            .map(|(name, _)| name)
            .find(|name| !held.iter().any(|own| own == name));
        cannot(format!(
            "it needs another credential, {}; see --auth",
            brief(wanted.unwrap_or_default())
        ))
    }

    fn described(document: &Document, names: Vec<&str>) -> Option<Self> {
        let scheme =
            |name: &&str| Scheme::read(document.follow(declared(document).get(name)?).ok()?);
        let schemes = names.iter().map(scheme).collect::<Option<Vec<_>>>()?;
        let names = Some(names.into_iter().map(String::from).collect());
        (schemes.len() <= MOST_AT_ONCE).then_some(Self { schemes, names })
    }

    pub fn spelled(text: &str) -> Option<Self> {
        let schemes = match text.split_once(':').unwrap_or((text, "")) {
            ("none", "") => Vec::new(),
            ("bearer", "") => vec![Scheme::Bearer],
            ("basic", "") => vec![Scheme::Basic],
            (place, name) => vec![Scheme::key(place, name)?],
        };
        Some(Self { schemes, names: None })
    }
}

impl Scheme {
    fn read(declared: &Value) -> Option<Self> {
        let is = |kind| declared["scheme"].text().eq_ignore_ascii_case(kind);
        match declared["type"].text() {
            "oauth2" | "openIdConnect" => Some(Self::OAuth2 {
                is_for_machines: declared["flows"]["clientCredentials"].is_object()
                    || declared["flow"] == "application",
            }),
            "http" if is("bearer") => Some(Self::Bearer),
            "http" if is("basic") => Some(Self::Basic),
            "basic" => Some(Self::Basic),
            "apiKey" => Self::key(declared["in"].text(), declared["name"].text()),
            _ => None,
        }
    }

    fn key(place: &str, name: &str) -> Option<Self> {
        let fits = |c: char| c.is_ascii_alphanumeric() || "_-.".contains(c);
        match place {
            _ if !(1..=64).contains(&name.len()) || !name.chars().all(fits) => None,
            "header" => Some(Self::Header(name.to_owned())),
            "query" => Some(Self::Query(name.to_owned())),
            _ => None,
        }
    }

    /// Lower is better. A query ends up in logs.
    fn rank(&self) -> u8 {
        match self {
            Self::Bearer | Self::OAuth2 { .. } | Self::Minted { .. } => 0,
            Self::Header(_) => 1,
            Self::Basic => 2,
            Self::Query(_) => 3,
        }
    }
}

fn declared(document: &Document) -> &Value {
    let root = &document.root;
    if document.is_swagger {
        &root["securityDefinitions"]
    } else {
        &root["components"]["securitySchemes"]
    }
}

/// The ways to authenticate an operation. Each names the schemes that are needed together.
fn demands<'a>(document: &'a Document, route: &Route<'a>) -> &'a [Value] {
    route.operation.get("security").unwrap_or(&document.root["security"]).items()
}

/// One more than can be used, so that too many stay too many.
fn names_in(way: &Value) -> Vec<&str> {
    way.entries().map(|(name, _)| name).take(MOST_AT_ONCE + 1).collect()
}
