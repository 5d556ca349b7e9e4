//! `enigmagent scan`

mod server;

use super::context::Context;
use super::output::Format;

#[derive(clap::Args)]
pub struct Scan {
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    target: server::Target,
}

impl Scan {
    pub fn run(self, context: &mut Context) -> anyhow::Result<()> {
        self.target.run(self.target.mcp.as_deref().unwrap_or_default(), self.format.json, context)
    }
}
