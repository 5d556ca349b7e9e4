//! `enigmagent tools`: what remote MCP servers have changed, and accepting it.

mod accept;
mod difference;
mod effect;

use std::collections::BTreeMap;

use anyhow::{Context as _, bail, ensure};
use enigmagent_import::mcp::offer::Offer;
use serde::Serialize;

use super::admin_client::AdminClient;
use super::connect::install::{load, program};
use super::connect::mcp::kept;
use super::context::Context;
use super::output::{Format, Reported, counted, emit, emit_escaped_json, joined, say};
use crate::manifest::{Operation, Pin, Tool};
use difference::Difference;

#[derive(clap::Subcommand)]
pub enum ToolsCommand {
    /// Ask each server for its tools, and show how they differ from their pins
    Diff {
        /// Only this service
        service: Option<String>,
        #[command(flatten)]
        format: Format,
    },
    /// Pin an operation to the definition that `diff` showed, and reload
    Accept {
        operation: String,
        /// As `diff` printed it. If the tool has changed again since, nothing is accepted
        pin: Pin,
        /// Keep a name, `effect` or `risk` that says less than the tool may now do
        #[arg(long)]
        keep_effect: bool,
    },
}

/// One operation, against what its server lists now.
#[derive(Serialize)]
struct Review<'a> {
    operation: &'a str,
    service: &'a str,
    tool: &'a str,
    state: State,
    /// What `accept` takes.
    pin: Option<String>,
    /// Without it, the differences are the whole of the new definition.
    has_old_definition: bool,
    differences: Vec<Difference>,
    signs: Vec<&'static str>,
    /// The tool may change things, and did not say so in this way before.
    may_do_more: bool,
    error: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
enum State {
    Unchanged,
    Changed,
    Vanished,
    Unknown,
}

impl ToolsCommand {
    pub fn run(self, context: &mut Context) -> anyhow::Result<()> {
        let manifest = load(&context.layout).context("correct the manifest first")?;
        let mut services = BTreeMap::<&str, Vec<(&Operation, &Tool)>>::new();
        for name in manifest.operation_names() {
            let operation = &*manifest.operations[name];
            if let Some(tool) = &operation.tool {
                services.entry(&operation.service.name).or_default().push((operation, tool));
            }
        }
        match self {
            Self::Diff { service, format } => {
                services.retain(|name, _| service.as_ref().is_none_or(|only| only == name));
                ensure!(service.is_none() || !services.is_empty(), "that service has no `tool`");
                diff(&services, format, context)
            }
            Self::Accept { operation: name, pin, keep_effect } => {
                let mut all = services.values().flatten();
                let Some((operation, tool)) = all.find(|(found, _)| found.name.as_str() == name)
                else {
                    bail!("no operation of that name has a `tool`; see `enigmagent tools diff`");
                };
                accept::run(operation, tool, pin, keep_effect, context)
            }
        }
    }
}

fn diff(
    services: &BTreeMap<&str, Vec<(&Operation, &Tool)>>,
    format: Format,
    context: &mut Context,
) -> anyhow::Result<()> {
    let (admin_client, mut reviews) = (AdminClient::open(context)?, Vec::new());
    for (service, operations) in services {
        let (offers, kept) =
            (offers(&admin_client, operations[0].0), kept::all(&context.layout, service));
        let review = |&(operation, tool)| Review::new(operation, tool, &offers, &kept);
        reviews.extend(operations.iter().map(review));
    }
    let open: Vec<_> = reviews.iter().filter(|review| review.state != State::Unchanged).collect();
    if format.json {
        emit_escaped_json(&reviews)?;
    } else {
        open.iter().try_for_each(|review| emit(review.text(context)))?;
        let same = reviews.len() - open.len();
        say!("As pinned: {same} of {}.", counted(reviews.len(), "tool"));
    }
    if open.is_empty() { Ok(()) } else { Err(Reported.into()) }
}

/// The daemon asks, since only it has every kind of credential.
fn offers(admin_client: &AdminClient, operation: &Operation) -> anyhow::Result<Vec<Offer>> {
    match admin_client.tools(&operation.name)? {
        Ok(listing) => Ok(Offer::all(&listing)),
        Err(refusal) => {
            let status = refusal.status.map(|status| format!(" (status {status})"));
            bail!("{}{}", refusal.message, status.unwrap_or_default())
        }
    }
}

impl<'a> Review<'a> {
    fn new(
        operation: &'a Operation,
        tool: &'a Tool,
        offers: &anyhow::Result<Vec<Offer>>,
        kept: &[Offer],
    ) -> Self {
        let named = || offers.iter().flatten().filter(|offer| offer.name == tool.name);
        let new = named().find(|offer| !tool.is_pinned_to(&offer.pins));
        let old = kept.iter().find(|old| tool.is_pinned_to(&old.pins));
        let state = match (offers, new, named().next()) {
            (Err(_), ..) => State::Unknown,
            (_, Some(_), _) => State::Changed,
            (_, None, Some(_)) => State::Unchanged,
            (_, None, None) => State::Vanished,
        };
        let between =
            |new: &Offer| difference::all(old.map(|old| &old.definition), &new.definition);
        Self {
            operation: operation.name.as_str(),
            service: &operation.service.name,
            tool: &tool.name,
            state,
            pin: new.map(|new| new.pin.to_string()),
            has_old_definition: old.is_some(),
            differences: new.map(between).unwrap_or_default(),
            signs: new.map(Offer::signs).unwrap_or_default(),
            may_do_more: new.is_some_and(|new| effect::may_do_more(old, new)),
            error: offers.as_ref().err().map(|error| format!("{error:#}")),
        }
    }

    fn text(&self, context: &Context) -> String {
        let operation = self.operation;
        if let Some(error) = &self.error {
            return format!("{operation} could not be checked: {error}\n");
        }
        let Some(pin) = &self.pin else {
            return format!("{operation} is refused: the server no longer lists its tool.\n");
        };
        let mut text = match self.has_old_definition {
            true => format!("{operation} is refused: its tool has changed.\n"),
            false => format!(
                "{operation} is refused. No earlier definition is kept, so this is all of it.\n"
            ),
        };
        text.extend(self.differences.iter().map(Difference::text));
        if !self.signs.is_empty() {
            text += &format!("  It shows signs of poisoning: {}.\n", joined(&self.signs));
        }
        if self.may_do_more {
            text +=
                "  It may change things, so the operation's name, effect and risk must say so.\n";
        }
        text + &format!("  To accept this: {} tools accept {operation} {pin}\n", program(context))
    }
}
