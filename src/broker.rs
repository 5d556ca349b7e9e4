//! The pipeline. Every door hands its calls to [`Broker::call`], and can do nothing more.

mod values;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use arc_swap::ArcSwap;
use serde_json::{Map, Value};

pub use values::{Delivery, Deposited, Inbox, unstored};

use crate::audit::{Auditable, Event, Log, Source, Throttle};
use crate::custody::{Custody, Filtered, Outcome};
use crate::gate::Gate;
use crate::identity::{Bearer, Caller, Granted, Roster, TokenDigest};
use crate::manifest::{Manifest, Operation};
use crate::metrics::Metrics;
use crate::model::{Call, Code, Host, Peer, Refusal, SecretName, Visit};
use crate::request::Draft;

pub struct Broker {
    state: ArcSwap<State>,
    gate: Gate,
    audit: Arc<Log>,
    refusals: Throttle,
    metrics: Metrics,
    inbox: Inbox,
}

/// What calls are decided by. A change replaces it whole, and each call sees one version.
pub struct State {
    pub manifest: Arc<Manifest>,
    pub roster: Roster,
    pub operator: TokenDigest,
    /// `None` while the vault is locked.
    pub custody: Option<Custody>,
}

/// A refusal that has been through the audit log. A door can answer with no other kind.
pub struct Refused(Refusal);

impl Broker {
    /// Each step returns a type that only it can make and that the next step needs, so leaving
    /// one out does not compile.
    pub async fn call(&self, bearer: &Bearer, call: Call<'_>) -> Result<Filtered, Refused> {
        let attempt = async {
            let state = self.state.load_full();
            let limits = &state.manifest.listen;
            let (caller, custody) = state.admit(bearer)?;
            let granted = Granted::find(&caller, &state.manifest, call.operation)?;
            let operation = granted.operation();
            let draft = Draft::new(granted, call.arguments, limits)?;
            let secrets = custody.fingerprints(operation)?;
            let permit = self.gate.admit(draft, limits)?;
            let (recorded, receipt) =
                self.audit.record_call(permit, custody.digests(), &secrets).await?;
            let Outcome { status, result, deposits } = custody.send(recorded).await;
            let stored = self.store(deposits, &caller).await;
            let result = result.and_then(|filtered| filtered.provided(stored));
            self.metrics.count_call(&operation.name, status, receipt.elapsed());
            receipt.conclude(status, result.as_ref().err()).await;
            Ok(result.map_err(|failure| self.counted(failure)))
        };
        attempt
            .await
            .unwrap_or_else(|refusal| Err(self.refuse(bearer, Some(call.operation), refusal)))
    }

    /// Decides a call and sends nothing. Returns its arguments, with defaults filled in.
    pub fn dry_run(&self, bearer: &Bearer, call: Call<'_>) -> Result<Map<String, Value>, Refused> {
        self.consult(bearer, Some(call.operation), |caller, custody, manifest| {
            let granted = Granted::find(caller, manifest, call.operation)?;
            let draft = Draft::new(granted, call.arguments, &manifest.listen)?;
            let secrets = custody.fingerprints(draft.operation())?;
            self.audit.write(&Event::DryRun(&draft.facts(custody.digests(), &secrets)))?;
            Ok(draft.arguments())
        })
    }

    /// The caller's operations, by name.
    pub fn operations(&self, bearer: &Bearer) -> Result<Vec<Arc<Operation>>, Refused> {
        self.consult(bearer, None, |caller, _, manifest| Ok(Granted::all(caller, manifest)))
    }

    pub fn operation(&self, bearer: &Bearer, name: &str) -> Result<Arc<Operation>, Refused> {
        self.consult(bearer, Some(name), |caller, _, manifest| {
            let granted = Granted::find(caller, manifest, name)?;
            Ok(manifest.operations[&granted.operation().name].clone())
        })
    }

    /// The names and domains of the secrets behind the caller's operations.
    pub fn secrets(&self, bearer: &Bearer) -> Result<BTreeMap<SecretName, Vec<Host>>, Refused> {
        self.consult(bearer, None, |caller, custody, manifest| {
            let operations = Granted::all(caller, manifest);
            let names = operations.iter().flat_map(|operation| &operation.secrets).map(|s| &s.name);
            Ok(names
                .filter_map(|name| Some((name.clone(), custody.domains(name)?.to_vec())))
                .collect())
        })
    }

    /// They tell of every agent's calls, so they take a grant of their own.
    pub fn metrics(&self, bearer: &Bearer) -> Result<String, Refused> {
        if self.state.load().roster.may_read_metrics(bearer) {
            return Ok(self.metrics.render(self.in_flight(), self.is_unlocked()));
        }
        let refusal = Code::OperationNotAllowed
            .because("this takes a token from `enigmagent agent add NAME --metrics`");
        Err(self.refuse(bearer, None, refusal))
    }

