//! All the code that sees a secret: the vault, the sending of requests, the filtering of answers.

mod channel;
mod credentials;
mod deposit;
mod disclose;
mod egress;
pub mod filter;
mod lookout;
mod minted;
mod relay;
mod secret;
pub mod vault;

use std::sync::{Arc, OnceLock};

use tokio::sync::Notify;

pub use deposit::Deposit;
pub use disclose::{Disclosed, Recipient};
pub use egress::load_roots;
pub use filter::Filtered;
pub use lookout::{Lookout, Sighting};
pub use relay::{Flow, Inlet, Outlet, Relayed};
pub use secret::{Entered, Secret};

use crate::audit::{Digest, Digests, Recorded};
use crate::gate::{Permit, Room};
use crate::identity::Agent;
use crate::manifest::{Manifest, Operation, Returns};
use crate::model::{AgentName, Code, Host, Refusal, SecretName};
use channel::{Channel, Sifted};
use egress::Progress;
use filter::{Screened, Summary};
use vault::Content;

/// More data is screened on another thread, so that it holds up no other call.
const SCREEN_INLINE: usize = 64 << 10;

/// One revision of the vault, joined with one version of the manifest.
pub struct Custody {
    content: Arc<Content>,
    manifest: Arc<Manifest>,
    /// One for each service, made when it is first called.
    channels: Vec<OnceLock<Arc<Channel>>>,
    /// Made when it is first needed.
    lookout: OnceLock<Lookout>,
    /// Dropped last.
    session: Arc<Session>,
}

/// What lasts from an unlock to the next lock. Every [`Custody`] holds it, so once nothing else
/// does, no call has a secret in hand.
pub struct Session {
    pub digests: Digests,
    minted: minted::Minted,
    locking: Notify,
}

/// How a call ended.
pub struct Outcome {
    /// The API's status, for the log. It is here even when the agent may not see it.
    pub status: Option<u16>,
    pub result: Result<Filtered, Refusal>,
    /// What the operation captured. It must be stored before the result is returned.
    pub deposits: Vec<Deposit>,
    /// To be kept for as long as the result is.
    pub room: Room,
}

impl Session {
    pub fn new(content: &Content) -> Arc<Self> {
        Arc::new(Self {
            digests: Digests::new(&content.audit_key),
            minted: Default::default(),
            locking: Notify::new(),
        })
    }

    /// Ends the calls that are now waiting for an API.
    pub fn cut_calls(&self) {
        self.locking.notify_waiters();
    }
}

impl Custody {
    pub fn new(content: Arc<Content>, manifest: Arc<Manifest>, session: Arc<Session>) -> Self {
        let channels = manifest.secrets_by_service.iter().map(|_| OnceLock::new()).collect();
        Self { content, manifest, session, channels, lookout: OnceLock::new() }
    }

    pub fn digests(&self) -> &Digests {
        &self.session.digests
    }

