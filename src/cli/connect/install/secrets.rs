//! The secrets of a plan. Each is bound to just the hosts that the compiled manifest sends it to.

use std::collections::BTreeSet;
use std::io::{self, IsTerminal};

use anyhow::{Context as _, bail, ensure};

use super::program;
use crate::cli::connect::{Credential, Plan};
use crate::cli::context::Context;
use crate::cli::input::{self, Hidden};
use crate::cli::output::{counted, joined, say};
use crate::manifest::SecretUse;
use crate::model::{Host, SecretName};
use crate::operator::{Change, Command, NewSecret, SecretInfo};
use crate::sys;

/// The values that the operator has given, and that are not in the vault yet.
pub struct Secrets<'a> {
    given: Vec<(Wanted<'a>, Hidden)>,
    /// The operator will store some later.
    has_gaps: bool,
}

struct Wanted<'a> {
    credential: &'a Credential,
    uses: Vec<&'a SecretUse>,
    replaces: Option<Stored>,
}

/// What the vault has under a name.
#[derive(PartialEq)]
struct Stored {
    fingerprint: String,
    domains: Vec<Host>,
}

/// Says how to store the secrets of a manifest that is only printed.
pub fn show_commands(plan: &Plan, uses: &[SecretUse], context: &Context) {
    Wanted::all(plan, uses).for_each(|wanted| wanted.show_command(context));
}

impl<'a> Secrets<'a> {
    pub fn none() -> Self {
        Self { given: Vec::new(), has_gaps: false }
    }

    pub fn is_complete(&self) -> bool {
        !self.has_gaps
    }

    pub fn value(&self, name: &SecretName) -> Option<&Hidden> {
        self.given
            .iter()
            .find(|(wanted, _)| wanted.credential.name == *name)
            .map(|(_, value)| value)
    }

    /// With `is_resumed`, an earlier run with this very plan may have stored them.
    pub(in crate::cli::connect) fn gather(
        plan: &'a Plan,
        uses: &'a [SecretUse],
        stored: &[SecretInfo],
        replaces: bool,
        is_resumed: bool,
        context: &Context,
    ) -> anyhow::Result<Self> {
        let mut needed = Vec::new();
        for mut wanted in Wanted::all(plan, uses) {
            match stored.iter().find(|secret| secret.name == wanted.credential.name) {
                Some(old) if !replaces => wanted.keep(old, plan, is_resumed)?,
                old => {
                    wanted.replaces = old.map(Stored::from);
                    needed.push(wanted);
                }
            }
        }
        let values = read(&needed)?;
        let mut secrets = Self::none();
        for (wanted, value) in needed.into_iter().zip(values) {
            if value.is_empty() && plan.secrets_can_wait && wanted.replaces.is_none() {
                wanted.show_command(context);
                secrets.has_gaps = true;
                continue;
            }
            wanted.check(&value)?;
            secrets.given.push((wanted, value));
        }
        Ok(secrets)
    }

    /// Stores all of them in one write, and takes that back if the `rest` of the work fails.
    pub fn store_for(
        self,
        context: &mut Context,
        rest: impl FnOnce(&mut Context) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let (all, secrets): (Vec<_>, Vec<_>) = (self.given.into_iter())
            .map(|(wanted, value)| {
                let (name, domains) = (wanted.credential.name.clone(), wanted.hosts());
                (wanted, NewSecret { name, value: value.into(), domains })
            })
            .unzip();
        if !all.is_empty() {
            let overwrite = all.iter().any(|wanted| wanted.replaces.is_some());
            context.order(Command::Change(Change::ImportSecrets { secrets, overwrite }))?;
        }
        let done = rest(context);
        for wanted in &all {
            if done.is_ok() { wanted.report() } else { wanted.undo(context) }
        }
        done
    }
}

