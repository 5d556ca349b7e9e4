//! Child tokens.

use std::io::Write;

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::support::{Api, Arriving, Daemon, PING, Setup, assert_has, eventually};

struct Child {
    token: String,
    id: String,
    expires: Timestamp,
}

fn mint(setup: &Setup, parent: &str, wish: Value) -> Child {
    let reply = setup.daemon.request("POST", "/tokens", parent, &wish.to_string());
    assert_eq!(reply.status, 200, "{}", reply.text);
    let text = |key| reply.json[key].as_str().unwrap().to_owned();
    Child { token: text("token"), id: text("id"), expires: text("expires").parse().unwrap() }
}

fn all() -> Value {
    json!({ "allow": ["*"], "ttl": 86400 })
}

/// The statuses of `ping` and `write`.
fn reach(setup: &Setup, token: &str) -> [u16; 2] {
    ["ping", "write"].map(|operation| setup.daemon.call(token, operation, "").status)
}

#[test]
fn a_child_is_never_wider_longer_lived_or_more_than_three_deep() {
    let setup = Setup::new(Api::ok(), PING);
    let parent =
        setup.home.token("agent add parent --allow * --ttl 1h --metrics --deposit CI_=example.com");
    let first = mint(&setup, &parent, json!({ "allow": ["p*"], "ttl": 86400 }));
    assert!(first.expires < Timestamp::now() + jiff::SignedDuration::from_hours(1));
    let second = mint(&setup, &first.token, all());
    let third = mint(&setup, &second.token, all());
    assert_eq!((reach(&setup, &third.token), third.expires), ([200, 403], first.expires));
    assert_eq!(setup.home.records("call")[0]["child"], third.id);

    let ask = |token: &str, wish: Value| {
        setup.daemon.request("POST", "/tokens", token, &wish.to_string())
    };
    assert_has(ask(&third.token, all()).refused(403, "operation_not_allowed"), "three deep");
    ask(&first.token, json!({ "allow": ["write"] })).refused(403, "operation_not_allowed");
    for wish in [
        json!({}),
        json!({ "allow": [] }),
        json!({ "allow": ["*"], "ttl": 0 }),
        json!({ "allow": ["*"], "ttl": 1e30 }),
        json!({ "allow": ["*"], "tll": 1 }),
    ] {
        ask(&parent, wish).refused(400, "invalid_arguments");
    }
    setup.daemon.request("GET", "/metrics", &first.token, "").refused(403, "operation_not_allowed");
    setup
        .daemon
        .request("POST", "/secrets", &first.token, r#"{"name":"CI_A","value":"v"}"#)
        .refused(403, "operation_not_allowed");

    let brief = mint(&setup, &parent, json!({ "allow": ["*"], "ttl": 1 }));
    eventually("it has expired", || reach(&setup, &brief.token) == [401, 401]);
}

#[test]
fn a_child_follows_its_parent_across_a_restart_and_ends_with_it() {
    let mut setup = Setup::new(Api::ok(), PING);
    let parent = setup.home.token("agent add parent --allow ping write");
    let (kept, revoked) = (mint(&setup, &parent, all()), mint(&setup, &parent, all()));
    let below = mint(&setup, &revoked.token, all());
    let revoke = |token: &str, child: &Child| {
        setup.daemon.request("DELETE", &format!("/tokens/{}", child.id), token, "").status
    };
    assert_eq!(
        [&setup.token, &kept.token, &below.token, &parent].map(|token| revoke(token, &revoked)),
        [404, 404, 404, 200]
    );

    setup.daemon.kill();
    setup.daemon = setup.home.start(&mut setup.home.command("serve --locked"));
    assert_eq!(
        [&kept, &revoked, &below].map(|child| reach(&setup, &child.token)[0]),
        // Without the key, a cluster's database does not say which tokens there are.
        [if setup.home.is_in_cluster() { 401 } else { 423 }, 401, 401]
    );
    setup.home.run("unlock").ok();
    assert_eq!(
        [&kept, &revoked, &below].map(|child| reach(&setup, &child.token)[0]),
        [200, 401, 401]
    );
    assert!(!setup.home.stored_state().contains(&kept.token[4..]));
    if !setup.home.is_in_cluster() {
        assert_eq!(["state.db", "state.db-wal"].map(|name| setup.home.mode(name)), [0o600; 2]);
    }

    setup.home.run("agent grant parent --remove write").ok();
    assert_eq!(reach(&setup, &kept.token), [200, 403]);
    setup.home.run("agent rotate parent").ok();
    assert_eq!(reach(&setup, &kept.token), [401, 401]);
    setup.home.run("audit verify").ok();
}

#[test]
fn a_tethered_token_ends_with_its_tether_or_for_want_of_one() {
    let setup = Setup::new(Api::ok(), PING);
    let [held, dropped, adrift] =
        [(); 3].map(|()| mint(&setup, &setup.token, json!({ "allow": ["*"], "tethered": true })));
    let tether = |token: &str, child: &Child| {
        let mut stream = setup.daemon.connect();
        stream
            .write_all(
                Daemon::message("GET", &format!("/tokens/{}/tether", child.id), token, "")
                    .as_bytes(),
            )
            .unwrap();
        Arriving::on(stream)
    };
    assert_eq!(tether(&adrift.token, &adrift).status, 403);
    let _holding = tether(&setup.token, &held);
    drop(tether(&setup.token, &dropped));
    eventually("it is revoked", || reach(&setup, &dropped.token)[0] == 401);
    eventually("it has lapsed", || {
        std::thread::sleep(std::time::Duration::from_millis(200));
        setup.daemon.request("GET", "/status", &adrift.token, "").status == 401
    });
    assert_eq!(reach(&setup, &held.token), [200, 200]);
}

#[test]
fn a_damaged_or_newer_state_file_stops_the_start_and_is_left_as_it_is() {
    let mut setup = Setup::new(Api::ok(), PING);
    mint(&setup, &setup.token, all());
    setup.daemon.stop();
    let change = |sql| {
        rusqlite::Connection::open(setup.home.path("state.db")).unwrap().execute_batch(sql).unwrap()
    };
    change("UPDATE rows SET expires = expires + 1");
    setup.home.run("serve").fails("state.db is damaged");
    change("PRAGMA user_version = 99");
    setup.home.run("serve").fails("newer version");
    setup.home.write("state.db", "not a database, but long enough to be looked at".repeat(20));
    setup.home.run("serve").fails("state.db is damaged");
    assert!(setup.home.read("state.db").starts_with("not a database"));
}
