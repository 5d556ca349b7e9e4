//! One security scheme: where in a request a secret goes.

use std::collections::BTreeSet;

use serde_json::Value;

use super::document::{Document, Lenient};

#[derive(PartialEq)]
pub enum Scheme {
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
    Cookie(String),
    Query(String),
}

const MOST: usize = 64;

impl Scheme {
    /// Those of the description, by name. Some put them where the other version of OpenAPI does.
    pub fn declared(document: &Document) -> impl Iterator<Item = (&str, &Value)> {
        let components = document.or_null(&document.root["components"]);
        let lists = [&components["securitySchemes"], &document.root["securityDefinitions"]];
        let all = lists.into_iter().flat_map(|list| document.or_null(list).entries());
        all.take(MOST).map(|(name, declared)| (name, document.or_null(declared)))
    }

    /// The name of the scheme that puts its key where this parameter goes.
    pub fn naming<'a>(document: &'a Document, parameter: &Value) -> Option<&'a str> {
        let place = parameter["in"].text().replace("formData", "query");
        let is_it =
            |it: &Value| Self::read(it).is_some_and(|it| it.goes(&place, parameter["name"].text()));
        Self::declared(document).find(|(_, declared)| is_it(declared)).map(|(name, _)| name)
    }

    pub fn read(declared: &Value) -> Option<Self> {
        let [kind, scheme, place] = ["type", "scheme", "in"]
            .map(|key| declared[key].text().to_lowercase().replace(['_', '-', ' '], ""));
        match (kind.as_str(), scheme.as_str()) {
            ("oauth2" | "oauth" | "openidconnect", _) => Some(Self::OAuth2 {
                is_for_machines: declared["flows"]["clientCredentials"].is_object()
                    || declared["flow"] == "application",
            }),
            ("apikey", _) => Self::key(&place, declared["name"].text().trim()),
            ("basic", _) | (_, "basic") => Some(Self::Basic),
            ("bearer", _) | (_, "bearer" | "jwt") => Some(Self::Bearer),
            // These answer a challenge.
            (_, "digest" | "negotiate" | "ntlm") => None,
            ("http" | "https", _) => Some(Self::Header("Authorization".into())),
            _ => None,
        }
    }

    pub fn key(place: &str, name: &str) -> Option<Self> {
        let fits = |c: char| c.is_ascii_alphanumeric() || "_-.".contains(c);
        match place {
            _ if !(1..=64).contains(&name.len()) || !name.chars().all(fits) => None,
            "header" => Some(Self::Header(name.to_owned())),
            "query" => Some(Self::Query(name.to_owned())),
            "cookie" => Some(Self::Cookie(name.to_owned())),
            _ => None,
        }
    }

    /// The place, and the name in it.
    pub fn slot(&self) -> (&str, &str) {
        match self {
            Self::Header(name) => ("header", name),
            Self::Query(name) => ("query", name),
            Self::Cookie(_) => ("header", "cookie"),
            _ => ("header", "authorization"),
        }
    }

    pub fn goes(&self, place: &str, name: &str) -> bool {
        match self {
            Self::Cookie(own) if place == "cookie" => own == name,
            _ => self.slot().0 == place && self.slot().1.eq_ignore_ascii_case(name),
        }
    }

    /// Lower is better. A query ends up in logs.
    pub fn rank(&self) -> u8 {
        match self {
            Self::Bearer | Self::OAuth2 { .. } | Self::Minted { .. } => 0,
            Self::Header(_) => 1,
            Self::Basic => 2,
            Self::Cookie(_) => 3,
            Self::Query(_) => 4,
        }
    }
}
