//! Where the API is.

use std::collections::HashMap;

use anyhow::{anyhow, ensure};
use serde_json::Value;

use super::document::{Document, Lenient};
use super::routes::Route;
use crate::convert::{Converted, brief, cannot, listed, within};
use crate::manifest::Endpoint;

const MOST_SERVERS: usize = 16;

pub struct Server {
    /// The service's: the operator's if one was given, and otherwise the description's.
    pub url: String,
    /// What that is in the description's words.
    described: Address,
}

#[derive(Clone, Default, PartialEq, Eq, Hash)]
struct Address {
    /// Empty if the description gives only a path.
    origin: String,
    /// It is empty or begins with a slash, so that it cannot continue the host that it is added to.
    path: String,
}

impl Server {
    /// The one that most of the `picked` operations are on.
    pub fn choose(
        document: &Document,
        picked: &[&Route],
        given: Option<&str>,
    ) -> anyhow::Result<Self> {
        let all = Vec::from_iter(picked.iter().map(|route| addresses(document, route)));
        let mut counts = HashMap::<&Address, usize>::new();
        all.iter().flatten().for_each(|address| *counts.entry(address).or_default() += 1);
        let usual = all.iter().flatten().rev().max_by_key(|it| counts[it]);
        let mut described = usual.cloned().unwrap_or_default();
        let given = given.map(str::trim);
        if given.is_none_or(|given| !has_path(given)) {
            let others = Vec::from_iter(all.iter().filter(|own| !own.contains(&described)));
            others.iter().for_each(|own| described.widen_to(own));
        }

        let url = match given {
            Some(given) if has_path(given) => given.to_owned(),
            Some(given) => format!("{given}{}", described.path),
            None => format!("{}{}", described.origin, described.path),
        };
        let unusable = |why: &str| {
            let whose = if given.is_some() { "the address" } else { "the description's address" };
            anyhow!("{whose} cannot be used: {why}; give the whole of it with --url")
        };
        Endpoint::parse(&url).map_err(unusable)?;
        let is_plain = |c: char| c.is_ascii_graphic() && !"{}".contains(c);
        ensure!(
            url.chars().all(is_plain),
            unusable("it has a brace, a space or a strange character")
        );
        Ok(Self { url: url.trim_end_matches('/').to_owned(), described })
    }

    /// What goes before an operation's path. One on another host would take the secret there, or not work.
    pub fn prefix(&self, document: &Document, route: &Route) -> Converted<String> {
        let own = addresses(document, route);
        match own
            .iter()
            .filter_map(|it| self.described.rest_of(it))
            .find(|rest| !rest.contains(['{', '?', '#']))
        {
            _ if own.contains(&self.described) => Ok(String::new()),
            Some(rest) => Ok(rest.to_owned()),
            None => cannot(format!("it has a server of its own, {}{}", own[0].origin, own[0].path)),
        }
    }
}

impl Address {
    /// The scheme is always HTTPS: a secret goes in no other way, whatever a description says.
    fn of(url: &str) -> Self {
        let url = brief(url);
        let is_host = |first: &str| first.contains('.') && first.starts_with(char::is_alphanumeric);
        let rest = (url.split_once("://").map(|(_, rest)| rest).or(url.strip_prefix("//"))).or(url
            .split('/')
            .next()
            .is_some_and(is_host)
            .then_some(&url));
        let (host, path) =
            rest.map_or(("", &*url), |rest| rest.split_once('/').unwrap_or((rest, "")));
        let led = |lead, text: &str| {
            if text.is_empty() { String::new() } else { format!("{lead}{text}") }
        };
        let path = Vec::from_iter(path.split('/').filter(|it| !["", "."].contains(it))).join("/");
        Self { origin: led("https://", &host.to_lowercase()), path: led("/", &path) }
    }

    fn rest_of<'o>(&self, other: &'o Self) -> Option<&'o str> {
        let rest =
            other.path.strip_prefix(&self.path).filter(|it| it.is_empty() || it.starts_with('/'));
        rest.filter(|_| other.origin == self.origin || other.origin.is_empty())
    }

    /// Shortens the path until one of these lies beneath it, if one is on the same host.
    fn widen_to(&mut self, others: &[Self]) {
        let mut wider = self.clone();
        while !others.iter().any(|other| wider.rest_of(other).is_some()) {
            let Some(end) = wider.path.rfind('/') else { return };
            wider.path.truncate(end);
        }
        *self = wider;
    }
}

/// There is at least one.
fn addresses(document: &Document, route: &Route) -> Vec<Address> {
    let root = &document.root;
    let mut lists =
        [route.operation, route.item, root].into_iter().filter_map(|at| at.get("servers"));
    if let Some(servers) = lists.find(|it| !it.is_null() && !listed(it).is_empty()) {
        let mut urls = Vec::from_iter(listed(servers).iter().take(MOST_SERVERS).map(with_defaults));
        urls.sort_by_key(|url| url.starts_with("http://"));
        return urls.iter().map(|url| Address::of(url)).collect();
    }
    let host = root["host"].text().rsplit("://").next().unwrap_or_default();
    vec![Address::of(&format!("//{host}/{}", root["basePath"].text()))]
}

/// A variable with no value keeps its brace, and so is refused.
fn with_defaults(server: &Value) -> String {
    let url = brief(server.get("url").unwrap_or(server).text());
    let mut pieces = url.splitn(9, '{');
    let start = pieces.next().unwrap_or_default().to_owned();
    let filled = |piece: &str| {
        let (name, rest) = piece.split_once('}')?;
        let variable = &server["variables"][name];
        match variable.get("default").or(variable["enum"].get(0))? {
            Value::String(text) => Some(within(text, 100) + rest),
            Value::Number(number) => Some(format!("{number}{rest}")),
            _ => None,
        }
    };
    pieces.fold(start, |url, piece| url + &filled(piece).unwrap_or_else(|| format!("{{{piece}")))
}

fn has_path(url: &str) -> bool {
    url.split_once("://").is_none_or(|(_, rest)| rest.contains('/'))
}
