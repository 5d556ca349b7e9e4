//! The audit log: what it holds, when it is written, and how a change to it is found.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;
use std::sync::{Arc, OnceLock};
use std::{fs, thread};

use serde_json::json;
use sha2::{Digest, Sha256};

use crate::support::{Api, Daemon, PING, Setup, assert_has, read_reply, respond};

const NOTE: &str = r#"
[operations.note]
service = "api"
request = "POST /notes"
params.text = { type = "string" }
params.same = { type = "string", optional = true }
params.kind = { enum = ["memo"], default = "memo" }
params.count = { type = "integer", default = 3 }
params.urgent = { type = "boolean", default = true }
params.to = { type = "string", audit = "full", optional = true }
params.card = { type = "integer", audit = "digest", optional = true }
"#;

#[test]
fn a_record_says_who_called_what_and_keeps_no_free_text() {
    let setup = Setup::new(Api::ok(), NOTE);
    let arguments =
        json!({ "text": "private", "same": "private", "to": "ops", "card": 4242424242424242u64 });
    let reply = setup.call("note", &arguments.to_string());
    let (call, outcome) =
        (setup.home.records("call").remove(0), setup.home.records("outcome").remove(0));
    assert_eq!([&call["id"], &outcome["id"]], [reply.header("x-request-id").unwrap(); 2]);
    assert_eq!([&call["agent"], &call["operation"], &call["via"]], ["bot", "note", "socket"]);
    assert_eq!(
        [&call["uid"], &call["pid"], &outcome["status"]],
        [nix::unistd::geteuid().as_raw(), std::process::id(), 200]
    );
    assert_eq!(
        call["secrets"],
        json!({ "KEY": setup.home.json("secret list --json")[0]["fingerprint"] })
    );

    let kept = &call["arguments"];
    assert_eq!(
        json!([kept["kind"], kept["count"], kept["urgent"], kept["to"]]),
        json!(["memo", 3, true, "ops"])
    );
    assert_eq!((&kept["text"]["length"], &kept["text"]), (&json!(7), &kept["same"]));
    assert_ne!(kept["text"]["digest"], kept["card"]["digest"]);
    assert!(!call.to_string().contains("private") && !call.to_string().contains("42424242"));

    let elsewhere = Setup::new(Api::ok(), NOTE);
    elsewhere.call("note", r#"{"text":"private"}"#).assert_ok();
    let other = elsewhere.home.records("call").remove(0);
    assert!(other["arguments"]["text"] != kept["text"] && other["secrets"] != call["secrets"]);
}

#[test]
fn refusals_and_operator_actions_are_recorded() {
    let setup = Setup::new(Api::ok(), NOTE);
    setup.call("note", "{}");
    setup.call("free-text-of-the-agent", "");
    setup.daemon.call("bad", "note", "");
    setup.home.run("lock").ok();
    let refused: Vec<_> = setup
        .home
        .records("refused")
        .iter()
        .map(|r| json!([r["agent"], r["operation"], r["error"]]))
        .collect();
    let expected = json!([
        ["bot", "note", "invalid_arguments"],
        ["bot", null, "operation_not_allowed"],
        [null, null, "unauthorized"]
    ]);
    assert_eq!(json!(refused), expected);
    let actions: Vec<_> =
        setup.home.records("operator").iter().map(|record| record["action"].clone()).collect();
    assert_eq!(actions, ["init", "secret_set", "agent_add", "lock"]);
}

#[test]
fn each_record_is_in_the_file_before_its_request_arrives() {
    let file = Arc::new(OnceLock::new());
    let log = file.clone();
    let api = Api::new(move |request, out| {
        let marker = format!("\"count\":{},", request.json()["count"]);
        let is_recorded = fs::read_to_string(log.wait()).unwrap().contains(&marker);
        respond(out, if is_recorded { 200 } else { 500 }, "", "")
    });
    let setup = Setup::new(api, NOTE);
    file.set(setup.home.audit_file()).unwrap();
    thread::scope(|scope| {
        for first in (0..200).step_by(10) {
            let call = |count| {
                setup.call("note", &json!({ "text": "", "count": count }).to_string()).assert_ok()
            };
            scope.spawn(move || (first..first + 10).for_each(call));
        }
    });
    assert_eq!(setup.home.run("audit verify").ok(), "ok: 404 records\n");
}

#[test]
#[cfg(target_os = "linux")]
fn with_no_room_for_the_record_there_is_no_call_and_no_change() {
    let setup = Setup::new(Api::ok(), PING);
    setup.daemon.limit_file_size(Some(setup.home.audit_file().metadata().unwrap().len() + 30));
    for _ in 0..3 {
        setup.call("write", "").refused(503, "audit_unavailable");
    }
    setup.home.run("agent add other --allow *").fails("audit_unavailable");
    setup.call("write?dry_run=true", "").refused(503, "audit_unavailable");
    assert!(setup.api.received().is_empty());

    setup.daemon.limit_file_size(None);
    setup.call("write", "").assert_ok();
    assert_eq!(setup.home.run("audit verify").ok(), "ok: 6 records\n");
}

#[test]
fn verify_names_the_first_record_that_was_changed() {
    let mut setup = Setup::new(Api::ok(), PING);
    (0..3).for_each(|_| setup.call("ping", "").assert_ok());
    setup.daemon.stop();
    let original: Vec<String> =
        fs::read_to_string(setup.home.audit_file()).unwrap().lines().map(String::from).collect();
    let verify = |change: &dyn Fn(&mut Vec<String>), verdict: &str| {
        let mut lines = original.clone();
        change(&mut lines);
        fs::write(
            setup.home.audit_file(),
            lines.iter().map(|line| format!("{line}\n")).collect::<String>(),
        )
        .unwrap();
        setup.home.run("audit verify").fails(verdict);
    };
    verify(&|lines| lines[4] = lines[4].replace("ping", "pong"), "record 5 was edited");
    verify(&|lines| lines[4] = lines[4].replace("\"seq\":5", "\"seq\":50"), "record 5 was edited");
    verify(&|lines| lines[4] = lines[4].replace(",\"mac\"", ", \"mac\""), "record 5 was edited");
    verify(&|lines| lines[4] = "garbage".into(), "record 5 was edited");
    verify(&|lines| drop(lines.remove(4)), "record 5 was removed");
    verify(&|lines| drop(lines.drain(..2)), "record 1 was removed");
    verify(&|lines| lines.clear(), "record 1 was removed");
    verify(&|lines| lines.swap(4, 6), "record 5 was reordered");
    verify(&|lines| lines.insert(4, lines[2].clone()), "inserted after record 4");
    verify(&|lines| lines.push(lines[10].clone()), "inserted after record 11");
    verify(&|lines| lines.push(String::new()), "inserted after record 11");
    verify(
        &|lines| lines[10] = lines[10].replace("\"seq\":11", "\"seq\":99"),
        "record 11 was edited",
    );
    verify(&|lines| rehash_from(lines, 4), "record 5 was edited");
}

/// What someone without the key can do: swap each MAC for a plain hash that is right.
fn rehash_from(lines: &mut [String], first: usize) {
    for at in first..lines.len() {
        let previous = &lines[at - 1][lines[at - 1].len() - 66..][..64];
        let body = lines[at].rsplit_once(",\"mac\"").unwrap().0.to_owned();
        let hash = Sha256::new()
            .chain_update(const_hex::decode(previous).unwrap())
            .chain_update(&body)
            .finalize();
        lines[at] = format!("{body},\"hash\":\"{}\"}}", const_hex::encode(hash));
    }
}

#[test]
fn a_running_daemon_notices_that_the_log_was_cut_or_removed() {
    let setup = Setup::new(Api::ok(), PING);
    let before = fs::read(setup.home.audit_file()).unwrap();
    setup.call("ping", "").assert_ok();
    fs::write(setup.home.audit_file(), before).unwrap();
    setup.home.run("audit verify").fails("record 5 was removed");

    fs::remove_dir_all(setup.home.path("audit")).unwrap();
    setup.call("ping", "").assert_ok();
    assert_eq!(setup.home.records("call").len(), 1);
}

#[test]
fn records_written_while_locked_are_sealed_by_the_next_unlock() {
    let setup = Setup::new(Api::ok(), PING);
    setup.home.run("lock").ok();
    setup.call("ping", "").refused(423, "vault_locked");
    assert_eq!(
        setup.home.json("audit verify --json"),
        json!({ "ok": true, "records": 6, "while_locked": 1, "unsealed": 1 })
    );
    setup.home.run("unlock").ok();
    assert_eq!(setup.home.json("audit verify --json")["unsealed"], 0);

    let text = fs::read_to_string(setup.home.audit_file()).unwrap();
    let mut lines: Vec<String> = text.lines().map(String::from).collect();
    lines[5] = lines[5].replace("vault_locked", "not_found").replace("\"hash\"", "\"mac\"");
    rehash_from(&mut lines[..6], 5);
    fs::write(setup.home.audit_file(), lines.join("\n") + "\n").unwrap();
    setup.home.run("audit verify").fails("record 6 or one after it");
}

#[test]
fn half_a_record_from_a_crash_is_dropped_and_noted() {
    let mut setup = Setup::new(Api::ok(), PING);
    setup.daemon.kill();
    fs::File::options()
        .append(true)
        .open(setup.home.audit_file())
        .unwrap()
        .write_all(b"{\"v\":1,\"se")
        .unwrap();
    setup.home.serve().call(&setup.token, "ping", "").assert_ok();
    assert_eq!(setup.home.records("repaired")[0]["dropped_bytes"], 10);
    setup.home.run("audit verify").ok();
}

#[test]
fn a_flood_of_bad_tokens_is_counted_without_filling_the_disk_and_others_are_served() {
    let mut setup = Setup::new(Api::ok(), PING);
    thread::scope(|scope| {
        scope.spawn(|| {
            let mut stream = setup.daemon.connect();
            for _ in 0..2000 {
                stream
                    .write_all(Daemon::message("GET", "/status", "wrong", "").as_bytes())
                    .unwrap();
                read_reply(&stream).refused(401, "unauthorized");
            }
        });
        (0..20).for_each(|_| setup.call("ping", "").assert_ok());
    });
    setup.daemon.stop();
    assert_eq!(setup.home.records("refused").len(), 20);
    assert_eq!(setup.home.records("suppressed")[0]["count"], 1980);
    assert!(setup.daemon.log().lines().count() < 10);
}

#[test]
fn tail_follows_the_log_and_keeps_an_agents_text_harmless() {
    let setup = Setup::new(Api::ok(), NOTE);
    assert_eq!(setup.home.run("audit tail -n 2").ok().lines().count(), 2);
    let mut tail = setup.home.command("audit tail -f -n 1").stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(tail.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert_has(&lines.next().unwrap(), "start");
    setup
        .call("note", &json!({ "text": "hello", "to": "\u{1b}[2J\u{9b}\u{202e}\nx" }).to_string())
        .assert_ok();
    let (call, outcome) = (lines.next().unwrap(), lines.next().unwrap());
    tail.kill().and_then(|()| tail.wait()).unwrap();
    assert_has(
        &call,
        r#"bot note(text=<5 bytes>, kind="memo", count=3, urgent=true, to="\u001b[2J\u009b\u202e\nx")"#,
    );
    assert!(outcome.contains("bot note") && outcome.contains("status=200"), "{outcome}");
}

#[test]
#[cfg(target_os = "linux")]
fn an_agent_that_has_filled_the_log_can_still_be_revoked() {
    let setup = Setup::new(Api::ok(), PING);
    (0..20).for_each(|_| setup.call("ping", "").assert_ok());
    setup.daemon.limit_file_size(Some(setup.home.audit_file().metadata().unwrap().len()));
    setup.home.run("agent rm bot").ok();
    setup.call("ping", "").refused(401, "unauthorized");
}

#[test]
fn no_record_is_lost_when_the_file_is_replaced_or_moved() {
    let setup = Setup::new(Api::ok(), PING);
    let (file, aside) = (setup.home.audit_file(), setup.home.path("aside"));
    fs::copy(&file, &aside).and_then(|_| fs::rename(&aside, &file)).unwrap();
    setup.call("ping", "").assert_ok();
    fs::rename(&file, &aside).unwrap();
    setup.call("ping", "").assert_ok();
    fs::rename(&aside, &file).unwrap();
    assert_eq!(setup.home.run("audit verify").ok(), "ok: 8 records\n");
}

#[test]
fn a_log_that_was_deleted_whole_does_not_verify_once_it_has_begun_again() {
    let mut setup = Setup::new(Api::ok(), PING);
    setup.daemon.stop();
    fs::remove_file(setup.home.audit_file()).unwrap();
    setup.home.serve().stop();
    setup.home.run("audit verify").fails("record 1 was removed");
}

#[test]
fn a_record_that_has_only_lost_its_line_end_is_kept() {
    let mut setup = Setup::new(Api::ok(), PING);
    setup.daemon.stop();
    let text = fs::read_to_string(setup.home.audit_file()).unwrap();
    fs::write(setup.home.audit_file(), text.trim_end()).unwrap();
    assert_eq!(setup.home.run("audit verify").ok(), "ok: 5 records\n");
    setup.home.run("agent rm bot").ok();
    assert_eq!(setup.home.run("audit verify").ok(), "ok: 6 records\n");
}
