//! A `[[tests]]` table: a call, and what the policy must say of it.

use http::{HeaderMap, Method, Uri};
use serde_json::{Map, Value};

use crate::manifest::node::{Node, Table};
use crate::manifest::{Location, Operation, Protocol, Severity};
use crate::model::{AgentName, OperationName, RefAction, closest};

pub struct PolicyTest {
    pub name: String,
    pub at: Location,
    /// With none, it is an agent that has every grant, and that no rule names.
    pub agent: Option<AgentName>,
    pub tainted: bool,
    pub call: TestCall,
    /// Any of these passes.
    pub expect: Vec<Expect>,
}

pub enum TestCall {
    Named {
        operation: OperationName,
        params: Map<String, Value>,
        /// For a git push, by their whole names.
        refs: Vec<(String, RefAction)>,
    },
    /// As an SDK would send it to `/proxy/SERVICE`.
    Request { service: String, method: Method, target: Uri, headers: HeaderMap, body: String },
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Expect {
    Allow,
    Ask,
    Deny,
}

const NAMED: [&str; 3] = ["operation", "params", "push"];
const REQUEST: [&str; 4] = ["service", "request", "headers", "body"];

impl PolicyTest {
    pub(super) fn read(node: &Node, number: usize, all: &[Operation]) -> Option<Self> {
        let is_request = node.entries()?.iter().any(|it| matches!(it.key, "request" | "service"));
        let own = if is_request { &REQUEST[..] } else { &NAMED[..] };
        let table = node.table(&[&["name", "agent", "tainted", "expect"], own].concat())?;
        let call = if is_request { request(&table, all) } else { named(&table, all) };
        let verdicts = [("allow", Expect::Allow), ("ask", Expect::Ask), ("deny", Expect::Deny)];
        let node = table.require("expect", "\"ask\"")?;
        let expect = node.one_or_many().into_iter().map(|it| it.choice(&verdicts));
        let expect: Vec<_> = expect.collect::<Option<_>>()?;
        if expect.is_empty() || verdicts.iter().all(|(_, it)| expect.contains(it)) {
            node.error("this test could never pass, or never fail", "expect one or two verdicts");
        }
        let name = table.read("name", Node::text).map(str::trim).filter(|name| !name.is_empty());
        Some(Self {
            name: name.map_or(format!("test {number}"), str::to_owned),
            at: table.node.at(),
            agent: table.read("agent", |node| node.parse("write the name of one agent")),
            tainted: table.read("tainted", Node::flag).unwrap_or(false),
            call: call?,
            expect,
        })
    }
}

/// A misspelt name would be denied, and so pass a test that expects a denial.
fn named(table: &Table, all: &[Operation]) -> Option<TestCall> {
    let node = table.require("operation", "\"refund\"")?;
    let name = node.text()?.trim();
    let Some(operation) = all.iter().find(|it| it.name.as_str() == name) else {
        let names = all.iter().map(|it| it.name.as_str());
        unknown(&node, "there is no such operation", name, names);
        return None;
    };
    let (given, names) = (table.entries("params"), || operation.params.iter().map(|it| &*it.name));
    for stray in given.iter().filter(|it| names().all(|name| name != it.key)) {
        unknown(stray, &format!("{name} has no such parameter"), stray.key, names());
    }
    let is_missing = |name: &str| given.iter().all(|it| it.key != name);
    for param in operation.params.iter().filter(|it| it.is_required() && is_missing(&it.name)) {
        let message = format!("{name} requires `{}`", param.name);
        node.report(Severity::Unusable, message, "add it to this test's `params`");
    }
    if !operation.is_called_by_name() && operation.protocol() != Some(Protocol::GitPush) {
        let hint = "test it with `service` and `request`, in place of `operation`";
        node.report(Severity::Unusable, format!("only an SDK can call {name}"), hint);
    }
    let actions = [
        ("create", RefAction::Create),
        ("update", RefAction::Update),
        ("delete", RefAction::Delete),
    ];
    let refs = table.entries("push").into_iter();
    let refs =
        Vec::from_iter(refs.filter_map(|it| Some((it.key.to_owned(), it.choice(&actions)?))));
    if refs.iter().any(|(name, _)| !name.starts_with("refs/")) {
        node.error("a ref in `push` lacks its whole name", "for example: \"refs/heads/main\"");
    }
    if table.entries("push").is_empty() == (operation.protocol() == Some(Protocol::GitPush)) {
        node.error(
            "a test of a git push needs `push`, and no other test takes it",
            "for example: push = { \"refs/heads/main\" = \"update\" }",
        );
    }
    let params = given.iter().filter_map(|it| Some((it.key.to_owned(), it.json()?))).collect();
    Some(TestCall::Named { operation: operation.name.clone(), params, refs })
}

fn request(table: &Table, all: &[Operation]) -> Option<TestCall> {
    let node = table.require("service", "\"github\"")?;
    let service = node.text()?.trim();
    let services = || all.iter().filter(|it| it.passthrough.is_some()).map(|it| &*it.service.name);
    if services().all(|name| name != service) {
        unknown(&node, "no service of this name has a passthrough operation", service, services());
        return None;
    }
    let node = table.require("request", "\"DELETE /things/1\"")?;
    let line = node.text()?.trim().split_once(' ').and_then(|(method, target)| {
        let target = Some(target.trim()).filter(|it| it.starts_with('/'))?;
        Some((method.to_ascii_uppercase().parse().ok()?, target.parse().ok()?))
    });
    let (method, target) = line.or_else(|| {
        node.fail("`request` must be a method and a path", "for example: \"DELETE /things/1\"")
    })?;
    let header = |node: &Node| {
        let pair = node.key.parse::<http::HeaderName>().ok().zip(node.text()?.parse().ok());
        pair.or_else(|| node.fail("this is no header", "for example: Accept = \"text/plain\""))
    };
    let mut headers = HeaderMap::from_iter(table.entries("headers").iter().filter_map(header));
    let body = match table.read("body", Node::json) {
        Some(Value::String(text)) => text,
        Some(json) => {
            let label = http::HeaderValue::from_static("application/json");
            headers.entry(http::header::CONTENT_TYPE).or_insert(label);
            json.to_string()
        }
        None => String::new(),
    };
    Some(TestCall::Request { service: service.to_owned(), method, target, headers, body })
}

/// It fails `check`, but a test that an edit has left behind keeps no daemon from starting.
fn unknown<'a>(node: &Node, message: &str, typed: &str, names: impl Iterator<Item = &'a str>) {
    let near = closest(typed, names).map(|near| format!("did you mean \"{near}\"? "));
    let hint = near.unwrap_or_default() + "If you have removed it, remove this test too";
    node.report(Severity::Unusable, message, hint);
}
