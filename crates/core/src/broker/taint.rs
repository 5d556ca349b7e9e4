//! What an agent's calls do to its standing.

use super::internal::prose;
use super::{Broker, RuntimeState, Unlocked};
use crate::audit::Event;
use crate::custody::Filtered;
use crate::gate::{Denier, Mark, Saved};
use crate::identity::{Agent, Caller};
use crate::manifest::{Manifest, Operation};
use crate::model::Refusal;

impl Broker {
    /// Comes before the caller can see anything of an untrusted answer.
    pub(super) async fn taint(
        &self,
        caller: &Caller<'_>,
        operation: &Operation,
        runtime: &RuntimeState,
    ) -> Result<(), Refusal> {
        if caller.is_daemon() {
            return Ok(());
        }
        let (saved, is_news) = self.mark(caller, Mark::Tainted, runtime);
        if is_news {
            let _ =
                self.audit.write(&Event::Tainted { who: caller.who(), operation: &operation.name });
        }
        saved.wait().await
    }

    /// The same for a stored result.
    pub(super) async fn taint_again(
        &self,
        caller: &Caller<'_>,
        operation: &Operation,
        result: &Filtered,
        runtime: &RuntimeState,
    ) -> Result<(), Refusal> {
        if result.is_untrusted() || operation.guard.is_untrusted {
            self.taint(caller, operation, runtime).await?;
        }
        self.flag(caller, operation, result.signs(), runtime).wait().await
    }

    /// The same if the operator has cleared the taint while the result was on its way.
    pub(super) async fn taint_if_cleared(
        &self,
        caller: &Caller<'_>,
        operation: &Operation,
        result: Result<Filtered, Refusal>,
    ) -> Result<Filtered, Refusal> {
        let (result, state, bearer) = (result?, self.state.load_full(), caller.asker().bearer());
        let saved = match (state.tokens.identify(&bearer), &state.unlocked) {
            (Ok(now), Some(unlocked)) if now.agent().clearances != caller.agent().clearances => {
                self.taint_again(&now, operation, &result, &unlocked.runtime).await
            }
            _ => Ok(()),
        };
        result.provided(saved)
    }

    /// Comes before the caller gets the result of an `untrusted` operation.
    pub(super) async fn judge(
        &self,
        caller: &Caller<'_>,
        operation: &Operation,
        result: Result<Filtered, Refusal>,
        manifest: &Manifest,
        unlocked: &Unlocked,
    ) -> Result<Filtered, Refusal> {
        let mut result = result?;
        if let Some(classifier) = &manifest.policy.classifier {
            let sign = self
                .classify(
                    classifier,
                    result.data().map(prose).unwrap_or_default(),
                    manifest,
                    unlocked,
                )
                .await;
            result = result.with_signs(sign);
        }
        let saved = self.flag(caller, operation, result.signs(), &unlocked.runtime).wait().await;
        result.provided(saved)
    }

    /// Holds at once, if there are any signs.
    pub(super) fn flag(
        &self,
        caller: &Caller,
        operation: &Operation,
        signs: &[String],
        runtime: &RuntimeState,
    ) -> Saved {
        if signs.is_empty() {
            return Saved::default();
        }
        let (saved, is_news) = self.mark(caller, Mark::Flagged, runtime);
        let event = Event::Flagged { who: caller.who(), operation: &operation.name, signs };
        // A stored result can be fetched again and again.
        let _ = if is_news {
            self.audit.write(&event).map_err(Into::into)
        } else {
            self.record_query(caller, &event)
        };
        saved
    }

    /// Holds at once, for open WebSockets too. Also says whether it is news.
    pub(super) fn mark(
        &self,
        caller: &Caller,
        mark: Mark,
        runtime: &RuntimeState,
    ) -> (Saved, bool) {
        let (saved, is_news) = runtime.agent_states.mark(caller, mark);
        if is_news {
            self.tainted.notify_waiters();
        }
        (saved, is_news)
    }

    pub(super) fn count_denial(
        &self,
        agent: &Agent,
        by: Denier,
        manifest: &Manifest,
        runtime: &RuntimeState,
    ) {
        if runtime.agent_states.denied(agent, by, manifest.policy.suspend) {
            self.suspend(agent, "a burst of denials", runtime);
        }
    }

    pub(super) fn suspend(&self, agent: &Agent, cause: &'static str, runtime: &RuntimeState) {
        runtime.agent_states.suspend(agent);
        tracing::warn!(
            "{0} is suspended for {cause}; `enigmagent agent resume {0}` ends that",
            agent.name
        );
        let _ = self.audit.write(&Event::Suspended { agent: &agent.name, cause });
    }
}
