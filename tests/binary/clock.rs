//! A system clock that is wrong. These tests cannot set it, so they move what the installation
//! remembers of it. `tests/interop/test_clock.py` moves the clock itself.

use std::fs::File;
use std::time::{Duration, SystemTime};

use serde_json::{Value, json};

use crate::support::{Api, Home, PING, Setup, assert_has, eventually};

const HOUR: i64 = 3600;
const YEAR: i64 = 365 * 24 * HOUR;

/// To the next process, the system clock has stepped by this much.
fn step(home: &Home, seconds: i64) {
    let mut saved: Value = serde_json::from_str(&home.read("clock.json")).unwrap();
    for field in ["now", "system"] {
        let time = &mut saved["timeline"][field];
        *time = json!(time.as_i64().unwrap() - seconds * 1_000_000);
    }
    home.write("clock.json", saved.to_string());
}

#[test]
fn a_step_back_revives_nothing_locks_nobody_out_and_is_reported() {
    let limit = "[[limits]]\noperations = 'write'\nmax = 1\nper = '30m'";
    let mut setup = Setup::new(Api::ok(), &format!("{PING}{limit}"));
    let home = &setup.home;
    let (brief, lent) =
        (home.token("agent add brief --allow * --ttl 30m"), home.token("agent add lent --allow x"));
    home.run("agent grant lent ping --for 30m").ok();
    home.pipe("secret set BRIEF --ttl 30m", "value").ok();
    let child =
        setup.daemon.request("POST", "/tokens", &setup.token, r#"{"allow":["*"],"ttl":1800}"#);
    setup.call("write", "").assert_ok();
    setup.daemon.stop();

    // An hour has passed, and then the clock was set back by as much.
    step(home, -HOUR);
    let daemon = home.serve();
    for token in [&brief, child.json["token"].as_str().unwrap()] {
        daemon.call(token, "ping", "").refused(401, "unauthorized");
    }
    daemon.call(&lent, "ping", "").refused(403, "operation_not_allowed");
    assert_eq!(home.secret_names(), ["KEY"]);
    daemon.call(&setup.token, "write", "").assert_ok();
    let refused = daemon.call(&setup.token, "write", "");
    assert!((1790..=1802).contains(&refused.json["retry_after"].as_i64().unwrap()), "{refused:?}");

    assert_has(&daemon.log(), "the system clock stepped back by");
    let seconds = home.records("clock_step")[0]["seconds"].as_i64().unwrap();
    assert!((-HOUR..-HOUR + 30).contains(&seconds), "{seconds}");
    assert_has(&home.run("doctor").ok(), "enigmagent clock accept");
    home.run("audit verify").ok();
}

#[test]
fn a_jump_prunes_no_audit_file_until_the_operator_accepts_it() {
    let mut setup =
        Setup::new(Api::ok(), &format!("{PING}[audit]\nkeep = '90d'\nfile_size = '64KiB'"));
    (0..200).for_each(|_| setup.call("ping", "").assert_ok());
    setup.daemon.stop();
    let home = &setup.home;
    let before_the_jump = SystemTime::now() - Duration::from_secs((YEAR + HOUR) as u64);
    File::open(home.audit_file()).unwrap().set_modified(before_the_jump).unwrap();
    step(home, YEAR);

    let daemon = home.serve();
    assert_has(&daemon.log(), "the system clock stepped forward by");
    assert_has(&home.run("doctor").ok(), "has jumped forward");
    // Retention runs after each move of the checkpoint.
    for _ in 0..2 {
        let checkpoint = home.read("checkpoint.json");
        daemon.call(&setup.token, "ping", "").assert_ok();
        eventually("the checkpoint moves", || home.read("checkpoint.json") != checkpoint);
    }
    assert!(home.audit_file().exists());

    home.run("clock accept").ok();
    eventually("the old file is pruned", || !home.audit_file().exists());
    assert!(!home.run("doctor").ok().contains("clock"));
}

#[test]
fn accepting_an_earlier_time_moves_deadlines_with_it() {
    let (home, _) = Home::ready("");
    step(&home, -YEAR);
    home.token("agent add brief --allow * --ttl 1h");
    home.run("clock accept").ok();
    let expires = home.json("agent list --json")[1]["expires"].as_str().unwrap().parse().unwrap();
    let left = jiff::Timestamp::now().duration_until(expires).as_secs();
    assert!((HOUR - 60..=HOUR).contains(&left), "{left}");
    assert!(!home.run("doctor").ok().contains("clock"));
}
