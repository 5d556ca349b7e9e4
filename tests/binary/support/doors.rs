//! One call, through any of the doors.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::process::{Child, ChildStdout, Command, Stdio};

use serde_json::{Value, json};

use super::{Daemon, KEY, Setup, exchange, read_reply};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Door {
    Socket,
    Port,
    Execute,
    McpHttp,
    McpStdio,
    Cli,
    /// The operation must be `POST /NAME` of the service `api`.
    Passthrough,
    /// The same by its real URL, under `run`.
    Proxy,
}

impl Door {
    pub const ALL: [Self; 8] = [
        Self::Socket,
        Self::Port,
        Self::Execute,
        Self::McpHttp,
        Self::McpStdio,
        Self::Cli,
        Self::Passthrough,
        Self::Proxy,
    ];

    pub fn is_by_name(self) -> bool {
        !matches!(self, Self::Passthrough | Self::Proxy)
    }

    /// The result or the refusal, in the shape that REST gives it.
    pub fn call(self, setup: &Setup, token: &str, operation: &str, arguments: Value) -> Value {
        let (daemon, text) = (&setup.daemon, arguments.to_string());
        let tool = json!({ "name": operation, "arguments": arguments });
        match self {
            Self::Socket => daemon.call(token, operation, &text).json,
            Self::Port => {
                let mut stream = TcpStream::connect(daemon.tcp()).unwrap();
                let message =
                    Daemon::message("POST", &format!("/operations/{operation}"), token, &text);
                stream.write_all(message.as_bytes()).unwrap();
                read_reply(stream).json
            }
            Self::Execute => {
                let body = json!({ "operation": operation, "params": arguments });
                daemon.request("POST", "/execute", token, &body.to_string()).json
            }
            Self::McpHttp => {
                let reply = daemon.mcp(token, "tools/call", tool);
                if reply["error"].is_string() { reply } else { told(&reply["result"]) }
            }
            Self::McpStdio => told(
                &Bridge::start(setup.home.command("mcp").env("ENIGMAGENT_API_TOKEN", token))
                    .ask("tools/call", tool),
            ),
            Self::Cli => {
                setup.home.write("arguments.json", text);
                let command = format!("call {operation} --input arguments.json");
                serde_json::from_str(
                    &setup.home.run_with(&command, "ENIGMAGENT_API_TOKEN", token).out,
                )
                .unwrap()
            }
            Self::Passthrough | Self::Proxy => {
                let label = "Content-Type: application/json\r\n";
                let reply = if self == Self::Passthrough {
                    daemon.proxy(token, &format!("POST /api/{operation}"), label, text).whole()
                } else {
                    // As `run` does, but for this very token and not a child of it.
                    let (mut relay, host) = (daemon.connect(), setup.api.address);
                    let terms = json!({ "origin": setup.api.url() }).to_string();
                    match exchange(&mut relay, &Daemon::message("POST", "/confine", token, &terms))
                    {
                        confined if confined.status != 200 => return confined.json,
                        _ => exchange(
                            relay,
                            &format!(
                                "POST /{operation} HTTP/1.1\r\nHost: {host}\r\n{label}Content-Length: {}\r\n\r\n{text}",
                                text.len()
                            ),
                        ),
                    }
                };
                let is_empty = reply.status == 302;
                let data: Value =
                    if is_empty { Value::Null } else { serde_json::from_str(&reply.text).unwrap() };
                if reply.header("enigmagent-error").is_some() {
                    return data;
                }
                let mut result = json!({ "operation": operation, "status": reply.status, "ok": reply.status < 300, "data": data });
                if let Some(count) = reply.header("enigmagent-masked") {
                    result["masked"] = count.parse().unwrap();
                }
                result
            }
        }
    }
}

/// A tool's result says the same as text and as structure, and is an error unless it is `ok`.
fn told(result: &Value) -> Value {
    let text: Value = serde_json::from_str(result["content"][0]["text"].as_str().unwrap()).unwrap();
    assert_eq!(
        (&result["structuredContent"], result["isError"] == true),
        (&text, text["ok"] != true),
        "{result}"
    );
    text
}

impl Daemon {
    pub fn mcp(&self, token: &str, method: &str, params: Value) -> Value {
        let body = json!({ "jsonrpc": "2.0", "id": 1, "method": method, "params": params });
        let headers =
            "Content-Type: application/json\r\nAccept: application/json, text/event-stream\r\n";
        self.request_with("POST", "/mcp", token, headers, &body.to_string()).json
    }
}

/// `enigmagent mcp`, after its handshake.
pub struct Bridge {
    child: Child,
    output: BufReader<ChildStdout>,
}

impl Bridge {
    pub fn start(command: &mut Command) -> Self {
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let mut bridge = Self { output: BufReader::new(child.stdout.take().unwrap()), child };
        let client = json!({ "name": "test", "version": "0" });
        let info = bridge.ask(
            "initialize",
            json!({ "protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": client }),
        );
        assert_eq!(info["capabilities"]["tools"]["listChanged"], true);
        bridge.send(json!({ "jsonrpc": "2.0", "method": "notifications/initialized" }));
        bridge
    }

    /// Passes over announcements.
    pub fn ask(&mut self, method: &str, params: Value) -> Value {
        self.send(json!({ "jsonrpc": "2.0", "id": 1, "method": method, "params": params }));
        std::iter::repeat_with(|| self.receive()).find(|message| message["id"] == 1).unwrap()["result"].take()
    }

    pub fn tools(&mut self) -> Vec<String> {
        let listed = self.ask("tools/list", json!({}));
        listed["tools"]
            .as_array()
            .unwrap()
            .iter()
            .map(|tool| tool["name"].as_str().unwrap().to_owned())
            .collect()
    }

    pub fn receive(&mut self) -> Value {
        let mut line = String::new();
        self.output.read_line(&mut line).unwrap();
        assert!(!line.contains(KEY), "the key is in {line}");
        serde_json::from_str(&line).unwrap()
    }

    fn send(&mut self, message: Value) {
        writeln!(self.child.stdin.as_ref().unwrap(), "{message}").unwrap();
    }
}

/// It must end by itself once its input is closed.
impl Drop for Bridge {
    fn drop(&mut self) {
        assert!(self.child.wait().unwrap().success() || std::thread::panicking());
    }
}
