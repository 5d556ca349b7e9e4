//! `[[tests]]` in the manifest.

use serde_json::json;

use super::{ASK, OPERATIONS};
use crate::support::{Api, Home, SERVICE, Setup, assert_has, operation};

const POLICY: &str = r#"
[operations.mail]
service = "api"
request = "POST /mail"
params.to = { type = "string", target = true }
refuse = ["card"]

[taint]
known = ["ann@example.com"]

[[rules]]
name = "no small ones for interns"
operations = ["refund"]
agents = ["intern"]
when = "params.amount < 5"
verdict = "deny"

[[limits]]
name = "daily"
operations = ["refund"]
sum = "params.amount"
max = 100
per = "1d"
"#;

fn test(lines: &str) -> String {
    format!("\n[[tests]]\n{}\n", lines.replace("; ", "\n"))
}

#[test]
fn a_test_passes_only_if_it_expects_what_the_daemon_decides() {
    let setup = Setup::new(Api::ok(), OPERATIONS);
    let intern = setup.home.token("agent add intern --allow refund ticket");
    setup.reload(&[OPERATIONS, ASK, POLICY].concat());
    let calls = [
        ("refund", "amount", json!(1)),
        ("refund", "amount", json!(60)),
        ("refund", "amount", json!(101)),
        ("refund", "amount", json!("many")),
        ("mail", "to", json!("ann@example.com")),
        ("mail", "to", json!("eve@example.com")),
        ("mail", "to", json!("4111 1111 1111 1111")),
    ];
    let (mut right, mut wrong, mut verdicts) = (String::new(), String::new(), Vec::new());
    for tainted in [false, true] {
        for (agent, token) in [("", &setup.token), ("agent = 'intern'; ", &intern)] {
            tainted.then(|| setup.daemon.call(token, "ticket", "").assert_ok());
            for (operation, name, value) in &calls {
                let (path, body) = (format!("{operation}?dry_run=true"), json!({ *name: value }));
                let reply = setup.daemon.call(token, &path, &body.to_string());
                let verdict = reply.json["verdict"].as_str().unwrap_or("deny").to_owned();
                let others = Vec::from_iter(
                    ["allow", "ask", "deny"].into_iter().filter(|it| *it != verdict),
                );
                let call = format!(
                    "{agent}operation = '{operation}'; params.{name} = {value}; tainted = {tainted}"
                );
                right += &test(&format!("{call}; expect = '{verdict}'"));
                wrong += &test(&format!("{call}; expect = {others:?}"));
                verdicts.push(verdict);
            }
        }
    }
    assert!(["allow", "ask", "deny"].iter().all(|it| verdicts.contains(&it.to_string())));
    setup.home.write("conf.d/tests.toml", right);
    assert_eq!(setup.home.run("check").ok(), "ok: 4 operations, 28 tests passed\n");
    let without_vault = setup.home.run("check --manifest-only").ok();
    assert_has(&without_vault, "14 tests passed; secrets and 14 tests of an agent not checked");
    setup.home.write("conf.d/tests.toml", wrong);
    setup.home.run("check").fails("has 28 errors");
    setup.home.run("check --manifest-only").fails("has 14 errors");
    assert_eq!(setup.api.received().len(), 2);
}

#[test]
fn reload_refuses_an_edit_that_breaks_a_test_and_a_daemon_still_starts() {
    let waits = test(
        "name = 'large refunds wait'; operation = 'refund'; params.amount = 60; expect = 'ask'",
    );
    let mut setup = Setup::new(Api::ok(), &[OPERATIONS, ASK, &waits].concat());
    let loosened = setup.home.read("enigmagent.toml").replace("> 50", "> 500");
    setup.home.manifest(loosened);
    setup
        .home
        .run("reload")
        .fails("the test `large refunds wait` fails: the call is allowed, not held");
    assert_eq!(setup.call("refund", r#"{"amount":60}"#).status, 202);
    setup.daemon.stop();
    assert_has(&setup.home.serve().log(), "`large refunds wait` fails");
}

#[test]
fn a_request_is_routed_and_read_as_an_sdks() {
    let request = |rest| test(&format!("service = 'api'; {rest}"));
    let tests = [
        "request = 'POST /refund'; body = { amount = 60 }; expect = 'ask'",
        "request = 'post /refund'; body = '{\"amount\":6}'; headers.Content-Type = 'application/json'; expect = 'allow'",
        "request = 'POST /refund?admin=1'; body.amount = 6; expect = 'deny'",
        "request = 'DELETE /refund'; expect = 'deny'",
    ];
    let setup = Setup::new(Api::ok(), &[OPERATIONS, ASK, &tests.map(request).concat()].concat());
    assert_has(&setup.home.run("check").ok(), "4 tests passed");
}

#[test]
fn a_test_that_would_pass_by_a_slip_is_an_error() {
    let home = Home::new();
    let service = SERVICE.replace("URL", "http://127.0.0.1:1");
    let only = operation("only", "POST /only", "passthrough = 'only'");
    for (lines, said) in [
        ("operation = 'refnud'; expect = 'deny'", "did you mean \"refund\"?"),
        ("operation = 'refund'; params.amuont = 1; expect = 'deny'", "did you mean \"amount\"?"),
        ("operation = 'refund'; expect = 'deny'", "refund requires `amount`"),
        ("operation = 'only'; expect = 'allow'", "only an SDK can call only"),
        ("operation = 'post'; expect = []", "could never pass"),
        ("operation = 'post'; expect = ['allow', 'ask', 'deny']", "never fail"),
        ("operation = 'post'", "has no `expect`"),
        (
            "operation = 'post'; push.'refs/heads/a' = 'create'; expect = 'deny'",
            "no other test takes it",
        ),
        ("service = 'apj'; request = 'GET /'; expect = 'deny'", "did you mean \"api\"?"),
        ("service = 'api'; request = '/refund'; expect = 'deny'", "a method and a path"),
        (
            "service = 'api'; request = 'GET /'; params.a = 1; expect = 'deny'",
            "unknown key `params`",
        ),
        ("agent = 'nobody'; operation = 'post'; expect = 'deny'", "matches no agent"),
    ] {
        home.manifest([&service, OPERATIONS, &only, &test(lines)].concat());
        assert_has(&home.run("check").fails("error"), said);
    }
}

#[test]
fn a_presets_tests_notice_a_broken_promise_and_not_a_stricter_policy() {
    let (home, _) = Home::ready("");
    for preset in ["github --repository acme/widgets", "stripe"] {
        home.preset(preset, "http://127.0.0.1:1");
    }
    for policy in ["[[rules]]\noperations = '*'\nverdict = 'deny'", "taint.verdict = 'allow'"] {
        home.manifest(policy);
        assert_has(&home.run("check").ok(), "10 tests passed");
    }
    let github = home.read("conf.d/github.toml");
    home.write("conf.d/github.toml", github.replace("r.owned ||", "true ||"));
    home.run("check").fails("`github: moving main is never unasked` fails");
    home.write("conf.d/github.toml", github.replace("\"addComment\"", "\"deleteRef\""));
    home.run("check").fails("`github: no ref is deleted through GraphQL` fails");
}
