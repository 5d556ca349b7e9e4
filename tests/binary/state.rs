//! `state.db`: its loss is noticed, recovery fails safe, and a backup carries what matters of it.

use std::fs;

use serde_json::{Value, json};

use crate::support::{Api, Daemon, Home, Reply, SERVICE, Setup, assert_has, eventually};

const DB: &str = "state.db";
const WAL: &str = "state.db-wal";
const ANCHOR: &str = "state-anchor.json";

const POLICY: &str = r#"
[operations]
read = { service = "api", request = "GET /read", untrusted = true }
write = { service = "api", request = "POST /write" }
once = { service = "api", request = "POST /once", params.text = { optional = true } }
wire = { service = "api", request = "POST /wire" }
pay = { service = "api", request = "POST /pay", params.amount = { type = "integer" } }

[taint]
verdict = "allow"

[[rules]]
operations = ["write"]
when = "agent.tainted"
verdict = "deny"

[[rules]]
operations = ["wire"]
verdict = "ask"

[[limits]]
operations = ["pay"]
sum = "params.amount"
max = 100
per = "1d"
"#;

fn pay(daemon: &Daemon, token: &str, amount: u32) -> Reply {
    daemon.call(token, "pay", &json!({ "amount": amount }).to_string())
}

fn keyed(setup: &Setup, key: &str) -> Reply {
    let header = format!("Idempotency-Key: {key}\r\n");
    setup.daemon.request_with("POST", "/operations/once", &setup.token, &header, "")
}

/// Has the daemon suspend a new agent, and returns its token.
fn suspended_agent(setup: &Setup, name: &str) -> String {
    let token = setup.home.token(&format!("agent add {name} --allow *"));
    let decoy = json!({ "text": setup.home.token("secret decoy") });
    setup.daemon.call(&token, "once", &decoy.to_string());
    setup.daemon.call(&token, "once", "").refused(403, "agent_suspended");
    token
}

