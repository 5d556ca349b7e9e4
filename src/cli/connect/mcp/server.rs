//! Reaching a server that is in no manifest yet: by a manifest made for the purpose, so that it
//! takes the daemon's own guarded client, and the company proxy if there is one.

use anyhow::{Context as _, anyhow, bail, ensure};
use enigmagent_import::convert::{is_among, writer};
use enigmagent_import::mcp::table::{STAND_IN, stand_in};
use enigmagent_import::openapi::Auth;
use heck::ToSnakeCase;
use serde_json::json;

use crate::cli::connect::install::{self, Secrets};
use crate::cli::connect::openapi::service_name;
use crate::cli::connect::{Network, Plan};
use crate::cli::context::{Context, unexpected};
use crate::cli::input::Hidden;
use crate::cli::output::Misuse;
use crate::custody::{Listing, Survey};
use crate::daemon;
use crate::manifest::{Endpoint, Loaded, SecretUse};
use crate::model::Refusal;
use crate::operator::{Command, Reply};

/// A URL that can go into a manifest, with the lines that say how it may be reached.
pub struct Address {
    pub url: String,
    pub endpoint: Endpoint,
    lines: String,
}

pub struct Server {
    /// `[services.NAME]`
    pub(super) table: String,
    /// Its manifest is the stand-in.
    pub(super) plan: Plan,
    uses: Vec<SecretUse>,
}

impl Address {
    /// `query` is of `NAME=VALUE`. No part of it, or of the URL, can name a secret.
    pub fn new(url: &str, query: &[String], network: &Network) -> Result<Self, Misuse> {
        let unusable = |why: &str| Misuse(format!("the address cannot be used: {why}"));
        let url = url.trim();
        if url.contains('?') {
            return Err(unusable(
                "give a key in its query with --auth query:NAME, and the rest with --query",
            ));
        }
        if !url.chars().all(|c| c.is_ascii_graphic() && !"{}".contains(c)) {
            return Err(unusable("it has a brace, a space or a strange character"));
        }
        let (endpoint, _) = Endpoint::parse(url).map_err(unusable)?;
        let mut lines = writer::line(&["url"], &json!(url));
        for pair in query {
            let pair = pair.split_once('=').filter(|(_, value)| !value.contains(['{', '}']));
            let (name, value) =
                pair.ok_or_else(|| unusable("--query takes NAME=VALUE, with no brace"))?;
            lines += &writer::line(&["query", name], &json!(value));
        }
        Ok(Self { url: url.to_owned(), endpoint, lines: lines + &network.lines() })
    }

    /// `linear` for `mcp.linear.app`. The server has no say, or it would choose its secret.
    pub fn name(&self) -> String {
        let host = &self.endpoint.host;
        let labels = host.as_str().split('.').rev().skip(1).filter(|_| host.address().is_none());
        let name = labels.map(str::to_snake_case).find(|label| !is_among("co com net org", label));
        name.and_then(|name| service_name(&name).ok()).unwrap_or_else(|| "remote".to_owned())
    }
}

impl Server {
    /// `name` begins the names of its secrets, and `auth` is as `--auth` spells it.
    pub fn new(
        address: &Address,
        name: &str,
        auth: &str,
        context: &Context,
    ) -> anyhow::Result<Self> {
        let unknown =
            || Misuse("--auth takes bearer, basic, header:NAME, query:NAME or none".into());
        let (credentials, mut secrets) = Auth::spelled(auth).ok_or_else(unknown)?.lines(name)?;
        secrets.iter_mut().for_each(|secret| secret.prompt = format!("Value of {}", secret.name));
        let private = if secrets.is_empty() { "" } else { "private = true\n" };
        let lines = format!("{}{credentials}{private}", address.lines);
        let plan = Plan {
            name: name.to_owned(),
            manifest: stand_in(&lines) + "tool = \"any\"\npinned = \"none\"\n",
            secrets,
            secrets_can_wait: false,
            has_foreign_url: false,
            probe: None,
        };
        let (_, uses) = install::compile(&plan, &context.layout)?;
        Ok(Self { table: format!("[services.{name}]\n{lines}"), plan, uses })
    }

    /// Asks for those that the vault lacks, or for all if it is not to be used or there is none.
    pub fn ask_for_secrets(
        &self,
        uses_vault: bool,
        replaces: bool,
        context: &mut Context,
    ) -> anyhow::Result<Secrets<'_>> {
        let has_use = uses_vault && !self.uses.is_empty() && context.layout.vault().exists();
        let stored = if has_use { context.secrets()? } else { Vec::new() };
        Secrets::gather(&self.plan, &self.uses, &stored, replaces, false, context)
    }

    /// The outer error is ours, and the inner one the server's.
    pub fn tools(
        &self,
        entered: &Secrets,
        context: &mut Context,
    ) -> anyhow::Result<Result<Listing, Refusal>> {
        let survey = self.survey(entered, context)?;
        wait_for(survey.tools())
    }

    pub fn survey(&self, entered: &Secrets, context: &mut Context) -> anyhow::Result<Survey> {
        let (text, layout) = (&self.plan.manifest, &context.layout);
        let Loaded { manifest, problems, .. } = match layout.manifest().exists() {
            true => Loaded::beside_files(text, layout),
            false => Loaded::from_text(text, layout),
        };
        let manifest = manifest.with_context(|| {
            format!("correct the manifest first:\n{}", problems.to_string().trim_end())
        })?;
        let operation = manifest.operations[STAND_IN].clone();
        let mut values = Vec::new();
        for wanted in &operation.secrets {
            let value = entered.value(&wanted.name).cloned();
            values.push((wanted, value.map_or_else(|| from_vault(wanted, context), Ok)?.into()));
        }
        Survey::new(manifest, operation.clone(), values).map_err(explained)
    }
}

pub fn wait_for<T>(work: impl Future<Output = T>) -> anyhow::Result<T> {
    let runtime = daemon::runtime()?;
    let result = runtime.block_on(work);
    // A name lookup that hangs must not keep the process alive.
    runtime.shutdown_background();
    Ok(result)
}

/// Here the cause has gone to standard error, and not to a log.
pub fn explained(refusal: Refusal) -> anyhow::Error {
    let message = refusal.message.trim_end_matches("; the daemon's log has the cause");
    match (refusal.status, Network::advice(&refusal)) {
        (Some(status), _) => anyhow!("{message} (status {status})"),
        (None, Some(advice)) => anyhow!("{message}. {advice}"),
        (None, None) => anyhow!("{message}"),
    }
}

/// The audit log records this as a disclosure to the operator.
fn from_vault(wanted: &SecretUse, context: &mut Context) -> anyhow::Result<Hidden> {
    let SecretUse { name, host, .. } = wanted;
    let Some(stored) = context.secrets()?.into_iter().find(|secret| secret.name == *name) else {
        bail!("the vault has no {name}");
    };
    ensure!(stored.binding.admits(wanted).is_ok(), "{name} cannot be sent to {host}");
    ensure!(
        stored.binding.reference.is_none(),
        "{name} is in an outside store, which only the daemon reads; write the operation with pinned = \"none\", and run `enigmagent tools diff`"
    );
    match context.order(Command::Reveal(name.clone()))? {
        Reply::Value(value) => Ok(value.as_str().to_owned().into()),
        _ => Err(unexpected()),
    }
}
