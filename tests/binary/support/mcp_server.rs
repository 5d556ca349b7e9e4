//! A remote MCP server whose tools, sessions and answers a test can change at any time.

use std::io::{self, Write};
use std::net::TcpListener;
use std::sync::Arc;

use parking_lot::Mutex;
use rustls::ServerConfig;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::{Api, KEY, Received, respond};

const JSON: &str = "Content-Type: application/json\r\n";

#[derive(Clone, Default)]
pub struct McpServer(pub Arc<Mutex<State>>);

/// Returns `None` to leave a request to the server.
type Override = dyn Fn(&Received, &mut dyn Write) -> Option<io::Result<()>> + Send + Sync;

#[derive(Default)]
pub struct State {
    /// It lists one to a page.
    pub tools: Vec<Value>,
    /// It speaks 2025-06-18, and answers in events.
    pub has_sessions: bool,
    pub sessions: Vec<String>,
    pub is_open_to_all: bool,
    opened: usize,
    first: Option<Arc<Override>>,
}

impl McpServer {
    pub fn new(tools: &[Value], has_sessions: bool) -> Self {
        Self(Arc::new(State { tools: tools.to_vec(), has_sessions, ..State::default() }.into()))
    }

    pub fn start(&self, tls: Option<Arc<ServerConfig>>) -> Api {
        let server = self.clone();
        let script = move |request: &Received, out: &mut dyn Write| {
            let first = server.0.lock().first.clone();
            first
                .and_then(|first| first(request, out))
                .unwrap_or_else(|| server.answer(request, out))
        };
        Api::on(TcpListener::bind("127.0.0.1:0").unwrap(), tls, Arc::new(script))
    }

    pub fn first(
        &self,
        script: impl Fn(&Received, &mut dyn Write) -> Option<io::Result<()>> + Send + Sync + 'static,
    ) {
        self.0.lock().first = Some(Arc::new(script));
    }

    /// `script` is given the request's id.
    pub fn on(
        &self,
        method: &'static str,
        script: impl Fn(&Value, &mut dyn Write) -> io::Result<()> + Send + Sync + 'static,
    ) {
        self.first(move |request, out| {
            (request.rpc_method() == method).then(|| script(&request.json()["id"], out))
        });
    }

    fn answer(&self, request: &Received, out: &mut dyn Write) -> io::Result<()> {
        let (mut state, method) = (self.0.lock(), request.rpc_method());
        let (session, bearer) = (request.header("mcp-session-id"), request.header("authorization"));
        if request.target.contains("/.well-known/") {
            return respond(out, 404, "", "");
        } else if !state.is_open_to_all && bearer != Some(&format!("Bearer {KEY}")) {
            return respond(out, 401, "", "");
        } else if state.has_sessions && session.is_none() && method != "initialize" {
            return respond(out, 400, JSON, r#"{"id":"x","error":{"code":-32600,"message":"no"}}"#);
        } else if session.is_some_and(|id| !state.sessions.iter().any(|open| open == id)) {
            return respond(out, 404, "", "");
        }
        let message: Value = serde_json::from_str(&request.body).unwrap_or_default();
        let (params, mut headers) = (&message["params"], String::new());
        let result = match &*method {
            "server/discover" => json!({ "supportedVersions": ["2026-07-28"] }),
            "initialize" => {
                state.opened += 1;
                let id = format!("session-{}", state.opened);
                headers = format!("Mcp-Session-Id: {id}\r\n");
                state.sessions.push(id);
                json!({ "protocolVersion": "2025-06-18", "capabilities": {} })
            }
            "tools/list" => {
                let at: usize = params["cursor"].as_str().map_or(0, |at| at.parse().unwrap());
                let next = (at + 1 < state.tools.len()).then(|| (at + 1).to_string());
                json!({ "tools": Vec::from_iter(state.tools.get(at)), "nextCursor": next })
            }
            "tools/call" => {
                let seen = json!({ "key": bearer, "arguments": params["arguments"] });
                json!({ "content": [{ "type": "text", "text": seen.to_string() }], "structuredContent": seen })
            }
            _ => return respond(out, 202, "", ""),
        };
        let answer = json!({ "jsonrpc": "2.0", "id": message["id"], "result": result });
        if !state.has_sessions {
            return respond(out, 200, JSON, answer.to_string());
        }
        let log =
            event(json!({ "method": "notifications/message", "params": { "data": "aside" } }));
        headers += "Content-Type: text/event-stream\r\n";
        respond(out, 200, &headers, format!(": hello\n\nid: 1\ndata:\n\n{log}{}", event(answer)))
    }
}

impl Received {
    pub fn rpc_method(&self) -> String {
        let message: Value = serde_json::from_str(&self.body).unwrap_or_default();
        message["method"].as_str().unwrap_or_default().to_owned()
    }
}

pub fn event(message: Value) -> String {
    format!("event: message\r\ndata: {message}\r\n\r\n")
}

/// As the manual defines it, for a definition with only the fields that a pin covers.
pub fn pin(definition: &Value) -> String {
    let mut sorted = definition.clone();
    sorted.sort_all_objects();
    if let Some(Value::Array(required)) = sorted.pointer_mut("/inputSchema/required") {
        required.sort_by_key(Value::to_string);
    }
    format!("sha256:{}", const_hex::encode(Sha256::digest(sorted.to_string())))
}
