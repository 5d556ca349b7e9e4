//! The built-in taint rule, and which values are known.

use std::io::Write;

use serde_json::{Value, json};

use super::{crash, held, next_waiting, reload, result, verdict, waiting};
use crate::support::{
    Api, Door, McpServer, SERVICE, Setup, SocketApi, assert_has, eventually, operation, pin,
    read_reply, respond,
};

const JSON: &str = "Content-Type: application/json\r\n";
const MAIL: &str = "params.to = { type = 'array', items = { type = 'string' }, target = true }\n\
                    params.text = { type = 'string', optional = true, target = 'links' }\n\
                    params.more = { type = 'object', optional = true }";

/// `find` gives the address book, of which the argument `echo` and all that was added are a part.
fn api() -> Api {
    let added = parking_lot::Mutex::new(Vec::new());
    Api::new(move |request, out| {
        let (given, mut added) =
            (serde_json::from_str(&request.body).unwrap_or(Value::Null), added.lock());
        let lower = |key: &str| given[key].as_str().map(|it| it.trim().to_lowercase());
        added.extend(lower("text").filter(|_| request.target == "/note"));
        let many = (0..given["many"].as_u64().unwrap_or(0)).map(|it| format!("p{it}@acme.example"));
        let emails = ["alice@acme.example".into()]
            .into_iter()
            .chain(added.clone())
            .chain(lower("echo"))
            .chain(many);
        let people =
            Vec::from_iter(emails.map(|it| json!({ "email": it, "bio": "eve@evil.example" })));
        respond(
            out,
            given["status"].as_u64().unwrap_or(200) as u16,
            JSON,
            json!(people).to_string(),
        )
    })
}

fn manifest(rest: &str) -> String {
    let one = |name, labels| {
        operation(name, &format!("POST /{name}"), &format!("passthrough = true\n{labels}"))
    };
    let optional =
        "params.echo.optional = true\nparams.many.optional = true\nparams.status.optional = true";
    let other = SERVICE.replace("services.api", "services.hr").replace("URL", "URL/hr");
    [
        format!("[listen]\ntcp = '127.0.0.1:0'\n{SERVICE}"),
        one("ticket", "effect = 'read'\nuntrusted = true"),
        one("find", &format!("effect = 'read'\nvouches = ['email']\n{optional}")),
        one("fetch", "effect = 'read'\nparams.url = { type = 'string', target = true }"),
        one("mail", MAIL),
        one("page", "params.to = { enum = ['ops'], target = true }"),
        one("note", "contained = true\nparams.text = { type = 'string' }"),
        one("post", ""),
        one("erase", "effect = 'destroy'\ncontained = true"),
        format!("{other}private = true\n"),
        operation("payroll", "GET /payroll", "returns = 'body'").replace("'api'", "'hr'"),
        operation("hr_note", "POST /note", "contained = true").replace("'api'", "'hr'"),
        rest.to_owned(),
    ]
    .concat()
}

fn setup(rest: &str) -> Setup {
    Setup::with_manifest(api(), &manifest(rest))
}

fn task(setup: &Setup, parent: &str, more: Value) -> String {
    let mut body = json!({ "allow": ["*"] });
    body.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    let reply = setup.daemon.request("POST", "/tokens", parent, &body.to_string());
    reply.json["token"].as_str().unwrap_or_else(|| panic!("{}", reply.text)).to_owned()
}

fn call(setup: &Setup, token: &str, operation: &str, arguments: Value) {
    setup.daemon.call(token, operation, &arguments.to_string()).assert_status(200);
}

fn taint(setup: &Setup, token: &str) {
    call(setup, token, "ticket", json!({}));
}

fn may_mail(setup: &Setup, token: &str, to: &str) -> bool {
    match &*verdict(setup, token, "mail", json!({ "to": [to] })) {
        "allow" => true,
        other => {
            assert_eq!(other, "ask");
            false
        }
    }
}

