//! Pinning an operation anew. Lines that an import wrote follow the tool; the operator's own stay.

use std::fs;
use std::ops::Range;

use anyhow::{Context as _, bail, ensure};
use enigmagent_import::convert::brief;
use enigmagent_import::mcp::offer::Offer;
use enigmagent_import::mcp::table::{self, Table};
use regex::Regex;

use super::effect;
use crate::cli::admin_client::AdminClient;
use crate::cli::connect::install::{replace_file, usable};
use crate::cli::connect::mcp::kept;
use crate::cli::context::{Context, unexpected};
use crate::cli::output::say;
use crate::manifest::{Loaded, Operation, Pin, Tool};
use crate::model::printable;
use crate::operator::{Command, Reply};

/// The lines of a manifest's file, each with its line end.
struct Lines(Vec<String>);

pub fn run(
    operation: &Operation,
    tool: &Tool,
    pin: Pin,
    keep_effect: bool,
    context: &mut Context,
) -> anyhow::Result<()> {
    let (name, service) = (operation.name.as_str(), &operation.service.name);
    context.require_daemon()?;
    let (key, admin_client) = (context.key()?, AdminClient::open(context)?);
    context.set_key(Some(key));
    let offers = super::offers(&admin_client, operation)?;
    let new = match offers.iter().filter(|offer| offer.name == tool.name).collect::<Vec<_>>()[..] {
        [new] if new.pins.contains(&pin) => new,
        [_] => bail!("the tool does not have that pin now; run `enigmagent tools diff` again"),
        [] => bail!("the server no longer lists the tool; remove {name}, or correct its `tool`"),
        _ => bail!("the server lists the tool more than once, so it cannot be pinned"),
    };

    let path = tool.at.file.canonicalize()?;
    let before = fs::read_to_string(&path)?;
    let mut lines = Lines(before.split_inclusive('\n').map(String::from).collect());
    let at = tool.at.line.unwrap_or(1) - 1;
    lines.set_pin(at, pin).with_context(|| format!("write pinned = \"{pin}\" at {}", tool.at))?;
    let kept = kept::all(&context.layout, service);
    let old = kept.iter().find(|old| tool.is_pinned_to(&old.pins));
    let table = |offer| Table::of(offer, &context.layout).ok();
    let notes = match (old.and_then(table), table(new), lines.table_around(at, name)) {
        (Some(old), Some(new), Some(range)) => lines.follow(range, &old, &new),
        _ => vec!["Only the pin was changed, and not the description or params.".to_owned()],
    };

    // Checked before it is written, so that a killed command leaves the old file or a good one.
    let after = lines.0.concat();
    let manifest = usable(Loaded::with_file(&tool.at.file, &after, &context.layout))
        .context("nothing was accepted, because the manifest does not fit the new definition")?;
    let edited = (manifest.operation(name))
        .filter(|edited| edited.tool.as_ref().is_some_and(|tool| tool.pinned == Some(pin)))
        .context("the pin could not be rewritten; write it yourself")?;
    if !keep_effect && tool.pinned != Some(pin) && effect::may_do_more(old, new) {
        let edits = effect::corrections(edited, new);
        ensure!(
            edits.is_empty(),
            "nothing was accepted, because the tool may now change things, and {name} says \
             otherwise. In {}:\n  - {}\nThen reload, and accept it again. If you know that the \
             tool does no more than before, add --keep-effect",
            path.display(),
            edits.join("\n  - ")
        );
    }

    kept::add(&context.layout, service, &[new])?;
    replace_file(&path, &after)?;
    let reloaded = context.order(Command::Reload).or_else(|error| {
        replace_file(&path, &before)?;
        Err(error.context("nothing was accepted"))
    })?;
    let Reply::Reloaded { changes, warnings } = reloaded else { return Err(unexpected()) };
    say!("Accepted {name}, in {}, and reloaded the daemon.", path.display());
    notes.iter().chain(&warnings).for_each(|note| say!("{note}"));
    warn_of_unsent(edited, new);
    for change in changes.iter().filter(|change| **change != format!("changed operations.{name}")) {
        say!("That put an earlier edit in force too: {change}");
    }
    Ok(())
}

fn warn_of_unsent(operation: &Operation, tool: &Offer) {
    let sent: Vec<_> = operation.body.iter().flat_map(Tool::argument_names).collect();
    for key in table::required(&tool.definition["inputSchema"]) {
        if !sent.contains(&key) {
            let name = &operation.name;
            say!("warning: the tool requires `{}`, which {name} does not send", brief(key));
        }
    }
}

impl Lines {
    fn set_pin(&mut self, at: usize, pin: Pin) -> anyhow::Result<()> {
        let written = Regex::new(r#"(\bpinned["']?\s*=\s*["']+)\s*(none|sha256:\w+)"#)?;
        let line = self.0.get_mut(at).context("the file has changed")?;
        ensure!(written.find_iter(line).count() == 1, "its line cannot be rewritten");
        *line = written.replace(line, format!("${{1}}{pin}")).into_owned();
        Ok(())
    }

    /// The lines under the operation's own header, if that is how it is written.
    fn table_around(&self, at: usize, name: &str) -> Option<Range<usize>> {
        let is_header = |line: &String| line.trim_start().starts_with('[');
        let header = self.0[..at].iter().rposition(is_header)?;
        let end = self.0[at..].iter().position(is_header).map_or(self.0.len(), |next| at + next);
        (self.0[header].trim() == format!("[operations.{name}]")).then_some(header + 1..end)
    }

    /// Returns what the operator should know of.
    fn follow(&mut self, range: Range<usize>, old: &Table, new: &Table) -> Vec<String> {
        let (mut own, mut notes) = (self.0[range.clone()].to_vec(), Vec::new());
        let end = if self.0[range.start - 1].ends_with("\r\n") { "\r\n" } else { "\n" };
        let ended = |text: &str| text.trim_end().to_owned() + end;
        for was in old.lines.iter().filter(|line| line.key != ["pinned"]) {
            let now = new.lines.iter().find(|line| line.key == was.key).map(|line| &line.text);
            let key = printable(&was.key.join("."));
            match (own.iter().position(|line| line.trim() == was.text.trim()), now) {
                _ if now == Some(&was.text) => {}
                (Some(at), Some(now)) => {
                    own[at] = ended(now);
                    notes.push(format!("Updated `{key}`."));
                }
                (Some(at), None) => {
                    own.remove(at);
                    notes.push(format!("Removed `{key}`."));
                }
                (None, _) => notes
                    .push(format!("Left `{key}` as you have it, though the tool's has changed.")),
            }
        }
        for added in new.lines.iter().filter(|line| old.lines.iter().all(|was| was.key != line.key))
        {
            let key = printable(&added.key.join("."));
            let start = added.text.split('=').next().unwrap_or_default().trim_end();
            let is_it =
                |line: &String| line.split('=').next().is_some_and(|key| key.trim() == start);
            if own.iter().any(is_it) {
                notes.push(format!("Left `{key}` as you have it."));
            } else if added.is_optional {
                notes.push(format!("To let agents use a new argument, add: {}", added.text.trim()));
            } else {
                own.insert(0, ended(&added.text));
                notes.push(format!("Added `{key}`."));
            }
        }
        self.0.splice(range, own);
        notes
    }
}
