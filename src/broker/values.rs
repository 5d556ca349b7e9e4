//! Values on their way into the vault and out of it, other than by the operator's hand.

use jiff::Timestamp;
use tokio::sync::oneshot;

use super::{Broker, Refused};
use crate::custody::{Deposit, Disclosed, Filtered};
use crate::identity::Bearer;
use crate::model::{AgentName, Code, Host, Refusal, SecretName, Visit};

/// Secrets for the vault's one writer to store, all or none.
pub struct Delivery {
    pub deposits: Vec<Deposit>,
    pub agent: AgentName,
    pub visit: Visit,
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
        let (deposit, agent) = self.consult(bearer, None, |caller, _, _| {
            Ok((Deposit::offered(caller, body)?, caller.agent().name.clone()))
        })?;
        let stored = self.store(vec![deposit], agent, bearer).await;
        stored
            .and_then(|mut all| all.pop().ok_or_else(unstored))
            .map_err(|refusal| self.refuse(bearer, None, refusal))
    }

    /// For the resolver's door alone.
    pub fn resolve(
        &self,
        bearer: &Bearer,
        placeholder: &str,
        origin: &Host,
    ) -> Result<Disclosed, Refused> {
        self.consult(bearer, None, |caller, custody, manifest| {
            manifest.resolve.as_ref().ok_or_else(|| {
                Code::RawResolveDisabled.because("raw resolution has been turned off")
            })?;
            custody.resolve(caller, placeholder, origin, &self.audit)
        })
    }

    /// The agent is told the name of a captured secret only once the vault has it.
    pub(super) async fn keep(
        &self,
        deposits: Vec<Deposit>,
        agent: AgentName,
        bearer: &Bearer,
        filtered: Filtered,
    ) -> Result<Filtered, Refused> {
        match self.store(deposits, agent, bearer).await {
            Ok(_) => Ok(filtered),
            Err(refusal) => Err(self.refuse(
                bearer,
                None,
                Refusal { sent: true, status: filtered.status(), ..refusal },
            )),
        }
    }

    /// The caller must hold no state by now: `lock` waits for that, and keeps the writer meanwhile.
    async fn store(
        &self,
        deposits: Vec<Deposit>,
        agent: AgentName,
        bearer: &Bearer,
    ) -> Result<Vec<Deposited>, Refusal> {
        let (done, stored) = oneshot::channel();
        let delivery = Delivery { deposits, agent, visit: *bearer.visit(), done };
        self.deliveries.send(delivery).await.map_err(|_| unstored())?;
        stored.await.map_err(|_| unstored())?
    }
}

pub fn unstored() -> Refusal {
    Code::VaultUnavailable.because("the secret could not be stored; the daemon's log has the cause")
}
