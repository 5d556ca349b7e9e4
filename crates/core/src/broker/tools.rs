//! The operator's look at what a remote MCP server offers now.

use super::{Broker, Refused};
use crate::audit::{Action, Event};
use crate::custody::Listing;
use crate::model::{Code, Refusal, RequestContext};

impl Broker {
    /// The tools of the server behind this operation. Asking sends the service's credentials, so
    /// it is recorded first.
    pub async fn tools(
        &self,
        operation: &str,
        context: &RequestContext,
    ) -> Result<Result<Listing, Refusal>, Refused> {
        let state = self.state.load_full();
        let prepare = || {
            let unlocked = state.unlocked.as_ref().ok_or_else(Refusal::locked)?;
            let operation = (state.manifest.operations.get(operation))
                .filter(|operation| operation.tool.is_some())
                .ok_or_else(|| {
                    Code::NotFound.because("the daemon has no such tool; run `enigmagent reload`")
                })?;
            let action = Action::ToolsList { service: operation.service.name.clone() };
            self.recorder.audit.write(&Event::Operator { context, action: &action })?;
            Ok(unlocked.custody.tools(operation))
        };
        Ok(prepare().map_err(|refusal| self.refuse_stranger(context, refusal))?.await)
    }
}
