//! What an agent can ask without anything being sent.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::future::OptionFuture;
use http::header::CONTENT_LENGTH;
use serde_json::{Map, Value};

use super::Broker;
use super::deposits::Deposited;
use super::pipeline::{Admitted, Input};
use super::recorder::Refused;
use super::refusals::Attempt;
use super::state::{State, Unlocked};
use crate::audit::{Auditable, Event};
use crate::custody::Disclosed;
use crate::gate::{self, MemoryPermit, QuotaPermit, Ruling};
use crate::identity::{Bearer, Granted};
use crate::manifest::{Operation, Sdk};
use crate::model::{BuiltIn, Call, Code, Host, Refusal, SecretName};
use crate::request::{Draft, PassthroughRequest, Routes};

/// An SDK's body of up to this stated length is read whole, which is quicker than to stream it.
const SHORT_BODY: usize = 64 << 10;

/// What would become of a call.
pub struct DryRun {
    /// With defaults filled in.
    pub arguments: Map<String, Value>,
    /// The rule that would ask for an approval.
    pub asking: Option<Arc<str>>,
}

impl Broker {
    /// Decides a call, and sends nothing.
    pub async fn dry_run(&self, bearer: &Bearer, call: Call<'_>) -> Result<DryRun, Refused> {
        let state = self.state_for(call.arguments.len()).await;
        let attempt = async {
            let admitted = self.admit(&state, bearer)?;
            if BuiltIn::named(call.operation).is_some() {
                return Err(Code::InvalidArguments.because("a built-in operation has no dry run"));
            }
            let Unlocked { custody, runtime } = admitted.unlocked;
            let prepared = admitted.prepare(Input::of(call))?;
            let ruling = admitted.rule(prepared.draft, None).await?;
            let (draft, asking) = match &ruling {
                Ruling::Allowed(allowed) => (allowed.draft(), None),
                Ruling::Ask(draft, rules) => (&**draft, Some(rules[0].scope.name.clone())),
            };
            let secrets = custody.fingerprints(draft.operation())?;
            runtime.budgets.check(draft)?;
            let call = &draft.facts(custody.digests(), &secrets);
            let event = Event::DryRun { call, rule: asking.as_deref() };
            self.recorder.record_query(&admitted.caller, &event)?;
            Ok(DryRun { arguments: draft.arguments(), asking })
        };
        let asked = Attempt { is_dry_run: true, ..Attempt::of(Some(call.operation)) };
        attempt.await.map_err(|refusal| self.refuse_attempt(bearer, asked, refusal))
    }

    pub async fn deposit(&self, bearer: &Bearer, body: &[u8]) -> Result<Deposited, Refused> {
        let state = self.state_for(body.len()).await;
        let attempt = async {
            let caller = self.admit(&state, bearer)?.caller;
            self.deposits.accept(&caller, body, &state.manifest, &self.recorder).await
        };
        attempt.await.map_err(|refusal| self.refuse(bearer, None, refusal))
    }

    /// For the resolver's door alone.
    pub fn resolve(
        &self,
        bearer: &Bearer,
        placeholder: &str,
        origin: Option<&Host>,
    ) -> Result<Disclosed, Refused> {
        self.consult(bearer, None, |Admitted { caller, unlocked, state, .. }| {
            state.manifest.resolve.as_ref().ok_or_else(|| {
                Code::RawResolveDisabled.because("raw resolution has been turned off")
            })?;
            self.recorder.allow_action(caller)?;
            unlocked.custody.resolve(caller, placeholder, origin, &self.recorder.audit)
        })
    }

    /// The caller's operations, by name.
    pub fn operations(&self, bearer: &Bearer) -> Result<Vec<Arc<Operation>>, Refused> {
        self.consult(bearer, None, |it| Ok(Granted::all(&it.caller, it.manifest())))
    }

    /// What SDKs need to know of the caller's passthrough operations.
    pub fn sdks(&self, bearer: &Bearer) -> Result<Vec<Sdk>, Refused> {
        self.consult(bearer, None, |Admitted { caller, state: State { manifest, .. }, .. }| {
            Ok(Sdk::all(&manifest.spellings(&Granted::all(caller, manifest))))
        })
    }

    pub fn operation(&self, bearer: &Bearer, name: &str) -> Result<Arc<Operation>, Refused> {
        self.consult(
            bearer,
            Some(name),
            |Admitted { caller, state: State { manifest, .. }, .. }| {
                Ok(Granted::find(caller, manifest, name)?.operation().clone())
            },
        )
    }

