//! Signed messages between agents.

use serde_json::{Value, json};

use crate::support::{Api, Door, KEY, PING, Reply, Setup, assert_has, eventually};

const TAINT: &str = "[operations.read]\nservice = 'api'\nrequest = 'GET /read'\nuntrusted = true\n\
    [[rules]]\noperations = ['write']\nwhen = 'agent.tainted'\nverdict = 'deny'\n";

/// With the tokens of `sender` and `recipient`.
fn pair() -> (Setup, String, String) {
    let setup = Setup::new(Api::ok(), &format!("{PING}{TAINT}"));
    let [sender, recipient] = ["sender", "recipient"]
        .map(|name| setup.home.token(&format!("agent add {name} --allow *")));
    (setup, sender, recipient)
}

fn sign(setup: &Setup, token: &str, ttl: u32) -> Value {
    let body = json!({ "to": "recipient", "text": "deploy \"v2\"", "ttl": ttl });
    setup.daemon.request("POST", "/messages/sign", token, &body.to_string()).json["message"].clone()
}

fn verify(setup: &Setup, token: &str, message: &Value) -> Reply {
    setup.daemon.request(
        "POST",
        "/messages/verify",
        token,
        &json!({ "message": message }).to_string(),
    )
}

#[test]
fn a_message_is_verified_once_by_its_recipient_alone_even_across_a_crash() {
    let (mut setup, sender, recipient) = pair();
    let message = sign(&setup, &sender, 300);
    for other in [&sender, &setup.token] {
        verify(&setup, other, &message).refused(403, "invalid_message");
    }
    let text = message.as_str().unwrap();
    for at in (0..text.len()).step_by(7) {
        let altered = format!(
            "{}{}{}",
            &text[..at],
            if &text[at..=at] == "A" { "B" } else { "A" },
            &text[at + 1..]
        );
        verify(&setup, &recipient, &altered.into()).refused(403, "invalid_message");
    }
    let replies: Vec<Reply> = std::thread::scope(|scope| {
        let racers: Vec<_> =
            (0..8).map(|_| scope.spawn(|| verify(&setup, &recipient, &message))).collect();
        racers
            .into_iter()
            .map(|racer| racer.join().unwrap())
            .filter(|reply| reply.status == 200)
            .collect()
    });
    assert_eq!(replies.len(), 1);
    assert_eq!(
        replies[0].json,
        json!({ "from": "sender", "tainted": false, "text": "deploy \"v2\"" })
    );
    assert_eq!(
        setup.home.records("signed")[0]["message"],
        setup.home.records("verified")[0]["message"]
    );

    let unread = sign(&setup, &sender, 300);
    setup.daemon.kill();
    setup.daemon = setup.home.serve();
    assert_has(
        verify(&setup, &recipient, &message).refused(403, "invalid_message"),
        "verified before",
    );
    assert_eq!(verify(&setup, &recipient, &unread).status, 200);
}

#[test]
fn a_senders_taint_travels_with_its_message() {
    let (setup, sender, recipient) = pair();
    let relay = |door: Door| {
        let signed = door.call(
            &setup,
            &sender,
            "enigmagent_sign",
            json!({ "to": "recipient", "text": "go" }),
        );
        door.call(
            &setup,
            &recipient,
            "enigmagent_verify",
            json!({ "message": signed["data"]["message"] }),
        )["data"]
            .take()
    };
    assert_eq!(relay(Door::McpStdio)["tainted"], false);
    setup.daemon.call(&recipient, "write", "").assert_ok();
    setup.daemon.call(&sender, "read", "").assert_ok();
    assert_eq!(relay(Door::McpHttp), json!({ "from": "sender", "tainted": true, "text": "go" }));
    setup.daemon.call(&recipient, "write", "").refused(403, "denied_by_rule");
}

#[test]
fn a_message_ends_with_its_time_its_sender_or_its_recipient() {
    let (setup, sender, recipient) = pair();
    let brief = sign(&setup, &sender, 1);
    eventually("it has expired", || {
        verify(&setup, &recipient, &brief).text.contains("has expired")
    });

    let [first, second] = [(); 2].map(|()| sign(&setup, &sender, 300));
    setup.home.run("agent suspend sender").ok();
    assert_has(verify(&setup, &recipient, &first).refused(403, "invalid_message"), "the sender");
    setup.home.run("agent resume sender").ok();
    assert_eq!(verify(&setup, &recipient, &first).status, 200);

    setup.home.run("agent rm recipient").ok();
    let namesake = setup.home.token("agent add recipient --allow *");
    verify(&setup, &namesake, &second).refused(403, "invalid_message");
}

#[test]
fn signing_takes_a_grant_and_carries_no_secret() {
    let (setup, sender, _) = pair();
    let attempt = |token: &str, body: Value| {
        setup.daemon.request("POST", "/messages/sign", token, &body.to_string())
    };
    attempt(&sender, json!({ "to": "recipient", "text": KEY })).refused(403, "sensitive_argument");
    attempt(&sender, json!({ "to": "recipient", "text": "", "ttl": 86_401 }))
        .refused(400, "invalid_arguments");
    attempt(&sender, json!({ "to": "recipient", "text": "", "from": "boss" }))
        .refused(400, "invalid_arguments");
    let child = |allow| {
        setup
            .daemon
            .request("POST", "/tokens", &sender, &json!({ "allow": [allow] }).to_string())
            .json["token"]
            .as_str()
            .unwrap()
            .to_owned()
    };
    attempt(&child("ping"), json!({ "to": "recipient", "text": "" }))
        .refused(403, "operation_not_allowed");
    assert_eq!(
        attempt(&child("enigmagent_sign"), json!({ "to": "recipient", "text": "" })).status,
        200
    );
}

#[test]
fn handing_an_agent_a_decoy_to_verify_does_not_get_it_suspended() {
    let (setup, _, recipient) = pair();
    let forged = format!("ems_{}", setup.home.token("secret decoy"));
    verify(&setup, &recipient, &forged.into()).refused(403, "invalid_message");
    setup.daemon.call(&recipient, "write", "").assert_ok();
}

#[test]
fn a_message_that_would_be_too_large_to_verify_is_not_signed() {
    let (setup, sender, _) = pair();
    let body = json!({ "to": "recipient", "text": "\u{1}".repeat(150_000) }).to_string();
    let reply = setup.daemon.request("POST", "/messages/sign", &sender, &body);
    assert_has(reply.refused(400, "invalid_arguments"), "nobody could verify it");
}
