//! Records of an agent's acts that no limit counts. Each draws on an allowance, so that no agent
//! can fill the disk or push history out of the log.

use std::time::Instant;

use super::Broker;
use crate::audit::{Event, Source};
use crate::gate::Uncounted;
use crate::identity::Caller;
use crate::model::{Code, Refusal};

/// About what the chain adds to a record, and about how long a short record is with that.
const CHAIN_BYTES: usize = 130;
pub(super) const SHORT_RECORD: usize = 350;

impl Broker {
    /// For an act that changes nothing. In a flood, the log gets only a count of them.
    pub(super) fn record_query(&self, caller: &Caller, event: &Event) -> Result<(), Refusal> {
        let has_room = || self.draw(caller, Uncounted::Queries, size_of_record(event)).is_ok();
        if self.refusals.admit_if(
            Source::Agent(caller.agent().name.clone()),
            Instant::now(),
            has_room,
        ) {
            self.audit.write(event)?;
        }
        Ok(())
    }

    /// For an act that must not happen without its record.
    pub(super) fn record_action(&self, caller: &Caller, event: &Event) -> Result<(), Refusal> {
        self.draw(caller, Uncounted::Actions, size_of_record(event))?;
        Ok(self.audit.write(event)?)
    }

    /// Takes `bytes` from an allowance, unless it is used up.
    pub(super) fn draw(
        &self,
        caller: &Caller,
        kind: Uncounted,
        bytes: usize,
    ) -> Result<(), Refusal> {
        let size = self.state.load().manifest.retention.allowance;
        let taken =
            self.gate.allowances.take(&caller.agent().name, kind, bytes, size, Instant::now());
        taken.map_err(|wait| Refusal {
            retry_after: u32::try_from(wait.as_secs() + 1).ok(),
            ..Code::LimitExceeded.because(
                "you have used up your share of the audit log for now; the operator can raise `allowance` under [audit]",
            )
        })
    }
}

pub(super) fn size_of_record(event: &Event) -> usize {
    serde_json::to_vec(event).map_or(0, |record| record.len()) + CHAIN_BYTES
}
