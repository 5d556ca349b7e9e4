//! What an agent's calls do to its standing.

use super::{Books, Broker};
use crate::audit::Event;
use crate::gate::Denier;
use crate::identity::{Agent, Caller};
use crate::manifest::{Manifest, Operation};
use crate::model::Refusal;

impl Broker {
    /// Comes before the caller can see anything of an operation's answer.
    pub(super) async fn expose(
        &self,
        caller: &Caller<'_>,
        operation: &Operation,
        books: &Books,
    ) -> Result<(), Refusal> {
        if !operation.guard.is_untrusted || caller.is_daemon() {
            return Ok(());
        }
        let (saved, is_news) = books.standings.taint(caller);
        if is_news {
            self.tainted.notify_waiters();
            let _ =
                self.audit.write(&Event::Tainted { who: caller.who(), operation: &operation.name });
        }
        saved.wait().await
    }

    /// Once the answer is in, since the operator may have cleared the taint while it was on its way.
    pub(super) async fn expose_again(
        &self,
        caller: &Caller<'_>,
        operation: &Operation,
    ) -> Result<(), Refusal> {
        if !operation.guard.is_untrusted {
            return Ok(());
        }
        let (state, bearer) = (self.state.load_full(), caller.asker().bearer());
        match (state.roster.identify(&bearer), &state.unlocked) {
            (Ok(caller), Some(unlocked)) => {
                Box::pin(self.expose(&caller, operation, &unlocked.books)).await
            }
            _ => Ok(()),
        }
    }

    pub(super) fn count_denial(
        &self,
        agent: &Agent,
        by: Denier,
        manifest: &Manifest,
        books: &Books,
    ) {
        if books.standings.denied(agent, by, manifest.policy.suspend) {
            self.suspend(agent, "a burst of denials", books);
        }
    }

    fn suspend(&self, agent: &Agent, cause: &'static str, books: &Books) {
        books.standings.suspend(agent);
        tracing::warn!(
            "{0} is suspended for {cause}; `enigmagent agent resume {0}` ends that",
            agent.name
        );
        let _ = self.audit.write(&Event::Suspended { agent: &agent.name, cause });
    }
}
