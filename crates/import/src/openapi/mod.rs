//! An OpenAPI description. It is a stranger's file, and is trusted as little.

mod auth;
mod body;
mod bundle;
mod document;
mod input;
mod keys;
mod media;
mod operation;
mod parameters;
pub mod routes;
mod scheme;
mod server;
mod target;
mod text;

use std::collections::BTreeSet;

use anyhow::ensure;
use serde_json::{Value, json};

pub use auth::Auth;
pub use document::Document;

use crate::convert::{Converter, brief, writer};
use crate::manifest::{Loaded, Severity};
use crate::sys::Layout;
use crate::{Credential, Tell};
use keys::Keys;
use routes::{Pick, Route};
use server::Server;

/// Beyond so many, notes are only in the file.
const MOST_TOLD: usize = 20;

/// What the operator has said. The description can decide none of it.
pub struct Choices<'a> {
    pub name: &'a str,
    pub url: Option<&'a str>,
    pub auth: Option<&'a str>,
    pub token_url: Option<&'a str>,
    pub returns: Value,
    pub pick: &'a Pick,
    /// Whole lines for the service's table.
    pub network: String,
}

pub struct Imported {
    pub manifest: String,
    /// The only secrets that it mentions.
    pub secrets: Vec<Credential>,
    /// How many operations were converted, and how many were picked.
    pub counts: (usize, usize),
}

/// What all the operations of one import share.
struct Shared<'a> {
    document: &'a Document,
    service: &'a str,
    server: Server,
    auth: Auth,
    keys: Keys<'a>,
    returns: Value,
}

/// One operation's part of the file, or why it has none.
struct Entry<'a> {
    route: &'a Route<'a>,
    table: Result<String, String>,
    notes: BTreeSet<String>,
}

pub fn convert(
    document: &Document,
    choices: Choices,
    layout: &Layout,
    tell: Tell,
) -> anyhow::Result<Imported> {
    let Choices { name, url, auth, token_url, returns, pick, network } = choices;
    let routes = routes::all(document, tell)?;
    let picked = pick.among(&routes)?;
    let (server, keys) = (Server::choose(document, &picked, url)?, Keys::of(document, &routes));
    let auth = Auth::choose(document, &picked, &keys, auth, tell)?
        .mint_at(token_url, document, &picked, tell)?;
    let (credentials, secrets) = auth.lines(name)?;
    // The description may have chosen the place, so the operator sees it before any grant.
    credentials.lines().for_each(|line| tell(&format!("Each request will have {line}")));
    for name in keys.usual.iter().map(|key| brief(key["name"].as_str().unwrap_or_default())) {
        tell(&format!("`{name}` is a credential, so it is no argument."));
    }
    let head = format!(
        "# Imported by `enigmagent connect --openapi`. After an edit, run `enigmagent reload`.\n\
             # The descriptions are the API author's words, and agents read them.\n\n\
             [services.{name}]\n{}{credentials}{}{}",
        writer::line(&["url"], &json!(server.url)),
        if secrets.is_empty() { "" } else { "private = true\n" },
        network
    );

    let shared = Shared { document, service: name, server, auth, keys, returns };
    let mut converter = Converter::new(&document.root, picked.len());
    let entry = |route| {
        let table = operation::table(route, &shared, &mut converter);
        Entry { route, table: table.map_err(|why| why.to_string()), notes: converter.finish() }
    };
    let mut entries: Vec<Entry> = picked.into_iter().map(entry).collect();
    skip_what_the_loader_refuses(&head, &mut entries, layout);
    let usable = report(&entries, tell)?;
    let manifest = head + &entries.iter().map(Entry::text).collect::<String>();
    Ok(Imported { manifest, secrets, counts: (usable, entries.len()) })
}

impl Entry<'_> {
    fn text(&self) -> String {
        let lines = match &self.table {
            Ok(table) => {
                self.notes.iter().map(|note| writer::comment(note)).collect::<String>() + table
            }
            Err(why) => writer::comment(&format!("Skipped {}: {why}", self.route)),
        };
        format!("\n{lines}")
    }
}

/// The loader has the last word on what a manifest may say, so its rules are not repeated here.
fn skip_what_the_loader_refuses(head: &str, entries: &mut [Entry], layout: &Layout) {
    let (mut text, mut lines) = (head.to_owned(), head.lines().count());
    let mut first_lines = Vec::new();
    for part in entries.iter().map(Entry::text) {
        first_lines.push(lines + 1);
        lines += part.lines().count();
        text += &part;
    }
    let problems = Loaded::from_text(&text, layout).problems;
    for problem in problems.iter().filter(|problem| problem.severity != Severity::Warning) {
        let begun = first_lines.partition_point(|first| Some(*first) <= problem.at.line);
        if let Some(entry) = entries[..begun].last_mut().filter(|entry| entry.table.is_ok()) {
            entry.table = Err(brief(&problem.message));
        }
    }
}

/// Returns how many can be used.
fn report(entries: &[Entry], tell: Tell) -> anyhow::Result<usize> {
    let mut noted = Vec::new();
    for Entry { route, table, notes } in entries {
        match table {
            Ok(_) => noted.extend(notes.iter().map(|note| (&route.id, note))),
            Err(why) => tell(&format!("Skipped {route}: {why}")),
        }
    }
    noted.iter().take(MOST_TOLD).for_each(|(id, note)| tell(&format!("In {id}, {note}")));
    if noted.len() > MOST_TOLD {
        tell(&format!("The file has {} more such notes, as comments.", noted.len() - MOST_TOLD));
    }
    let usable = entries.iter().filter(|entry| entry.table.is_ok()).count();
    ensure!(usable > 0, "none of the operations that you picked can be imported");
    Ok(usable)
}
