//! Putting a plan in force. Every reason to refuse is looked for before anything is written.
//!
//! The secrets are stored first, then the file appears, and then the daemon reloads. So a killed
//! command leaves a manifest that loads, and the same command again takes up where it stopped.

mod file;
mod probe;
mod secrets;

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Context as _, bail, ensure};

use super::{Options, Plan};
use crate::cli::context::{Context, unexpected};
use crate::cli::output::{counted, emit, joined, say};
use crate::cli::reload::Reload;
use crate::cli::{check, service};
use crate::manifest::{self, Loaded, Manifest, Outline, Problems, SecretUse, Severity};
use crate::operator::{AgentInfo, Command, Reply};
use crate::sys::Layout;
use file::{Files, NewFiles, Progress};
pub use file::{parts_folder, replace_file, text_at};
pub use secrets::Secrets;

/// `gathered` has the secrets, if the source has needed them already.
pub(super) fn run(
    plan: &Plan,
    gathered: Option<Secrets>,
    options: &Options,
    context: &mut Context,
) -> anyhow::Result<()> {
    let (new, uses) = compile(plan, &context.layout)?;
    if options.print {
        secrets::show_commands(plan, &uses, context);
        return emit(plan.manifest.trim_end());
    }
    context.key()?;
    let files = Files::of(plan, &options.network, &context.layout)?;
    let path = &files.manifest.path;
    let old = match files.progress {
        Progress::Failed => usable(Loaded::with_file(path, "", &context.layout)),
        _ => load(&context.layout),
    };
    let old = old.context("correct the manifest first")?;
    if files.progress != Progress::Written {
        check_names(&new, &old)?;
        check_grants(&new, &old, options, context)?;
    }
    let with_plan = Loaded::with_file(path, &plan.manifest, &context.layout);
    let whole = usable(with_plan).context("nothing was changed")?;
    let secrets = match gathered {
        Some(secrets) => secrets,
        None => {
            let (stored, is_resumed) = (context.secrets()?, files.progress != Progress::NotBegun);
            Secrets::gather(plan, &uses, &stored, options.replace_secret, is_resumed, context)?
        }
    };

    let (staged, is_complete) = (files.stage(&context.layout)?, secrets.is_complete());
    let put_in_force = |context: &mut Context| {
        let new_files = staged.publish()?;
        if is_complete {
            reload(&whole.outline.changes_since(&old.outline), context)?;
        } else if context.daemon()?.is_some() {
            say!("Once the secrets are stored, run: {} reload", program(context));
        }
        new_files.keep();
        Ok(())
    };
    secrets.store_for(context, put_in_force).context("nothing was changed")?;
    files.clean_up();
    say!("Wrote {}, with {}.", path.display(), counted(new.operations.len(), "operation"));

    plan.probe.iter().try_for_each(|probe| probe::remove_abandoned_agents(probe, context))?;
    match &plan.probe {
        Some(probe) if options.no_probe => say!("Did not try {probe}, because of --no-probe."),
        Some(probe) => {
            probe::run(probe, whole, context).inspect_err(|_| files.mark_failed()).with_context(
                || format!("the file and its secrets are in place, but {probe} did not work"),
            )?
        }
        None => {}
    }
    show_next_steps(plan, &new, context)
}

/// Puts a new text of an installed file in force, or else leaves the old one.
pub(super) fn replace(
    path: &Path,
    text: &str,
    options: &Options,
    context: &mut Context,
) -> anyhow::Result<()> {
    context.key()?;
    let new = usable(Loaded::with_file(path, text, &context.layout))?;
    // If the old text no longer loads, each of the file's operations may be new.
    let without = || usable(Loaded::with_file(path, "", &context.layout));
    let old = load(&context.layout).or_else(|_| without()).context("correct the manifest first")?;
    check_grants(&new, &old, options, context)?;
    let replaced = NewFiles::replacing(path, text)?;
    let (Loaded { problems, .. }, from_vault) = check::examine(context, true);
    from_vault?;
    ensure!(problems.count(Severity::Unusable) == 0, "`check` would fail:\n{problems}");
    if context.daemon()?.is_some() {
        Reload::default().run(context)?;
    }
    replaced.keep();
    Ok(())
}

/// The plan by itself, and each place where it sends a secret.
pub(super) fn compile(plan: &Plan, layout: &Layout) -> anyhow::Result<(Manifest, Vec<SecretUse>)> {
    let Loaded { manifest, problems, secrets } = Loaded::from_text(&plan.manifest, layout);
    let Some(manifest) = manifest.filter(|_| problems.count(Severity::Unusable) == 0) else {
        bail!("the manifest would not pass `check`:\n{}", explained(&problems));
    };
    // Each source keeps outside text from naming a secret. This holds even if one fails to.
    let is_declared = |used: &SecretUse| plan.secrets.iter().any(|own| own.name == used.name);
    ensure!(
        secrets.iter().all(is_declared),
        "the manifest would send a secret that is not its own"
    );
    Ok((manifest, secrets))
}

