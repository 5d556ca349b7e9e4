//! Values on their way into the vault and out of it, other than by the operator's hand.

use std::sync::Arc;

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};

use super::uncounted::SHORT_RECORD;
use super::{Broker, Refused, Unlocked};
use crate::custody::{Deposit, Disclosed};
use crate::gate::Uncounted;
use crate::identity::{Bearer, Caller};
use crate::model::{AgentName, Code, Host, Refusal, RequestContext, SecretName};

/// Where deliveries wait for the vault's one writer.
#[derive(Default)]
pub struct Inbox {
    waiting: Mutex<Vec<Delivery>>,
    pub(super) bell: Arc<Notify>,
}

impl Inbox {
    pub async fn ring(&self) {
        self.bell.notified().await;
    }

    pub fn take(&self) -> Vec<Delivery> {
        std::mem::take(&mut self.waiting.lock())
    }
}

/// Secrets for the vault's one writer to store, all or none.
pub struct Delivery {
    pub deposits: Vec<Deposit>,
    pub agent: AgentName,
    pub context: RequestContext,
    pub done: oneshot::Sender<Result<Vec<Deposited>, Refusal>>,
}

/// All that an agent learns of a secret that it has stored.
#[derive(serde::Serialize)]
pub struct Deposited {
    pub name: SecretName,
    pub scope: &'static str,
    pub expires: Option<Timestamp>,
}

impl Broker {
    pub async fn deposit(&self, bearer: &Bearer, body: &[u8]) -> Result<Deposited, Refused> {
        let state = self.state.load_full();
        let attempt = async {
            let (caller, _) = state.admit(bearer)?;
            let deposit = Deposit::offered(&caller, body)?;
            if state.manifest.is_captured(&deposit.name) {
                return Err(Code::OperationNotAllowed
                    .because("this name is kept for a secret that an operation captures"));
            }
            self.draw(&caller, Uncounted::Actions, SHORT_RECORD)?;
            self.store(vec![deposit], &caller).await?.pop().ok_or_else(unstored)
        };
        attempt.await.map_err(|refusal| self.refuse(bearer, None, refusal))
    }

    pub fn inbox(&self) -> &Inbox {
        &self.inbox
    }

    /// For the resolver's door alone.
    pub fn resolve(
        &self,
        bearer: &Bearer,
        placeholder: &str,
        origin: Option<&Host>,
    ) -> Result<Disclosed, Refused> {
        self.consult(bearer, None, |caller, Unlocked { custody, .. }, manifest| {
            manifest.resolve.as_ref().ok_or_else(|| {
                Code::RawResolveDisabled.because("raw resolution has been turned off")
            })?;
            self.draw(caller, Uncounted::Actions, SHORT_RECORD)?;
            custody.resolve(caller, placeholder, origin, &self.audit)
        })
    }

    /// Returns once the vault has the secrets. `lock` waits for this, and stores them meanwhile.
    pub(super) async fn store(
        &self,
        deposits: Vec<Deposit>,
        caller: &Caller<'_>,
    ) -> Result<Vec<Deposited>, Refusal> {
        if deposits.is_empty() {
            return Ok(Vec::new());
        }
        let (done, stored) = oneshot::channel();
        self.inbox.waiting.lock().push(Delivery {
            deposits,
            agent: caller.agent().name.clone(),
            context: *caller.context(),
            done,
        });
        self.inbox.bell.notify_one();
        stored.await.map_err(|_| unstored())?
    }
}

pub fn unstored() -> Refusal {
    Code::VaultUnavailable.because("the secret could not be stored; the daemon's log has the cause")
}
