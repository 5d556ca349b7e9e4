//! Secrets that are references into an outside store. tests/interop has a real one.

use std::sync::Arc;
use std::thread;

use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::support::{Api, Home, KEY, Setup, assert_has, eventually, respond};

const MANIFEST: &str = r#"
[stores.corp]
url = "STORE"
allow_networks = ["127.0.0.1/32"]
namespace = "team"
cache = "CACHE"
timeout = "1m"
auth = { token = "{{KEY}}" }

[services.api]
url = "URL"
allow_networks = ["127.0.0.1/32"]

[operations.linked]
service = "api"
request = "GET /"
headers = { X-Key = "{{LINKED}}" }
returns = "body"

[operations.plain]
service = "api"
request = "GET /"
returns = "body"
"#;
const LINK: &str = "secret link LINKED --store corp --mount kv/x --path /a/b?c --field key";

type Stored = Arc<Mutex<(u16, Value)>>;

/// The API repeats two values that the store may have.
fn linked(cache: &str) -> (Setup, Api, Stored) {
    let stored = Arc::new(Mutex::new((200, json!("first value"))));
    let shared = stored.clone();
    let store = Api::new(move |_, out| {
        let (status, value) = shared.lock().clone();
        respond(out, status, "", json!({ "data": { "data": { "key": value } } }).to_string())
    });
    let api = Api::new(|_, out| respond(out, 200, "", "first value, later value"));
    let setup =
        Setup::with_manifest(api, &MANIFEST.replace("STORE", &store.url()).replace("CACHE", cache));
    setup.home.run(&format!("{LINK} --domain 127.0.0.1")).ok();
    (setup, store, stored)
}

#[test]
fn a_reference_is_read_once_for_all_calls_and_its_value_is_scrubbed_and_never_stored() {
    let (setup, store, stored) = linked("1h");
    thread::scope(|scope| {
        let _stalled = stored.lock();
        for name in ["plain", "linked", "linked"] {
            let setup = &setup;
            scope
                .spawn(move || assert_eq!(setup.call(name, "").data(), "***********, later value"));
        }
        eventually("all three wait", || setup.home.records("call").len() == 3);
    });
    setup.call("linked", "").assert_ok();
    assert_eq!(setup.api.last().header("x-key"), Some("first value"));
    let [asked] = &store.received()[..] else { panic!("{:?}", store.received()) };
    assert_eq!(asked.target, "/v1/kv/x/data/a/b%3Fc");
    assert_eq!(asked.header("authorization"), Some(&*format!("Bearer {KEY}")));
    assert_eq!(asked.header("x-vault-namespace"), Some("team"));
    setup.home.run("secret reveal LINKED --allow-raw-output").fails("corp:kv/x/a/b?c#key");
    assert_has(&setup.home.run("secret list").ok(), "corp:kv/x/a/b?c#key");

    // Linking anew is how an operator cuts the cache short.
    stored.lock().1 = json!("later value");
    setup.home.run(LINK).ok();
    assert_eq!(setup.call("linked", "").data(), "***********, ***********");
    assert_eq!(setup.api.last().header("x-key"), Some("later value"));
}

#[test]
fn a_shorter_cache_holds_from_its_reload() {
    let (setup, _store, stored) = linked("1h");
    setup.call("linked", "").assert_ok();
    stored.lock().1 = json!("later value");
    setup.home.manifest(setup.home.read("enigmagent.toml").replace("\"1h\"", "\"1ns\""));
    setup.home.run("reload").ok();
    setup.call("linked", "").assert_ok();
    assert_eq!(setup.api.last().header("x-key"), Some("later value"));
}

#[test]
fn an_outage_is_a_clear_refusal_that_stops_only_the_calls_that_need_the_store() {
    let (setup, _store, stored) = linked("1ns");
    setup.call("linked", "").assert_ok();
    for (answer, saying) in [
        ((503, json!(KEY)), "LINKED could not be read: the secret store answered 503"),
        ((403, json!(KEY)), "its policy"),
        ((404, json!(null)), "the mount and path"),
        ((200, json!(7)), "no text"),
        ((200, json!("")), "no text"),
        ((200, json!("a\nb")), "cannot be sent in a header"),
    ] {
        *stored.lock() = answer;
        assert_has(setup.call("linked", "").refused(503, "secret_unavailable"), saying);
        assert_eq!(setup.call("plain", "").data(), "***********, later value");
    }
    assert_eq!(
        setup.api.received().iter().filter(|sent| sent.header("x-key").is_some()).count(),
        1
    );
}

