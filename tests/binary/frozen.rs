//! What users have stored opens in every later version. The files in `tests/frozen` never change.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::support::{Api, Home, assert_has, eventually};

const TOKEN: &str = include_str!("../frozen/format-3/token");

fn frozen(folder: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/frozen").join(folder)
}

fn thaw(folder: &str) -> Home {
    let (home, source) = (Home::empty(), frozen(folder));
    let mut pending = vec![source.clone()];
    while let Some(path) = pending.pop() {
        let name = path.strip_prefix(&source).unwrap().to_str().unwrap();
        if path.is_dir() {
            fs::create_dir_all(home.path(name)).unwrap();
            home.chmod(name, 0o700);
            pending.extend(path.read_dir().unwrap().map(|entry| entry.unwrap().path()));
        } else {
            home.write(name, fs::read(&path).unwrap());
        }
    }
    home
}

#[test]
fn format_3_with_its_anchor_log_checkpoint_and_cursor_opens_whole() {
    let (home, collector) = (thaw("format-3"), Api::ok());
    assert_eq!(
        home.json("audit verify --json"),
        json!({ "ok": true, "records": 15, "while_locked": 1, "unsealed": 0 })
    );
    assert_eq!(home.secret_names(), ["CI_JOB", "ROTATED"]);
    let deposited = &home.json("secret list --json")[0];
    assert_eq!(
        json!([deposited["depositor"], deposited["metadata"]]),
        json!(["bot", { "job": "42" }])
    );
    assert_eq!(
        home.run_with(
            "secret reveal ROTATED --allow-raw-output --key-file machine.key",
            "ENIGMAGENT_PASS",
            ""
        )
        .ok(),
        "second\nvalue é"
    );
    home.run("secret rollback ROTATED").ok();
    assert_eq!(home.reveal("ROTATED"), "first");
    let agents = home.run("agent list").ok();
    assert_has(&agents, "call read_*; deposit CI_=example.com; read metrics");
    assert_has(&agents, "resolve ROTATED");

    let service =
        format!("[services.c]\nurl = '{}'\nallow_networks = ['127.0.0.1']", collector.url());
    home.manifest(format!("{service}\n[audit.mirror]\nservice = 'c'\nrequest = 'POST /'"));
    assert_eq!(home.serve().request("GET", "/status", TOKEN.trim(), "").status, 200);
    let _daemon = home.serve();
    eventually("the mirror resumes", || !collector.received().is_empty());
    assert_eq!(collector.received()[0].json()[0]["seq"], 16);
    home.run("audit verify").ok();
}

#[test]
fn a_format_3_backup_restores() {
    let home = Home::empty();
    home.write("copy.json", include_str!("../frozen/format-3/backup.json"));
    home.run("vault restore copy.json").ok();
    assert_eq!(home.reveal("ROTATED"), "second\nvalue é");
}

