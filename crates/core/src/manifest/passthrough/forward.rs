//! Which of an SDK's headers and query names go on to the API.

use std::sync::LazyLock;

use heck::ToSnakeCase;
use http::{HeaderName, Method};
use serde::Deserialize;

use crate::manifest::headers;
use crate::manifest::node::{Node, Table};

static KNOWN: LazyLock<Known> = LazyLock::new(|| {
    toml::from_str(include_str!("../../../../../config/headers.toml"))
        .expect("every passthrough test reads it")
});

/// Where SDKs put their key, and so where an agent's token arrives.
pub const KEY_HEADERS: [&str; 4] = ["authorization", "x-api-key", "api-key", "x-goog-api-key"];

/// With one of these, the API would act on another method or path than the one that was checked.
pub const OVERRIDE_HEADERS: [&str; 5] = [
    "x-http-method-override",
    "x-http-method",
    "x-method-override",
    "x-original-url",
    "x-rewrite-url",
];

/// A header or a query parameter carries a credential if a word of its name ends in one of these.
const CREDENTIALS: [&str; 9] =
    ["auth", "authorization", "cookie", "key", "passwd", "password", "secret", "session", "token"];
/// The same for a signed URL. To read by one is to read a stranger's file, as any path can.
const SIGNATURES: [&str; 4] = ["credential", "jwt", "sig", "signature"];
const PAGING: [&str; 3] = ["continuation", "next", "page"];
/// A shorter value is no API's key.
pub const SHORTEST_KEY: usize = 16;

#[derive(Clone, Default)]
pub struct Forward {
    headers: Names,
    dropped: Names,
    query: Vec<String>,
}

/// What becomes of one of an SDK's headers.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Treatment {
    Forwarded,
    /// It never goes on.
    Withheld,
    /// It changes nothing, so it need not go on.
    Harmless,
    /// It is unknown, and named like a credential.
    Credential,
    Unknown,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Known {
    routine: Names,
    forwarded: Names,
    withheld: Names,
    harmless: Names,
}

/// In lower case. A final `*` stands for any characters.
#[derive(Clone, Default, Deserialize)]
#[serde(from = "Vec<String>")]
struct Names {
    whole: foldhash::HashSet<String>,
    starts: Vec<String>,
}

/// Whether it only describes a request, as a version does, and so tells no two operations apart.
pub fn is_routine(name: &HeaderName) -> bool {
    KNOWN.routine.has(name.as_str())
}

impl Forward {
    pub(in crate::manifest) fn read(table: &Table) -> Self {
        let name = |node: &Node| headers::name(node.text()?, node).map(|name| name.to_string());
        Self {
            headers: table.each("forward_headers", forwarded).into(),
            dropped: table.each("drop_headers", name).into(),
            query: table.each("forward_query", |node| Some(node.text()?.trim().to_owned())),
        }
    }

    pub(in crate::manifest) fn extend(&mut self, more: Self) {
        self.headers.extend(more.headers);
        self.dropped.extend(more.dropped);
        self.query.extend(more.query);
    }

    /// The operator's word comes first, but only a name that is written out forwards a credential.
    pub fn treatment(&self, name: &HeaderName) -> Treatment {
        let name = name.as_str();
        if self.headers.whole.contains(name) {
            Treatment::Forwarded
        } else if self.dropped.has(name) || KNOWN.withheld.has(name) {
            Treatment::Withheld
        } else if self.headers.has(name) || KNOWN.routine.has(name) || KNOWN.forwarded.has(name) {
            Treatment::Forwarded
        } else if KNOWN.harmless.has(name) {
            Treatment::Harmless
        } else if has_word(name, &CREDENTIALS) {
            Treatment::Credential
        } else {
            Treatment::Unknown
        }
    }

    /// Whether SDKs send it unasked, so that the operator's value may silently replace theirs.
    pub fn is_replaceable(&self, name: &HeaderName) -> bool {
        is_routine(name)
            || matches!(self.treatment(name), Treatment::Withheld | Treatment::Harmless)
    }

    /// `expand` covers `expand[0]` too.
    pub fn has_query(&self, key: &str) -> bool {
        let covers = |name: &String| {
            key.strip_prefix(name.as_str())
                .is_some_and(|rest| rest.is_empty() || rest.starts_with('['))
        };
        self.query.iter().any(covers)
    }

    /// Whether a `*` lets the pair through. With a key of its own, a client would act in another
    /// account than the operator's.
    pub fn has_any_query(&self, key: &str, value: &[u8], method: &Method) -> bool {
        let is_credential = || {
            has_word(key, &CREDENTIALS) && !has_word(key, &PAGING)
                || has_word(key, &SIGNATURES) && !method.is_safe()
        };
        self.query.iter().any(|name| name == "*")
            && (value.len() < SHORTEST_KEY || !is_credential())
    }
}

impl Names {
    fn has(&self, name: &str) -> bool {
        self.whole.contains(name) || self.starts.iter().any(|start| name.starts_with(start))
    }

    fn extend(&mut self, more: Self) {
        self.whole.extend(more.whole);
        self.starts.extend(more.starts);
    }
}

impl From<Vec<String>> for Names {
    fn from(listed: Vec<String>) -> Self {
        let starts = listed.iter().filter_map(|name| name.strip_suffix('*')).map(str::to_owned);
        Self { starts: starts.collect(), whole: listed.into_iter().collect() }
    }
}

fn has_word(name: &str, endings: &[&str]) -> bool {
    let words = name.to_snake_case();
    let mut words = words.split('_').map(|word| word.trim_end_matches(char::is_numeric));
    words.any(|word| endings.iter().any(|ending| word.ends_with(ending)))
}

fn forwarded(node: &Node) -> Option<String> {
    let name = headers::name(node.text()?, node)?;
    let why = match name.as_str() {
        name if KEY_HEADERS.contains(&name) => "it carries the agent's token",
        name if OVERRIDE_HEADERS.contains(&name) => "it would change the method or the path",
        "accept-encoding" => "the daemon must be able to read the answer",
        name if name.starts_with("sec-websocket-") => "the daemon makes the handshake itself",
        name => return Some(name.to_owned()),
    };
    node.fail(format!("`{name}` cannot be forwarded: {why}"), "remove it from the list")
}
