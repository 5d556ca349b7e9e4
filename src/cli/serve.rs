//! `enigmagent serve`

use anyhow::bail;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use super::context::{Access, Context};
use super::output::{counted, say};
use crate::daemon::{self, Daemon, Stop};
use crate::manifest::{self, Loaded, Problem};
use crate::sys;

#[derive(clap::Args)]
pub struct Serve {
    /// Start locked, and wait for `enigmagent unlock`
    #[arg(long)]
    locked: bool,
    /// How much to log: off, error, warn, info, debug or trace
    #[arg(long, value_name = "LEVEL", env = "ENIGMAGENT_LOG", default_value = "info")]
    log: LevelFilter,
}

impl Serve {
    pub fn run(self, context: &mut Context) -> anyhow::Result<()> {
        start_logging(self.log);
        let (daemon, announcement) = self.start(context)?;
        sys::wipe_stack();
        let runtime = daemon::runtime()?;
        let ended = runtime.block_on(async {
            let mut stop = Stop::listen()?;
            tracing::info!("{announcement}");
            daemon.run(async || stop.wait().await).await
        });
        // A name lookup that hangs must not keep the process alive.
        runtime.shutdown_background();
        Ok(ended?)
    }

    #[inline(never)]
    fn start(&self, context: &mut Context) -> anyhow::Result<(Daemon, String)> {
        let Loaded { manifest, problems, .. } = manifest::load(&context.layout);
        let Some(manifest) = manifest else {
            say!("{problems}");
            bail!("the manifest cannot be used; correct it, and `enigmagent check` tests it again");
        };
        problems.iter().for_each(Problem::log);
        if context.daemon()?.is_some() {
            bail!(ALREADY_RUNNING);
        }
        let key = if self.locked {
            context.given_passphrase().map(|_| None)
        } else {
            context.find_key(true)
        }?;
        context.forget_key();
        let Access::Locked(lock) = context.access()? else { bail!(ALREADY_RUNNING) };

        let operations = counted(manifest.operations.len(), "operation");
        let scheme = if manifest.listen.tls.is_some() { "https" } else { "http" };
        let is_locked = key.is_none();
        let daemon = Daemon::start(&context.layout, lock, manifest, key)?;
        let port = daemon.tcp_address().map(|address| format!(" and {scheme}://{address}"));
        let socket = context.layout.agent_socket();
        if is_locked {
            tracing::warn!("locked: calls are refused until you run `enigmagent unlock`");
        }
        Ok((
            daemon,
            format!("serving {operations} on {}{}", socket.display(), port.unwrap_or_default()),
        ))
    }
}

const ALREADY_RUNNING: &str = "the daemon is running already; `enigmagent status` shows it";

/// Only our own events are logged, at any level: a library's could show a header or a URL.
pub fn start_logging(level: LevelFilter) {
    let lines = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false);
    let ours = Targets::new().with_target(env!("CARGO_CRATE_NAME"), level);
    tracing_subscriber::registry().with(lines.log_internal_errors(false)).with(ours).init();
}
