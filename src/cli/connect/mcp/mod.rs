//! `enigmagent connect --mcp`. All that the server says is a stranger's text.

pub mod kept;
pub mod server;

use std::collections::BTreeSet;

use anyhow::{bail, ensure};
use enigmagent_import::convert::{brief, writer};
use enigmagent_import::mcp::offer::Offer;
use enigmagent_import::mcp::table::Table;
use serde_json::{Value, json};

use super::install::{self, Secrets};
use super::openapi::Import;
use super::{Options, Plan};
use crate::cli::context::Context;
use crate::cli::output::{Format, Misuse, counted, emit_escaped_json, emit_table, joined, say};
use crate::model::closest;
use server::{Address, Server};

#[derive(clap::Args)]
#[group(requires = "mcp")]
#[command(next_help_heading = "Importing an MCP server's tools")]
pub struct Remote {
    /// A server that speaks streamable HTTP. With no --tool or --all, list its tools
    #[arg(long, value_name = "URL", group = "source")]
    #[arg(conflicts_with_all = ["url", "id", "tag", "method", "no_probe", "token_url"])]
    pub mcp: Option<String>,
    /// Import the tool with this name. Repeat for more
    #[arg(long, value_name = "NAME", conflicts_with_all = ["all", "openapi"])]
    tool: Vec<String>,
    /// A pair for the URL's query that is no secret. Repeat for more
    #[arg(long, value_name = "NAME=VALUE", conflicts_with = "openapi")]
    query: Vec<String>,
}

/// What agents get back unless `--returns` says otherwise.
const RESULT: [&str; 3] = ["content", "structuredContent", "error.message"];
const MOST_IMPORTED: usize = 1000;
const LARGEST_MANIFEST: usize = 32 << 20;

impl Remote {
    pub(super) fn run(
        &self,
        url: &str,
        import: &Import,
        options: &Options,
        format: Format,
        context: &mut Context,
    ) -> anyhow::Result<()> {
        let address = Address::new(url, &self.query, &options.network)?;
        let name = import.name.clone().unwrap_or_else(|| address.name());
        let is_listing = self.tool.is_empty() && !import.pick.all;
        if !is_listing && !options.print {
            context.key()?;
        }

        let open = Server::new(&address, &name, "none", context)?;
        let (server, mut listing) = match import.auth.as_deref() {
            Some(auth) => (Server::new(&address, &name, auth, context)?, None),
            None => match open.tools(&Secrets::none(), context)? {
                Err(refusal) if refusal.status == Some(401) => {
                    say!(
                        "The server wants a credential. It is sent as a bearer token, unless --auth says otherwise."
                    );
                    (Server::new(&address, &name, "bearer", context)?, None)
                }
                listing => (open, Some(listing)),
            },
        };
        let secrets = server.ask_for_secrets(true, options.replace_secret, context)?;
        let listing = listing.take().map_or_else(|| server.tools(&secrets, context), Ok)?;
        let offers = Offer::all(&listing.map_err(server::explained)?);
        if is_listing {
            return list(&offers, format);
        }

        let returns = import.returns().unwrap_or_else(|| json!(RESULT));
        let (tables, imported) = self.tables(&self.pick(&offers)?, &name, &returns, context)?;
        let manifest = format!(
            "# Imported by `enigmagent connect --mcp`. After an edit, run `enigmagent reload`.\n\
             # The descriptions are the server's words, and agents read them.\n\n{}{tables}",
            server.table
        );
        install::run(&Plan { manifest, ..server.plan.clone() }, Some(secrets), options, context)?;
        if options.print { Ok(()) } else { kept::add(&context.layout, &name, &imported) }
    }

    fn pick<'a>(&self, offers: &'a [Offer]) -> anyhow::Result<Vec<&'a Offer>> {
        let names = || offers.iter().map(|offer| offer.name.as_str());
        if let Some(wanted) = self.tool.iter().find(|wanted| names().all(|name| name != *wanted)) {
            let advice = match closest(wanted, names()) {
                Some(name) => format!("did you mean {}?", brief(name)),
                None => "leave out --tool to list them".to_owned(),
            };
            bail!(Misuse(format!("the server has no tool {}; {advice}", brief(wanted))));
        }
        let is_picked = |offer: &&Offer| self.tool.is_empty() || self.tool.contains(&offer.name);
        let picked: Vec<_> = offers.iter().filter(is_picked).collect();
        ensure!(picked.len() <= MOST_IMPORTED, "that is over 1,000 tools; pick some with --tool");
        Ok(picked)
    }

    /// The operations' part of the file, and the tools that are in it.
    fn tables<'a>(
        &self,
        picked: &[&'a Offer],
        service: &str,
        returns: &Value,
        context: &Context,
    ) -> anyhow::Result<(String, Vec<&'a Offer>)> {
        let (mut text, mut imported, mut taken) = (String::new(), Vec::new(), BTreeSet::new());
        for offer in picked {
            let (shown, signs) = (brief(&offer.name), offer.signs());
            let table = if picked.iter().filter(|other| other.name == offer.name).count() > 1 {
                Err("the server lists it more than once".to_owned())
            } else if !signs.is_empty() && self.tool.is_empty() {
                Err(format!(
                    "it shows {}; --tool takes it without its descriptions",
                    joined(&signs)
                ))
            } else {
                Table::of(offer, &context.layout).map_err(|why| why.to_string())
            };
            text.push('\n');
            match table {
                Ok(table) => {
                    for note in &table.notes {
                        say!("In {shown}, {note}");
                        text += &writer::comment(note);
                    }
                    text += &table.text(&offer.operation_name(service, &mut taken), service);
                    text += &writer::line(&["returns"], returns);
                    imported.push(*offer);
                }
                Err(why) => {
                    say!("Skipped {shown}: {why}");
                    text += &writer::comment(&format!("Skipped {shown}: {why}"));
                }
            }
            ensure!(text.len() <= LARGEST_MANIFEST, "that is over 32 MiB; pick fewer tools");
        }
        ensure!(!imported.is_empty(), "none of the tools that you picked can be imported");
        say!("Converted {} of {}.", imported.len(), counted(picked.len(), "tool"));
        Ok((text, imported))
    }
}

fn list(offers: &[Offer], format: Format) -> anyhow::Result<()> {
    if format.json {
        return emit_escaped_json(&Vec::from_iter(offers.iter().map(Offer::summary)));
    }
    let row = |offer: &Offer| {
        let summary = offer.summary();
        let concerns = joined(&[summary.signs, summary.dangers].concat());
        let about = enigmagent_import::convert::within(offer.description(), 80);
        [brief(&offer.name), offer.effect_name().to_owned(), concerns, about]
    };
    emit_table(["TOOL", "EFFECT", "CONCERNS", "DESCRIPTION"], offers.iter().map(row))?;
    say!("\nNothing was imported. Pick tools with --tool or --all.");
    Ok(())
}
