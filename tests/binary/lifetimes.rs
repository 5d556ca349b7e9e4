//! Secrets that expire, that live in memory, and that are replaced.

use crate::support::{Api, Home, PING, Setup, assert_has, eventually, respond};

fn sent_key(setup: &Setup) -> String {
    setup.call("ping", "").assert_ok();
    setup.api.last().header("authorization").unwrap().replace("Bearer ", "")
}

#[test]
fn an_expired_secret_is_refused_at_once_and_then_wiped_from_the_vault_and_its_backup() {
    let setup = Setup::new(Api::ok(), PING);
    setup.home.pipe("secret set KEY --ttl 1h", "lasting").ok();
    assert_eq!(sent_key(&setup), "lasting");
    assert_has(&setup.home.run("doctor").ok(), "the secret KEY expires at");

    setup.home.pipe("secret set KEY --ttl 1ms", "fleeting").ok();
    setup.call("ping", "").refused(503, "secret_unavailable");
    let is_recorded =
        || setup.home.records("operator").iter().any(|record| record["action"] == "secret_expire");
    eventually("it is wiped", is_recorded);
    setup.home.run("secret reveal KEY --allow-raw-output").fails("no secret");
    setup.call("ping", "").refused(503, "secret_unavailable");
    assert_eq!(setup.home.read("vault/vault.json.bak"), setup.home.read("vault/vault.json"));

    setup.home.run("secret rollback KEY").ok();
    assert_eq!(sent_key(&setup), "lasting");
    setup.home.run("secret rollback KEY").fails("no previous value");
}

#[test]
fn a_secret_that_expires_while_nothing_runs_is_wiped_at_the_next_opening() {
    let home = Home::new();
    home.pipe("secret set BRIEF --ttl 1ms", "value").ok();
    home.run("secret reveal BRIEF --allow-raw-output").fails("no secret BRIEF");
    assert!(home.secret_names().is_empty());
    assert_eq!(home.read("vault/vault.json.bak"), home.read("vault/vault.json"));
}

#[test]
fn a_secret_in_memory_never_touches_the_disk() {
    let setup = Setup::new(Api::ok(), PING);
    setup.home.run("secret rm KEY").ok();
    let stored = setup.home.read("vault/vault.json");
    setup.home.pipe("secret set KEY --memory --domain 127.0.0.1", "first").ok();
    setup.home.pipe("secret set KEY", "second").ok();
    assert_eq!((sent_key(&setup), setup.home.read("vault/vault.json")), ("second".into(), stored));
    setup.home.run("check").ok();

    setup.home.run("agent add other --allow *").ok();
    setup.home.run("vault backup copy.json").ok();
    assert_eq!(sent_key(&setup), "second");
    let elsewhere = Home::empty();
    elsewhere.write("copy.json", setup.home.read("copy.json"));
    elsewhere.run("vault restore copy.json").ok();
    assert!(elsewhere.secret_names().is_empty());
    elsewhere.pipe("secret set KEY --memory", "value").fails("only the daemon");

    setup.home.run("lock").ok();
    setup.home.pipe("secret set KEY --memory", "value").fails("running and unlocked");
    setup.home.run("unlock").ok();
    setup.call("ping", "").refused(503, "secret_unavailable");
}

#[test]
fn a_replaced_value_can_be_brought_back_and_is_scrubbed_meanwhile() {
    let api = Api::new(|_, out| respond(out, 200, "", "first-value"));
    let setup = Setup::new(api, &format!("{PING}returns = 'body'"));
    setup.home.pipe("secret set KEY", "first-value").ok();
    assert_has(&setup.home.pipe("secret set key", "second-value").err, "secret rollback");
    assert_eq!(
        (sent_key(&setup), setup.call("write", "").data()),
        ("second-value".into(), &"***********".into())
    );
    for expected in ["first-value", "second-value"] {
        setup.home.run("secret rollback KEY").ok();
        assert_eq!(sent_key(&setup), expected);
    }

    setup.home.run("secret bind KEY --domain example.com").ok();
    setup.home.run("secret rollback KEY").ok();
    setup.call("ping", "").refused(503, "domain_mismatch");

    setup.home.pipe("secret set KEY --forget-previous", "third-value").ok();
    setup.home.run("secret rollback KEY").fails("no previous value");
    assert_eq!(setup.home.read("vault/vault.json.bak"), setup.home.read("vault/vault.json"));
}

#[test]
fn a_value_in_memory_does_not_take_the_stored_one_with_it() {
    let mut setup = Setup::new(Api::ok(), PING);
    setup.home.pipe("secret set KEY", "stored").ok();
    setup.home.pipe("secret set KEY --memory", "fleeting").ok();
    setup.daemon.kill();
    setup.daemon = setup.home.serve();
    setup.call("ping", "").refused(503, "secret_unavailable");
    assert_has(&setup.home.run("secret list").ok(), "expired");
    setup.home.run("secret rollback KEY").ok();
    assert_eq!(sent_key(&setup), "stored");
    setup.home.run("secret rollback KEY").fails("no previous value");
}
