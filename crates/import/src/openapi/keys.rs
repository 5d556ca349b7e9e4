//! Parameters that are really the credential. An agent has no value for them, and must not choose one.

use std::collections::BTreeMap;

use serde_json::Value;

use super::document::{Document, Lenient};
use super::parameters::{self, is_any};
use super::routes::Route;
use super::scheme::Scheme;
use crate::manifest::KEY_HEADERS;

const NAMES: [&str; 12] = [
    "token",
    "key",
    "access-token",
    "oauth-token",
    "auth-token",
    "api-token",
    "api-key",
    "apikey",
    "x-auth-token",
    "x-access-token",
    "x-api-token",
    "private-token",
];

/// With fewer operations, a name that most of them have may be one for a page or an object.
const FEWEST: usize = 3;

pub struct Keys<'a> {
    document: &'a Document,
    /// Those that most operations have. The most frequent comes first.
    pub usual: Vec<&'a Value>,
}

impl<'a> Keys<'a> {
    pub fn of(document: &'a Document, routes: &[Route<'a>]) -> Self {
        let mut keys = Self { document, usual: Vec::new() };
        let mut by_name = BTreeMap::<String, Vec<&Value>>::new();
        for route in routes {
            for parameter in parameters::declared(document, route).unwrap_or_default() {
                let name = parameter["name"].text();
                if parameter["in"] != "path" && (is_any(name, &NAMES) || keys.has(parameter)) {
                    by_name.entry(name.to_lowercase()).or_default().push(parameter);
                }
            }
        }
        let mut usual = Vec::from_iter(by_name.into_values());
        usual.retain(|all| {
            2 * all.len() > routes.len() && (all.len() >= FEWEST || keys.has(all[0]))
        });
        usual.sort_by_key(|all| std::cmp::Reverse(all.len()));
        keys.usual = usual.into_iter().map(|all| all[all.len() / 2]).collect();
        keys
    }

    pub fn has(&self, parameter: &Value) -> bool {
        let (place, name) = (parameter["in"].text(), parameter["name"].text());
        let says_so = || parameter["description"].text().to_lowercase().starts_with("authenticat");
        match place {
            "path" | "body" => false,
            _ if self.usual.iter().any(|it| it["name"].text().eq_ignore_ascii_case(name)) => true,
            _ if Scheme::naming(self.document, parameter).is_some() => true,
            "header" => is_any(name, &KEY_HEADERS) || name != "key" && is_any(name, &NAMES),
            _ => is_any(name, &NAMES) && says_so(),
        }
    }
}