impl<'a> Wanted<'a> {
    fn all(plan: &'a Plan, uses: &'a [SecretUse]) -> impl Iterator<Item = Self> {
        let wanted = |credential: &'a Credential| Self {
            credential,
            uses: uses.iter().filter(|used| used.name == credential.name).collect(),
            replaces: None,
        };
        plan.secrets.iter().map(wanted).filter(|wanted| !wanted.uses.is_empty())
    }

    fn hosts(&self) -> Vec<Host> {
        Vec::from_iter(self.uses.iter().map(|used| used.host.clone()).collect::<BTreeSet<_>>())
    }

    /// A secret that exists is used as it is, or not at all.
    fn keep(&self, old: &SecretInfo, plan: &Plan, is_resumed: bool) -> anyhow::Result<()> {
        const OR_REPLACE: &str = "or enter another value with `connect --replace-secret`";
        let (name, hosts) = (&old.name, self.hosts());
        if let Some(agent) = &old.depositor {
            // It could be the key to an account that the agent controls.
            bail!("{name} was deposited by the agent {agent}; remove it, {OR_REPLACE}");
        }
        // A binding covers every subdomain, port and path, and the description chose among those.
        ensure!(
            !plan.has_foreign_url || is_resumed && old.binding.domains == hosts,
            "the vault has {name}, and only the description says that it should go to {}; give \
             the address yourself with --url, or choose another --name",
            joined(&hosts)
        );
        let new_hosts: Vec<_> = hosts.iter().filter(|host| !old.binding.covers(host)).collect();
        if !new_hosts.is_empty() {
            let all = old.binding.domains.iter().chain(new_hosts.iter().copied());
            bail!(
                "the vault has {name}, but not for {}; if it may go there, run `enigmagent secret \
                 bind {name} --domain {}`, {OR_REPLACE}",
                joined(&new_hosts),
                all.map(Host::as_str).collect::<Vec<_>>().join(",")
            );
        }
        ensure!(
            self.uses.iter().all(|used| old.binding.admits(used).is_ok()),
            "{name} has expired, or has a control character; remove it, {OR_REPLACE}"
        );
        say!(
            "Using the {name} that the vault has; `connect --replace-secret` would take a new one."
        );
        Ok(())
    }

    fn ask(&self) -> anyhow::Result<Hidden> {
        let Credential { name, prompt, help } = self.credential;
        say!("{name} will go only to {}. {help}", joined(&self.hosts()));
        let value = input::prompt(&format!("{prompt}: "))?;
        ensure!(!sys::discard_pasted_lines()?, "the prompt takes one line, so nothing was changed");
        Ok(value)
    }

    fn check(&self, value: &str) -> anyhow::Result<()> {
        let Credential { name, help, .. } = self.credential;
        ensure!(!value.trim().is_empty(), "{name} is empty; type it, or pipe it in. {help}");
        ensure!(
            !(value.contains(char::is_control) && self.uses.iter().any(|u| u.in_header_or_url)),
            "{name} has a tab or other control character, so it could never be sent"
        );
        Ok(())
    }

    fn show_command(&self, context: &Context) {
        let Credential { name, help, .. } = self.credential;
        let hosts = joined(&self.hosts()).replace(' ', "");
        say!("The manifest needs the secret {name}. {help}");
        say!("  {} secret set {name} --domain {hosts}", program(context));
    }

    fn report(&self) {
        let (name, hosts) = (&self.credential.name, self.hosts());
        let verb = if self.replaces.is_some() { "Replaced" } else { "Stored" };
        say!("{verb} {name}, for {}.", joined(&hosts));
        let lost: Vec<_> = self
            .replaces
            .iter()
            .flat_map(|old| &old.domains)
            .filter(|old| !hosts.contains(old))
            .collect();
        if !lost.is_empty() {
            say!(
                "It is no longer bound to {}; `enigmagent check` shows what that stops.",
                joined(&lost)
            );
        }
    }

    fn undo(&self, context: &mut Context) {
        let name = self.credential.name.clone();
        let listed = context.secrets().unwrap_or_default();
        let now = listed.iter().find(|secret| secret.name == name).map(Stored::from);
        let change = match self.replaces {
            // The same value was given again, so a rollback would go back too far.
            Some(_) if now == self.replaces => return,
            Some(_) => Change::RollBackSecret { name },
            None => Change::RemoveSecret { name },
        };
        if let Err(error) = context.order(Command::Change(change)) {
            say!("warning: the new {} is still in the vault: {error:#}", self.credential.name);
        }
    }
}

impl From<&SecretInfo> for Stored {
    fn from(secret: &SecretInfo) -> Self {
        Self { fingerprint: secret.fingerprint.clone(), domains: secret.binding.domains.clone() }
    }
}

/// One value for each, which is empty if none was given.
fn read(needed: &[Wanted]) -> anyhow::Result<Vec<Hidden>> {
    if needed.is_empty() || io::stdin().is_terminal() {
        return needed.iter().map(Wanted::ask).collect();
    }
    let text = input::from_reader(io::stdin()).context("cannot read standard input")?;
    let mut values: Vec<Hidden> = text.lines().map(|line| line.to_owned().into()).collect();
    while values.last().is_some_and(|last| last.is_empty()) {
        values.pop();
    }
    // With a line too many or too few, a value could be stored under another's name and hosts.
    ensure!(
        values.is_empty() || values.len() == needed.len(),
        "standard input has {}, and must have one for each of: {}",
        counted(values.len(), "line"),
        joined(&needed.iter().map(|wanted| &wanted.credential.name).collect::<Vec<_>>())
    );
    values.resize_with(needed.len(), Hidden::default);
    Ok(values)
}