    /// The names and domains of the secrets behind the caller's operations.
    pub fn secrets(&self, bearer: &Bearer) -> Result<BTreeMap<SecretName, Vec<Host>>, Refused> {
        self.consult(bearer, None, |Admitted { caller, unlocked, state, .. }| {
            let (custody, manifest) = (&unlocked.custody, &state.manifest);
            let operations = Granted::all(caller, manifest);
            let names = operations.iter().flat_map(|operation| &operation.secrets).map(|s| &s.name);
            Ok(names
                .filter_map(|name| Some((name.clone(), custody.domains(name)?.to_vec())))
                .collect())
        })
    }

    /// They tell of every agent's calls, so they take a grant of their own.
    pub fn metrics(&self, bearer: &Bearer) -> Result<String, Refused> {
        if self.state.load().tokens.may_read_metrics(bearer) {
            return Ok(self.recorder.metrics.render(self.in_flight(), self.is_unlocked()));
        }
        let refusal = Code::OperationNotAllowed
            .because("this takes a token from `enigmagent agent add NAME --metrics`");
        Err(self.refuse(bearer, None, refusal))
    }

    /// Leave to keep an answer until its client has read it. `sent` goes into a refusal.
    pub fn let_answer(
        &self,
        bearer: &Bearer,
        bytes: usize,
        sent: bool,
    ) -> Result<MemoryPermit, Refused> {
        let state = self.state.load();
        // A token that has just ended gets the answers that it is owed, and can ask for no more.
        let Ok(caller) = state.tokens.identify(bearer) else { return Ok(MemoryPermit::default()) };
        (self.gate.let_answer(&caller, bytes, &state.manifest.listen))
            .map_err(|refusal| self.refuse(bearer, None, Refusal { sent, ..refusal }))
    }

    /// Leave to read a body into memory. With an operation's name, the grant is checked first,
    /// which spares us a body that leads nowhere, unless that could hold a decoy.
    pub fn let_buffer(
        &self,
        bearer: &Bearer,
        operation: Option<&str>,
    ) -> Result<QuotaPermit, Refused> {
        self.consult(bearer, operation, |Admitted { caller, unlocked, state, .. }| {
            let manifest = &state.manifest;
            let may_spare = |name: &&str| {
                BuiltIn::named(name).is_none() && !unlocked.custody.leak_detector().has_decoys()
            };
            operation
                .filter(may_spare)
                .map(|name| Granted::find(caller, manifest, name))
                .transpose()?;
            self.gate.let_buffer(caller, &manifest.listen)
        })
    }

    /// Whether a passthrough request's body is read whole: to be searched, to be checked, or for a rule.
    pub async fn checks_body(
        &self,
        bearer: &Bearer,
        request: &PassthroughRequest<'_>,
    ) -> Result<bool, Refused> {
        let state = self.state.load_full();
        // A failure refuses the call later, if it depends on what its agent has read.
        OptionFuture::from(state.cluster().map(|cluster| cluster.refresh())).await;
        let attempt = || {
            let ((caller, unlocked), manifest) = (&state.admit(bearer)?, &state.manifest);
            let routes = match Routes::find(caller, manifest, request) {
                Err(_) if unlocked.custody.leak_detector().has_decoys() => return Ok(true),
                found => found?,
            };
            let is_needed = |draft: Result<Box<Draft>, Refusal>| match draft {
                Ok(draft) => gate::needs_body(&draft, &unlocked.runtime.agent_states.of(caller)),
                // Another operation that the request falls under could not be asked without it.
                Err(refusal) => refusal.code == Code::BrokerBusy,
            };
            let length =
                request.headers.get(CONTENT_LENGTH).and_then(|it| it.to_str().ok()?.parse().ok());
            let short = SHORT_BODY.min(manifest.listen.max_checked_body);
            Ok(length.is_some_and(|length: usize| length <= short)
                || request.can_be_inflated()
                || routes.checks_body(request)
                || is_needed(routes.draft(request, manifest)))
        };
        attempt().map_err(|refusal| self.refuse_request(bearer, request, refusal))
    }

    pub(super) fn consult<T>(
        &self,
        bearer: &Bearer,
        operation: Option<&str>,
        look: impl FnOnce(&Admitted) -> Result<T, Refusal>,
    ) -> Result<T, Refused> {
        let state = self.state.load();
        (self.admit(&state, bearer))
            .and_then(|admitted| look(&admitted))
            .map_err(|refusal| self.refuse(bearer, operation, refusal))
    }
}
