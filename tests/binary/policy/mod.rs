//! What holds when the agent has been talked into anything.

mod approvals;
mod checking;
mod facts;
mod fooled;
mod latency;
mod limits;
mod rules;
mod standing;
mod taint;
mod testing;
mod waiting;

use std::sync::Arc;

use parking_lot::RwLock;
use serde_json::{Value, json};

use crate::support::{Api, Reply, SERVICE, Setup, eventually, respond};

/// Each can be called through every door.
const OPERATIONS: &str = r#"
[operations.refund]
service = "api"
request = "POST /refund"
passthrough = true
params.amount = { type = "integer" }

[operations.post]
service = "api"
request = "POST /post"
passthrough = true
params.text = { optional = true }

[operations.ticket]
service = "api"
request = "POST /ticket"
passthrough = true
effect = "read"
untrusted = true
"#;

const ASK: &str = r#"
[[rules]]
name = "large"
operations = ["refund"]
when = "params.amount > 50"
verdict = "ask"
"#;

const AFTER_READING: &str = r#"
[[rules]]
name = "after reading"
operations = ["*"]
when = "agent.tainted && risk >= 5"
verdict = "ask"
"#;

fn manifest(policy: &str) -> String {
    format!("[listen]\ntcp = '127.0.0.1:0'\n{SERVICE}{OPERATIONS}{policy}")
}

fn setup(policy: &str) -> Setup {
    Setup::with_manifest(Api::ok(), &manifest(policy))
}

/// It answers nothing while the lock is held for writing.
fn stalling() -> (Api, Arc<RwLock<()>>) {
    let stall = Arc::new(RwLock::new(()));
    let gate = stall.clone();
    let api = Api::new(move |_, out| {
        drop(gate.read());
        respond(out, 200, "", "{}")
    });
    (api, stall)
}

fn budget(max: u32) -> String {
    format!(
        "[[limits]]\nname = 'daily'\noperations = 'refund'\nsum = 'params.amount'\nmax = {max}\nper = '1d'\n"
    )
}

fn reload(setup: &Setup, manifest: &str) {
    setup.home.manifest(manifest.replace("URL", &setup.api.url()));
    setup.home.run("reload").ok();
}

fn crash(setup: &mut Setup) {
    setup.daemon.kill();
    setup.daemon = setup.home.serve();
}

fn refund(setup: &Setup, token: &str, amount: i64) -> Reply {
    setup.daemon.call(token, "refund", &json!({ "amount": amount }).to_string())
}

/// The sum of the refunds that have reached the API.
fn refunded(setup: &Setup) -> i64 {
    let refunds = setup.api.received().into_iter().filter(|request| request.target == "/refund");
    refunds.map(|request| request.json()["amount"].as_i64().unwrap()).sum()
}

/// What a dry run says: `allow`, `ask`, or the refusal's code.
fn verdict(setup: &Setup, token: &str, operation: &str, arguments: Value) -> String {
    let told =
        setup.daemon.call(token, &format!("{operation}?dry_run=true"), &arguments.to_string()).json;
    told["verdict"].as_str().or(told["error"].as_str()).unwrap().to_owned()
}

fn child(setup: &Setup, parent: &str) -> String {
    let reply = setup.daemon.request("POST", "/tokens", parent, r#"{"allow":["*"]}"#);
    reply.json["token"].as_str().unwrap().to_owned()
}

/// Asserts that the call waits for an approval, and returns the id.
#[track_caller]
fn held(reply: Reply) -> String {
    assert_eq!(reply.status, 202, "{}", reply.text);
    reply.json["approval"].as_str().unwrap().to_owned()
}

fn result(setup: &Setup, token: &str, id: &str) -> Reply {
    setup.daemon.request("GET", &format!("/approvals/{id}?wait=50"), token, "")
}

fn waiting(setup: &Setup) -> Vec<Value> {
    serde_json::from_value(setup.home.json("approvals list --json")).unwrap()
}

/// The id of the first call that comes to wait.
fn next_waiting(setup: &Setup) -> String {
    let mut found = None;
    eventually("a call waits", || {
        found = waiting(setup).pop();
        found.is_some()
    });
    found.unwrap()["id"].as_str().unwrap().to_owned()
}
