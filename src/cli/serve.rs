//! `enigmagent serve`

use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;

use anyhow::{bail, ensure};

use super::context::{Access, Context};
use super::logging::Logging;
use super::output::{counted, say};
use super::{connect, service};
use crate::daemon::{self, Daemon, Stop};
use crate::manifest::{self, Loaded, Problem};
use crate::sys::{self, Layout, process};

const ALREADY_RUNNING: &str = "the daemon is running already; `enigmagent status` shows it";

#[derive(clap::Args)]
pub struct Serve {
    /// Start locked, and wait for `enigmagent unlock`
    #[arg(long)]
    locked: bool,
    #[command(flatten)]
    logging: Logging,
}

impl Serve {
    pub fn run(self, context: &mut Context) -> anyhow::Result<()> {
        self.logging.start();
        let (daemon, announcement) = self.start(context)?;
        sys::wipe_stack();
        let runtime = daemon::runtime()?;
        daemon.confine()?;
        let ended = runtime.block_on(async {
            let (mut stop, reload) = Stop::listen(&context.layout)?;
            tracing::info!("{announcement}");
            daemon.run(async || stop.wait().await, reload).await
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
        for preset in connect::outdated(&context.layout) {
            tracing::warn!("{}; {}", preset.message, preset.fix);
        }
        ensure!(context.daemon()?.is_none(), ALREADY_RUNNING);
        check_user(&context.layout)?;
        let key = if self.locked {
            context.keys.given_passphrase().map(|_| None)
        } else {
            context.find_key(true)
        }?;
        context.set_key(None);
        let Access::Locked(lock) = context.access()? else { bail!(ALREADY_RUNNING) };
        DirBuilder::new().recursive(true).mode(0o755).create(&context.layout.run)?;

        let operations = counted(manifest.operations.len(), "operation");
        let scheme = if manifest.listen.tls.is_some() { "https" } else { "http" };
        let daemon = Daemon::start(&context.layout, lock, manifest, key)?;
        let port = daemon
            .tcp_address()
            .map(|address| format!(" and {scheme}://{address}"))
            .unwrap_or_default();
        Ok((
            daemon,
            format!("serving {operations} on {}{port}", context.layout.agent_socket().display()),
        ))
    }
}

/// Root must not run for long in folders that another user can rearrange.
fn check_user(layout: &Layout) -> anyhow::Result<()> {
    let owner = layout.daemon_uid();
    ensure!(
        process::uid() != 0 || owner == 0,
        "the daemon must run as {}, who owns {}: {}",
        process::user_name(owner),
        layout.state.display(),
        service::start_command(layout.is_system)
    );
    Ok(())
}
