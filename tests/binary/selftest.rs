//! `enigmagent selftest`

use serde_json::{Value, json};

use crate::support::{Api, Home, KEY, NO_TAINT_RULE, Setup, assert_has, operation};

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
    let mut setup = Setup::new(Api::ok(), &format!("{DESK}{partial}{NO_TAINT_RULE}"));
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
        "can read untrusted text (read_ticket), and then write anywhere with no approval: close, refund",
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
fn it_shows_what_the_labels_leave_to_a_fooled_agent() {
    let labelled = operation("note", "POST /notes", "contained = true")
        + &operation("mail", "POST /mail", "params.to = { type = 'string', target = true }")
        + &operation("payroll", "GET /payroll", "private = true\nreturns = 'body'")
        + "[services.web]\nurl = 'https://example.com'\n"
        + &operation("search", "GET /", "params.q.type = 'string'").replace("'api'", "'web'")
        + "[[limits]]\noperations = '*'\nmax = 9\nper = '1d'";
    let setup = Setup::new(Api::ok(), DESK);
    assert_has(&setup.home.run("selftest --strict").ok(), "Found nothing");
    setup.reload(&format!("{DESK}{labelled}"));
    assert_eq!(
        exposures(&setup.home.json("selftest --json")),
        [
            "untrusted_then_write [note]",
            "untrusted_then_known [mail]",
            "untrusted_then_text [search]"
        ]
    );
    assert_has(&setup.home.run("selftest").ok(), "put private data (payroll) into a request");
}

#[test]
fn it_fails_for_an_operation_that_no_honest_call_gets_through() {
    let broken = "[[rules]]\nname = 'typo'\noperations = ['refund']\nwhen = 'int(params.note) > 5'\nverdict = 'deny'\n\
        [[rules]]\noperations = ['close']\nverdict = 'deny'\n";
    let setup = Setup::new(Api::ok(), &format!("{DESK}{broken}"));
    let ran = setup.home.run("selftest");
    assert_has(&ran.out, "no honest call gets through: `typo` cannot be evaluated");
    ran.fails("1 dry run did not");
    setup.home.run("secret rm KEY").ok();
    assert_has(&setup.home.run("selftest").out, "the secret KEY is not in the vault");
}

#[test]
fn it_passes_with_every_preset_connected_at_once() {
    let (home, hex) = (Home::new(), "0123456789abcdef".repeat(2));
    home.pipe("secret set S3_ACCESS_KEY_ID --domain example.com", "AKIAEXAMPLE").ok();
    for preset in home.json("connect --json").as_array().unwrap() {
        let name = preset["name"].as_str().unwrap();
        let flag = |ask: &Value| {
            let ask = ask["name"].as_str()?;
            let answer = match (name, ask) {
                (_, "url") => "https://example.com",
                (_, "repository") | ("gitlab", "project") => "acme/widgets",
                ("jira", "project") | (_, "team") => "ENG",
                (_, "project" | "organization" | "bucket" | "namespace") => "acme",
                (_, "email") => "bot@example.com",
                (_, "team-id") => "01234567-89ab-cdef-0123-456789abcdef",
                (_, "channel") => "C0123456789",
                (_, "chat") => "-100123",
                (_, "prefix") => "a/",
                (_, "page" | "zone") => &hex,
                _ => return None,
            };
            Some(format!(" --{ask}={answer}"))
        };
        let flags: String = preset["asks"].as_array().unwrap().iter().filter_map(flag).collect();
        home.pipe(&format!("connect {name}{flags} --no-probe"), KEY).ok();
        assert_has(&home.read(&format!("conf.d/{name}.toml")), "[[tests]]");
    }
    assert_has(&home.run("check").ok(), "tests passed");
    home.token("agent add bot --allow *");
    let report = home.json("selftest --json");
    assert_eq!([&report["failures"], &report["untested"]], [&json!([]), &json!([])]);
    let free = exposures(&report).concat();
    assert!(free.contains("github_write_issue") && !free.contains("stripe_write_refund"), "{free}");
}

#[test]
fn a_schema_whose_smallest_value_is_huge_is_left_untried() {
    let list = |items: &str| format!("{{ type = 'array', minItems = 4000, items = {items} }}");
    let cube = list(&list(&list("{ type = 'integer' }")));
    let manifest =
        format!("[operations.cube]\nservice = 'api'\nrequest = 'POST /cube'\nparams.cube = {cube}");
    assert_eq!(
        Setup::new(Api::ok(), &manifest).home.json("selftest --json")["untested"],
        json!(["cube"])
    );
}
