//! `latency`. How little the time then tells is measured in `benches/covert.py`.

use std::io;
use std::time::Instant;

use serde_json::json;

use super::{manifest, verdict};
use crate::support::{Api, Door, Setup, respond};

const PADDED: &str = r#"
[operations.probe]
service = "api"
request = "POST /probe"
params.how = { type = "string" }
returns = "ok"
latency = "300ms"
"#;

#[test]
fn a_padded_answer_is_never_early_and_all_its_failures_look_alike() {
    let api = Api::new(|request, out| match request.json()["how"].as_str().unwrap() {
        "never" => Ok(()),
        "hang up" => Err(io::ErrorKind::Other.into()),
        "garbage" => out.write_all(b"garbage\r\n\r\n"),
        status => respond(out, status.parse().unwrap(), "", "{}"),
    });
    let setup = Setup::with_manifest(api, &manifest(PADDED));
    let probe = |door: Door, how| {
        let started = Instant::now();
        let told = door.call(&setup, &setup.token, "probe", json!({ "how": how }));
        assert!(started.elapsed().as_millis() >= 300, "{door:?} {how}");
        told
    };
    let failure = probe(Door::Socket, "never");
    assert_eq!(json!([failure["error"], failure["sent"]]), json!(["operation_failed", true]));
    let by_name = Door::ALL.into_iter().filter(|door| door.is_by_name());
    for (door, how) in by_name.zip(["hang up", "garbage", "302"].into_iter().cycle()) {
        assert_eq!(probe(door, how), failure);
    }
    // On a slow machine any call may be cut off.
    for (how, ok) in [("201", true), ("404", false)] {
        crate::support::eventually("one is in time", || {
            probe(Door::Socket, how) == json!({ "operation": "probe", "ok": ok })
        });
    }
}

#[test]
fn a_budget_does_not_show_how_a_padded_call_failed() {
    let policy = format!("{PADDED}[[limits]]\noperations = 'probe'\nmax = 1\nper = '1d'");
    let closed =
        manifest(&policy).replace("URL", "https://localhost").replace("allow_networks", "#");
    let setup = Setup::with_manifest(Api::ok(), &closed);
    setup.call("probe", r#"{"how":""}"#).failed(502, "operation_failed");
    assert_eq!(verdict(&setup, &setup.token, "probe", json!({ "how": "" })), "limit_exceeded");
}
