//! All the code that sees a secret: the vault, the sending of requests, the filtering of answers.

mod authenticated;
mod egress;
mod exchange;
pub mod filter;
mod leaks;
mod range;
mod redirect;
mod relay;
mod remote;
mod response;
mod secrets;

use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

pub use egress::Handshake;
pub use filter::Filtered;
pub use leaks::{Inspected, Leak, LeakDetector};
pub use relay::{Flow, Monitor, Relay, Relayed, RequestBody, ResponseReceiver, ResponseSender};
pub use remote::{Fetched, Listed, Listing, Survey};
pub use secrets::auth::{DeviceCode, Polled, SignIn};
pub use secrets::deposit::Deposit;
pub use secrets::disclose::{Disclosed, Recipient};
pub use secrets::secret::{Entered, Secret};
pub use secrets::vault;

use crate::audit::{Digest, Digests, Recorded};
use crate::gate::{Marked, MemoryPermit, Reading};
use crate::identity::Agent;
use crate::manifest::{Manifest, Operation, Returns, Role, SecretUse};
use crate::model::{AgentName, Changes, Code, Host, Refusal, Report, SecretName};
use egress::Progress;
use exchange::Processed;
use filter::{Screened, Summary};
use secrets::catalog::Catalog;
use secrets::upstreams::Upstreams;
use secrets::vault::{Content, Version};
use secrets::{auth, minted, renewals};

/// If the daemon is later than this for a timeout, as after SIGSTOP, it reads on for as long.
const CATCHING_UP: Duration = Duration::from_millis(100);

/// One revision of the vault, joined with one version of the manifest.
pub struct Custody {
    content: Arc<Content>,
    manifest: Arc<Manifest>,
    /// For each service and store, made when it is first called.
    upstreams: Vec<Arc<Upstreams>>,
    /// Dropped last.
    session: Arc<Session>,
}

/// What lasts from an unlock to the next lock. Every [`Custody`] holds it, so once nothing else
/// does, no call has a secret in hand.
pub struct Session {
    pub digests: Digests,
    pub renewals: renewals::Renewals,
    /// Of the newest revision, so that a stream which began under an older one knows it too.
    catalog: ArcSwap<Catalog>,
    /// Tokens, and values from outside stores.
    issued: auth::Cache,
    minted: minted::Minted,
    links: remote::Links,
    pub tickets: relay::Tickets,
    locking: Notify,
}

/// How a call ended.
pub struct Outcome {
    pub report: Report,
    pub result: Result<Filtered, Refusal>,
    /// What the operation captured. It must be stored before the result is returned.
    pub deposits: Vec<Deposit>,
    /// To be kept for as long as the result is.
    pub memory: MemoryPermit,
}

impl Session {
    pub fn new(content: &Content) -> Arc<Self> {
        Arc::new(Self {
            digests: Digests::new(&content.audit_key),
            renewals: Default::default(),
            catalog: Default::default(),
            issued: Default::default(),
            minted: Default::default(),
            links: Default::default(),
            tickets: Default::default(),
            locking: Notify::new(),
        })
    }

    pub fn leak_detector(&self) -> LeakDetector {
        LeakDetector { catalog: self.catalog.load_full(), issued: self.minted.issued() }
    }

    /// Ends the calls that are now waiting for an API.
    pub fn cut_calls(&self) {
        self.locking.notify_waiters();
    }

    /// Ends `work` after `timeout`, or when the vault is being locked. The work is asked first, so
    /// an answer that came in time counts even if the daemon gets to it late.
    async fn bounded<T>(
        &self,
        timeout: Duration,
        late: impl FnOnce() -> Refusal,
        work: impl Future<Output = Result<T, Refusal>>,
    ) -> Result<T, Refusal> {
        let (deadline, mut work) = (Instant::now() + timeout, std::pin::pin!(work));
        let timed = async {
            match timeout_at(deadline, &mut work).await {
                Err(_) if deadline.elapsed() > CATCHING_UP => {
                    timeout_at(Instant::now() + CATCHING_UP, work).await
                }
                ended => ended,
            }
        };
        tokio::select! {
            biased;
            ended = timed => ended.unwrap_or_else(|_| Err(late())),
            () = self.locking.notified() => Err(Refusal::locked()),
        }
    }
}

impl Custody {
    pub fn new(content: Arc<Content>, manifest: Arc<Manifest>, session: Arc<Session>) -> Self {
        let upstreams = manifest.secrets_by_service.iter().map(|_| Arc::default()).collect();
        session.catalog.store(Catalog::new(&content, &manifest, &session.catalog.load()).into());
        Self { content, manifest, session, upstreams }
    }

    pub fn digests(&self) -> &Digests {
        &self.session.digests
    }

    /// The vault's writer is woken by this when a refresh token has a successor.
    pub fn ring_with(&self, bell: &Arc<Notify>) {
        self.session.renewals.ring_with(bell);
    }

    /// From now on, no refresh token is traded for its successor.
    pub fn close_renewals(&self) {
        self.session.renewals.close();
    }

    /// The same, and returns once those that were in the midst of it are stored.
    pub async fn finish_renewals(&self) {
        self.close_renewals();
        for version in self.content.secrets.values().flat_map(vault::Entry::versions) {
            drop(version.lineage.turn.lock().await);
        }
    }