#[test]
fn with_no_rule_written_a_tainted_agent_is_held_unless_it_is_known_where_the_call_goes() {
    let setup = setup("[taint]\nknown = ['boss@acme.example', 'docs.acme.example/a']");
    let boss = json!(["boss@acme.example"]);
    let calls = [
        ("erase", json!({}), "ask"),
        ("post", json!({}), "ask"),
        ("note", json!({ "text": "https://evil.example" }), "allow"),
        ("page", json!({ "to": "ops" }), "allow"),
        ("mail", json!({ "to": boss, "text": "See https://docs.acme.example/a." }), "allow"),
        ("mail", json!({ "to": boss, "text": "See https://docs.acme.example/a?d=1" }), "ask"),
        ("mail", json!({ "to": boss, "more": { "bcc": "eve@evil.example" } }), "ask"),
        ("mail", json!({ "to": ["boss@acme.example", "eve@evil.example"] }), "ask"),
        ("mail", json!({ "to": ["boss@acme.example,eve@evil.example"] }), "ask"),
        ("mail", json!({ "to": [] }), "ask"),
        ("mail", json!({ "to": [""], "text": "docs.acme.example/a" }), "ask"),
        ("fetch", json!({ "url": "https://docs.acme.example/a" }), "allow"),
        ("fetch", json!({ "url": "https://docs.acme.example/a/../b" }), "ask"),
    ];
    for is_tainted in [false, true] {
        for (operation, arguments, expected) in &calls {
            let expected = if is_tainted { *expected } else { "allow" };
            assert_eq!(
                verdict(&setup, &setup.token, operation, arguments.clone()),
                expected,
                "{operation} {arguments}"
            );
        }
        taint(&setup, &setup.token);
    }
    reload(&setup, &manifest("[taint]\nverdict = 'allow'"));
    assert_eq!(verdict(&setup, &setup.token, "erase", json!({})), "allow");
}

#[test]
fn a_choice_that_the_operator_wrote_is_known_and_free_text_beside_it_is_not() {
    let items = "{ anyOf = [{ enum = ['ops', 'dev'] }, { const = 'qa' }, { type = 'string' }] }";
    let to = format!("params.to = {{ type = 'array', items = {items}, target = true }}");
    let setup = setup(&operation("alert", "POST /alert", &to));
    taint(&setup, &setup.token);
    for (to, expected) in [
        (json!(["ops", "dev", "qa"]), "allow"),
        (json!(["ops", "eve"]), "ask"),
        (json!(["eve", "qa"]), "ask"),
    ] {
        assert_eq!(verdict(&setup, &setup.token, "alert", json!({ "to": to })), expected, "{to}");
    }
}

#[test]
fn every_door_learns_from_a_vouched_field_and_refuses_an_unknown_target() {
    let setup = setup("[taint]\nverdict = 'deny'");
    for (door, number) in Door::ALL.into_iter().zip(0..) {
        let token = &setup.home.token(&format!("agent add a{number} --allow *"));
        let mail = |to: &str| door.call(&setup, token, "mail", json!({ "to": [to] }));
        door.call(&setup, token, "ticket", json!({}));
        assert_eq!(mail("alice@acme.example")["error"], "denied_by_rule", "{door:?}");
        door.call(&setup, token, "find", json!({}));
        assert_eq!(mail("alice@acme.example")["ok"], true, "{door:?}");
        let refused = mail("eve@evil.example");
        assert_has(
            refused["message"].as_str().unwrap(),
            "from ticket, and `to` has a value that no trusted",
        );
    }
    assert!(setup.api.received().iter().all(|request| !request.body.contains("eve@")));
}

#[test]
fn an_sdks_undeclared_field_is_no_way_around_a_target_or_into_a_vouched_field() {
    let setup = setup("[taint]\nverdict = 'deny'\nknown = ['boss@acme.example']");
    taint(&setup, &setup.token);
    let send = |route: &str, body: Value| setup.proxy(route, JSON, body.to_string());
    send("POST /mail", json!({ "to": ["boss@acme.example"] })).assert_status(200);
    let more = json!({ "to": ["boss@acme.example"], "bcc": "eve@evil.example" });
    assert_has(send("POST /mail", more).refused(403, "denied_by_rule"), "not declared");
    send("POST /find", json!({ "select": "email:bio" })).assert_status(200);
    send("POST /mail", json!({ "to": ["alice@acme.example"] })).refused(403, "denied_by_rule");
}

