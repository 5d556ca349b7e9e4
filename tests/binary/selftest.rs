//! `enigmagent selftest`

use serde_json::{Value, json};

use crate::support::{Api, Setup, assert_has};

const DESK: &str = r#"
[operations.read_ticket]
service = "api"
request = "GET /tickets/{id}"
params.id = { type = "string", pattern = '^T-\d{4,}(-[a-z]+)?$' }
params.since = { type = "string", format = "date", optional = true }
returns = "body"
untrusted = true

[operations.refund]
service = "api"
request = "POST /refunds"
params.amount = { type = "integer", minimum = 1, maximum = 50000 }
params.note = { type = "string", maxLength = 200 }
params.trace = { type = "string", in = "header", optional = true }
params.items = { type = "array", minItems = 2, items = { type = "object", properties.sku = { enum = ["a"] }, required = ["sku"] } }
refuse = "all"

[operations.close]
service = "api"
request = "DELETE /files/{path*}"
params.path = { type = "string" }

[suspend]
denials = 2
within = "1h"
"#;

fn exposures(report: &Value) -> Vec<String> {
    let brief = |one: &Value| format!("{} {}", one["kind"], one["operations"]).replace('"', "");
    report["exposures"].as_array().unwrap().iter().map(brief).collect()
}

#[test]
fn it_shows_what_a_fooled_agent_could_do_until_rules_close_it_and_sends_nothing() {
    let partial =
        "[[rules]]\noperations = ['refund']\nwhen = 'params.amount < 5000'\nverdict = 'ask'\n";
    let mut setup = Setup::new(Api::ok(), &format!("{DESK}{partial}"));
    let reader = setup.home.token("agent add reader --allow read_*");
    let report = setup.home.json("selftest --json");
    assert_eq!(
        [&report["allowed"], &report["failures"], &report["untested"]],
        [&json!(4), &json!([]), &json!([])]
    );
    assert!(report["refused"].as_u64().unwrap() > 30, "{report}");
    assert_eq!(
        exposures(&report),
        [
            "untrusted_then_write [close,refund]",
            "free_destruction [close]",
            "unlimited_write [close,refund]"
        ]
    );
    assert_has(
        &setup.home.run("selftest").ok(),
        "can read untrusted text (read_ticket), and then write with no approval: close, refund",
    );
    setup.home.run("selftest --strict").fails("3 exposures");
    assert!(setup.api.received().is_empty());
    setup.daemon.call(&reader, "read_ticket", r#"{"id":"T-1234"}"#).assert_ok();

    setup.daemon.stop();
    setup.home.write(
        "conf.d/rules.toml",
        "[[rules]]\noperations = ['*']\nwhen = 'agent.tainted && risk > 1'\nverdict = 'ask'\n",
    );
    assert_has(&setup.home.run("selftest --strict").ok(), "Found nothing");
}

#[test]
fn it_fails_for_an_operation_that_no_honest_call_gets_through() {
    let broken = "[[rules]]\nname = 'typo'\noperations = ['refund']\nwhen = 'params.note > 5'\nverdict = 'deny'\n\
        [[rules]]\noperations = ['close']\nverdict = 'deny'\n";
    let setup = Setup::new(Api::ok(), &format!("{DESK}{broken}"));
    let ran = setup.home.run("selftest");
    assert_has(&ran.out, "no honest call gets through: `typo` cannot be evaluated");
    ran.fails("1 dry run did not");
    setup.home.run("secret rm KEY").ok();
    assert_has(&setup.home.run("selftest").out, "the secret KEY is not in the vault");
}
