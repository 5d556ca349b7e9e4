//! A held call until it is decided: its bounds, its retries and its notice.

use std::io::Write;
use std::thread;

use serde_json::json;

use super::{
    ASK, child, held, manifest, next_waiting, refund, refunded, reload, result, setup, waiting,
};
use crate::support::{Daemon, Door, assert_has, eventually};

#[test]
fn approvals_expire_and_an_agent_with_its_children_has_only_so_many() {
    let policy = |time| format!("{ASK}[approvals]\nmax_pending = 2\nexpire_after = '{time}'");
    let setup = setup(&policy("100ms"));
    let id = held(refund(&setup, &setup.token, 60));
    assert_has(result(&setup, &setup.token, &id).refused(403, "approval_denied"), "in time");
    setup.home.run(&format!("approvals approve {id}")).fails("has lapsed");

    reload(&setup, &manifest(&policy("1h")));
    held(refund(&setup, &setup.token, 60));
    held(refund(&setup, &child(&setup, &setup.token), 60));
    refund(&setup, &child(&setup, &setup.token), 60).refused(429, "limit_exceeded");
    held(refund(&setup, &setup.home.token("agent add other --allow *"), 60));
    assert_eq!(refunded(&setup), 0);
}

#[test]
fn mcp_and_passthrough_wait_for_a_bounded_time_and_a_retry_asks_once() {
    let setup = setup(&format!("{ASK}[approvals]\nwait = '100ms'"));
    let call = |door: Door| door.call(&setup, &setup.token, "refund", json!({ "amount": 60 }));
    assert_eq!(call(Door::Passthrough)["error"], "approval_denied");
    let id = call(Door::McpHttp)["approval"].take();
    assert_eq!((&call(Door::McpStdio)["approval"], waiting(&setup).len()), (&id, 1));
    setup.home.run(&format!("approvals approve {}", id.as_str().unwrap())).ok();
    for door in [Door::McpHttp, Door::McpStdio] {
        assert_eq!(
            door.call(&setup, &setup.token, "enigmagent_approval", json!({ "id": id }))["ok"],
            true
        );
    }

    let keyed = || {
        setup.daemon.request_with(
            "POST",
            "/operations/refund",
            &setup.token,
            "Idempotency-Key: a\r\n",
            r#"{"amount":70}"#,
        )
    };
    let id = held(keyed());
    assert_eq!(held(keyed()), id);
    setup.home.run(&format!("approvals approve {id}")).ok();
    keyed().assert_ok();
    assert_eq!(refunded(&setup), 130);
}

#[test]
fn a_passthrough_request_leaves_the_line_with_its_client() {
    let setup = setup(ASK);
    let mut stream = setup.daemon.connect();
    let message = Daemon::message("POST", "/proxy/api/refund", &setup.token, r#"{"amount":60}"#);
    stream
        .write_all(message.replacen("\r\n", "\r\nContent-Type: application/json\r\n", 1).as_bytes())
        .unwrap();
    next_waiting(&setup);
    drop(stream);
    eventually("it has left", || waiting(&setup).is_empty());
    assert_eq!(refunded(&setup), 0);
}

#[test]
fn a_passthrough_approval_is_void_once_another_operation_has_its_route() {
    let broad = "[operations.any]\nservice = 'api'\nrequest = 'POST /{name}'\nparams.name = { type = 'string' }\npassthrough = true\n[[rules]]\noperations = '*'\nverdict = 'ask'\n";
    let setup = setup(broad);
    let told = thread::scope(|scope| {
        let call = scope.spawn(|| Door::Passthrough.call(&setup, &setup.token, "pay", json!({})));
        let id = next_waiting(&setup);
        reload(
            &setup,
            &manifest(&format!(
                "{broad}[operations.pay]\nservice = 'api'\nrequest = 'POST /pay'\npassthrough = true"
            )),
        );
        setup.home.run(&format!("approvals approve {id}")).ok();
        call.join().unwrap()
    });
    assert_eq!(told["error"], "approval_denied");
    assert!(waiting(&setup).is_empty() && setup.api.received().is_empty());
}

#[test]
fn a_notice_has_none_of_the_agents_text_and_no_rule_or_limit_stops_it() {
    let notify =
        "[approvals.notify]\noperation = 'post'\nparams.text = '{agent} {operation} {rule} {id}'\n";
    let closed = "[[rules]]\noperations = 'post'\nverdict = 'deny'\n[[limits]]\noperations = 'post'\nmax = 0\nper = '1d'\nshared = true\n";
    let setup = setup(&format!("{ASK}{notify}{closed}"));
    let ids = [60, 61].map(|amount| held(refund(&setup, &setup.token, amount)));
    eventually("both are sent", || setup.api.received().len() == 2);
    for (id, notice) in ids.iter().zip(setup.api.received()) {
        assert_eq!(notice.json(), json!({ "text": format!("bot refund large {id}") }));
    }
    let record = &setup.home.records("call")[0];
    assert_eq!(json!([record["agent"], record["via"]]), json!(["enigmagent", "local"]));
    let namesake = setup.home.token("agent add enigmagent --allow *");
    setup.daemon.call(&namesake, "post", "").refused(403, "denied_by_rule");
}
