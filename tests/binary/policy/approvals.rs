//! Deciding a held call.

use std::thread;

use serde_json::json;

use super::{
    ASK, budget, child, crash, held, manifest, next_waiting, refund, refunded, reload, result,
    setup, stalling, waiting,
};
use crate::support::{Api, Door, Setup, assert_has, eventually};

#[test]
fn a_held_call_goes_out_once_approved_and_never_once_denied_through_every_door() {
    let setup = setup(&format!("{ASK}[approvals]\nexpire_after = '2m'"));
    for (door, done) in Door::ALL.into_iter().zip(0..) {
        let decide = |command: &str, amount: i64| {
            thread::scope(|scope| {
                let call = scope.spawn(|| {
                    door.call(&setup, &setup.token, "refund", json!({ "amount": amount }))
                });
                let id = next_waiting(&setup);
                assert_eq!(refunded(&setup), done * 60, "{door:?}");
                setup.home.run(&format!("approvals {command} {id}")).ok();
                let told = call.join().unwrap();
                let is_rest = matches!(door, Door::Socket | Door::Port | Door::Execute);
                assert_eq!(told["approval"] == id, is_rest, "{door:?} {told}");
                if is_rest { result(&setup, &setup.token, &id).json } else { told }
            })
        };
        let denied = decide("deny --reason=duplicate", 99);
        assert_eq!(denied["error"], "approval_denied", "{door:?}");
        assert_has(denied["message"].as_str().unwrap(), "duplicate");
        assert_eq!(
            decide("approve", 60),
            json!({ "operation": "refund", "status": 200, "ok": true, "data": {} }),
            "{door:?}"
        );
    }
    assert_eq!(refunded(&setup), Door::ALL.len() as i64 * 60);
    let ids = |event| {
        Vec::from_iter(setup.home.records(event).iter().map(|record| record["approval"].clone()))
    };
    assert_eq!(Vec::from_iter(ids("held").into_iter().skip(1).step_by(2)), ids("call"));
}

#[test]
fn an_approval_raced_from_two_terminals_sends_once() {
    let (api, stall) = stalling();
    let setup = Setup::with_manifest(api, &manifest(ASK));
    for (rival, round) in ["approve", "approve", "approve", "deny", "deny"].into_iter().zip(60..) {
        let id = held(refund(&setup, &setup.token, round));
        let [first, second] = thread::scope(|scope| {
            // The winner's request stays in flight until the loser has had its turn.
            let (home, id, stalled) = (&setup.home, &id, stall.write());
            let runs = ["approve", rival]
                .map(|verb| scope.spawn(move || home.run(&format!("approvals {verb} {id}"))));
            eventually("one has ended", || runs.iter().any(|run| run.is_finished()));
            drop(stalled);
            runs.map(|run| run.join().unwrap())
        });
        let is_approved = first.code == Some(0) || rival == "approve";
        let (winner, loser) = if first.code == Some(0) { (first, second) } else { (second, first) };
        winner.ok();
        loser.fails("no call with this id is waiting");
        let sent =
            setup.api.received().iter().filter(|request| request.json()["amount"] == round).count();
        assert_eq!(sent, usize::from(is_approved));
    }
}

#[test]
fn an_approval_outlasts_a_kill_and_a_kill_while_it_is_sent_does_not_repeat_it() {
    let api = Api::new(|_, _| Ok(()));
    let mut setup = Setup::with_manifest(api, &manifest(ASK));
    let id = held(refund(&setup, &setup.token, 60));
    crash(&mut setup);
    thread::scope(|scope| {
        scope.spawn(|| setup.home.run(&format!("approvals approve {id}")));
        eventually("it is sent", || refunded(&setup) == 60);
        setup.daemon.signal(nix::sys::signal::Signal::SIGKILL);
    });
    crash(&mut setup);
    setup.home.run(&format!("approvals approve {id}")).fails("no call with this id is waiting");
    assert_has(result(&setup, &setup.token, &id).failed(502, "operation_failed"), "not repeated");
    assert_eq!(refunded(&setup), 60);
}