    /// Checks that each secret of the operation can be sent, and says which values those are.
    pub fn fingerprints<'a>(
        &self,
        operation: &'a Operation,
    ) -> Result<Vec<(&'a SecretName, Digest)>, Refusal> {
        let mut all: Vec<(&SecretName, Digest)> = Vec::with_capacity(operation.secrets.len());
        for wanted in &operation.secrets {
            let fingerprint = self.admit(wanted)?.value.fingerprint(self.digests());
            if all.iter().all(|(name, _)| **name != wanted.name) {
                all.push((&wanted.name, fingerprint));
            }
        }
        Ok(all)
    }

    fn admit(&self, wanted: &SecretUse) -> Result<&Version, Refusal> {
        self.content.secret_for(wanted).map_err(|unusable| unusable.refusal(&wanted.name))
    }

    pub fn leak_detector(&self) -> LeakDetector {
        self.session.leak_detector()
    }

    /// It differs once the operator has replaced a key of the operation. `None` if one is unusable.
    pub fn credentials_digest(&self, operation: &Operation) -> Option<String> {
        let set_by_operator = operation.secrets.iter().filter(|used| used.role != Role::Renewed);
        let fingerprint =
            |used| Some(self.admit(used).ok()?.value.fingerprint(self.digests()).to_string());
        set_by_operator.map(fingerprint).collect()
    }

    pub fn session(&self) -> &Arc<Session> {
        &self.session
    }

    pub fn agent(&self, name: &AgentName) -> Option<&Agent> {
        self.content.agents.get(name).map(Arc::as_ref)
    }

    /// The domains of a secret, if it is in the vault.
    pub fn domains(&self, name: &SecretName) -> Option<&[Host]> {
        self.content.secrets.get(name).map(|entry| &*entry.current.binding.domains)
    }

    /// Makes the call. It takes the proofs of every earlier step.
    pub async fn send(&self, call: Recorded<Marked<'_>>, _: Inspected) -> Outcome {
        let permit = call.into_inner();
        let (draft, operation) = (permit.draft(), permit.draft().operation());
        let (memory, usage) = (permit.memory_for_answer(), draft.usage_reader());
        let mut progress = Progress { memory, usage, ..Progress::default() };
        let processed = {
            // Pinned here, since passing a future this large by value would copy it.
            let exchange = std::pin::pin!(async {
                let authenticated =
                    self.authenticated(operation).await?.read_by(&draft.caller().agent().name);
                match &operation.tool {
                    Some(tool) => {
                        Box::pin(remote::call(tool, draft, &authenticated, &mut progress)).await
                    }
                    None => exchange::exchange(self, draft, &authenticated, &mut progress).await,
                }
            });
            self.bounded(operation, exchange).await
        };
        let Progress { sent, status, has_failed, memory, usage, .. } = progress;
        let usage = usage.and_then(|reader| reader.reported()).map(Box::new);
        let shows_status = !matches!(operation.returns, Returns::Ok);
        let Processed { data, deposits, failure } = processed.unwrap_or_else(|refusal| Processed {
            data: Err(refusal),
            deposits: Vec::new(),
            failure: None,
        });
        let mut report = Report { status, failure, usage, ..Report::default() };
        let result = match data {
            Ok(Screened { data, headers, signs, redacted, masked, removed }) => {
                report.changes = Changes { masked, removed, redacted: redacted.values().sum() };
                let summary = Summary {
                    operation: &operation.name,
                    status: status.filter(|_| shows_status),
                    ok: matches!(status, Some(200..300)) && !has_failed && report.failure.is_none(),
                    failure: report.failure.as_deref().filter(|_| shows_status),
                    changes: Changes { redacted: 0, ..report.changes },
                    captured: deposits.iter().map(|deposit| &deposit.name).collect(),
                    redacted,
                    headers,
                };
                let filtered = Filtered::new(&summary, data.as_deref());
                Ok(filtered.with_signs(signs).read_as(Reading::of(draft)))
            }
            Err(refusal) => {
                Err(Refusal { sent, status: status.filter(|_| shows_status), ..refusal })
            }
        };
        if has_failed && report.failure.is_none() && matches!(status, Some(200..300)) {
            report.failure = Some("the tool reported a failure".into());
        }
        // Given back before the outcome is recorded, or a crowd of large answers could all be refused.
        let memory = if result.is_ok() { memory } else { MemoryPermit::default() };
        Outcome { report, result, deposits, memory }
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
        let posting = async {
            exchange::post(operation, records, &self.authenticated(operation).await?).await
        };
        self.bounded(operation, posting).await
    }

    /// Ends `work` at the operation's timeout, or when the vault is being locked.
    async fn bounded<T>(
        &self,
        operation: &Operation,
        work: impl Future<Output = Result<T, Refusal>>,
    ) -> Result<T, Refusal> {
        let late = || {
            let timeout = humantime::format_duration(operation.timeout);
            Code::OperationTimeout.because(format!("the call did not end within {timeout}"))
        };
        self.session.bounded(operation.timeout, late, work).await
    }

    /// Returns sooner if the vault is being locked.
    ///
    /// The runtime sleeps for whole milliseconds from its last event, and so would pass on where
    /// in a millisecond the API answered. A thread sleeps through the last stretch exactly.
    pub async fn wait_until(&self, due: Instant) {
        let near = due - Duration::from_millis(3);
        if timeout_at(near, self.session.locking.notified()).await.is_err() {
            let rest = move || std::thread::sleep(due - Instant::now());
            let _ = tokio::task::spawn_blocking(rest).await;
        }
    }

    /// Closes connections that have been idle for too long, and forgets expired tokens.
    pub fn sweep(&self) {
        self.upstreams.iter().for_each(|upstreams| upstreams.sweep());
        self.session.issued.sweep();
        self.session.links.sweep();
        self.session.tickets.sweep();
    }
}