    /// Checks that each secret of the operation can be sent, and says which values those are.
    pub fn fingerprints<'a>(
        &self,
        operation: &'a Operation,
    ) -> Result<Vec<(&'a SecretName, Digest)>, Refusal> {
        let fingerprint =
            |wanted: &'a crate::manifest::SecretUse| match self.content.secret_for(wanted) {
                Ok(secret) => Ok((&wanted.name, secret.fingerprint(self.digests()))),
                Err(unusable) => Err(unusable.refusal(&wanted.name)),
            };
        operation.secrets.iter().map(fingerprint).collect()
    }

    pub fn lookout(&self) -> &Lookout {
        self.lookout.get_or_init(|| Lookout::new(&self.content))
    }

    pub fn agent(&self, name: &AgentName) -> Option<&Agent> {
        self.content.agents.get(name).map(Arc::as_ref)
    }

    /// The domains of a secret, if it is in the vault.
    pub fn domains(&self, name: &SecretName) -> Option<&[Host]> {
        self.content.secrets.get(name).map(|entry| &*entry.current.binding.domains)
    }

    /// Makes the call. It takes the permit, and only once the log has its record.
    pub async fn send(&self, call: Recorded<Permit<'_>>) -> Outcome {
        let permit = call.into_inner();
        let operation = permit.draft().operation();
        let mut progress = Progress { room: permit.room_for_answer(), ..Progress::default() };
        let sifted = {
            // Pinned here, since passing a future this large by value would copy it.
            let exchange = std::pin::pin!(self.channel(operation).exchange(
                permit.draft(),
                &self.content,
                &mut progress
            ));
            self.bounded(operation, exchange).await
        };
        let Progress { sent, status, room } = progress;
        let shown = status.filter(|_| !matches!(operation.returns, Returns::Ok));
        let Sifted { data, deposits } =
            sifted.unwrap_or_else(|refusal| Sifted { data: Err(refusal), deposits: Vec::new() });
        let screened = match data {
            Ok(Some(data)) if !operation.guard.checks().is_empty() => {
                self.screen(operation, data).await
            }
            other => other.map(|data| Screened { data, ..Screened::default() }),
        };
        let result = match screened {
            Ok(Screened { data, signs, redacted }) => {
                let summary = Summary {
                    operation: &operation.name,
                    status: shown,
                    ok: matches!(status, Some(200..300)),
                    captured: deposits.iter().map(|deposit| &deposit.name).collect(),
                    redacted,
                };
                Ok(Filtered::new(&summary, data.as_deref()).with_signs(signs))
            }
            Err(refusal) => Err(Refusal { sent, status: shown, ..refusal }),
        };
        Outcome { status, result, deposits, room }
    }

    async fn screen(&self, operation: &Operation, data: Vec<u8>) -> Result<Screened, Refusal> {
        let (checks, channel, is_short) = (
            operation.guard.checks(),
            self.channel(operation).clone(),
            data.len() <= SCREEN_INLINE,
        );
        let screen = move || filter::screen(data, checks, &channel.scrubber(&[]));
        let screened = if is_short { Some(screen()) } else { crate::sys::wiped(screen).await };
        screened.ok_or_else(|| Code::OperationFailed.because("the answer could not be filtered"))
    }

    /// Sends audit records to the manifest's collector. It needs no record of its own, since it
    /// can send nothing else, and nowhere else.
    pub async fn mirror(&self, records: bytes::Bytes) -> Result<http::StatusCode, Refusal> {
        let mirror = self
            .manifest
            .mirror
            .as_ref()
            .ok_or_else(|| Code::NotFound.because("there is no mirror"))?;
        let operation = &mirror.operation;
        self.fingerprints(operation)?;
        self.bounded(operation, self.channel(operation).post(operation, records, &self.content))
            .await
    }

    fn channel(&self, operation: &Operation) -> &Arc<Channel> {
        let make = || {
            Arc::new(Channel::new(&operation.service, &self.manifest, &self.content, &self.session))
        };
        self.channels[operation.service.index].get_or_init(make)
    }

    /// Ends `work` at the operation's timeout, or when the vault is being locked.
    async fn bounded<T>(
        &self,
        operation: &Operation,
        work: impl Future<Output = Result<T, Refusal>>,
    ) -> Result<T, Refusal> {
        tokio::select! {
            biased;
            () = self.session.locking.notified() => Err(Refusal::locked()),
            () = tokio::time::sleep(operation.timeout) => Err(Code::OperationTimeout.because(format!(
                "the call did not end within {}",
                humantime::format_duration(operation.timeout)
            ))),
            result = work => result,
        }
    }

    /// Returns sooner if the vault is being locked.
    ///
    /// The runtime sleeps for whole milliseconds from its last event, and so would pass on where
    /// in a millisecond the API answered. A thread sleeps through the last stretch exactly.
    pub async fn wait_until(&self, due: tokio::time::Instant) {
        let near = due - std::time::Duration::from_millis(3);
        if tokio::time::timeout_at(near, self.session.locking.notified()).await.is_err() {
            let rest = move || std::thread::sleep(due - tokio::time::Instant::now());
            let _ = tokio::task::spawn_blocking(rest).await;
        }
    }

    /// Closes connections that have been idle for too long.
    pub fn sweep(&self) {
        self.channels.iter().filter_map(OnceLock::get).for_each(|channel| channel.sweep());
    }
}
