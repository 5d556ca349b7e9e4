//! `enigmagent mcp`

mod bridge;
mod config;

use std::sync::Arc;

use super::context::Context;
use super::link;
use crate::daemon;
use crate::listen::mcp::serve_stdio;
use bridge::Bridge;

#[derive(clap::Args)]
pub struct Mcp {
    /// Print the configuration that makes this client start the bridge, or the server after --
    #[arg(long, value_name = "CLIENT", ignore_case = true)]
    print_config: Option<config::Client>,
    #[command(flatten)]
    link: link::Options,
    /// With --print-config: only these operations for the wrapped server
    #[arg(long, value_name = "GLOB", num_args = 1.., value_delimiter = ',', requires = "server")]
    allow: Vec<String>,
    /// With --print-config: a local MCP server for the client to start under `enigmagent run`
    #[arg(last = true, value_name = "COMMAND", requires = "print_config")]
    server: Vec<String>,
}

impl Mcp {
    pub fn run(self, context: &mut Context) -> anyhow::Result<()> {
        context.keys.forget();
        if let Some(client) = self.print_config {
            return client.print(&self, context);
        }
        let (bridge, changes) = Bridge::new(self.link.link(context)?);
        let (bridge, runtime) = (Arc::new(bridge), daemon::runtime()?);
        let served = runtime.block_on(async {
            bridge.begin().await?;
            tokio::select! {
                served = serve_stdio(bridge.clone(), changes) => Ok(served?),
                never = bridge.follow() => match never {},
            }
        });
        // A thread may be stuck reading standard input.
        runtime.shutdown_background();
        served
    }
}
