//! `enigmagent audit search`

use std::io::Write;
use std::thread;
use std::time::Duration;

use serde_json::{Value, json};

use crate::support::{Api, Daemon, KEY, Setup, assert_has, eventually};

const MANIFEST: &str = r#"
[operations.refund]
service = "api"
request = "POST /refund"
passthrough = true
params.amount = { type = "integer", maximum = 9000 }
params.note = { optional = true, audit = "full" }

[operations.pay]
service = "api"
request = "POST /pay"
params.amount = { type = "integer", maximum = 10, audit = "digest" }

[[rules]]
name = "large"
operations = ["refund"]
when = "params.amount > 50"
verdict = "ask"

[[limits]]
name = "daily"
operations = ["refund"]
sum = "params.amount"
max = 1000
per = "1d"
"#;

fn hold(setup: &Setup, amount: u32) -> String {
    let reply = setup.call("refund", &json!({ "amount": amount }).to_string());
    reply.json["approval"].as_str().unwrap().into()
}

fn stories(setup: &Setup, flags: &str) -> Vec<Value> {
    let text = setup.home.run(&format!("audit search --json {flags}")).ok();
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// Each story's result, and the events or actions of its records.
fn outlines(setup: &Setup, flags: &str) -> Vec<String> {
    let name = |it: &Value| it.get("action").unwrap_or(&it["event"]).as_str().unwrap().to_owned();
    let outline = |story: &Value| {
        let names = Vec::from_iter(story["records"].as_array().unwrap().iter().map(name));
        format!("{}: {}", story["result"].as_str().unwrap(), names.join(" "))
    };
    stories(setup, flags).iter().map(outline).collect()
}

#[test]
fn one_call_is_one_story_whichever_of_its_ids_is_given() {
    let setup = Setup::new(Api::ok(), MANIFEST);
    let [sent, denied, too_late, _waiting] = [600, 70, 700, 80].map(|it| hold(&setup, it));
    setup.call("refund", r#"{"amount":5}"#).assert_ok();
    setup.home.run(&format!("approvals approve {sent}")).ok();
    setup.home.run(&format!("approvals deny {denied} --reason twice")).ok();
    setup.home.run(&format!("approvals approve {too_late}")).fails("was not sent");
    assert_eq!(
        outlines(&setup, "--agent bot --operation refund --since 1h"),
        [
            "done: call outcome",
            "held: held",
            "refused: held approve refused",
            "refused: held deny",
            "done: held approve call outcome",
        ]
    );
    assert_eq!(outlines(&setup, "--refused --agent bot").len(), 2);
    assert_eq!(outlines(&setup, "-n 1"), ["done: call outcome"]);

    let story = stories(&setup, &format!("--id {}", sent.to_uppercase()));
    for record in story[0]["records"].as_array().unwrap() {
        assert_eq!(stories(&setup, &format!("--id {}", record["id"].as_str().unwrap())), story);
    }
    let told = setup.home.run(&format!("audit search --id {sent}")).ok();
    let verbs = told.lines().skip(1).map(|line| line.split_whitespace().nth(1).unwrap());
    assert_eq!(Vec::from_iter(verbs), ["asked", "held", "approved", "sent", "answered"]);
    assert_has(&told, "bot refund(amount=600)");
    let told = setup.home.run(&format!("audit search --id {denied}")).ok();
    assert!(told.contains("denied by ") && told.ends_with("): twice\n"), "{told}");

    assert_has(&setup.home.run("audit search --agent nobody").err, "No record");
    assert_has(&setup.home.run(&format!("audit search --id {}", &sent[..8])).err, "hex digits");
    setup.home.run("audit verify").ok();
}

#[test]
fn a_held_passthrough_request_is_one_story_too() {
    let setup = Setup::new(Api::ok(), MANIFEST);
    for verdict in ["approve", "deny"] {
        thread::scope(|scope| {
            let label = "Content-Type: application/json\r\n";
            scope.spawn(|| setup.proxy("POST /refund", label, r#"{"amount":60}"#));
            let waiting = || setup.home.json("approvals list --json")[0]["id"].take();
            eventually("it is held", || waiting().is_string());
            setup.home.run(&format!("approvals {verdict} {}", waiting().as_str().unwrap())).ok();
        });
    }
    let wanted = ["refused: held deny refused", "done: held approve call outcome"];
    eventually("both have ended", || outlines(&setup, "--operation refund") == wanted);
}

#[test]
fn a_refusal_names_its_argument_and_a_dry_run_says_that_it_is_one() {
    let setup = Setup::new(Api::ok(), MANIFEST);
    let latest = || setup.home.run("audit search -n 1").ok();
    for (path, body, said) in [
        ("refund", r#"{"amount":9001}"#, "refused with invalid_arguments: `amount`"),
        ("pay", r#"{"amount":77}"#, "refused with invalid_arguments: for the argument `amount`"),
        ("refund?dry_run=true", r#"{"amount":9001}"#, "dry run: refused with invalid_arguments"),
        ("refund?dry_run=true", r#"{"amount":60}"#, "dry run: it would be held by `large`"),
        ("refund?dry_run=true", r#"{"amount":6}"#, "dry run: nothing was sent"),
    ] {
        setup.call(path, body);
        assert_has(&latest(), said);
    }
    setup.call("pay", r#"{"amount":1,"my own text":1}"#);
    assert!(!latest().contains("my own text"));
}

#[test]
fn no_argument_passes_for_a_record_and_no_reason_holds_a_key() {
    let setup = Setup::new(Api::ok(), MANIFEST);
    let id = hold(&setup, 60);
    let note =
        json!({ "agent": "other", "approval": id, "event": "refused", "x": "\u{1b}[2J\u{9b}\n" });
    setup.call("refund", &json!({ "amount": 1, "note": note }).to_string()).assert_ok();
    assert_eq!(outlines(&setup, &format!("--id {id}")), ["held: held"]);
    assert!(stories(&setup, "--agent other").is_empty() && stories(&setup, "--refused").is_empty());

    let disguised = json!({ "length": 5, "digest": "0".repeat(16), "amount": 9999 });
    setup.call("refund", &json!({ "amount": 1, "note": disguised }).to_string()).assert_ok();
    assert_has(&setup.home.run("audit search -n 1").ok(), "9999");

    setup.home.run(&format!("approvals deny {id} --reason use:{KEY}")).ok();
    let told = setup.daemon.request("GET", &format!("/approvals/{id}"), &setup.token, "");
    assert_has(told.refused(403, "approval_denied"), "left out");
    for flags in ["", "--json"] {
        let text = setup.home.run(&format!("audit search {flags}")).ok();
        assert!(!text.contains(['\u{1b}', '\u{9b}']) && !text.contains(KEY), "{text}");
    }
}

#[test]
fn a_call_that_was_held_long_ago_and_decided_lately_is_recent_and_whole() {
    let mut setup = Setup::new(Api::ok(), MANIFEST);
    let [decided, _waiting] = [60, 70].map(|amount| hold(&setup, amount));
    setup.call("refund", r#"{"amount":1}"#).assert_ok();
    setup.home.run(&format!("approvals deny {decided}")).ok();
    setup.daemon.stop();
    let aged = |line: &str| match line.contains(r#""action":"deny""#) {
        true => format!("{line}\n"),
        false => format!("{}\n", line.replacen(r#""time":"20"#, r#""time":"19"#, 1)),
    };
    let log = std::fs::read_to_string(setup.home.audit_file()).unwrap();
    std::fs::write(setup.home.audit_file(), log.lines().map(aged).collect::<String>()).unwrap();
    assert_eq!(outlines(&setup, "--since 2h"), ["refused: held deny"]);
}

#[test]
fn a_call_that_a_kill_cut_off_does_not_seem_to_go_on() {
    let api = Api::new(|_, _| {
        thread::sleep(Duration::from_secs(60));
        Ok(())
    });
    let mut setup = Setup::new(api, MANIFEST);
    hold(&setup, 60);
    let begin = |path, body| {
        let message = Daemon::message("POST", path, &setup.token, body);
        let message = message.replacen("\r\n", "\r\nContent-Type: application/json\r\n", 1);
        let mut stream = setup.daemon.connect();
        stream.write_all(message.as_bytes()).map(|()| stream).unwrap()
    };
    let _waiting = begin("/proxy/api/refund", r#"{"amount":70}"#);
    eventually("it is held", || setup.home.records("held").len() == 2);
    let _sent = begin("/operations/refund", r#"{"amount":1}"#);
    eventually("it is sent", || setup.api.received().len() == 1);
    assert_eq!(outlines(&setup, "--operation refund"), ["open: call", "held: held", "held: held"]);
    setup.daemon.kill();
    setup.daemon = setup.home.serve();
    assert_eq!(
        outlines(&setup, "--operation refund"),
        ["failed: call", "refused: held", "held: held"]
    );
    assert_has(&setup.home.run("audit search --agent bot").ok(), "it may have reached the API");
}
