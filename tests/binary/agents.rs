//! Tokens and grants. A change holds from the next call.

use std::io::Write;

use serde_json::json;

use crate::support::{Api, Daemon, PING, Setup, assert_has, eventually, read_reply};

#[test]
fn a_token_is_printed_alone_and_stored_only_as_a_digest() {
    let setup = Setup::new(Api::ok(), PING);
    let printed = setup.home.run("agent add second --allow ping").ok();
    let token = printed.strip_suffix('\n').unwrap();
    assert!(token.starts_with("eag_") && token.len() == 68 && token != setup.token);
    setup.daemon.call(token, "ping", "").assert_ok();
    let stored = setup.home.read("vault/vault.json")
        + &setup.home.run("audit tail --json").ok()
        + &setup.home.run("agent list --json").ok();
    assert!(!stored.contains(&token[4..]) && !setup.daemon.log().contains(&token[4..]));
    setup.home.run("agent add second --allow *").fails("agent rotate second");
}

#[test]
fn rotation_and_removal_end_the_old_token_at_once() {
    let setup = Setup::new(Api::ok(), PING);
    let rotated = setup.home.token("agent rotate bot");
    setup.call("ping", "").refused(401, "unauthorized");
    setup.daemon.call(&rotated, "ping", "").assert_ok();
    setup.home.run("agent rm bot").ok();
    setup.daemon.call(&rotated, "ping", "").refused(401, "unauthorized");
    setup.home.run("agent rm bot").fails("no agent bot");
}

#[test]
fn a_request_that_began_before_a_revocation_is_refused_after_it() {
    let setup = Setup::new(Api::ok(), PING);
    let request = Daemon::message("POST", "/operations/write", &setup.token, "{}");
    let (early, late) = request.split_at(request.len() - 1);
    let mut stream = setup.daemon.connect();
    stream.write_all(early.as_bytes()).unwrap();
    setup.home.run("agent rm bot").ok();
    stream.write_all(late.as_bytes()).unwrap();
    read_reply(stream).refused(401, "unauthorized");
    assert!(setup.api.received().is_empty());
}

#[test]
fn grants_can_be_widened_and_narrowed() {
    let setup = Setup::new(Api::ok(), PING);
    let token = setup.home.token("agent add reader --allow p*");
    let allowed =
        || ["ping", "write"].map(|name| setup.daemon.call(&token, name, "").status == 200);
    assert_eq!(allowed(), [true, false]);
    assert_has(
        &setup.home.run("agent grant reader write wirte").err,
        "no operation in the manifest matches wirte",
    );
    assert_eq!(allowed(), [true, true]);
    setup.home.run("agent grant reader --remove ping").fails("holds no grant `ping`");
    setup.home.run("agent grant reader ping").ok();
    setup.home.run("agent grant reader --remove ping").fails("a wider grant would still allow");
    setup.home.run("agent grant reader --remove p* ping wirte").ok();
    assert_eq!(allowed(), [false, true]);
    assert_eq!(setup.home.json("agent list --json")[1]["allow"], json!(["write"]));
}

#[test]
fn a_token_expires_and_rotation_keeps_its_lifetime() {
    let setup = Setup::new(Api::ok(), PING);
    let token = setup.home.token("agent add brief --allow * --ttl 50ms");
    eventually("it expires", || setup.daemon.call(&token, "ping", "").status == 401);
    assert_has(setup.daemon.call(&token, "ping", "").refused(401, "unauthorized"), "expired");
    assert_has(&setup.home.run("agent list").ok(), "expired");

    setup.home.run("agent rotate brief --ttl 1h").ok();
    setup.daemon.call(&setup.home.token("agent rotate brief"), "ping", "").assert_ok();
    let listed = &setup.home.json("agent list --json")[1];
    let [issued, expires] = ["issued", "expires"]
        .map(|key| listed[key].as_str().unwrap().parse::<jiff::Timestamp>().unwrap());
    assert_eq!(expires.duration_since(issued).as_secs(), 3600);
}
