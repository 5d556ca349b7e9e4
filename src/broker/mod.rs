//! The pipeline. Every door hands its calls to [`Broker::call`] or [`Broker::relay`].

mod queries;
mod refusals;
mod replays;
mod state;
mod tokens;
mod upkeep;
mod values;

use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use hyper::body::Incoming;
use tokio_util::sync::CancellationToken;

pub use refusals::Refused;
pub use state::{Books, State, Unlocked};
pub use values::{Delivery, Deposited, Inbox, unstored};

use crate::audit::{Log, Receipt, Recorded, Throttle};
use crate::custody::{Filtered, Outcome, Outlet};
use crate::gate::{Gate, Permit};
use crate::identity::{Bearer, Granted};
use crate::manifest::{Manifest, Operation};
use crate::metrics::Metrics;
use crate::model::{Call, Code, Refusal};
use crate::request::{Composed, Draft, Routes};
use refusals::Failure;

/// How long a stream may go on once the daemon has been told to stop.
const LAST_SECONDS: u32 = 20;

pub struct Broker {
    state: ArcSwap<State>,
    gate: Gate,
    audit: Arc<Log>,
    refusals: Throttle,
    metrics: Metrics,
    inbox: Inbox,
    stopping: CancellationToken,
}

/// Each step returns a type that only it can make and that the next step needs, so leaving one
/// out does not compile.
impl Broker {
    /// A call by name and arguments.
    pub async fn call(&self, bearer: &Bearer, call: Call<'_>) -> Result<Filtered, Refused> {
        let attempt = async {
            let state = self.state.load_full();
            let (caller, unlocked) = state.admit(bearer)?;
            let granted = Granted::find(&caller, &state.manifest, call.operation)?;
            let draft = Draft::new(granted, call.arguments, &state.manifest.listen)?;
            let _memory = self.gate.let_keep(&draft, &state.manifest.listen)?;
            match call.idempotency_key {
                None => self.perform(draft, &state.manifest, unlocked).await,
                Some(key) => Box::pin(self.once(key, draft, &state.manifest, unlocked)).await,
            }
        };
        attempt.await.map_err(|failure| self.account(bearer, Some(call.operation), failure))
    }

    /// A call that an SDK has composed. The API's answer goes to `outlet` as it arrives.
    pub async fn relay(
        &self,
        bearer: &Bearer,
        request: Composed<'_>,
        upload: Option<Incoming>,
        outlet: &mut Outlet,
    ) -> Result<(), Refused> {
        let (state, mut name) = (self.state.load_full(), None);
        let attempt = async {
            let (caller, unlocked) = state.admit(bearer)?;
            let routes = Routes::find(&caller, &state.manifest, &request)?;
            name = Some(routes.first().name.clone());
            let draft = routes.draft(&request, &state.manifest.listen)?;
            let operation = draft.operation();
            name = Some(operation.name.clone());
            let _memory = self.gate.let_keep(&draft, &state.manifest.listen)?;
            let (recorded, receipt) = self.clear(draft, &state.manifest, unlocked).await?;
            let withdrawn = self.withdrawal(bearer, operation);
            let (status, result) =
                unlocked.custody.relay(recorded, upload, outlet, withdrawn).await;
            self.conclude(receipt, operation, status, result).await
        };
        let result = attempt.await;
        result.map_err(|failure| self.account(bearer, name.as_ref().map(|n| n.as_str()), failure))
    }

    async fn perform(
        &self,
        draft: Draft<'_>,
        manifest: &Manifest,
        unlocked: &Unlocked,
    ) -> Result<Filtered, Failure> {
        let (caller, operation) = (draft.caller(), draft.operation());
        let (recorded, receipt) = self.clear(draft, manifest, unlocked).await?;
        let Outcome { status, result, deposits } = unlocked.custody.send(recorded).await;
        let stored = self.store(deposits, caller).await;
        let result = result.and_then(|filtered| filtered.provided(stored));
        self.conclude(receipt, operation, status, result).await
    }

    /// All that stands between a well-formed request and the API.
    async fn clear<'a>(
        &self,
        draft: Draft<'a>,
        manifest: &Manifest,
        Unlocked { custody, .. }: &Unlocked,
    ) -> Result<(Recorded<Permit<'a>>, Receipt<'_>), Refusal> {
        let secrets = custody.fingerprints(draft.operation())?;
        let permit = self.gate.admit(draft, &manifest.listen)?;
        self.audit.record_call(permit, custody.digests(), &secrets).await
    }

    async fn conclude<T>(
        &self,
        receipt: Receipt<'_>,
        operation: &Operation,
        status: Option<u16>,
        result: Result<T, Refusal>,
    ) -> Result<T, Failure> {
        self.metrics.count_call(&operation.name, status, receipt.elapsed());
        receipt.conclude(status, result.as_ref().err()).await;
        result.map_err(|failure| Failure::Recorded(self.counted(failure)))
    }

    /// A stream can last for hours. This returns when it must end: its token or its grant has
    /// gone, or the daemon is stopping.
    async fn withdrawal(&self, bearer: &Bearer, operation: &Operation) -> Refusal {
        let mut seconds_left = LAST_SECONDS;
        while seconds_left > 0 {
            tokio::time::sleep(Duration::from_secs(1)).await;
            let state = self.state.load();
            let still = state.admit(bearer).and_then(|(caller, unlocked)| {
                let granted = Granted::find(&caller, &state.manifest, operation.name.as_str())?;
                unlocked.custody.fingerprints(granted.operation()).map(drop)
            });
            match still {
                // `lock` has a grace of its own.
                Err(refusal) if refusal.code != Code::VaultLocked => return refusal,
                _ => seconds_left -= u32::from(self.stopping.is_cancelled()),
            }
        }
        Code::OperationFailed.because("the daemon stopped before the answer had ended")
    }
}
