//! The pipeline. Every door hands its calls to [`Broker::call`] or [`Broker::relay`].
//!
//! Its steps are in `pipeline.rs`. Each yields a value that only it can make and that the next
//! needs. So this compiles:
//!
//! ```
//! # use enigmagent_core::{audit::*, custody::*, gate::*, manifest::*, model::*, request::*};
//! # async fn steps(text: &[u8], draft: Box<Draft<'_>>, custody: &Custody, gate: &Gate,
//! #     states: &AgentStates, budgets: &Budgets, listen: &Listen, log: &Log) -> Option<()> {
//! let inspected = custody.leak_detector().inspect([text], &draft.caller().agent().name, true).ok()?;
//! let Ruling::Allowed(allowed) = rule(draft, states, None).ok()? else { return None };
//! let (permit, _guard) = gate.admit(allowed, budgets, listen).await.ok()?;
//! let marked = states.mark_for(permit, || ()).await.ok()?;
//! let (recorded, _receipt) = log.record_call(marked, custody.digests(), &[]).await.ok()?;
//! custody.send(recorded, inspected).await;
//! # None }
//! ```
//!
//! It does not without the search for secrets,
//!
//! ```compile_fail,E0423
//! # use enigmagent_core::{audit::*, custody::*, gate::*};
//! # async fn steps(recorded: Recorded<Marked<'_>>, custody: &Custody) {
//! custody.send(recorded, Inspected(())).await;
//! # }
//! ```
//!
//! without the rules, or with rules that take an agent for untainted,
//!
//! ```compile_fail,E0308
//! # use enigmagent_core::{gate::*, manifest::*, request::*};
//! # async fn steps(draft: Box<Draft<'_>>, gate: &Gate, budgets: &Budgets, listen: &Listen) {
//! let _ = gate.admit(draft, budgets, listen).await;
//! # }
//! ```
//!
//! ```compile_fail,E0308
//! # use enigmagent_core::{gate::*, request::*};
//! # fn steps(draft: Box<Draft<'_>>) {
//! let _ = rule(draft, &AgentState::default(), None);
//! # }
//! ```
//!
//! without the limits,
//!
//! ```compile_fail,E0308
//! # use enigmagent_core::gate::*;
//! # async fn steps(allowed: Allowed<'_>, states: &AgentStates) {
//! let _ = states.mark_for(allowed, || ()).await;
//! # }
//! ```
//!
//! without the taint, or without the audit record:
//!
//! ```compile_fail,E0308
//! # use enigmagent_core::{audit::*, custody::*, gate::*};
//! # async fn steps(recorded: Recorded<Permit<'_>>, inspected: Inspected, custody: &Custody) {
//! custody.send(recorded, inspected).await;
//! # }
//! ```
//!
//! ```compile_fail,E0308
//! # use enigmagent_core::{custody::*, gate::*};
//! # async fn steps(marked: Marked<'_>, inspected: Inspected, custody: &Custody) {
//! custody.send(marked, inspected).await;
//! # }
//! ```

mod built_in;
mod child_tokens;
mod cluster;
mod deciding;
mod deposits;
mod details;
mod holding;
mod idempotency;
mod internal;
mod maintenance;
mod messages;
mod monitor;
mod notices;
mod pipeline;
mod queries;
mod recorder;
mod refusals;
mod state;
mod streams;
mod tools;
mod tracker;
mod watchers;

use std::pin::Pin;
use std::sync::{Arc, OnceLock};

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub use child_tokens::ChildTokens;
pub use deciding::{Decided, Decision};
pub use deposits::{Delivery, Deposited, Deposits, unstored};
pub use pipeline::{Answered, Pending};
pub use queries::DryRun;
pub use recorder::Refused;
pub use state::{RuntimeState, State, Unlocked};
pub use watchers::Incident;

use crate::custody::Filtered;
use crate::gate::Gate;
use crate::identity::Bearer;
use crate::manifest::Manifest;
use crate::model::{BuiltIn, Call, ChildId};
use crate::schedule::Scheduler;
use pipeline::Input;

pub struct Broker {
    state: ArcSwap<State>,
    /// Earlier manifests. A large one takes long to free, which is no work for the event loop.
    retired: Mutex<Vec<Arc<Manifest>>>,
    scheduler: Scheduler,
    gate: Gate,
    recorder: recorder::Recorder,
    deposits: Deposits,
    notices: notices::Notices,
    watchers: watchers::Watchers,
    /// Rings whenever a held request has moved on.
    decided: Notify,
    stopping: CancellationToken,
    stopping_since: OnceLock<Instant>,
    /// The passthrough calls that began before that.
    streams: TaskTracker,
    /// Rings when another host may have held or decided a call.
    cluster_news: Arc<Notify>,
    /// The calls that this host sends since another has approved them.
    handovers: TaskTracker,
}

impl Broker {
    /// A call by name and arguments.
    pub async fn call(&self, bearer: &Bearer, call: Call<'_>) -> Result<Answered, Refused> {
        if let Some(which) = BuiltIn::named(call.operation) {
            let data = Box::pin(self.built_in(bearer, which, call.arguments)).await?;
            return Ok(Answered::Done(Filtered::of_built_in(which, &data)));
        }
        let state = self.state_for(call.arguments.len()).await;
        let attempt = async {
            let admitted = self.admit(&state, bearer)?;
            let prepared = admitted.prepare(Input::of(call))?;
            match call.idempotency_key {
                None => admitted.decide(prepared, call).await,
                Some(key) => Box::pin(admitted.once(key, prepared, call)).await,
            }
        };
        attempt.await.map_err(|failure| {
            self.account(bearer, refusals::Attempt::of(Some(call.operation)), failure)
        })
    }

    /// Runs a request in its agent's lane. A door does so with each one that has a good token.
    pub fn schedule<F>(
        &self,
        lane: ChildId,
        request: Pin<Box<F>>,
    ) -> impl Future<Output = F::Output>
    where
        F: Future<Output: Send> + Send + 'static,
    {
        self.scheduler.run(lane, request, || self.recorder.audit.flush())
    }
}