#[test]
fn grant_rules_limits_and_suspension_are_checked_again_at_the_approval() {
    let policy = format!("{ASK}{}", budget(100));
    let setup = setup(&policy);
    refund(&setup, &setup.token, 101).refused(429, "limit_exceeded");
    let [ungranted, suspended, denied, fitting, excess] =
        [0; 5].map(|_| held(refund(&setup, &setup.token, 60)));
    let fails = |id: &str| setup.home.run(&format!("approvals approve {id}")).fails("was not sent");

    setup.home.run("agent grant bot post --remove *").ok();
    fails(&ungranted);
    setup.home.run("agent grant bot *").ok();
    setup.home.run("agent suspend bot").ok();
    fails(&suspended);
    setup.home.run("agent resume bot").ok();
    reload(&setup, &manifest(&policy.replace("\"ask\"", "'deny'")));
    fails(&denied);
    reload(&setup, &manifest(&policy));
    setup.home.run(&format!("approvals approve {fitting}")).ok();
    fails(&excess);

    let codes = [ungranted, suspended, denied, excess]
        .map(|id| result(&setup, &setup.token, &id).json["error"].take());
    assert_eq!(
        codes,
        ["operation_not_allowed", "agent_suspended", "denied_by_rule", "limit_exceeded"]
    );
    assert_eq!(refunded(&setup), 60);
}

#[test]
fn a_change_to_the_operation_its_service_or_the_token_voids_an_approval() {
    let (setup, original) = (setup(ASK), manifest(ASK));
    for (old, new) in [("POST /refund", "POST /payout"), ("Bearer", "Token")] {
        let id = held(refund(&setup, &setup.token, 60));
        reload(&setup, &original.replace(old, new));
        setup.home.run(&format!("approvals approve {id}")).fails("has lapsed");
        assert_has(
            result(&setup, &setup.token, &id).refused(403, "approval_denied"),
            "has changed",
        );
        reload(&setup, &original);
    }
    let id = held(refund(&setup, &setup.token, 60));
    reload(&setup, &original.replace("POST /post", "POST /other"));
    assert_eq!(waiting(&setup)[0]["id"], id);
    setup.home.run("agent rotate bot").ok();
    assert!(waiting(&setup).is_empty() && setup.api.received().is_empty());
    assert_has(setup.home.records("lapsed")[2]["message"].as_str().unwrap(), "revoked");
}

#[test]
fn an_approval_is_seen_only_by_its_asker_and_those_above_it() {
    let setup = setup(ASK);
    let [asker, sibling] = [0; 2].map(|_| child(&setup, &setup.token));
    let strangers = [sibling, child(&setup, &asker), setup.home.token("agent add other --allow *")];
    let id = held(refund(&setup, &asker, 60));
    let status =
        |token: &String| setup.daemon.request("GET", &format!("/approvals/{id}"), token, "").status;
    let seen = || ([&asker, &setup.token].map(status), strangers.each_ref().map(status));
    assert_eq!(seen(), ([202; 2], [404; 3]));
    setup.home.run(&format!("approvals approve {id}")).ok();
    assert_eq!(seen(), ([200; 2], [404; 3]));
}

#[test]
fn the_operator_is_shown_the_request_that_is_sent_and_no_text_can_disguise_it() {
    let mut setup = setup("[[rules]]\noperations = 'post'\nverdict = 'ask'");
    let text = format!("a\u{1b}[2K\r\n    amount = 1\u{202e}\u{9b}{}z", " ".repeat(500));
    let arguments = json!({ "text": [text, 0.1, u64::MAX, { "b": null, "a": "{{KEY}}" }] });
    let id = held(setup.call("post", &arguments.to_string()));
    crash(&mut setup);
    for command in ["approvals list".to_owned(), format!("approvals show {id}")] {
        let shown = setup.home.run(&command).ok();
        assert!(!shown.contains(['\u{1b}', '\r', '\u{202e}', '\u{9b}']), "{shown:?}");
        assert_eq!(shown.trim_end().lines().count(), 4, "{shown}");
        assert_has(&shown, r"\u202e\u009b⟨500 spaces⟩z");
    }
    let request = waiting(&setup).remove(0)["request"].take();
    setup.home.run(&format!("approvals approve {id}")).ok();
    let sent = setup.api.last();
    assert_eq!((sent.json(), &request["body"]), (arguments, &json!(sent.body)));
    assert_eq!(request["url"], setup.api.url() + &sent.target);
}

#[test]
fn arguments_that_could_not_be_kept_and_read_back_are_not_held() {
    let mut setup = setup("[[rules]]\noperations = 'post'\nverdict = 'ask'");
    setup
        .call("post", r#"{"text":{"$serde_json::private::RawValue":1}}"#)
        .refused(400, "invalid_arguments");
    setup
        .call("post", &json!({ "text": vec![[0]; 100_000] }).to_string())
        .refused(413, "request_too_large");
    let deep =
        held(setup.call("post", &format!(r#"{{"text":{}{}}}"#, "[".repeat(63), "]".repeat(63))));
    let long = held(setup.call("post", &json!({ "text": "x".repeat(1_000_000) }).to_string()));
    crash(&mut setup);
    for id in [deep, long] {
        setup.home.run(&format!("approvals approve {id}")).ok();
    }
}
