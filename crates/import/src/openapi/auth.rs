//! The credentials of a service. A description may say where a secret goes, but never which.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use anyhow::{Context as _, bail, ensure};
use serde_json::{Value, json};

use super::document::{Document, Lenient};
use super::keys::Keys;
use super::parameters::is_required;
use super::routes::Route;
use super::scheme::Scheme;
use crate::Credential;
use crate::convert::{Converted, brief, cannot, listed, writer};
use crate::{Misuse, Tell};

/// The credentials that go with every operation of the service.
#[derive(Default)]
pub struct Auth {
    /// No two go to the same place.
    schemes: Vec<Scheme>,
    /// What the description calls them, if they are its own.
    names: Option<Vec<String>>,
}

/// The names of schemes that are needed together.
type Way<'a> = Vec<&'a str>;

const CHOICES: &str = "bearer, basic, header:NAME, query:NAME, cookie:NAME or none";
const MOST_AT_ONCE: usize = 4;
const MOST_WAYS: usize = 16;

impl Auth {
    /// By default, the way that serves the most of the `picked` operations.
    pub(super) fn choose(
        document: &Document,
        picked: &[&Route],
        keys: &Keys,
        given: Option<&str>,
        tell: Tell,
    ) -> anyhow::Result<Self> {
        if let Some(given) = given {
            let unknown = format!("--auth takes a scheme of the description, or {CHOICES}");
            let way = given.split(',').map(str::trim).collect();
            let chosen = Self::described(document, &way).or_else(|| Self::spelled(given));
            return chosen.ok_or_else(|| Misuse(unknown).into());
        }
        let demanded = Vec::from_iter(picked.iter().map(|route| ways(document, route)));
        let mut seen = BTreeSet::new();
        let distinct = demanded.iter().flatten().filter(|way| !way.is_empty() && seen.insert(*way));
        let mut all = Vec::from_iter(distinct.take(MOST_WAYS).cloned());
        if all.is_empty() {
            all.extend(Scheme::declared(document).map(|(name, _)| vec![name]));
        }
        // Of equals the first wins, since descriptions list such things as `Sudo` headers last.
        let rank = |auth: &Self| {
            let served = demanded.iter().filter(|ways| auth.missing(ways).is_none()).count();
            (Reverse(served), auth.schemes.iter().map(Scheme::rank).max())
        };
        let mut auth =
            match all.iter().filter_map(|way| Self::described(document, way)).min_by_key(rank) {
                Some(auth) => auth,
                None if all.is_empty() => Self::default(),
                None => bail!(
                    "no security scheme of the description can be used; give --auth with {CHOICES}"
                ),
            };
        auth.add_usual(document, keys);
        if auth.schemes.is_empty() {
            tell("The description names no credential, so none is sent; --auth adds one.");
        }
        Ok(auth)
    }

    /// Adds what most operations take as a parameter, unless another credential can stand in for it.
    fn add_usual(&mut self, document: &Document, keys: &Keys) {
        let had_none = self.schemes.is_empty();
        for key in keys.usual.iter().take(MOST_AT_ONCE) {
            let name = Scheme::naming(document, key);
            if self.schemes.is_empty() || is_required(key) && (had_none || name.is_some()) {
                Scheme::key(key["in"].text(), key["name"].text())
                    .into_iter()
                    .for_each(|it| self.add(it));
                self.names.iter_mut().for_each(|names| names.extend(name.map(String::from)));
            }
        }
    }

    fn add(&mut self, scheme: Scheme) {
        let (place, name) = scheme.slot();
        if !self.supplies(place, name) {
            self.schemes.push(scheme);
        }
    }

    /// Has the daemon mint the tokens of an OAuth 2 scheme, with the scopes that `picked` demand.
    /// The description's own token URL is not used: it must not name a second host for a secret.
    pub(super) fn mint_at(
        mut self,
        token_url: Option<&str>,
        document: &Document,
        picked: &[&Route],
        tell: Tell,
    ) -> anyhow::Result<Self> {
        let found = self.schemes.iter_mut().find(|scheme| matches!(scheme, Scheme::OAuth2 { .. }));
        let (Some(scheme), Some(token_url)) = (found, token_url) else {
            ensure!(
                token_url.is_none(),
                Misuse("--token-url is for an OAuth 2 scheme; choose one with --auth".into())
            );
            if self.schemes.iter().any(|scheme| matches!(scheme, Scheme::OAuth2 { .. })) {
                tell("This API uses OAuth 2. With --token-url, the daemon would mint its tokens.");
            }
            return Ok(self);
        };
        let demanded = self.names.iter().flatten().flat_map(|name| {
            let own =
                move |route: &&_| demands(document, route).iter().find_map(|way| way.get(name));
            picked.iter().filter_map(own)
        });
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
                Scheme::Cookie(name) => {
                    let token = secret("token", &format!("It is sent as the cookie {name}."))?;
                    writer::line(&["headers", "Cookie"], &json!(format!("{name}={token}")))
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
    pub(super) fn supplies(&self, place: &str, name: &str) -> bool {
        self.schemes.iter().any(|scheme| scheme.goes(place, name))
    }

    /// For a parameter that is a credential. APIs that list one beside their scheme take either.
    pub(super) fn stands_in_for(&self, document: &Document, parameter: &Value) -> Converted<()> {
        let is_another = self.names.is_some() && Scheme::naming(document, parameter).is_some();
        let place = parameter["in"].text().replace("formData", "query");
        if self.supplies(&place, parameter["name"].text())
            || !is_another && !self.schemes.is_empty()
        {
            return Ok(());
        }
        cannot("it is another credential; see --auth")
    }

    pub(super) fn check_suffices(&self, document: &Document, route: &Route) -> Converted<()> {
        self.missing(&ways(document, route)).map_or(Ok(()), |name| {
            cannot(format!("it needs another credential, {}; see --auth", brief(name)))
        })
    }

    /// A scheme that it lacks, if it serves none of these.
    fn missing<'a>(&self, ways: &[Way<'a>]) -> Option<&'a str> {
        let held = self.names.as_ref()?;
        let lacking =
            |way: &Way<'a>| way.iter().copied().find(|name| !held.iter().any(|it| it == name));
        ways.iter().map(lacking).collect::<Option<Vec<_>>>()?.first().copied()
    }

    fn described(document: &Document, way: &Way) -> Option<Self> {
        let names = Some(way.iter().map(|name| name.to_string()).collect());
        let mut auth = Self { schemes: Vec::new(), names };
        for name in way {
            auth.add(Scheme::read(Scheme::declared(document).find(|(own, _)| own == name)?.1)?);
        }
        (way.len() <= MOST_AT_ONCE).then_some(auth)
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

fn demands<'a>(document: &'a Document, route: &Route<'a>) -> &'a [Value] {
    let demanded = route.operation.get("security").or(document.root.get("security"));
    demanded.map_or(&[], listed)
}

/// The ways to authenticate an operation. A name that is declared in no letter case demands nothing.
fn ways<'a>(document: &'a Document, route: &Route<'a>) -> Vec<Way<'a>> {
    let declared = |name: &str| {
        let names = || Scheme::declared(document).map(|(own, _)| own);
        names()
            .find(|own| *own == name)
            .or_else(|| names().find(|own| own.eq_ignore_ascii_case(name)))
    };
    let way = |way: &'a Value| {
        let names = way.entries().map(|(name, _)| name).chain(way.as_str());
        // One more than can be used, so that too many stay too many.
        names.take(MOST_AT_ONCE + 1).filter_map(declared).collect()
    };
    demands(document, route).iter().take(MOST_WAYS).map(way).collect()
}
