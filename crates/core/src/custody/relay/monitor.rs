//! What a call that is under way asks of the pipeline.

use crate::gate::AgentState;
use crate::model::Refusal;

/// The pipeline's checks on a call that is under way.
pub trait Monitor: Sync {
    /// What the rules were asked with.
    fn agent_state(&self) -> AgentState;

    /// Returns when the call must end.
    fn withdrawal(&self) -> impl Future<Output = Refusal> + Send;

    /// Comes before the next two, so that they know what the agent has read through other hosts.
    fn catch_up(&self) -> impl Future<Output = Result<(), Refusal>> + Send;

    /// Comes before any of these bytes leaves.
    fn check_upload(&self, bytes: &[u8]) -> Result<(), Refusal>;

    /// How much of an unfinished upload can leave, once all of it has been checked.
    fn settled(&self, bytes: &[u8]) -> usize;

    /// Comes before a WebSocket's message leaves.
    fn check_message(&self, bytes: &[u8]) -> Result<(), Refusal>;

    /// Whether [`Self::review`] looks for signs of injection.
    fn is_judging(&self) -> bool;

    /// Comes before the client gets a scrubbed piece of the answer.
    fn review(
        &self,
        piece: &[u8],
        is_text: bool,
    ) -> impl Future<Output = Result<(), Refusal>> + Send;
}
