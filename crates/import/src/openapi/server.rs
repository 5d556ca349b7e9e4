//! Where the API is.

use anyhow::{anyhow, ensure};
use serde_json::Value;

use super::document::{Document, Lenient};
use super::routes::Route;
use crate::convert::{Converted, brief, cannot};
use crate::manifest::Endpoint;

/// The service's URL: the operator's if one was `given`, and otherwise the description's.
pub fn url(document: &Document, given: Option<&str>) -> anyhow::Result<String> {
    let described = described(document);
    let url = match given.map(str::trim) {
        Some(given) if has_path(given) => given.to_owned(),
        Some(given) => format!("{given}{}", path_of(&described)),
        None => described,
    };
    let unusable = |why: &str| {
        let whose = if given.is_some() { "the address" } else { "the description's address" };
        anyhow!("{whose} cannot be used: {why}; give the whole of it with --url")
    };
    Endpoint::parse(&url).map_err(unusable)?;
    let is_plain = |c: char| c.is_ascii_graphic() && !"{}".contains(c);
    ensure!(url.chars().all(is_plain), unusable("it has a brace, a space or a strange character"));
    Ok(url.trim_end_matches('/').to_owned())
}

/// An operation with a server of its own would take the service's secret there, or not work.
pub fn check_is_usual(document: &Document, route: &Route) -> Converted<()> {
    let usual = &document.root["servers"][0]["url"];
    let mut lists = [route.operation, route.item].into_iter().map(|at| at["servers"].items());
    match lists.find(|servers| !servers.is_empty()) {
        Some(own) if own.iter().all(|server| server["url"] != *usual) => {
            cannot(format!("it has a server of its own, {}", brief(own[0]["url"].text())))
        }
        _ => Ok(()),
    }
}

/// It may be a path alone, or empty.
fn described(document: &Document) -> String {
    let root = &document.root;
    if !document.is_swagger {
        return with_defaults(&root["servers"][0]);
    }
    let scheme = if root["schemes"].items() == ["http"] { "http" } else { "https" };
    match root["host"].text() {
        "" => root["basePath"].text().to_owned(),
        host => format!("{scheme}://{host}{}", path_of(root["basePath"].text())),
    }
}

/// A variable with no default keeps its brace, and so is refused.
fn with_defaults(server: &Value) -> String {
    let url = brief(server["url"].text());
    let mut pieces = url.split('{');
    let start = pieces.next().unwrap_or_default().to_owned();
    let filled = |piece: &str| {
        let (name, rest) = piece.split_once('}')?;
        let default = server["variables"][name].get("default")?;
        Some(default.as_str().map_or_else(|| brief(&default.to_string()), brief) + rest)
    };
    pieces.fold(start, |url, piece| url + &filled(piece).unwrap_or_else(|| format!("{{{piece}")))
}

fn has_path(url: &str) -> bool {
    url.split_once("://").is_none_or(|(_, rest)| rest.contains('/'))
}

/// It is empty or begins with a slash, so that it cannot continue the host that it is added to.
fn path_of(url: &str) -> String {
    let path = match url.split_once("://").map(|(_, rest)| rest).or(url.strip_prefix("//")) {
        Some(rest) => rest.split_once('/').map_or("", |(_, path)| path),
        None => url.trim_start_matches('/'),
    };
    if path.is_empty() { String::new() } else { format!("/{path}") }
}
