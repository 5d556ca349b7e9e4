//! `enigmagent connect --openapi`. The description is a stranger's file, and is trusted as little.

mod auth;
mod body;
mod document;
mod operation;
mod parameters;
mod routes;
mod server;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, bail, ensure};
use heck::ToSnakeCase;
use serde_json::{Value, json};

use super::convert::{Converter, writer};
use super::{Network, Plan};
use crate::cli::output::{Format, Misuse, counted, emit_json, emit_table, say};
use crate::manifest::{Loaded, Severity};
use crate::sys::Layout;
pub(super) use auth::Auth;
use document::Document;
use routes::{Pick, Route};

#[derive(clap::Args)]
#[group(requires = "source")]
#[command(next_help_heading = "Importing a description")]
pub struct Import {
    /// An OpenAPI 3 or Swagger 2 file, in JSON or YAML. With nothing picked, list its operations
    #[arg(long, value_name = "FILE", group = "source")]
    pub openapi: Option<PathBuf>,
    /// The service's name, which begins those of its operations and secrets [default: the file's or host's]
    #[arg(long, value_parser = service_name)]
    pub(super) name: Option<String>,
    /// Where the API is. With no path, the description's is added [default: the description's]
    #[arg(long)]
    url: Option<String>,
    /// One of the description's security schemes; or bearer, basic, header:NAME, query:NAME or none
    #[arg(long, value_name = "SCHEME")]
    pub(super) auth: Option<String>,
    /// Where the daemon mints the tokens of an OAuth 2 scheme [default: you store a token yourself]
    #[arg(long, value_name = "URL")]
    token_url: Option<String>,
    /// What agents get back: status, ok, body, or fields such as id,user.login [default: status, or a tool's result]
    #[arg(long, value_name = "WHAT", value_delimiter = ',')]
    returns: Vec<String>,
    #[command(flatten)]
    pub(super) pick: Pick,
}

/// What all the operations of one import share.
struct Shared<'a> {
    document: &'a Document,
    service: &'a str,
    auth: Auth,
    returns: Value,
}

/// One operation's part of the file, or why it has none.
struct Entry<'a> {
    route: &'a Route<'a>,
    table: Result<String, String>,
    notes: BTreeSet<String>,
}

pub fn list(file: &Path, format: Format) -> anyhow::Result<()> {
    let document = Document::read(file)?;
    let routes = routes::all(&document)?;
    if format.json {
        return emit_json(&routes);
    }
    let row = |route: &Route| [route.id.clone(), route.tags.join(","), route.request()];
    emit_table(["ID", "TAGS", "REQUEST"], routes.iter().map(row))?;
    say!("\nNothing was imported. Pick operations with --id, --tag, --method or --all.");
    Ok(())
}

impl Import {
    pub fn picks_nothing(&self) -> bool {
        self.pick.is_empty()
    }

    pub(super) fn plan(
        &self,
        file: &Path,
        network: &Network,
        layout: &Layout,
    ) -> anyhow::Result<Plan> {
        let name = self.name.clone().map_or_else(|| named_after(file), Ok)?;
        let document = Document::read(file)?;
        let routes = routes::all(&document)?;
        let picked = self.pick.among(&routes)?;
        let url = server::url(&document, self.url.as_deref())?;
        let auth = Auth::choose(&document, &picked, self.auth.as_deref())?.mint_at(
            self.token_url.as_deref(),
            &document,
            &picked,
        )?;
        let (credentials, secrets) = auth.lines(&name)?;
        // The description may have chosen the place, so the operator sees it before any grant.
        credentials.lines().for_each(|line| say!("Each request will have {line}"));
        let head = format!(
            "# Imported by `enigmagent connect --openapi`. After an edit, run `enigmagent reload`.\n\
             # The descriptions are the API author's words, and agents read them.\n\n\
             [services.{name}]\n{}{credentials}{}",
            writer::line(&["url"], &json!(url)),
            network.lines()
        );

        let returns = self.returns().unwrap_or(json!("status"));
        let shared = Shared { document: &document, service: &name, auth, returns };
        let mut converter = Converter::new(&document.root);
        let entry = |route| {
            let table = operation::table(route, &shared, &mut converter);
            Entry { route, table: table.map_err(|why| why.to_string()), notes: converter.finish() }
        };
        let mut entries: Vec<Entry> = picked.into_iter().map(entry).collect();
        skip_what_the_loader_refuses(&head, &mut entries, layout);
        report(&entries)?;
        Ok(Plan {
            manifest: head + &entries.iter().map(Entry::text).collect::<String>(),
            name,
            secrets,
            secrets_can_wait: true,
            has_foreign_url: self.url.is_none(),
            probe: None,
        })
    }

    pub(super) fn returns(&self) -> Option<Value> {
        match &self.returns[..] {
            [] => None,
            [word] if ["status", "ok", "body"].contains(&word.as_str()) => Some(json!(word)),
            fields => Some(json!(fields)),
        }
    }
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
            entry.table = Err(super::convert::brief(&problem.message));
        }
    }
}

fn report(entries: &[Entry]) -> anyhow::Result<()> {
    for Entry { route, table, notes } in entries {
        match table {
            Ok(_) => notes.iter().for_each(|note| say!("In {}, {note}", route.id)),
            Err(why) => say!("Skipped {route}: {why}"),
        }
    }
    let usable = entries.iter().filter(|entry| entry.table.is_ok()).count();
    ensure!(usable > 0, "none of the operations that you picked can be imported");
    say!("Converted {usable} of {}.", counted(entries.len(), "operation"));
    Ok(())
}

/// Never after the description's title, or the description would choose which secret it gets.
fn named_after(file: &Path) -> anyhow::Result<String> {
    let stem = file.file_stem().unwrap_or_default().to_string_lossy().to_snake_case();
    service_name(&stem).context(Misuse("the file's name will not do, so give --name".into()))
}

pub fn service_name(text: &str) -> anyhow::Result<String> {
    let fits = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '_' || c == '-';
    if text.len() > 24 || !text.starts_with(char::is_lowercase) || !text.chars().all(fits) {
        bail!("a name is a small letter, then up to 23 small letters, digits, _ or -");
    }
    Ok(text.to_owned())
}
