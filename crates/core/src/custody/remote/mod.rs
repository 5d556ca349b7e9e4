//! Tools of remote MCP servers, over streamable HTTP.
//!
//! The server's list is read before every call, in the session that the call will use. A
//! notification or a cache would leave it to the server to say when it is checked.

mod answer;
mod client;
mod headers;
mod link;
mod listing;
mod sessions;
mod survey;

use std::sync::Arc;

use serde::Deserialize;
use serde_json::Value;

pub use listing::{Listed, Listing};
pub(super) use sessions::Links;
pub use survey::{Fetched, Survey};

use super::Custody;
use super::authenticated::AuthenticatedClient;
use super::egress::Progress;
use super::exchange::{self, Processed};
use super::filter::Body;
use crate::manifest::{Operation, Tool};
use crate::model::{Code, Refusal};
use crate::request::{self, Draft};
use answer::{Answer, Said};
use client::Client;
use link::Link;
use listing::Found;
use sessions::Slot;

impl Custody {
    /// Every tool of the operation's server, in a session of its own. It is for the operator.
    pub async fn tools(&self, operation: &Operation) -> Result<Listing, Refusal> {
        self.fingerprints(operation)?;
        let target = request::fixed_target(operation)?;
        let listing = async {
            let upstream = self.upstream(&operation.service, &operation.secrets, true).await?;
            let (authenticated, memory) =
                (&AuthenticatedClient::open(upstream).await?, &Default::default());
            listing::whole(Client { authenticated, operation, target: &target, memory }).await
        };
        self.bounded(operation, listing).await
    }
}

/// Calls the tool if it is as it was pinned. Until then, `progress` says that nothing was sent.
pub(super) async fn call(
    tool: &Tool,
    draft: &Draft<'_>,
    authenticated: &AuthenticatedClient,
    progress: &mut Progress,
) -> Result<Processed, Refusal> {
    let operation = draft.operation();
    let client = Client {
        authenticated,
        operation,
        target: draft.target(),
        memory: &progress.memory.another(),
    };
    let slot = authenticated.upstream.session.links.slot(client, draft.caller().agent())?;
    let (link, found) = look_up(tool, client, &slot)
        .await
        .inspect_err(|failure| progress.status = failure.status)?;
    let definition = check(found).inspect_err(|_| {
        tracing::warn!(
            "{}: its tool is not as pinned; see `enigmagent tools diff`",
            operation.name
        );
    })?;

    let params = authenticated.credentials(operation).body(draft)?;
    let mirrored = headers::mirrored(&link, &definition, &params);
    // Never repeated, even if the session has just expired: the tool may have run.
    let answer =
        client.request(&link, "tools/call", &params, mirrored, operation.max_response, progress);
    let body = result(answer.await?)?;
    progress.has_failed = !body.is_success;
    exchange::filter(body, draft, authenticated).await
}

/// What the server lists under the tool's name now, and the session in which it said so.
async fn look_up(
    tool: &Tool,
    client: Client<'_>,
    slot: &Slot,
) -> Result<(Arc<Link>, Found), Refusal> {
    let link = slot.get(client, None).await?;
    match listing::find(client, &link, tool).await {
        // The protocol gives an expired session 404. Many servers give it 400, as they do a
        // revision that they have ceased to speak.
        Err(Refusal { status: Some(400 | 404), .. }) => {
            let link = slot.get(client, Some(&link)).await?;
            listing::find(client, &link, tool).await.map(|found| (link, found))
        }
        found => found.map(|found| (link, found)),
    }
}

/// The refusal has none of the server's words, which would be its way to reach the agent.
fn check(found: Found) -> Result<Value, Refusal> {
    let what = match found {
        Found::Pinned(definition) => return Ok(definition),
        Found::Other(pin) => format!("the operator has not accepted the tool as it is now ({pin})"),
        Found::Nothing => "the server no longer lists this tool".to_owned(),
    };
    Err(Code::ToolChanged.because(format!(
        "{what}, so it was not called; the operator can run `enigmagent tools diff`"
    )))
}

/// The answer as a body for the response filter.
fn result(Answer { status, said, .. }: Answer) -> Result<Body, Refusal> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct ToolResult {
        is_error: Option<bool>,
        result_type: Option<String>,
    }

    let failed = |why| Err(Code::OperationFailed.because(why));
    let (json, is_success) = match said {
        Said::Result(result) => match serde_json::from_str(result.get()) {
            Ok(ToolResult { result_type: Some(kind), .. }) if kind != "complete" => {
                return failed(
                    "the tool asked for input or began a task, and neither is passed on",
                );
            }
            Ok(ToolResult { is_error, .. }) if result.get().starts_with('{') => {
                (Box::<str>::from(result).into(), status.is_success() && is_error != Some(true))
            }
            _ => return failed("the server's answer is not a tool's result"),
        },
        Said::Error(error) => (format!("{{\"error\":{error}}}"), false),
        Said::Other(_) if status.is_success() => return failed("the server's answer is not MCP"),
        Said::Other(body) => return Ok(body),
    };
    Ok(Body { bytes: json.into_bytes(), is_success, is_labelled_json: true, is_unframed: false })
}