/// The files of the state as they are now, to put back later.
struct Copy(Vec<(&'static str, Option<Vec<u8>>)>);

impl Copy {
    fn of(home: &Home, names: &[&'static str]) -> Self {
        Self(names.iter().map(|name| (*name, fs::read(home.path(name)).ok())).collect())
    }

    fn put_back(&self, home: &Home) {
        for (name, content) in &self.0 {
            match content {
                Some(content) => drop(home.write(name, content)),
                None => drop(fs::remove_file(home.path(name))),
            }
        }
    }
}

fn remove(home: &Home, names: &[&str]) {
    names.iter().for_each(|name| fs::remove_file(home.path(name)).unwrap());
}

fn alter(home: &Home, name: &str, change: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = fs::read(home.path(name)).unwrap();
    change(&mut bytes);
    home.write(name, bytes);
}

fn sql(home: &Home, statement: &str) {
    rusqlite::Connection::open(home.path(DB)).unwrap().execute_batch(statement).unwrap();
}

#[test]
fn each_kind_of_loss_stops_the_start_and_the_right_files_mend_it() {
    let mut setup = Setup::new(Api::ok(), POLICY);
    pay(&setup.daemon, &setup.token, 10).assert_ok();
    setup.daemon.stop();
    let old = [&[DB, WAL][..], &[DB, WAL, ANCHOR]].map(|names| Copy::of(&setup.home, names));
    setup.daemon = setup.home.serve();
    pay(&setup.daemon, &setup.token, 90).assert_ok();
    keyed(&setup, "a").assert_ok();
    setup.call("read", "").assert_ok();
    setup.daemon.kill();

    let home = &setup.home;
    let right = Copy::of(home, &[DB, WAL, ANCHOR]);
    let harms: [(&str, &dyn Fn()); 13] = [
        ("missing", &|| remove(home, &[DB, WAL])),
        ("missing or empty", &|| drop(home.write(DB, ""))),
        ("older", &|| remove(home, &[WAL])),
        ("older", &|| alter(home, WAL, |bytes| bytes[5000] ^= 1)),
        ("older", &|| alter(home, WAL, |bytes| bytes.truncate(bytes.len() / 2))),
        ("older", &|| old[0].put_back(home)),
        ("older", &|| old[1].put_back(home)),
        ("damaged", &|| sql(home, "DELETE FROM rows WHERE kind = 'standing'")),
        ("damaged", &|| sql(home, "UPDATE rows SET body = zeroblob(64) WHERE kind = 'result'")),
        ("older", &|| sql(home, "DELETE FROM rows; DELETE FROM seals")),
        ("damaged", &|| {
            sql(home, "PRAGMA wal_checkpoint");
            alter(home, DB, |bytes| bytes.truncate(bytes.len() / 2))
        }),
        (ANCHOR, &|| remove(home, &[DB, WAL, ANCHOR])),
        (ANCHOR, &|| drop(home.write(ANCHOR, home.read(ANCHOR).replace("n\":", "n\":1")))),
    ];
    for (cause, harm) in harms {
        harm();
        let told = home.run("serve").fails("state_lost");
        assert_has(&told, cause);
        assert_has(&told, "enigmagent vault recover");
        right.put_back(home);
    }
    assert_eq!(home.records("state_lost").len(), 13);

    remove(home, &[WAL]);
    let doctor = home.run("doctor");
    assert_has(&doctor.out, "state_lost");
    doctor.fails("1 error");
    let locked = home.start(&mut home.command("serve --locked"));
    home.run("unlock").fails("state_lost");
    assert_has(&home.run("doctor").out, "state_lost");
    locked.call(&setup.token, "once", "").refused(423, "vault_locked");
    right.put_back(home);
    home.run("unlock").ok();
    pay(&locked, &setup.token, 1).refused(429, "limit_exceeded");
    locked.call(&setup.token, "write", "").refused(403, "denied_by_rule");
    home.run("audit verify").ok();
}

#[test]
fn a_loss_under_a_running_daemon_refuses_calls_and_approvals_until_it_is_recovered() {
    let harms: [fn(&Home, &Copy); 3] = [
        |home, _| remove(home, &[DB, WAL]),
        |home, _| remove(home, &[WAL]),
        |home, old| old.put_back(home),
    ];
    for harm in harms {
        let setup = Setup::new(Api::ok(), POLICY);
        let old = Copy::of(&setup.home, &[DB, WAL]);
        let held = setup.call("wire", "").json["approval"].as_str().unwrap().to_owned();
        keyed(&setup, "a").assert_ok();
        harm(&setup.home, &old);
        keyed(&setup, "a").refused(503, "state_unavailable");
        assert_has(setup.call("once", "").refused(503, "state_unavailable"), "vault recover");
        setup.home.run(&format!("approvals approve {held}")).fails("vault recover");
        assert_has(&setup.home.run("doctor").out, "state_lost");
        assert_has(&setup.daemon.log(), "state_lost");
        eventually("the loss is recorded", || setup.home.records("state_lost").len() == 1);
        assert_eq!(setup.api.received().len(), 1);

        setup.home.run("vault recover").ok();
        setup.call("once", "").assert_ok();
        assert_eq!(setup.home.json("approvals list --json"), json!([]));
    }
}

#[test]
fn a_file_that_is_replaced_by_its_own_copy_is_no_loss() {
    let setup = Setup::new(Api::ok(), POLICY);
    pay(&setup.daemon, &setup.token, 60).assert_ok();
    fs::copy(setup.home.path(DB), setup.home.path("copy")).unwrap();
    fs::rename(setup.home.path("copy"), setup.home.path(DB)).unwrap();
    remove(&setup.home, &[ANCHOR]);
    pay(&setup.daemon, &setup.token, 40).assert_ok();
    drop(setup.daemon);
    pay(&setup.home.serve(), &setup.token, 1).refused(429, "limit_exceeded");
}

#[test]
fn recovery_says_what_is_lost_and_assumes_the_worst() {
    let mut setup = Setup::new(Api::ok(), POLICY);
    let rogue = suspended_agent(&setup, "rogue");
    let held = setup.call("wire", "").json["approval"].as_str().unwrap().to_owned();
    let child = setup.daemon.request("POST", "/tokens", &setup.token, r#"{"allow":["*"]}"#).json;
    let signed = setup.call("enigmagent_sign", r#"{"to":"bot","text":"once"}"#).data().clone();
    setup.daemon.stop();
    let old = Copy::of(&setup.home, &[DB, WAL]);
    setup.daemon = setup.home.serve();
    setup.home.run(&format!("approvals approve {held}")).ok();
    keyed(&setup, "a").assert_ok();
    setup.daemon.stop();
    old.put_back(&setup.home);

    let told = setup.home.run("vault recover").err;
    for part in
        ["is older", "tainted", "now are: rogue.", "--refill-limits", "--forget-keys", ".replaced-"]
    {
        assert_has(&told, part);
    }
    assert_has(&setup.home.run("doctor").ok(), "no errors");
    setup.daemon = setup.home.serve();
    setup.call("write", "").refused(403, "denied_by_rule");
    setup.daemon.call(&rogue, "once", "").refused(403, "agent_suspended");
    setup.daemon.call(child["token"].as_str().unwrap(), "once", "").refused(401, "unauthorized");
    setup.home.run(&format!("approvals approve {held}")).fails("no call with this id");
    assert_has(pay(&setup.daemon, &setup.token, 1).refused(429, "limit_exceeded"), "was lost");
    assert_has(keyed(&setup, "a").refused(503, "state_unavailable"), "--forget-keys");
    let message = json!({ "message": signed["message"] }).to_string();
    assert_has(&setup.call("enigmagent_verify", &message).text, "lost its records");
    assert_eq!(setup.api.received().len(), 2);

    for command in ["agent untaint bot", "agent resume rogue", "vault recover --refill-limits"] {
        setup.home.run(command).ok();
    }
    setup.call("write", "").assert_ok();
    setup.daemon.call(&rogue, "once", "").assert_ok();
    pay(&setup.daemon, &setup.token, 100).assert_ok();
    keyed(&setup, "b").refused(503, "state_unavailable");
    setup.home.run("vault recover --forget-keys").ok();
    keyed(&setup, "b").assert_ok();
    pay(&setup.daemon, &setup.token, 1).refused(429, "limit_exceeded");

    setup.daemon.stop();
    old.put_back(&setup.home);
    setup.home.run("serve").fails("state_lost");
}

#[test]
fn without_a_whole_log_recovery_suspends_every_agent() {
    let mut setup = Setup::new(Api::ok(), POLICY);
    setup.daemon.stop();
    remove(&setup.home, &[DB, ANCHOR, "audit/000000000000001.jsonl"]);
    assert_has(&setup.home.run("vault recover").err, "now are: bot.");
    setup.home.serve().call(&setup.token, "once", "").refused(403, "agent_suspended");
}

#[test]
fn a_power_cut_that_drops_what_was_not_flushed_is_no_loss() {
    let limit = "[[limits]]\noperations = 'once'\nmax = 50\nper = '1h'";
    let mut setup = Setup::new(Api::ok(), &format!("{POLICY}{limit}"));
    pay(&setup.daemon, &setup.token, 100).assert_ok();
    let generation =
        || serde_json::from_str::<Value>(&setup.home.read(ANCHOR)).unwrap()["generation"].clone();
    // The daemon flushes once a second. These calls must fall between two flushes.
    let mut flushed = None;
    eventually("some calls are not flushed", || {
        let (before, copy) = (generation(), Copy::of(&setup.home, &[DB, WAL]));
        setup.call("once", "").assert_ok();
        setup.daemon.signal(nix::sys::signal::Signal::SIGSTOP);
        flushed = (generation() == before).then_some(copy);
        flushed.is_some() || {
            setup.daemon.signal(nix::sys::signal::Signal::SIGCONT);
            false
        }
    });
    setup.daemon.kill();
    flushed.unwrap().put_back(&setup.home);
    pay(&setup.home.serve(), &setup.token, 1).refused(429, "limit_exceeded");
}

#[test]
fn an_anchor_that_a_crash_left_behind_is_no_loss() {
    let mut setup = Setup::new(Api::ok(), POLICY);
    let behind = Copy::of(&setup.home, &[ANCHOR]);
    pay(&setup.daemon, &setup.token, 100).assert_ok();
    setup.daemon.kill();
    behind.put_back(&setup.home);
    pay(&setup.home.serve(), &setup.token, 1).refused(429, "limit_exceeded");
}

#[test]
fn a_backup_carries_taint_suspensions_and_spending_to_another_host() {
    let mut setup = Setup::new(Api::ok(), POLICY);
    let rogue = suspended_agent(&setup, "rogue");
    setup.call("read", "").assert_ok();
    pay(&setup.daemon, &setup.token, 70).assert_ok();
    setup.home.run("vault backup running.json").ok();
    setup.daemon.kill();
    setup.home.run("vault backup stopped.json").ok();
    remove(&setup.home, &[DB]);
    assert_has(&setup.home.run("vault backup lost.json").err, "state_lost");

    let moved = |name: &str| {
        let other = Home::empty();
        other.write(name, setup.home.read(name));
        other.run(&format!("vault restore {name} --keep-tokens")).ok();
        other.manifest(format!("{SERVICE}{POLICY}").replace("URL", &setup.api.url()));
        other
    };
    for name in ["running.json", "stopped.json"] {
        let other = moved(name);
        let daemon = other.serve();
        daemon.call(&setup.token, "write", "").refused(403, "denied_by_rule");
        daemon.call(&rogue, "once", "").refused(403, "agent_suspended");
        assert_has(pay(&daemon, &setup.token, 31).refused(429, "limit_exceeded"), "30 is left");
        other.run("agent untaint bot").ok();
        daemon.call(&setup.token, "write", "").assert_ok();
        let retry = || {
            daemon.request_with(
                "POST",
                "/operations/write",
                &setup.token,
                "Idempotency-Key: k\r\n",
                "",
            )
        };
        assert_has(&retry().text, "--forget-keys");
        other.run("vault recover --forget-keys").ok();
        retry().assert_ok();
    }
    moved("lost.json").run("serve").fails("state_lost");
}

#[test]
fn a_restore_lowers_nothing_and_then_untaint_and_resume_work_at_once() {
    let mut setup = Setup::new(Api::ok(), POLICY);
    let paused = setup.home.token("agent add paused --allow *");
    let rogue = suspended_agent(&setup, "rogue");
    setup.home.run("agent resume rogue").ok();
    pay(&setup.daemon, &setup.token, 20).assert_ok();
    setup.home.run("vault backup early.json").ok();
    for _ in 0..3 {
        setup.call("read", "").assert_ok();
        setup.home.run("agent untaint bot").ok();
        setup.home.run("agent resume rogue").ok();
    }
    setup.home.run("vault backup late.json").ok();
    setup.home.run("agent suspend paused").ok();
    let decoy = json!({ "text": setup.home.token("secret decoy") }).to_string();
    setup.daemon.call(&rogue, "once", &decoy);
    pay(&setup.daemon, &setup.token, 50).assert_ok();

    // The counts of `untaint` in these two lie below and above the one that a taint was made under.
    for name in ["early.json", "late.json"] {
        setup.call("read", "").assert_ok();
        setup.daemon.stop();
        setup.home.run(&format!("vault restore {name} --keep-tokens")).ok();
        setup.daemon = setup.home.serve();
        setup.call("write", "").refused(403, "denied_by_rule");
        for token in [&rogue, &paused] {
            setup.daemon.call(token, "once", "").refused(403, "agent_suspended");
        }
        assert_has(
            pay(&setup.daemon, &setup.token, 31).refused(429, "limit_exceeded"),
            "30 is left",
        );
        setup.home.run("agent untaint bot").ok();
        setup.call("write", "").assert_ok();
    }
    setup.daemon.stop();
    setup.home.run("vault restore early.json --keep-tokens").ok();
    setup.home.run("agent resume rogue").ok();
    setup.daemon = setup.home.serve();
    setup.daemon.call(&rogue, "once", "").assert_ok();
    setup.call("write", "").assert_ok();
}

#[test]
fn a_restore_does_not_pass_off_a_loss() {
    let mut setup = Setup::new(Api::ok(), POLICY);
    setup.home.run("vault backup copy.json").ok();
    setup.call("read", "").assert_ok();
    setup.daemon.stop();
    remove(&setup.home, &[DB, ANCHOR]);
    setup.home.run("vault restore copy.json").ok();
    setup.home.run("serve").fails("state_lost");
}