#[test]
fn state_format_1_opens_with_every_kind_of_row() {
    let home = thaw("state-1");
    let known: Value = serde_json::from_str(&home.read("known.json")).unwrap();
    let [agent, task, ended] = ["agent", "task", "ended"].map(|key| known[key].as_str().unwrap());
    home.run("audit verify").ok();
    let daemon = home.serve();

    let replayed = daemon.request_with(
        "POST",
        "/operations/refund",
        agent,
        "Idempotency-Key: a\r\n",
        r#"{"amount":10}"#,
    );
    assert_eq!(
        (replayed.data(), replayed.header("idempotent-replayed")),
        (&json!({ "id": 7 }), Some("true"))
    );
    assert_eq!(daemon.request("GET", &format!("/approvals/{ended}"), agent, "").data()["id"], 7);
    let over = daemon.call(agent, "refund?dry_run=true", r#"{"amount":200}"#);
    assert_has(over.refused(429, "limit_exceeded"), "130 is left");
    assert_eq!(
        daemon.call(task, "refund?dry_run=true", r#"{"amount":1}"#).json["rule"],
        "after reading"
    );
    let waiting = home.json("approvals list --json");
    assert_eq!(json!([waiting[0]["arguments"], waiting[1]]), json!([{ "amount": 70 }, null]));
    let standings = home.json("agent list --json");
    let standing =
        |at: usize| json!(["name", "trust", "tainted", "suspended"].map(|key| &standings[at][key]));
    assert_eq!(
        json!([0, 1, 2].map(standing)),
        json!([
            ["bot", 0.1, false, false],
            ["rogue", 0.0, false, true],
            ["runner", 0.0, true, false]
        ])
    );
}

#[test]
fn format_4_with_state_format_2_opens_whole_and_its_backup_restores() {
    let home = thaw("format-4");
    let known: Value = serde_json::from_str(&home.read("known.json")).unwrap();
    let [bot, child, held, ended] =
        ["bot", "child", "held", "ended"].map(|it| known[it].as_str().unwrap());
    home.run("audit verify").ok();
    let daemon = home.serve();
    let mail = |to: &str| daemon.call(bot, "mail?dry_run=true", &json!({ "to": to }).to_string());
    assert_eq!(mail("alice@acme.example").json["verdict"], "allow");
    assert_eq!(mail("eve@evil.example").json["verdict"], "ask");
    daemon.call(child, "note?dry_run=true", r#"{"text":"a"}"#).assert_status(200);
    let key = "Idempotency-Key: job-1\r\n";
    let retry = daemon.request_with("POST", "/operations/refund", bot, key, r#"{"amount":70}"#);
    assert_eq!(retry.header("idempotent-replayed"), Some("true"));
    daemon.request("GET", &format!("/approvals/{ended}"), bot, "").assert_ok();
    assert_eq!(home.json("approvals list --json")[0]["id"], held);

    let elsewhere = Home::empty();
    elsewhere.write("backup.json", home.read("backup.json"));
    elsewhere.run("vault restore backup.json --keep-tokens").ok();
    elsewhere.manifest(home.read("enigmagent.toml"));
    for daemon in [daemon, elsewhere.serve()] {
        let over = daemon.call(bot, "refund?dry_run=true", r#"{"amount":31}"#);
        assert_has(over.refused(429, "limit_exceeded"), "30 is left");
    }
}

const RELEASE: &str = "release-49244a8";

/// The release's home, after `edit` to its manifest, and the tokens and ids that go with it.
fn released(edit: fn(String) -> String) -> (Home, impl Fn(&str) -> String + use<>) {
    let home = thaw(RELEASE);
    home.manifest(edit(home.read("enigmagent.toml")));
    let known: Value = serde_json::from_str(&home.read("known.json")).unwrap();
    (home, move |name: &str| known[name].as_str().unwrap().to_owned())
}

#[test]
fn a_home_of_the_first_release_opens_whole() {
    let (home, known) = released(|manifest| manifest);
    let bar = known("bar");
    // The second start is on the files as the first has migrated them.
    for _ in 0..2 {
        let mut daemon = home.serve();
        let call =
            |agent: &str, operation, arguments| daemon.call(&known(agent), operation, arguments);
        assert_eq!(call("reader", "post", "").json["rule"], "after reading");
        call("rogue", "post", "").refused(403, "agent_suspended");
        call("paused", "post", "").refused(403, "agent_suspended");
        assert_has(
            call("bar", "refund", r#"{"amount":31}"#).refused(429, "limit_exceeded"),
            "30 is left",
        );
        call("temp", "mail", "").refused(403, "operation_not_allowed");
        call("bar", "mail", "").refused(429, "limit_exceeded");
        for agent in ["bar", "child", "temp"] {
            assert_eq!(call(agent, "post?dry_run=true", "").json["verdict"], "allow", "{agent}");
        }
        let key = "Idempotency-Key: job-1\r\n";
        let retry =
            daemon.request_with("POST", "/operations/refund", &bar, key, r#"{"amount":70}"#);
        assert_eq!(retry.header("idempotent-replayed"), Some("true"));
        let ended = daemon.request("GET", &format!("/approvals/{}", known("ended")), &bar, "");
        ended.assert_ok();
        assert_eq!(home.json("approvals list --json")[0]["id"], known("held"));
        let message = json!({ "message": known("message") }).to_string();
        assert_has(&daemon.call(&bar, "enigmagent_verify", &message).text, "verified before");
        assert_eq!(home.reveal("BRIEF"), "a value with a ttl");
        daemon.stop();
        assert!(!daemon.log().contains("ERROR"), "{}", daemon.log());
        assert_has(&home.run("doctor").ok(), "no errors");
    }
    assert_has(&home.run("vault recover").err, "nothing was changed");
    assert!(home.records("state_lost").is_empty() && home.records("clock_step").is_empty());

    home.write("state.db", fs::read(frozen(RELEASE).join("state.db")).unwrap());
    home.run("serve").fails("state.db is older");
    for name in ["state.db", "state-anchor.json"] {
        fs::remove_file(home.path(name)).unwrap();
    }
    home.run("serve").fails("state_lost");
}

#[test]
fn what_the_first_release_spent_outlasts_an_edit_made_with_the_upgrade() {
    let (home, known) = released(|manifest| {
        (manifest.replace("\"daily\"", "\"refunds\"").replace("\"1d\"", "\"2d\""))
            .replace("shared = true", "name = 'mails'")
    });
    let (daemon, bar) = (home.serve(), known("bar"));
    let over = daemon.call(&bar, "refund", r#"{"amount":31}"#);
    assert_has(over.refused(429, "limit_exceeded"), "30 is left");
    daemon.call(&bar, "mail", "").refused(429, "limit_exceeded");
}

#[test]
fn a_backup_of_the_first_release_restores_and_clears_nothing() {
    let (home, known) = released(|manifest| manifest);
    assert_has(&home.run("vault restore backup.json").err, "has no taints");
    let daemon = home.serve();
    assert_eq!(daemon.call(&known("reader"), "post", "").json["rule"], "after reading");
    daemon.call(&known("rogue"), "post", "").refused(403, "agent_suspended");

    let elsewhere = Home::empty();
    elsewhere.write("backup.json", home.read("backup.json"));
    elsewhere.run("vault restore backup.json --keep-tokens").ok();
    elsewhere.manifest(home.read("enigmagent.toml"));
    let allowed = elsewhere.serve().call(&known("bar"), "post?dry_run=true", "");
    assert_eq!(allowed.json["verdict"], "allow");
}

#[test]
fn a_search_finds_every_record_of_a_released_log() {
    for name in ["format-3", "state-1", "release-49244a8"] {
        let home = thaw(name);
        let records = |story: &str| {
            serde_json::from_str::<Value>(story).unwrap()["records"].as_array().unwrap().len()
        };
        let found: usize = home.run("audit search --json").ok().lines().map(records).sum();
        assert_eq!(found, fs::read_to_string(home.audit_file()).unwrap().lines().count());
    }
}
