//! Pinning an operation anew. Lines that an import wrote follow the tool; the operator's own stay.

use std::fs;
use std::ops::Range;

use anyhow::{Context as _, bail, ensure};
use regex::Regex;

use crate::cli::connect::convert::brief;
use crate::cli::connect::install::{load, replace_file};
use crate::cli::connect::mcp::kept;
use crate::cli::connect::mcp::offer::Offer;
use crate::cli::connect::mcp::table::{self, Table};
use crate::cli::context::{Context, unexpected};
use crate::cli::desk::Desk;
use crate::cli::output::say;
use crate::manifest::{Operation, Pin, Tool};
use crate::model::printable;
use crate::operator::{Command, Reply};

/// The lines of a manifest's file, each with its line end.
struct Lines(Vec<String>);

pub fn run(
    operation: &Operation,
    tool: &Tool,
    pin: Pin,
    context: &mut Context,
) -> anyhow::Result<()> {
    let (name, service) = (operation.name.as_str(), &operation.service.name);
    context.require_daemon()?;
    let (key, desk) = (context.key()?, Desk::open(context)?);
    context.set_key(Some(key));
    let offers = super::offers(&desk, operation)?;
    let new = match offers.iter().filter(|offer| offer.name == tool.name).collect::<Vec<_>>()[..] {
        [new] if new.pin == pin => new,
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
    let old = kept.iter().find(|old| Some(old.pin) == tool.pinned);
    let table = |offer| Table::of(offer, &context.layout).ok();
    let notes = match (old.and_then(table), table(new), lines.table_around(at, name)) {
        (Some(old), Some(new), Some(range)) => lines.follow(range, &old, &new),
        _ => vec!["Only the pin was changed, and not the description or params.".to_owned()],
    };

    kept::add(&context.layout, service, &[new])?;
    replace_file(&path, &lines.0.concat())?;
    let changes = put_in_force(name, new, context).or_else(|error| {
        replace_file(&path, &before)?;
        Err(error.context("nothing was accepted"))
    })?;
    say!("Accepted {name}, in {}, and reloaded the daemon.", path.display());
    notes.iter().for_each(|note| say!("{note}"));
    for change in changes.iter().filter(|change| **change != format!("changed operations.{name}")) {
        say!("That put an earlier edit in force too: {change}");
    }
    Ok(())
}

/// Returns what the reload changed.
fn put_in_force(name: &str, new: &Offer, context: &mut Context) -> anyhow::Result<Vec<String>> {
    let manifest = load(&context.layout).context("the manifest does not fit the new definition")?;
    let operation = manifest.operations.get(name).filter(|operation| {
        operation.tool.as_ref().is_some_and(|tool| tool.pinned == Some(new.pin))
    });
    let body = operation.context("the pin could not be rewritten; write it yourself")?.body.iter();
    let sent: Vec<_> = body.flat_map(Tool::argument_names).collect();
    let Reply::Reloaded { changes, .. } = context.order(Command::Reload)? else {
        return Err(unexpected());
    };
    for key in table::required(&new.definition["inputSchema"]) {
        if !sent.contains(&key) {
            say!("warning: the tool requires `{}`, which {name} does not send", brief(key));
        }
    }
    Ok(changes)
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
