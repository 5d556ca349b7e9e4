//! The tools, and the translation of a call and its result.

use std::sync::Arc;

use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation,
    ListToolsResult, PaginatedRequestParams, ServerCapabilities, ServerConfig, SubscriptionFilter,
    Tool, ToolAnnotations,
};
use rmcp::service::{NotificationContext, RequestContext, SubscriptionContext};
use rmcp::{ErrorData, RoleServer, ServerHandler};
use serde_json::{Value, json};
use tokio::sync::watch;

use super::{Backend, Question, Told, media};
use crate::listen::Described;
use crate::manifest::Effect;
use crate::model::Id;

const LIST: &str = "enigmagent_list";
const APPROVAL: &str = "enigmagent_approval";
const RESOLVE: &str = "enigmagent_resolve";
/// In a call's `_meta`.
const IDEMPOTENCY_KEY: &str = "enigmagent/idempotency-key";

/// A longer result is given only as text, since its tree could take sixty times as much memory.
const LARGEST_STRUCTURE: usize = 1 << 20;

const INSTRUCTIONS: &str = "Each tool is one API call that the operator has allowed. The credentials \
    are added for you, so never ask for a key. An error's `message` says what would work. If an \
    error has \"sent\":true, the call may have taken effect, so check before you repeat it.";

pub struct Server<B> {
    pub backend: Arc<B>,
    /// Tells when the tools have changed. HTTP keeps no session to announce that on.
    pub changes: Option<watch::Receiver<()>>,
}

impl<B: Backend> ServerHandler for Server<B> {
    fn get_info(&self) -> ServerConfig {
        let mut capabilities = ServerCapabilities::builder().enable_tools().build();
        capabilities
            .tools
            .iter_mut()
            .for_each(|tools| tools.list_changed = Some(self.changes.is_some()));
        ServerConfig::new(capabilities)
            .with_server_info(Implementation::new("enigmagent", crate::VERSION))
            .with_instructions(INSTRUCTIONS)
    }

    async fn list_tools(
        &self,
        page: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        if page.is_some_and(|page| page.cursor.is_some()) {
            return Err(ErrorData::invalid_params("there is only one page", None));
        }
        let mut operations =
            self.backend.operations().await.map_err(|why| ErrorData::internal_error(why, None))?;
        operations.retain(|operation| !operation.passthrough_only);
        let built_in = if self.backend.resolves() { resolve_tool() } else { list_tool() };
        let waiting = operations.iter().any(|operation| operation.may_ask).then(approval_tool);
        Ok(ListToolsResult::with_all_items(
            operations.into_iter().chain([built_in]).chain(waiting).map(tool).collect(),
        ))
    }

    async fn call_tool(
        &self,
        call: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let arguments = call.arguments.unwrap_or_default();
        // One that is no string is refused as an empty one, and not passed over.
        let idempotency_key = context
            .meta
            .get(IDEMPOTENCY_KEY)
            .map(|key| key.as_str().unwrap_or_default().to_owned());
        let question = match &*call.name {
            LIST => Question::List,
            // One that is no id is unknown, like any other.
            APPROVAL => Question::Approval(
                arguments.get("id").and_then(|id| id.as_str()?.parse().ok()).unwrap_or(Id([0; 6])),
            ),
            RESOLVE if self.backend.resolves() => Question::Resolve(arguments),
            operation => {
                Question::Call { operation: operation.to_owned(), arguments, idempotency_key }
            }
        };
        let is_call = matches!(question, Question::Call { .. });
        // Boxed, since the library moves this function's future several times.
        let ask = |question| Box::pin(self.backend.ask(question));
        let told = match ask(question).await {
            Told::Held(id) if is_call => ask(Question::Approval(id)).await,
            told => told,
        };
        let (json, ok) = match told {
            Told::Ended { json, ok } => (json, ok),
            Told::Held(id) => {
                let message = format!(
                    "this call has not been made yet, and waits for a person to approve it; tell the user, do not repeat it, and call {APPROVAL} with this id for its result"
                );
                (json!({ "approval": id, "message": message }).to_string(), false)
            }
        };
        let (json, media) = media::lift(json);
        // The text keeps every digit of every number, which the structure may not.
        let structured = Some(&json)
            .filter(|json| json.len() <= LARGEST_STRUCTURE)
            .and_then(|json| serde_json::from_str::<Value>(json).ok());
        let text = [ContentBlock::text(json)].into_iter().chain(media).collect();
        let mut result =
            if ok { CallToolResult::success(text) } else { CallToolResult::error(text) };
        result.structured_content = structured;
        Ok(result.into())
    }

    /// Before revision 2026-07-28, a session gets announcements unasked.
    async fn on_initialized(&self, context: NotificationContext<RoleServer>) {
        let Some(mut changes) = self.changes.clone() else { return };
        tokio::spawn(async move {
            while changes.changed().await.is_ok()
                && context.peer.notify_tool_list_changed().await.is_ok()
            {}
        });
    }

    fn accepted_subscription_filter(
        &self,
        requested: &SubscriptionFilter,
    ) -> Option<SubscriptionFilter> {
        self.changes.as_ref().map(|_| requested.clone())
    }

    async fn listen(&self, context: SubscriptionContext) -> Result<(), ErrorData> {
        let Some(mut changes) = self.changes.clone() else { return Ok(()) };
        changes.mark_unchanged();
        loop {
            tokio::select! {
                Ok(()) = changes.changed() => drop(context.sink().notify_tool_list_changed().await),
                () = context.cancelled() => return Ok(()),
            }
        }
    }
}

fn tool(described: Described) -> Tool {
    let Described { name, description, input_schema, effect, .. } = described.portable();
    let hints = ToolAnnotations::new()
        .read_only(effect == Effect::Read)
        .destructive(effect == Effect::Destroy);
    let schema = if let Value::Object(schema) = input_schema { schema } else { Default::default() };
    Tool::new(name, description, schema).with_annotations(hints)
}

fn list_tool() -> Described {
    Described::of_own(
        LIST,
        "List the names and domains of the secrets behind your tools. No value is shown.",
        Effect::Read,
        json!({}),
    )
}

fn approval_tool() -> Described {
    let properties =
        json!({ "id": { "type": "string", "description": "The `approval` that the call gave" } });
    Described::of_own(
        APPROVAL,
        "Wait for a call that a person must approve, and get its result.",
        Effect::Read,
        properties,
    )
}

fn resolve_tool() -> Described {
    let properties = json!({
        "placeholder": { "type": "string", "description": "The secret's name" },
        "origin": { "type": "string", "description": "The URL that the value is for" },
    });
    // A client must not take a raw value for a harmless read, and approve it unasked.
    Described::of_own(
        RESOLVE,
        "Get the raw value of a secret, for an origin that it is bound to.",
        Effect::Write,
        properties,
    )
}
