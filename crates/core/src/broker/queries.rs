//! What an agent can ask without anything being sent.

use std::collections::BTreeMap;
use std::sync::Arc;

use http::header::CONTENT_LENGTH;
use serde_json::{Map, Value};

use super::{Broker, Refused, Unlocked};
use crate::audit::{Auditable, Event};
use crate::gate::{self, MemoryPermit, QuotaPermit};
use crate::identity::{Bearer, Caller, Granted};
use crate::manifest::{Manifest, Operation, Sdk};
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
    pub fn dry_run(&self, bearer: &Bearer, call: Call<'_>) -> Result<DryRun, Refused> {
        self.consult(
            bearer,
            Some(call.operation),
            |caller, unlocked @ Unlocked { custody, runtime }, manifest| {
                if BuiltIn::named(call.operation).is_some() {
                    return Err(
                        Code::InvalidArguments.because("a built-in operation has no dry run")
                    );
                }
                self.inspect(
                    caller,
                    manifest.operation(call.operation),
                    [call.arguments],
                    unlocked,
                )?;
                let granted = Granted::find(caller, manifest, call.operation)?;
                let draft = Draft::new(granted, call.arguments, manifest)?;
                let asking = gate::asks(&draft, runtime.agent_states.of(caller))?;
                let asking = asking.first().map(|rule| rule.scope.name.clone());
                let secrets = custody.fingerprints(draft.operation())?;
                runtime.budgets.check(&draft)?;
                self.record_query(
                    caller,
                    &Event::DryRun(&draft.facts(custody.digests(), &secrets)),
                )?;
                Ok(DryRun { arguments: draft.arguments(), asking })
            },
        )
    }

    /// The caller's operations, by name.
    pub fn operations(&self, bearer: &Bearer) -> Result<Vec<Arc<Operation>>, Refused> {
        self.consult(bearer, None, |caller, _, manifest| Ok(Granted::all(caller, manifest)))
    }

    /// What SDKs need to know of the caller's passthrough operations.
    pub fn sdks(&self, bearer: &Bearer) -> Result<Vec<Sdk>, Refused> {
        self.consult(bearer, None, |caller, _, manifest| {
            Ok(Sdk::all(&manifest.spellings(&Granted::all(caller, manifest))))
        })
    }

    pub fn operation(&self, bearer: &Bearer, name: &str) -> Result<Arc<Operation>, Refused> {
        self.consult(bearer, Some(name), |caller, _, manifest| {
            let granted = Granted::find(caller, manifest, name)?;
            Ok(manifest.operations[&granted.operation().name].clone())
        })
    }

    /// The names and domains of the secrets behind the caller's operations.
    pub fn secrets(&self, bearer: &Bearer) -> Result<BTreeMap<SecretName, Vec<Host>>, Refused> {
        self.consult(bearer, None, |caller, Unlocked { custody, .. }, manifest| {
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
            return Ok(self.metrics.render(self.in_flight(), self.is_unlocked()));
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
        self.consult(bearer, operation, |caller, unlocked, manifest| {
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

    /// Whether a composed request's body is read whole: to be searched, to be checked, or for a rule.
    pub fn checks_body(
        &self,
        bearer: &Bearer,
        request: &PassthroughRequest,
    ) -> Result<bool, Refused> {
        self.consult(bearer, None, |caller, unlocked, manifest| {
            let routes = match Routes::find(caller, manifest, request) {
                Err(_) if unlocked.custody.leak_detector().has_decoys() => return Ok(true),
                found => found?,
            };
            let is_needed = |draft: Result<Box<Draft>, Refusal>| match draft {
                Ok(draft) => gate::needs_body(&draft, unlocked.runtime.agent_states.of(caller)),
                // Another operation that the request falls under could not be asked without it.
                Err(refusal) => refusal.code == Code::BrokerBusy,
            };
            let length =
                request.headers.get(CONTENT_LENGTH).and_then(|it| it.to_str().ok()?.parse().ok());
            let short = SHORT_BODY.min(manifest.listen.max_checked_body);
            Ok(length.is_some_and(|length: usize| length <= short)
                || routes.checks_body(request)
                || is_needed(routes.draft(request, manifest)))
        })
    }

    pub(super) fn consult<T>(
        &self,
        bearer: &Bearer,
        operation: Option<&str>,
        look: impl FnOnce(&Caller, &Unlocked, &Manifest) -> Result<T, Refusal>,
    ) -> Result<T, Refused> {
        let state = self.state.load();
        (state.admit(bearer))
            .and_then(|(caller, unlocked)| look(&caller, unlocked, &state.manifest))
            .map_err(|refusal| self.refuse(bearer, operation, refusal))
    }
}
