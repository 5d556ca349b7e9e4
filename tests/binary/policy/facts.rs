//! An approval or an open stream covers what was shown, for as long as that stays true.

use super::*;
use crate::support::{Home, NO_TAINT_RULE, SocketApi, assert_has, operation};

const JSON: &str = "Content-Type: application/json\r\n";
const ASK_ALWAYS: &str = "[[rules]]\nname = 'always'\noperations = '*'\nverdict = 'ask'\n";

#[test]
fn a_body_with_fields_that_cannot_all_be_shown_is_refused() {
    let upload = operation("upload", "POST /upload", "passthrough = true\nencoding = 'multipart'");
    let setup = setup(&format!("{upload}{ASK_ALWAYS}"));
    let padded = format!(r#"{{"amount":1{},"hidden":true}}"#, " ".repeat(1 << 20));
    for request in ["POST /refund", "POST /ticket"] {
        setup.proxy(request, JSON, &padded).refused(413, "request_too_large");
    }
    setup
        .proxy("POST /ticket", &format!("{JSON}Content-Encoding: gzip\r\n"), "x")
        .refused(400, "invalid_arguments");

    let label = "Content-Type: multipart/form-data; boundary=b\r\n";
    let form = |kind: &str| {
        let part = |name: &str, content: &str| {
            format!("--b\r\nContent-Disposition: form-data; name={name}\r\n\r\n{content}\r\n")
        };
        part(&format!("\"long\"{kind}"), &"x".repeat(2 << 20))
            + &part("\"last\"", "shown")
            + "--b--"
    };
    setup.proxy("POST /upload", label, form("")).refused(413, "request_too_large");
    std::thread::scope(|scope| {
        scope.spawn(|| setup.proxy("POST /upload", label, form("; filename=\"a.bin\"")));
        let id = next_waiting(&setup);
        let shown = setup.home.run(&format!("approvals show {id}")).ok();
        setup.home.run(&format!("approvals deny {id}")).ok();
        assert!(
            shown.contains("name=\"last\"") && shown.contains("more of file content"),
            "{shown}"
        );
    });
    assert!(setup.api.received().is_empty());
}

#[test]
fn a_raw_operation_cannot_hide_the_fields_of_one_that_it_overlaps() {
    let raw = "passthrough = true\nencoding = 'raw'\nparams.path = { type = 'string' }";
    let operations = operation("files", "PUT /r/{path*}", raw)
        + &operation("dns", "PUT /r/dns", "params.name = { type = 'string' }");
    let setup = setup(&format!("{operations}{ASK_ALWAYS}"));
    let padded = format!(r#"{{"name":"a"{},"hidden":1}}"#, " ".repeat(1 << 20));
    setup.proxy("PUT /r/dns", JSON, &padded).refused(413, "request_too_large");
}

#[test]
fn a_held_call_lapses_when_its_key_is_replaced() {
    let setup = setup(ASK);
    let id = held(refund(&setup, &setup.token, 60));
    setup.home.pipe("secret set KEY", "the-key-of-another-account").ok();
    setup.home.run(&format!("approvals approve {id}")).fails("no call with this id is waiting");
    assert_has(result(&setup, &setup.token, &id).refused(403, "approval_denied"), "ask again");
    assert_eq!(refunded(&setup), 0);
}

#[test]
fn an_approval_does_not_answer_a_rule_or_a_taint_that_came_after_it_was_asked_for() {
    let either = ASK.replace("> 50", "> 50 || agent.tainted");
    let cases = [
        (ASK.to_owned(), format!("{ASK}{NO_TAINT_RULE}"), true),
        (ASK.to_owned(), ASK.to_owned(), false),
        (ASK.to_owned(), format!("{ASK}{ASK_ALWAYS}{NO_TAINT_RULE}"), false),
        (format!("{ASK}{AFTER_READING}"), format!("{ASK}{AFTER_READING}{NO_TAINT_RULE}"), false),
        (either.clone(), either + NO_TAINT_RULE, false),
    ];
    let setup = setup("");
    for (before, after, is_sent) in cases {
        reload(&setup, &manifest(&before));
        setup.home.run("agent untaint bot").ok();
        let (id, sent_before) = (held(refund(&setup, &setup.token, 60)), refunded(&setup));
        setup.call("ticket", "").assert_ok();
        reload(&setup, &manifest(&after));
        assert_eq!(waiting(&setup)[0]["tainted"], true);
        setup.home.run(&format!("approvals approve {id}"));
        assert_eq!(refunded(&setup) > sent_before, is_sent, "{after}");
        if !is_sent {
            assert_has(
                result(&setup, &setup.token, &id).refused(403, "approval_denied"),
                "ask again",
            );
        }
    }
}

#[test]
fn a_held_call_that_sent_nothing_leaves_its_idempotency_key_unused() {
    let setup = setup(ASK);
    let ask = |amount: u32| {
        let body = json!({ "amount": amount }).to_string();
        setup.daemon.request_with(
            "POST",
            "/operations/refund",
            &setup.token,
            "Idempotency-Key: job\r\n",
            &body,
        )
    };
    let first = held(ask(60));
    assert_eq!(held(ask(60)), first);
    // An edit to the operation makes it lapse.
    reload(&setup, &manifest(ASK).replace("/refund\"", "/refund\"\ndescription = 'new'"));
    assert!(waiting(&setup).is_empty());
    let second = held(ask(70));
    setup.home.run(&format!("approvals approve {second}")).ok();
    ask(70).assert_ok();
    ask(60).refused(409, "idempotency_conflict");
    assert_eq!(refunded(&setup), 70);
}

#[test]
fn an_open_websocket_ends_with_the_facts_that_it_was_allowed_on() {
    let (api, other) = (SocketApi::new(), Api::ok());
    let feed = |rest: &str| {
        let ticket = format!(
            "[services.desk]\nurl = '{}'\nallow_networks = ['127.0.0.1/32']\n\
            [operations.ticket]\nservice = 'desk'\nrequest = 'GET /'\nuntrusted = true\n",
            other.url()
        );
        let own = "passthrough = true\nwebsocket = true\nparams.room = { type = 'integer' }";
        SERVICE.replace("URL", &api.url) + &ticket + &operation("feed", "GET /{room}", own) + rest
    };
    let (home, token) = Home::ready(&feed(""));
    let daemon = home.serve();
    let reload = |manifest: String| {
        home.manifest(manifest);
        home.run("reload").ok();
    };
    let edits = [
        (feed("description = 'harmless'"), true),
        (feed("refuse = 'card'"), false),
        (feed("").replace("websocket = true", ""), false),
        (feed("").replace("'integer'", "'integer', maximum = 6"), false),
        (feed(ASK_ALWAYS), false),
    ];
    for (edited, goes_on) in edits {
        reload(feed(""));
        let mut socket = daemon.socket(&token, "/7").unwrap();
        assert!(socket.carries("before"));
        reload(edited.clone());
        assert_eq!(socket.carries("after"), goes_on, "{edited}");
    }

    reload(feed(&(ASK_ALWAYS.replace("'*'", "'feed'") + AFTER_READING)));
    let mut approved = std::thread::scope(|scope| {
        let opening = scope.spawn(|| daemon.socket(&token, "/7").unwrap());
        eventually("the socket waits", || home.json("approvals list --json")[0].is_object());
        let id = home.json("approvals list --json")[0]["id"].as_str().unwrap().to_owned();
        home.run(&format!("approvals approve {id}")).ok();
        opening.join().unwrap()
    });
    assert!(approved.carries("clean"));
    daemon.call(&token, "ticket", "").assert_ok();
    assert!(!approved.carries("tainted"));
}

#[test]
fn a_download_ends_when_a_new_rule_denies_it_and_not_for_the_taint_that_it_caused() {
    let api = Api::new(|_, out| {
        out.write_all(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n")?;
        loop {
            out.write_all(b"2\r\n.\n\r\n")?;
            std::thread::sleep(std::time::Duration::from_millis(50));
        }
    });
    let rule = |when: &str| {
        format!("[[rules]]\noperations = 'ticket'\nwhen = '{when}'\nverdict = 'deny'\n")
    };
    let setup = Setup::with_manifest(api, &manifest(""));
    let mut stream = setup.daemon.proxy(&setup.token, "POST /api/ticket", "", "");
    reload(&setup, &manifest(&rule("agent.tainted")));
    // Long enough for it to be checked again.
    stream.text(2 * 40);
    reload(&setup, &manifest(&rule("true")));
    stream.assert_cut();
}
