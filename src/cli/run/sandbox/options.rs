//! The sandbox's part of `run`'s command line.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

#[derive(clap::Args)]
#[command(next_help_heading = "Sandbox")]
#[group(id = "sandbox")]
pub struct Options {
    #[command(flatten)]
    pub(super) access: Access,
    /// Keep --read, --write and --keep-env for this agent's later runs
    #[arg(long)]
    pub(super) save: bool,
    /// Show what is kept for this agent, and where its home is
    #[arg(long, conflicts_with = "command")]
    pub(super) show_saved: bool,
    /// Drop what is kept for this agent. Its home stays
    #[arg(long, conflicts_with = "command")]
    pub(super) forget_saved: bool,
    /// Give it an empty home that is thrown away, and not the agent's own
    #[arg(long)]
    pub(super) fresh: bool,
    /// What this run is for. The addresses and names in it become known targets. It implies --fresh
    #[arg(long, value_name = "TEXT")]
    pub task: Option<String>,
    /// Start it in its home, and keep the working folder from it. For an MCP server
    #[arg(long)]
    pub(super) no_folder: bool,
    /// Let it read, write and reach whatever you can
    #[arg(long, conflicts_with_all = ["Access", "save", "show_saved", "forget_saved", "fresh", "no_folder"])]
    pub no_sandbox: bool,
}

/// What the program gets beyond the default.
#[derive(Clone, Default, clap::Args, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Access {
    /// Let it read this file or folder too
    #[arg(long, value_name = "PATH")]
    pub read: Vec<PathBuf>,
    /// Let it change this file or folder too
    #[arg(long, value_name = "PATH")]
    pub write: Vec<PathBuf>,
    /// Pass this variable on
    #[arg(long, value_name = "NAME", value_delimiter = ',', value_parser = variable_name)]
    pub keep_env: Vec<String>,
}

impl Options {
    pub fn has_lasting_home(&self) -> bool {
        !(self.no_sandbox || self.fresh || self.task.is_some())
    }
}

fn variable_name(text: &str) -> Result<String, &'static str> {
    let is_name = !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    is_name.then(|| text.to_owned()).ok_or("give the name of a variable, without its value")
}