    pub fn authenticate(&self, token: &[u8], visit: Visit) -> Result<Bearer, Refused> {
        let bearer = self.state.load().roster.authenticate(token, visit);
        bearer.map_err(|refusal| self.refuse_stranger(&visit, refusal))
    }

    pub fn authenticate_operator(&self, token: &[u8], visit: &Visit) -> Result<(), Refused> {
        let matches =
            subtle::ConstantTimeEq::ct_eq(&TokenDigest::of(token), &self.state.load().operator);
        if matches.into() {
            Ok(())
        } else {
            Err(self.refuse_stranger(visit, Refusal::unauthorized()))
        }
    }

    /// Records the refusal of a request that had a good token, unless there is a flood of those.
    pub fn refuse(&self, bearer: &Bearer, operation: Option<&str>, refusal: Refusal) -> Refused {
        let (state, visit) = (self.state.load(), bearer.visit());
        let Ok(caller) = state.roster.identify(bearer) else {
            return self.refuse_stranger(visit, refusal);
        };
        let agent = &caller.agent().name;
        if self.refusals.admit(Source::Agent(agent.clone()), Instant::now()) {
            let operation =
                operation.and_then(|name| Some(&state.manifest.operations.get(name)?.name));
            let _ = self.audit.write(&Event::Refused {
                visit,
                agent: Some(agent),
                operation,
                error: refusal.code,
            });
        }
        self.counted(refusal)
    }

    /// The same for a request from no known agent.
    pub fn refuse_stranger(&self, visit: &Visit, refusal: Refusal) -> Refused {
        let source = if matches!(visit.peer, Peer::Admin { .. }) {
            Source::OperatorSocket
        } else {
            Source::Stranger
        };
        if self.refusals.admit(source, Instant::now()) {
            let event = Event::Refused { visit, agent: None, operation: None, error: refusal.code };
            let _ = self.audit.write(&event);
        }
        self.counted(refusal)
    }

    fn counted(&self, refusal: Refusal) -> Refused {
        self.metrics.count_refusal(refusal.code);
        Refused(refusal)
    }

    fn consult<T>(
        &self,
        bearer: &Bearer,
        operation: Option<&str>,
        look: impl FnOnce(&Caller, &Custody, &Manifest) -> Result<T, Refusal>,
    ) -> Result<T, Refused> {
        let state = self.state.load();
        (state.admit(bearer))
            .and_then(|(caller, custody)| look(&caller, custody, &state.manifest))
            .map_err(|refusal| self.refuse(bearer, operation, refusal))
    }
}

/// What the daemon and the operator use. No door needs these but to report status.
impl Broker {
    pub fn new(state: State, gate: Gate, audit: Arc<Log>) -> Self {
        Self {
            state: ArcSwap::from_pointee(state),
            gate,
            audit,
            refusals: Throttle::default(),
            metrics: Metrics::default(),
            inbox: Inbox::default(),
        }
    }

    /// Takes effect from the next call.
    pub fn publish(&self, state: State) {
        self.state.store(Arc::new(state));
    }

    pub fn manifest(&self) -> Arc<Manifest> {
        self.state.load().manifest.clone()
    }

    pub fn is_unlocked(&self) -> bool {
        self.state.load().custody.is_some()
    }

    pub fn in_flight(&self) -> usize {
        self.gate.in_flight()
    }

    /// Sends audit records to the collector.
    pub async fn mirror(&self, records: bytes::Bytes) -> Result<http::StatusCode, Refusal> {
        self.state.load_full().custody.as_ref().ok_or_else(Refusal::locked)?.mirror(records).await
    }

    /// Housekeeping, for about once a second and once more at the end.
    pub fn tend(&self, is_last: bool) {
        self.state.load().custody.iter().for_each(Custody::sweep);
        for (source, count) in self.refusals.turn((!is_last).then(Instant::now)) {
            tracing::warn!("{count} refusals in one minute were too many to record one by one");
            let agent = if let Source::Agent(agent) = &source { Some(agent) } else { None };
            let _ = self.audit.write(&Event::Suppressed { agent, count });
        }
    }
}

impl State {
    fn admit<'a>(&'a self, bearer: &'a Bearer) -> Result<(Caller<'a>, &'a Custody), Refusal> {
        Ok((self.roster.identify(bearer)?, self.custody.as_ref().ok_or_else(Refusal::locked)?))
    }
}

impl Refused {
    pub fn refusal(&self) -> &Refusal {
        &self.0
    }
}
