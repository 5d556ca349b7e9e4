//! A child token that lasts as long as this process.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use http::header::ACCEPT;
use http::{HeaderValue, Method, StatusCode};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::json;
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use super::report::Report;
use crate::cli::client::Request;
use crate::cli::input::Hidden;
use crate::cli::link::Link;
use crate::cli::output::say;
use crate::identity::ChildTokenRequest;
use crate::listen::JSON_LINES;
use crate::manifest::Sdk;
use crate::model::ChildId;

const SECOND: Duration = Duration::from_secs(1);

/// To drop it revokes the token, and sums up what was refused. If we are killed, the daemon sees
/// the tether break and revokes the token itself.
pub struct Lease {
    pub child: Link,
    /// The daemon's.
    pub socket: PathBuf,
    tether: Arc<Tether>,
    /// Its sender is dropped once all that the daemon has told us is in the report.
    has_let_go: mpsc::Receiver<()>,
}

pub struct Terms<'a> {
    pub allow: &'a [String],
    pub ttl: Option<Duration>,
    pub task: Option<&'a str>,
    pub program: &'a OsStr,
    /// The program gets the agent's lasting home.
    pub home: bool,
}

struct Tether {
    parent: Link,
    id: ChildId,
    report: Mutex<Report>,
    ending: CancellationToken,
}

impl Lease {
    pub fn take(
        agent: &Link,
        Terms { allow, ttl, task, program, home }: Terms,
        runtime: &Handle,
    ) -> anyhow::Result<Self> {
        #[derive(Deserialize)]
        struct Delegated {
            token: Hidden,
            id: ChildId,
        }

        let socket = std::path::absolute(agent.connect()?.1)?;
        let parent = Link::pinned(&socket, agent.token.clone());
        let ttl =
            ttl.map_or(u32::MAX, |ttl| u32::try_from(ttl.as_secs().max(1)).unwrap_or(u32::MAX));
        let name = Path::new(program).file_name().unwrap_or_default().to_string_lossy();
        let name = &name[..name.floor_char_boundary(ChildTokenRequest::LONGEST_NAME)];
        let wanted = json!({
            "allow": allow, "ttl": ttl, "tethered": true, "task": task, "name": name, "home": home,
        });
        let Delegated { token, id } =
            parent.request(Method::POST, "/tokens", wanted.to_string().into_bytes())?.parse()?;
        let (report, ending) = Default::default();
        let (tether, (holding, has_let_go)) =
            (Arc::new(Tether { parent, id, report, ending }), mpsc::channel());
        let first = runtime.block_on(tether.attach());
        let lease = Self {
            child: Link::pinned(&socket, token),
            socket,
            tether: tether.clone(),
            has_let_go,
        };
        runtime.spawn(tether.hold(first?, holding));
        Ok(lease)
    }

    /// Those that the token has passthrough operations of.
    pub fn services(&self) -> anyhow::Result<Vec<Sdk>> {
        #[derive(Deserialize)]
        struct Listing {
            services: Vec<Sdk>,
        }
        Ok(self.child.request(Method::GET, "/proxy", Vec::new())?.parse::<Listing>()?.services)
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let Tether { parent, id, report, ending } = &*self.tether;
        ending.cancel();
        let _ = parent.request(Method::DELETE, &format!("/tokens/{id}"), Vec::new());
        let _ = self.has_let_go.recv_timeout(SECOND);
        report.lock().show();
    }
}

impl Tether {
    async fn attach(&self) -> anyhow::Result<http::Response<Incoming>> {
        let path = format!("/tokens/{}/tether", self.id);
        let mut request = Request::new(Method::GET, &path, &self.parent.token, Vec::new())?;
        request.set_header(ACCEPT, HeaderValue::from_static(JSON_LINES));
        self.parent.connect()?.0.begin(request).await
    }

    /// The daemon lets go when it stops, and gives us some seconds to come back once it has started.
    async fn hold(self: Arc<Self>, first: http::Response<Incoming>, _holding: mpsc::Sender<()>) {
        let mut answer = Some(first);
        loop {
            match answer.as_ref().map(http::Response::status) {
                Some(StatusCode::UNAUTHORIZED | StatusCode::NOT_FOUND) => {
                    return say!("enigmagent: this program's token has expired or been revoked");
                }
                _ => self.read_incidents(answer).await,
            }
            if tokio::time::timeout(SECOND, self.ending.cancelled()).await.is_ok() {
                return;
            }
            answer = self.attach().await.ok();
        }
    }

    async fn read_incidents(&self, answer: Option<http::Response<Incoming>>) {
        let (Some(mut body), mut unread) = (answer.map(http::Response::into_body), Vec::new())
        else {
            return;
        };
        while let Some(Ok(frame)) = body.frame().await {
            unread.extend(frame.into_data().unwrap_or_default());
            let end = memchr::memrchr(b'\n', &unread).map_or(0, |at| at + 1);
            let incidents = serde_json::Deserializer::from_slice(&unread[..end]).into_iter();
            incidents.map_while(Result::ok).for_each(|incident| self.report.lock().add(incident));
            unread.drain(..end);
        }
    }
}
