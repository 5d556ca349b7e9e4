//! `enigmagent console`: a web page for the operator, served by this process and not the daemon.

mod activity;
mod board;
mod chart;
mod expired;
mod guard;
mod pages;
mod site;
mod spending;
mod tasks;
mod words;

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context as _;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::TcpListener;
use tower::ServiceExt;

use super::admin_client::AdminClient;
use super::connect::install;
use super::context::Context;
use super::output::{emit, say};
use crate::daemon;
use guard::Guard;
use site::Site;

/// A daemon that takes longer is reported as frozen.
const PATIENCE: Duration = Duration::from_secs(4);

#[derive(clap::Args)]
pub struct Console {
    /// The port on 127.0.0.1, as for an SSH tunnel [default: any free one]
    #[arg(long, default_value_t = 0, hide_default_value = true)]
    port: u16,
}

impl Console {
    pub fn run(self, context: &mut Context) -> anyhow::Result<()> {
        let mut admin_client = AdminClient::open(context)?;
        admin_client.overview()?;
        admin_client.patience = PATIENCE;
        let program = install::program(context);
        crate::sys::wipe_stack();
        daemon::runtime()?.block_on(async {
            let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, self.port)).await;
            let listener =
                listener.with_context(|| format!("cannot listen on port {}", self.port))?;
            let (guard, link) = Guard::new();
            let minutes = guard::LINK_LIFE.as_secs() / 60;
            say!(
                "Open this link. It works once, within {minutes} minutes. Ctrl-C ends the console."
            );
            emit(format_args!("http://{}{link}", listener.local_addr()?))?;
            let guard = Arc::new(guard);
            let site = Arc::new(Site::new(admin_client, guard.clone(), program));
            let site = guard::protect(site.router(), guard);
            loop {
                let Ok((stream, _)) = listener.accept().await else {
                    tokio::time::sleep(Duration::from_millis(50)).await;
                    continue;
                };
                let site = site.clone();
                let service = service_fn(move |request| site.clone().oneshot(request));
                tokio::spawn(
                    http1::Builder::new()
                        .timer(TokioTimer::new())
                        .serve_connection(TokioIo::new(stream), service),
                );
            }
        })
    }
}
