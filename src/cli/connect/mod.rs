//! `enigmagent connect`: from a preset, an API's description or an MCP server to a file in `conf.d`.
//!
//! Each source only makes a [`Plan`]. `install` alone touches the disk, the vault and the daemon,
//! and learns what a plan does by compiling it with the daemon's own loader.

pub(super) mod install;
pub(super) mod mcp;
mod network;
mod openapi;
mod preset;

use anyhow::{bail, ensure};
use enigmagent_import::Credential;

pub(super) use network::Network;
pub(super) use openapi::service_name;
pub(super) use preset::outdated;

use super::context::Context;
use super::output::{Format, Misuse};
use crate::model::OperationName;

#[derive(clap::Args)]
#[command(
    subcommand_value_name = "PRESET",
    subcommand_help_heading = "Presets",
    disable_help_subcommand = true,
    group = clap::ArgGroup::new("source")
)]
pub struct Connect {
    #[command(subcommand)]
    preset: Option<preset::Chosen>,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    import: openapi::Import,
    #[command(flatten)]
    remote: mcp::Remote,
    #[command(flatten)]
    options: Options,
}

/// The flags that every source takes.
#[derive(clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Installing")]
pub(super) struct Options {
    /// Print the manifest, and change nothing
    #[arg(long, global = true)]
    print: bool,
    /// Ask for a new value even if the vault has a secret of that name
    #[arg(long, global = true)]
    replace_secret: bool,
    /// Go on even if existing agents' grants cover the new operations
    #[arg(long, global = true)]
    widen_grants: bool,
    /// Send nothing to the API
    #[arg(long, global = true)]
    no_probe: bool,
    #[command(flatten)]
    network: Network,
}

/// A manifest that has yet to be checked and installed.
#[derive(Clone)]
pub(super) struct Plan {
    /// Of the file. Each operation's name begins with it too.
    name: String,
    manifest: String,
    /// The only secrets that the manifest may mention.
    secrets: Vec<Credential>,
    /// Whether the file is worth having before the operator has its secrets.
    secrets_can_wait: bool,
    /// The address came from an outside file, so it is no place for a secret that we hold.
    has_foreign_url: bool,
    /// A harmless read that needs no argument.
    probe: Option<OperationName>,
}

impl Connect {
    pub fn run(self, context: &mut Context) -> anyhow::Result<()> {
        let Self { preset, format, import, remote, options } = self;
        if let Some(url) = &remote.mcp {
            ensure!(preset.is_none(), Misuse("give a preset or --mcp, not both".into()));
            return remote.run(url, &import, &options, format, context);
        }
        let plan = match (preset, &import.openapi) {
            (None, None) => return preset::list(format),
            (None, Some(file)) if import.picks_nothing() => return openapi::list(file, format),
            (None, Some(file)) => import.plan(file, &options.network, &context.layout)?,
            (Some(preset), None) if preset.is_update => return preset.update(&options, context),
            (Some(preset), None) => preset.plan(&options.network)?,
            (Some(_), Some(_)) => bail!(Misuse("give a preset or --openapi, not both".into())),
        };
        install::run(&plan, None, &options, context)
    }
}
