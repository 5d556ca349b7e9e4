//! The operations that a description has, their names, and which of them the operator picked.

use std::collections::HashMap;
use std::fmt;

use anyhow::{bail, ensure};
use heck::ToSnakeCase;
use serde::Serialize;
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::document::{Document, Lenient};
use crate::convert::{Inexpressible, brief};
use crate::model::closest;
use crate::{Misuse, Tell};

/// One method on one path. What is shown of it is safe to print.
#[derive(Serialize)]
pub struct Route<'a> {
    pub id: String,
    pub method: String,
    #[serde(rename = "path")]
    shown_path: String,
    pub tags: Vec<String>,
    pub summary: String,
    #[serde(skip)]
    pub path: &'a str,
    /// What the methods of its path share.
    #[serde(skip)]
    pub item: &'a Value,
    #[serde(skip)]
    pub operation: &'a Value,
    /// Another route's id gives the same name.
    #[serde(skip)]
    is_ambiguous: bool,
}

#[derive(clap::Args)]
#[group(requires = "source")]
pub struct Pick {
    /// Import the operation with this id. Repeat for more
    #[arg(long, value_delimiter = ',')]
    id: Vec<String>,
    /// Import the operations with this tag. Repeat for more
    #[arg(long)]
    tag: Vec<String>,
    /// Import only operations with this method. Repeat for more
    #[arg(long, value_delimiter = ',', value_parser = METHODS, ignore_case = true)]
    method: Vec<String>,
    /// Import every operation, or every tool
    #[arg(long, conflicts_with_all = ["id", "tag"])]
    pub all: bool,
}

/// Not TRACE, whose answer is the request, credential and all.
const METHODS: [&str; 7] = ["get", "head", "options", "post", "put", "patch", "delete"];
const MOST_ROUTES: usize = 50_000;
const MOST_PARAMETERS: usize = 300_000;
const MOST_TAGS: usize = 16;
const LONGEST_NAME: usize = 64;

pub fn all<'a>(document: &'a Document, tell: Tell) -> anyhow::Result<Vec<Route<'a>>> {
    let (mut routes, paths) = (Vec::new(), document.follow(&document.root["paths"])?);
    for (path, item) in paths.entries().filter(|(key, _)| !key.starts_with("x-")) {
        let skipped = |what: &str, why: &dyn fmt::Display| {
            tell(&format!("Skipped {what}{}: {why}", brief(path)))
        };
        let Ok(item) = document.follow(item).inspect_err(|why| skipped("", why)) else { continue };
        if item.get("trace").is_some() {
            skipped("TRACE ", &"its answer would repeat the credential");
        }
        let route = |method: &str| {
            let tell = |why: &Inexpressible| skipped(&format!("{} ", method.to_uppercase()), why);
            let operation = document.follow(item.get(method)?).inspect_err(tell).ok()?;
            Some(Route::new(method, path, item, operation))
        };
        routes.extend(METHODS.into_iter().filter_map(route));
        ensure!(routes.len() <= MOST_ROUTES, "the description has over {MOST_ROUTES} operations");
    }
    let holders = routes.iter().flat_map(|route| [route.item, route.operation]);
    let parameters: usize =
        holders.map(|it| document.or_null(&it["parameters"]).items().len()).sum();
    ensure!(parameters <= MOST_PARAMETERS, "the description has over {MOST_PARAMETERS} parameters");
    ensure!(!routes.is_empty(), "the description has no operations");

    // Over the whole description, so that a name does not depend on what else is picked.
    let mut counts = HashMap::<String, usize>::new();
    routes.iter().for_each(|route| *counts.entry(route.stem()).or_default() += 1);
    routes.iter_mut().for_each(|route| route.is_ambiguous = counts[&route.stem()] > 1);
    Ok(routes)
}

impl<'a> Route<'a> {
    /// Such as `GET /pets/{id}`.
    pub fn request(&self) -> String {
        format!("{} {}", self.method, self.shown_path)
    }

    /// Such as `shop_read_list_pets`. One that is too long or not unique ends in a digest.
    pub fn name(&self, service: &str) -> String {
        let mut name = format!("{service}_{}", self.stem());
        if self.is_ambiguous || name.len() > LONGEST_NAME {
            let digest = Sha256::digest(format!("{} {}", self.method, self.path));
            name.truncate(LONGEST_NAME - 9);
            name += &format!("_{}", const_hex::encode(&digest[..4]));
        }
        name
    }

    fn new(method: &str, path: &'a str, item: &'a Value, operation: &'a Value) -> Self {
        let text = |key: &str| Some(brief(operation[key].text())).filter(|text| !text.is_empty());
        let (shown_path, tags) = (brief(path), operation["tags"].items().iter().take(MOST_TAGS));
        Self {
            id: text("operationId")
                .unwrap_or_else(|| format!("{method} {shown_path}").to_snake_case()),
            method: method.to_uppercase(),
            tags: tags.map(|tag| brief(tag.text())).collect(),
            summary: text("summary").or_else(|| text("description")).unwrap_or_default(),
            shown_path,
            path,
            item,
            operation,
            is_ambiguous: false,
        }
    }

    /// The method decides the first word, so no id can bring a write under a grant for reads.
    fn stem(&self) -> String {
        let kind = match self.method.as_str() {
            "GET" | "HEAD" | "OPTIONS" => "read",
            "DELETE" => "delete",
            _ => "write",
        };
        let words = |text: &str| text.replace(|c: char| !c.is_ascii(), "_").to_snake_case();
        // An id in another script leaves no words.
        let of_id = Some(words(&self.id)).filter(|words| !words.is_empty());
        format!("{kind}_{}", of_id.unwrap_or_else(|| words(&self.request())))
    }
}

impl fmt::Display for Route<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.id, self.request())
    }
}

impl Pick {
    pub fn is_empty(&self) -> bool {
        !self.all && self.id.is_empty() && self.tag.is_empty() && self.method.is_empty()
    }

    /// Ids and tags add up, and methods narrow the result.
    pub fn among<'a>(&self, routes: &'a [Route<'a>]) -> anyhow::Result<Vec<&'a Route<'a>>> {
        require_known("id", &self.id, routes.iter().map(|route| &route.id))?;
        require_known("tag", &self.tag, routes.iter().flat_map(|route| &route.tags))?;
        let is_named = |route: &&Route| {
            self.id.is_empty() && self.tag.is_empty()
                || self.id.contains(&route.id)
                || route.tags.iter().any(|tag| self.tag.contains(tag))
        };
        let has_method = |route: &&Route| {
            self.method.is_empty()
                || self.method.iter().any(|m| m.eq_ignore_ascii_case(&route.method))
        };
        let picked: Vec<_> = routes.iter().filter(is_named).filter(has_method).collect();
        ensure!(!picked.is_empty(), Misuse("no operation that you picked has that method".into()));
        Ok(picked)
    }
}

fn require_known<'a>(
    kind: &str,
    wanted: &[String],
    known: impl Iterator<Item = &'a String> + Clone,
) -> anyhow::Result<()> {
    if let Some(unknown) = wanted.iter().find(|word| known.clone().all(|known| known != *word)) {
        let advice = match closest(unknown, known.map(String::as_str)) {
            Some(near) => format!("did you mean `{near}`?"),
            None => "with nothing picked, they are listed".to_owned(),
        };
        bail!(Misuse(format!("no operation has the {kind} `{unknown}`; {advice}")));
    }
    Ok(())
}
