//! The revision and the session that each request to an MCP server names.

use http::{HeaderMap, HeaderValue};
use serde_json::{Value, json};

pub const SESSION: &str = "mcp-session-id";
pub const STATELESS: &str = "2026-07-28";

/// What each request to a server must say.
#[derive(Default)]
pub struct Link {
    /// `None` until it has been agreed.
    pub revision: Option<&'static str>,
    pub session: Option<HeaderValue>,
}

impl Link {
    pub fn stateless() -> Self {
        Self { revision: Some(STATELESS), session: None }
    }

    pub fn is_stateless(&self) -> bool {
        self.revision == Some(STATELESS)
    }

    pub fn or_session(&self, session: Option<HeaderValue>) -> Self {
        Self { revision: self.revision, session: self.session.clone().or(session) }
    }

    /// The `_meta` of a stateless request. With no capability, a server may ask nothing of us.
    pub fn envelope(&self) -> Value {
        json!({
            "io.modelcontextprotocol/protocolVersion": self.revision,
            "io.modelcontextprotocol/clientInfo": client_info(),
            "io.modelcontextprotocol/clientCapabilities": {},
        })
    }

    pub fn add_headers(&self, headers: &mut HeaderMap) {
        if let Some(revision) = self.revision {
            headers.insert("mcp-protocol-version", HeaderValue::from_static(revision));
        }
        if let Some(mut session) = self.session.clone() {
            session.set_sensitive(true);
            headers.insert(SESSION, session);
        }
    }
}

pub fn client_info() -> Value {
    json!({ "name": "enigmagent", "version": env!("CARGO_PKG_VERSION") })
}