/// There is no file yet, so the way to correct a problem is a flag and not a line.
fn explained(problems: &Problems) -> String {
    let errors = problems.iter().filter(|problem| problem.severity != Severity::Warning);
    let lines = errors.map(|problem| {
        let range = problem.hint.split_once("allow_networks = [\"");
        let hint = match range.and_then(|(_, rest)| rest.split_once('"')) {
            Some((range, _)) => &format!("if you mean it, add --allow-network {range}"),
            None => &problem.hint,
        };
        format!("  {}; {hint}", problem.message)
    });
    Vec::from_iter(lines.collect::<BTreeSet<_>>()).join("\n")
}

pub fn load(layout: &Layout) -> anyhow::Result<Manifest> {
    usable(manifest::load(layout))
}

pub fn usable(Loaded { manifest, problems, .. }: Loaded) -> anyhow::Result<Manifest> {
    manifest.with_context(|| format!("it has errors:\n{}", problems.to_string().trim_end()))
}

fn check_names(new: &Manifest, old: &Manifest) -> anyhow::Result<()> {
    let (new, old) = (tables(new), tables(old));
    match new.intersection(&old).last() {
        Some(table) => bail!("the manifest has [{table}] already; --print shows what to merge"),
        None => Ok(()),
    }
}

/// Names such as `services.github`. Rules and limits are only numbered, and so cannot clash.
fn tables(manifest: &Manifest) -> BTreeSet<String> {
    let all = manifest.outline.changes_since(&Outline::default());
    let names = all.iter().filter_map(|change| change.strip_prefix("added "));
    let is_named = |name: &&str| {
        name.split_once('.').is_some_and(|(kind, _)| !["rules", "limits", "tests"].contains(&kind))
    };
    names.filter(is_named).map(String::from).collect()
}

/// A glob covers operations that did not exist when it was granted.
fn check_grants(
    new: &Manifest,
    old: &Manifest,
    options: &Options,
    context: &mut Context,
) -> anyhow::Result<()> {
    let Reply::Agents(agents) = context.order(Command::ListAgents)? else {
        return Err(unexpected());
    };
    let mut names = new.operation_names();
    names.retain(|name| old.operation(name).is_none());
    let gains = |agent: &AgentInfo| {
        let count = names.iter().filter(|name| agent.allow.allows(name)).count();
        (count > 0).then(|| format!("{} ({})", agent.name, counted(count, "operation")))
    };
    let gainers: Vec<String> = agents.iter().filter_map(gains).collect();
    if !gainers.is_empty() {
        let gainers = joined(&gainers);
        ensure!(
            options.widen_grants,
            "existing grants would cover the new operations: {gainers}; narrow them with \
             `enigmagent agent grant`, or add --widen-grants if that is meant"
        );
        say!("Existing grants cover the new operations: {gainers}.");
    }
    Ok(())
}

/// `own` are the changes that this command has made.
fn reload(own: &[String], context: &mut Context) -> anyhow::Result<()> {
    if context.daemon()?.is_none() {
        return Ok(());
    }
    let Reply::Reloaded { changes, warnings } = context.order(Command::Reload)? else {
        return Err(unexpected());
    };
    warnings.iter().for_each(|warning| say!("{warning}"));
    say!("Reloaded the daemon.");
    let table = |change: &str| change.split_once(' ').map(|(_, table)| table.to_owned());
    let own = BTreeSet::from_iter(own.iter().map(|change| table(change)));
    let is_earlier = |change: &&String| change.contains('.') && !own.contains(&table(change));
    for change in changes.iter().filter(is_earlier) {
        say!("That put an earlier edit in force too: {change}");
    }
    Ok(())
}

fn show_next_steps(plan: &Plan, new: &Manifest, context: &Context) -> anyhow::Result<()> {
    let name = &plan.name;
    let (names, reads) = (new.operation_names(), format!("{name}_read_"));
    let (what, prefix) = match names.iter().filter(|name| name.starts_with(&reads)).count() {
        0 => ("call them".to_owned(), format!("{name}_")),
        count if count == names.len() => ("call them".to_owned(), reads),
        _ => (format!("read ('{name}_*' would let it write too)"), reads),
    };
    say!("\nNext, let an agent {what}:");
    say!("  {} agent add {name}-agent --allow '{prefix}*'", program(context));
    if context.daemon()?.is_none() {
        let start = service::start_command(context.layout.is_system);
        // A service manager knows its installation, and `serve` must be told.
        let start = start.replace("enigmagent serve", &format!("{} serve", program(context)));
        say!("and start the daemon:\n  {start}");
    }
    Ok(())
}

/// The start of a command line that reaches this same installation.
pub fn program(context: &Context) -> String {
    if context.is_chosen {
        let home = context.layout.config.to_string_lossy().replace('\'', r"'\''");
        format!("enigmagent --home '{home}'")
    } else if context.layout.is_system {
        "sudo enigmagent".into()
    } else {
        "enigmagent".into()
    }
}