#[test]
fn a_reference_goes_only_where_its_local_binding_says() {
    let (setup, store, _) = linked("1h");
    setup.home.run("secret bind LINKED --domain example.com").ok();
    setup.call("linked", "").refused(503, "domain_mismatch");
    assert!(store.received().is_empty());
    setup.home.run("secret bind LINKED --domain 127.0.0.1").ok();
    setup.call("linked", "").assert_ok();
    assert_eq!(setup.api.last().header("x-key"), Some("first value"));

    setup.home.run("secret bind KEY --domain example.com").ok();
    setup.call("linked", "").refused(503, "domain_mismatch");
    setup.home.run("secret link KEY --store corp --path a --field b --domain 127.0.0.1").ok();
    setup.home.run("check").fails("a store's own credential");
    setup.call("linked", "").refused(503, "secret_unavailable");
    assert_eq!(store.received().len(), 1);
}

#[test]
fn a_reference_survives_backup_and_restore_and_needs_its_store() {
    let (setup, _store, _) = linked("1h");
    setup.home.run("vault backup copy.json").ok();
    let (other, manifest) = (Home::empty(), setup.home.read("enigmagent.toml"));
    other.write("copy.json", setup.home.read("copy.json"));
    other.run("vault restore copy.json --keep-tokens").ok();
    other.manifest(&manifest);
    let daemon = other.serve();
    daemon.call(&setup.token, "linked", "").assert_ok();
    assert_eq!(setup.api.last().header("x-key"), Some("first value"));
    other.run("secret link A --store corp --path a/../b --field c").fails("no . or ..");

    other.manifest(manifest.replace("stores.corp", "stores.other"));
    other.run("check").fails("add a [stores.corp] table");
    other.run(LINK).fails("no [stores.corp] table");
    other.run("reload").fails("add a [stores.corp] table");
    drop(daemon);
    other.serve().call(&setup.token, "linked", "").refused(503, "secret_unavailable");
}

#[test]
fn no_mistyped_link_loses_the_value_that_the_vault_had() {
    let (setup, _store, stored) = linked("1h");
    let home = &setup.home;
    stored.lock().0 = 404;
    home.pipe("secret set LINKED", "the only copy").ok();
    for _ in 0..3 {
        assert_has(&home.run(LINK).err, "secret rollback LINKED");
    }
    setup.call("linked", "").refused(503, "secret_unavailable");
    home.run("secret rollback LINKED").ok();
    setup.call("linked", "").assert_ok();
    assert_eq!(setup.api.last().header("x-key"), Some("the only copy"));

    home.run(&format!("{LINK} --forget-previous")).ok();
    home.run("secret rollback LINKED").fails("no previous value");
}

#[test]
fn a_link_does_not_replace_a_deposit_unasked() {
    let (setup, _store, _) = linked("1h");
    let token = setup.home.token("agent add ci --deposit CI_=127.0.0.1");
    let deposit = r#"{"name":"CI_KEY","value":"the only copy"}"#;
    assert_eq!(setup.daemon.request("POST", "/secrets", &token, deposit).status, 200);
    setup.home.run(&LINK.replace("LINKED", "CI_KEY")).fails("remove it first");
    assert_eq!(setup.home.reveal("CI_KEY"), "the only copy");
}

#[test]
fn storing_the_same_value_twice_keeps_the_one_before_it() {
    let home = Home::new();
    home.pipe("secret set A --domain example.com", "the only copy").ok();
    home.write("values.env", "A=a slip\n");
    home.pipe("secret set A", "a slip").ok();
    home.pipe("secret set A", "a slip").ok();
    home.run("secret import values.env --overwrite --domain example.com").ok();
    home.run("secret rollback A").ok();
    assert_eq!(home.reveal("A"), "the only copy");
}

#[test]
fn a_replica_that_has_yet_to_catch_up_is_asked_again() {
    let (setup, store, stored) = linked("1h");
    stored.lock().0 = 412;
    thread::scope(|scope| {
        scope.spawn(|| setup.call("linked", "").assert_ok());
        eventually("it is asked again", || store.received().len() >= 2);
        stored.lock().0 = 200;
    });
    assert_eq!(setup.api.last().header("x-key"), Some("first value"));
}
