//! MCP: each granted operation is a tool. Only this module knows the `rmcp` library.
//!
//! One [`server`] stands behind both transports. Over HTTP its [`Backend`] is the broker itself;
//! on stdio it is the CLI's bridge, which asks a daemon.

mod http;
mod media;
mod server;
mod stdio;

use hyper::header::HeaderName;
use serde_json::{Map, Value};

pub(super) use http::{answer, patience};
pub use stdio::serve_stdio;

use super::Described;
use crate::model::ApprovalId;

/// On a request of the bridge, which is then held and waited for as one to `/mcp` is.
pub const FOR_TOOL: HeaderName = HeaderName::from_static("enigmagent-tool-call");

pub trait Backend: Send + Sync + 'static {
    /// The error is a sentence for the user.
    fn operations(&self) -> impl Future<Output = Result<Vec<Described>, String>> + Send;

    fn ask(&self, question: Question) -> impl Future<Output = Told> + Send;

    /// Whether its token is one for raw values.
    fn resolves(&self) -> bool {
        false
    }
}

pub enum Question {
    Call {
        operation: String,
        arguments: Map<String, Value>,
        idempotency_key: Option<String>,
    },
    /// Waits for a held call, for a bounded time.
    Approval(ApprovalId),
    List,
    Resolve(Map<String, Value>),
}

pub enum Told {
    /// A result or a refusal, as REST would give it.
    Ended {
        json: String,
        ok: bool,
    },
    Held(ApprovalId),
}