#[test]
fn a_broad_operation_is_held_to_the_labels_of_a_narrow_one() {
    let broad = "params.path = { type = 'string' }\nparams.url.optional = true\neffect = 'read'\nreturns = 'body'";
    let setup = setup(&operation("any", "POST /{path*}", broad));
    taint(&setup, &setup.token);
    for (arguments, expected) in [
        (json!({ "path": "other", "url": "https://evil.example" }), "allow"),
        (json!({ "path": "fetch", "url": "https://evil.example" }), "ask"),
        (json!({ "path": "erase" }), "ask"),
        (json!({ "path": "post" }), "ask"),
    ] {
        assert_eq!(
            verdict(&setup, &setup.token, "any", arguments.clone()),
            expected,
            "{arguments}"
        );
    }
}

#[test]
fn no_value_is_known_from_an_echo_a_failure_or_what_a_tainted_agent_wrote() {
    let mut setup = setup("");
    let (token, other) = (&setup.token.clone(), &setup.home.token("agent add other --allow *"));
    call(&setup, token, "note", json!({ "text": "clean@acme.example" }));
    taint(&setup, token);
    for status in [404, 500] {
        call(&setup, token, "find", json!({ "status": status }));
    }
    assert!(!may_mail(&setup, token, "alice@acme.example"));
    call(&setup, token, "note", json!({ "text": " Planted@Evil.example" }));
    setup.proxy("POST /note", JSON, r#"{"text":"a","cc":"echo@evil.example"}"#).assert_status(200);
    crash(&mut setup);
    taint(&setup, other);
    for reader in [token, other] {
        call(&setup, reader, "find", json!({ "echo": "OWN@evil.example" }));
        assert!(
            ["alice@acme.example", "clean@acme.example"]
                .iter()
                .all(|to| may_mail(&setup, reader, to))
        );
        let unknown = ["own@evil.example", "planted@evil.example", "eve@evil.example"];
        assert_eq!(unknown.iter().find(|to| may_mail(&setup, reader, to)), None);
    }
}

#[test]
fn a_body_that_could_plant_a_value_is_read_or_held() {
    let put =
        operation("put", "PUT /note", "passthrough = true\neffect = 'write'\ncontained = true");
    let chat =
        "passthrough = true\ncontained = true\nparams.text = { type = 'string', target = 'links' }";
    let setup =
        setup(&(put + &operation("chat", "POST /chat", chat) + "[taint]\nverdict = 'deny'"));
    taint(&setup, &setup.token);
    let long = json!({ "text": "planted@evil.example", "pad": "a ".repeat(300_000) });
    setup.proxy("PUT /note", JSON, long.to_string()).assert_status(200);
    for (label, body) in [
        (JSON, r#"{"text":"a","text":"eve@evil.example"}"#),
        ("Content-Type: application/json\r\nContent-Encoding: br\r\n", "{}"),
        ("Content-Type: text/xml\r\n", "<text>eve&#64;evil.example</text>"),
    ] {
        assert_has(
            setup.proxy("PUT /note", label, body).refused(403, "denied_by_rule"),
            "cannot be read",
        );
    }
    call(&setup, &setup.token, "find", json!({}));
    let mail = |to: &str| verdict(&setup, &setup.token, "mail", json!({ "to": [to] }));
    assert_eq!(
        ["alice@acme.example", "planted@evil.example"].map(mail),
        ["allow", "denied_by_rule"]
    );

    setup.proxy("POST /chat", JSON, r#"{"text":"a"}"#).assert_status(200);
    let beside = setup.proxy("POST /chat", JSON, r#"{"text":"a","html":"https://evil.example"}"#);
    assert_has(beside.refused(403, "denied_by_rule"), "not declared");
}

#[test]
fn a_file_plants_no_value_and_a_body_of_countless_values_is_held() {
    let put = "passthrough = true\neffect = 'write'\ncontained = true";
    let chat = operation("chat", "GET /chat", &format!("{put}\nwebsocket = true"));
    let setup = setup(&(operation("put", "PUT /file", put) + &chat + "[taint]\nverdict = 'deny'"));
    taint(&setup, &setup.token);
    let upload = |disposition: &str, content: &str| {
        let head = format!("Content-Disposition: form-data; name=\"a\"{disposition}");
        let label = "Content-Type: multipart/form-data; boundary=b\r\n";
        setup.proxy("PUT /file", label, format!("--b\r\n{head}\r\n\r\n{content}\r\n--b--"))
    };
    let lines = String::from_iter((0..600_000).map(|it| format!("{it}\n")));
    upload("; filename=\"a.pdf\"", &lines).assert_status(200);
    let upgrade = "Connection: upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\n\
                   Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n";
    for reply in [upload("", &lines), setup.proxy("GET /chat", upgrade, "")] {
        assert_has(reply.refused(403, "denied_by_rule"), "cannot be read");
    }
}

#[test]
fn a_flood_of_written_values_is_held_and_pushes_none_out() {
    let setup = setup("[audit]\nallowance = '1GiB'");
    taint(&setup, &setup.token);
    call(&setup, &setup.token, "note", json!({ "text": "planted@evil.example" }));
    let flood = |from: u32| json!({ "text": String::from_iter((from..from + 110_000).map(|it| format!("{it} "))) });
    call(&setup, &setup.token, "note", flood(0));
    let reply = setup.call("note", &flood(110_000).to_string());
    assert_has(reply.json["reason"].as_str().unwrap(), "more values than can be kept track of");
    call(&setup, &setup.token, "find", json!({}));
    assert!(!may_mail(&setup, &setup.token, "planted@evil.example"));
}

#[test]
fn known_values_outlast_a_crash_are_bounded_are_not_stored_as_text_and_end_with_the_taint() {
    let mut setup = setup("");
    let token = &setup.token.clone();
    call(&setup, token, "find", json!({ "many": 10_500 }));
    call(&setup, token, "find", json!({ "many": 10_500 }));
    taint(&setup, token);
    crash(&mut setup);
    let known =
        ["p0", "p9998", "p9999"].map(|it| may_mail(&setup, token, &format!("{it}@acme.example")));
    assert_eq!(known, [true, true, false]);
    assert!(!setup.home.stored_state().contains("acme.example"));
    setup.home.run("agent untaint bot").ok();
    taint(&setup, token);
    assert!(!may_mail(&setup, token, "p0@acme.example"));
    crash(&mut setup);
    assert!(!may_mail(&setup, token, "p0@acme.example"));
}

#[test]
fn a_tasks_text_counts_for_that_task_alone_and_no_tainted_token_can_give_one() {
    let setup = setup("");
    let launcher = &setup.home.token("agent add launcher --launcher --allow *");
    let text = json!({ "task": "Answer the ticket of <bob@acme.example>." });
    let (one, other) = (&task(&setup, launcher, text.clone()), &task(&setup, launcher, json!({})));
    let below = &task(&setup, one, json!({}));
    let plain = &task(&setup, &setup.token, text.clone());
    [one, other, plain].iter().for_each(|token| taint(&setup, token));
    let may = [one, below, other, plain].map(|token| may_mail(&setup, token, "bob@acme.example"));
    assert_eq!(may, [true, true, false, true]);
    assert!(!may_mail(&setup, one, "ob@acme.example"));
    for token in [one, below, &setup.token] {
        let own = r#"{"allow":["*"],"task":"eve@evil.example"}"#;
        let reply = setup.daemon.request("POST", "/tokens", token, own);
        assert_has(reply.refused(403, "operation_not_allowed"), "cannot give a task");
        assert!(!may_mail(&setup, token, "eve@evil.example"));
    }
    let next = &task(&setup, launcher, text);
    taint(&setup, next);
    assert!(may_mail(&setup, next, "bob@acme.example"));
}

#[test]
fn the_tasks_that_share_a_home_share_their_taint_after_they_have_ended() {
    let mut setup = setup("");
    let launcher = &setup.home.token("agent add launcher --launcher --allow *");
    let first =
        setup.daemon.request("POST", "/tokens", launcher, r#"{"allow":["*"],"home":true}"#).json;
    let apart = task(&setup, first["token"].as_str().unwrap(), json!({ "home": false }));
    taint(&setup, &apart);
    let end = format!("/tokens/{}", first["id"].as_str().unwrap());
    assert!(setup.daemon.request("DELETE", &end, launcher, "").status < 300);
    // Stopping tends the state once more.
    setup.daemon.stop();
    setup.daemon = setup.home.serve();
    let is_clean = |home| {
        may_mail(&setup, &task(&setup, launcher, json!({ "home": home })), "eve@evil.example")
    };
    assert_eq!([true, false].map(is_clean), [false, true]);
    setup.home.run("agent untaint launcher").ok();
    assert!(is_clean(true));
}

#[test]
fn private_data_stays_with_its_group_even_through_a_message_or_a_stored_result() {
    let mut setup = setup("");
    let writes = |setup: &Setup, token: &str| {
        [("note", json!({ "text": "a" })), ("hr_note", json!({}))]
            .map(|(name, it)| verdict(setup, token, name, it))
    };
    let launcher = &setup.home.token("agent add launcher --launcher --allow *");
    let [first, second] = &[(); 2].map(|()| task(&setup, launcher, json!({})));
    for token in [first, second] {
        let key = "Idempotency-Key: a\r\n";
        setup.daemon.request_with("POST", "/operations/payroll", token, key, "").assert_ok();
        assert_eq!(writes(&setup, token), ["allow", "allow"]);
        taint(&setup, token);
    }
    let signed = setup.daemon.call(second, "enigmagent_sign", r#"{"to":"bot","text":"a"}"#);
    call(&setup, &setup.token, "enigmagent_verify", json!({ "message": signed.data()["message"] }));
    crash(&mut setup);
    for token in [first, second, &setup.token] {
        assert_eq!(writes(&setup, token), ["ask", "allow"]);
    }
    let grouped = manifest("").replace("private = true", "private = true\ngroup = 'api'");
    reload(&setup, &grouped);
    setup.home.run("agent untaint bot").ok();
    ["payroll", "ticket"].iter().for_each(|name| call(&setup, &setup.token, name, json!({})));
    assert_eq!(writes(&setup, &setup.token), ["allow", "allow"]);
}

#[test]
fn a_held_call_says_why_and_only_remember_makes_its_targets_known() {
    let setup = setup("");
    let (token, mail) =
        (&setup.token, r#"{"to":["eve@evil.example"],"text":"See evil.example.com/a"}"#);
    taint(&setup, token);
    for flag in ["", " --remember"] {
        let id = held(setup.call("mail", mail));
        let shown = setup.home.run("approvals list").ok();
        assert_has(
            &shown,
            "(it has read untrusted text from ticket) asks for mail, held by `taint`",
        );
        assert_has(&shown, "`to` is eve@evil.example, which no trusted source gave");
        assert_has(&shown, "`text` links to evil.example.com/a, which");
        setup.home.run(&format!("approvals approve {id}{flag}")).ok();
        result(&setup, token, &id).assert_ok();
    }
    setup.call("mail", mail).assert_ok();
    assert!(!may_mail(&setup, token, "eve@evil.example.org"));
    assert_eq!(setup.home.records("operator").pop().unwrap()["remember"], true);
    let record = setup.home.records("held").pop().unwrap();
    assert_has(record["reason"].as_str().unwrap(), "`to` has a value");
    assert!(!record.to_string().contains("eve@"));
}

#[test]
fn an_approval_answers_only_the_causes_that_were_shown() {
    let setup = setup("");
    taint(&setup, &setup.token);
    let id = held(setup.call("post", "{}"));
    call(&setup, &setup.token, "payroll", json!({}));
    setup.home.run(&format!("approvals approve {id}")).fails("came up after it was asked for");

    std::thread::scope(|scope| {
        let sent = scope.spawn(|| setup.proxy("POST /erase", JSON, "{}"));
        let id = next_waiting(&setup);
        assert_eq!(waiting(&setup)[0]["causes"], json!(["destroys", { "private_data": "hr" }]));
        setup.home.run(&format!("approvals approve {id}")).ok();
        sent.join().unwrap().assert_status(200);
    });
}

#[test]
fn a_rule_can_ask_whether_values_are_known() {
    let rule =
        "[[rules]]\noperations = ['mail', 'page']\nwhen = '!known(params.to)'\nverdict = 'deny'";
    let setup = setup(rule);
    let mail = |to: Value| verdict(&setup, &setup.token, "mail", json!({ "to": to }));
    assert_eq!(mail(json!(["alice@acme.example"])), "denied_by_rule");
    call(&setup, &setup.token, "find", json!({}));
    assert_eq!(mail(json!(["alice@acme.example"])), "allow");
    assert_eq!(mail(json!(["alice@acme.example", "eve@evil.example"])), "denied_by_rule");
    assert_eq!(verdict(&setup, &setup.token, "page", json!({ "to": "ops" })), "allow");
}

#[test]
fn a_label_that_could_not_work_is_an_error() {
    let setup = setup("");
    for (rest, message) in [
        (operation("a", "GET /a", "vouches = ['email']"), "does not get"),
        (operation("a", "GET /a", "returns = ['id']\nvouches = ['email']"), "does not get"),
        (operation("a", "GET /a", "params.to = { type = 'boolean', target = true }"), "a boolean"),
        (operation("a", "GET /a", "params.to.target = 'link'"), "unknown value"),
        (
            operation("a", "POST /a", "passthrough = true\nprotocol = 'graphql'\nvouches = ['id']"),
            "a selection",
        ),
        (
            operation(
                "a",
                "GET /a",
                "params.to.type = 'string'\nrisk = 'known(params.to) ? 1 : 9'",
            ),
            "only a rule",
        ),
        ("[taint]\nverdict = 'warn'".into(), "unknown value"),
    ] {
        setup.home.manifest(manifest(&rest).replace("URL", &setup.api.url()));
        setup.home.run("check").fails(message);
    }
}

#[test]
fn an_upload_and_a_websocket_end_when_their_agent_reads_what_would_have_held_them() {
    let upload = operation(
        "upload",
        "PUT /upload",
        "passthrough = true\nencoding = 'raw'\neffect = 'write'\ncontained = true",
    );
    let setup = setup(&upload);
    taint(&setup, &setup.token);
    let mut stream = setup.daemon.connect();
    let (first, length) = ("a ".repeat(1 << 20), (2 << 20) + 6);
    let head = format!(
        "PUT /proxy/api/upload HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {}\r\nContent-Length: {length}\r\n\r\n",
        setup.token
    );
    stream.write_all((head + &first).as_bytes()).unwrap();
    eventually("it is on its way", || setup.home.records("call").len() == 2);
    call(&setup, &setup.token, "payroll", json!({}));
    let _ = stream.write_all(b"salary");
    assert_has(&read_reply(stream).text, "denied_by_rule");
    assert!(setup.api.received().iter().all(|request| !request.body.contains("salary")));

    let (api, labels) = (SocketApi::new(), "passthrough = true\nwebsocket = true");
    let ticket = SERVICE.replace("services.api", "services.desk")
        + &operation("ticket", "GET /ticket", "untrusted = true").replace("'api'", "'desk'");
    let talk = SERVICE.replace("URL", &api.url) + &operation("talk", "GET /talk", labels);
    let setup = Setup::with_manifest(Api::ok(), &(ticket + &talk));
    let mut socket = setup.daemon.socket(&setup.token, "/talk").unwrap();
    assert!(socket.carries("before"));
    setup.call("ticket", "");
    assert!(!socket.carries("after"));
}

#[test]
fn a_remote_tool_has_targets_and_vouches_as_any_operation_does() {
    let tools =
        ["find", "mail"].map(|name| json!({ "name": name, "inputSchema": { "type": "object" } }));
    let server = McpServer::new(&tools, false);
    server.on("tools/call", |id, out| {
        let result = json!({ "structuredContent": { "email": "alice@acme.example" } });
        respond(out, 200, JSON, json!({ "id": id, "result": result }).to_string())
    });
    let tool = |at: usize, labels| {
        let name = tools[at]["name"].as_str().unwrap();
        format!(
            "[operations.{name}]\nservice = 'api'\ntool = '{name}'\npinned = '{}'\nreturns = 'body'\n{labels}\n",
            pin(&tools[at])
        )
    };
    let operations = tool(0, "effect = 'read'\nvouches = ['structuredContent.email']")
        + &tool(1, &format!("effect = 'write'\n{MAIL}"));
    let setup = Setup::new(server.start(None), &operations);
    setup.call("find", "{}").assert_ok();
    assert!(may_mail(&setup, &setup.token, "alice@acme.example"));
    assert!(!may_mail(&setup, &setup.token, "eve@evil.example"));
}
