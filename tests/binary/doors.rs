//! What holds for a call holds through every door.

use serde_json::{Value, json};

use crate::support::{Api, Door, KEY, SERVICE, Setup, assert_has, respond};

const OPERATIONS: &str = r#"
[operations.echo]
service = "api"
request = "POST /echo"
passthrough = true
params.text = { type = "string", maxLength = 40 }
params.count = { type = "integer", maximum = 9, default = 1 }
body = { fixed = true }

[operations.moved]
service = "api"
request = "POST /moved"
passthrough = true

[operations.teapot]
service = "api"
request = "POST /teapot"
passthrough = true
"#;

fn setup() -> Setup {
    let api = Api::new(|request, out| match &*request.target {
        "/moved" => respond(out, 302, "Location: /echo\r\n", ""),
        "/teapot" => respond(out, 418, "", r#"{"why":"tea"}"#),
        _ => respond(out, 200, "", json!({ "key": request.header("authorization") }).to_string()),
    });
    Setup::with_manifest(api, &format!("[listen]\ntcp = '127.0.0.1:0'\n{SERVICE}{OPERATIONS}"))
}

#[test]
fn a_call_goes_out_alike_comes_back_scrubbed_and_is_audited() {
    let setup = setup();
    for door in Door::ALL {
        let result = door.call(&setup, &setup.token, "echo", json!({ "text": "{{KEY}}" }));
        let data = json!({ "key": format!("Bearer {}", "*".repeat(KEY.len())) });
        assert_eq!(
            result,
            json!({ "operation": "echo", "status": 200, "ok": true, "masked": 1, "data": data }),
            "{door:?}"
        );
        let sent = setup.api.last();
        assert_eq!(
            sent.json(),
            json!({ "text": "{{KEY}}", "count": 1, "fixed": true }),
            "{door:?}"
        );
        assert_eq!(sent.header("authorization"), Some(&*format!("Bearer {KEY}")));
        assert!(!format!("{sent:?}").contains(&setup.token));
    }
    let (calls, outcomes) = (setup.home.records("call"), setup.home.records("outcome"));
    assert_eq!((calls.len(), outcomes.len()), (Door::ALL.len(), Door::ALL.len()));
    assert!(
        calls
            .iter()
            .all(|call| call["operation"] == "echo" && call["arguments"] == calls[0]["arguments"])
    );
}

#[test]
fn a_refusal_is_the_same_and_sends_nothing() {
    let setup = setup();
    let narrow = setup.home.token("agent add narrow --allow teapot");
    for door in Door::ALL {
        let refused =
            |token: &str, operation, arguments| door.call(&setup, token, operation, arguments);
        let too_many = refused(&setup.token, "echo", json!({ "text": "", "count": 10 }));
        assert_eq!(
            too_many,
            json!({ "error": "invalid_arguments", "message": "`count` must be at most 9" }),
            "{door:?}"
        );
        assert_has(
            refused(&setup.token, "echo", json!({}))["message"].as_str().unwrap(),
            "`text` is required",
        );
        assert_eq!(
            refused(&setup.token, "echo", json!({ "text": "", "fixed": false }))["error"],
            "invalid_arguments"
        );
        let ungranted = refused(&narrow, "echo", json!({ "text": "" }));
        assert_eq!(ungranted["error"], "operation_not_allowed", "{door:?}");
        assert_eq!(ungranted, refused(&narrow, "unknown", json!({})));
        // The bridge does not start with a bad token.
        if door != Door::McpStdio {
            assert_eq!(
                refused("eag_00", "echo", json!({ "text": "" }))["error"],
                "unauthorized",
                "{door:?}"
            );
        }
    }
    setup.home.run("lock").ok();
    for door in Door::ALL {
        assert_eq!(
            door.call(&setup, &setup.token, "teapot", json!({}))["error"],
            "vault_locked",
            "{door:?}"
        );
    }
    assert!(setup.api.received().is_empty());
}

#[test]
fn an_apis_error_arrives_and_its_redirect_is_not_followed() {
    let setup = setup();
    for door in Door::ALL {
        let result = door.call(&setup, &setup.token, "teapot", json!({}));
        assert_eq!(
            result,
            json!({ "operation": "teapot", "status": 418, "ok": false, "data": { "why": "tea" } })
        );
        let moved: Value = door.call(&setup, &setup.token, "moved", json!({}));
        if door == Door::Proxy {
            assert_eq!(json!([moved["status"], moved["ok"]]), json!([302, false]));
            continue;
        }
        assert_eq!(
            json!([moved["error"], moved["sent"], moved["status"]]),
            json!(["redirect_not_allowed", true, 302])
        );
    }
    assert!(setup.api.received().iter().all(|request| request.target != "/echo"));
}
