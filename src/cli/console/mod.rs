//! `enigmagent console`: a web page for the operator, served by this process and not the daemon.

mod activity;
mod guard;
mod pages;

use std::convert::Infallible;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context as _;
use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::TcpListener;

use super::admin_client::AdminClient;
use super::context::Context;
use super::output::{emit, say};
use crate::daemon;
use guard::Guard;
use pages::Site;

const LARGEST_FORM: usize = 16 << 10;

#[derive(clap::Args)]
pub struct Console {
    /// The port on 127.0.0.1, as for an SSH tunnel [default: any free one]
    #[arg(long, default_value_t = 0, hide_default_value = true)]
    port: u16,
}

impl Console {
    pub fn run(self, context: &mut Context) -> anyhow::Result<()> {
        let admin_client = AdminClient::open(context)?;
        admin_client.overview()?;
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
            let site = Arc::new(Site::new(admin_client, guard));
            loop {
                let Ok((stream, _)) = listener.accept().await else {
                    tokio::time::sleep(Duration::from_millis(50)).await;
                    continue;
                };
                let site = site.clone();
                let service = service_fn(move |request| answer(site.clone(), request));
                tokio::spawn(
                    http1::Builder::new()
                        .timer(TokioTimer::new())
                        .serve_connection(TokioIo::new(stream), service),
                );
            }
        })
    }
}

async fn answer(
    site: Arc<Site>,
    request: Request<Incoming>,
) -> Result<Response<Full<Bytes>>, Infallible> {
    let (head, body) = request.into_parts();
    let response = match site.guard.admit(&head) {
        Err(turned_away) => *turned_away,
        Ok(page) => {
            let form = Limited::new(body, LARGEST_FORM)
                .collect()
                .await
                .map(|all| all.to_bytes())
                .unwrap_or_default();
            let making = tokio::task::spawn_blocking(move || site.respond(&head, &page, &form));
            making.await.unwrap_or_else(|_| {
                guard::plain(http::StatusCode::INTERNAL_SERVER_ERROR, "An internal error.")
            })
        }
    };
    Ok(guard::harden(response).map(Full::from))
}
