//! Passthrough: what the daemon lets an SDK compose.

use std::io::Write;

use base64::prelude::{BASE64_STANDARD, Engine};
use proptest::prelude::*;
use serde_json::{Value, json};

use crate::support::{
    Api, Daemon, Home, KEY, Reply, SERVICE, Setup, assert_has, eventually, seeded,
};

const JSON: &str = "Content-Type: application/json\r\n";
const FORM: &str = "Content-Type: application/x-www-form-urlencoded\r\n";
const MULTIPART: &str = "Content-Type: multipart/form-data; boundary=XyZ\r\n";

const OPERATIONS: &str = r#"
[operations.chat]
service = "api"
request = "POST /v1/chat"
passthrough = true
params.model = { enum = ["mini"] }
params.max_tokens = { type = "integer", maximum = 100, optional = true }
params.options = { type = "object", properties.cost = { type = "integer", maximum = 1 }, additionalProperties = { type = "object", properties.cost = {}, additionalProperties = true }, optional = true }
forward_query = ["beta", "stream"]

[operations.refund]
service = "api"
request = "POST /refunds"
passthrough = true
encoding = "form"
params.amount = { type = "integer", maximum = 500 }
params.tags = { type = "array", items = { enum = ["a", "b"] }, optional = true }
params.order = { type = "string", pattern = "^o", default = "o1" }
body = { metadata = { order = "{order}", by = "agent" } }

[operations.transcribe]
service = "api"
request = "POST /audio"
passthrough = true
encoding = "multipart"
params.model = { enum = ["small"] }
params.language = { enum = ["en", "de"], default = "en" }

[operations.generate]
service = "api"
request = "POST /models/{model}:generate?key={{KEY}}&version=2"
passthrough = true
params.model = { enum = ["flash"] }
params.limit = { type = "integer", maximum = 10, default = 5 }
body = { config = { max_output = "{limit}" }, api_key = "{{KEY}}" }

[operations.file]
service = "api"
request = "PUT /files/{path*}"
passthrough = true
params.path = { type = "string" }
params.account = { enum = ["acme"], optional = true }
headers = { X-Account = "{account}", X-Fixed = "ours" }
forward_headers = ["Range", "X-Fixed"]

[operations.locked_file]
service = "api"
request = "PUT /files/locked/{id}"
passthrough = true
params.id = { type = "integer", maximum = 5 }
"#;

fn send(setup: &Setup, request: &str, headers: &str, body: impl AsRef<[u8]>) -> Reply {
    setup.daemon.proxy(&setup.token, request, headers, body).whole()
}

#[track_caller]
fn passes(
    setup: &Setup,
    request: &str,
    headers: &str,
    body: impl AsRef<[u8]>,
) -> crate::support::Received {
    let reply = send(setup, request, headers, body);
    assert_eq!(reply.status, 200, "{}", reply.text);
    setup.api.last()
}

fn part(head: &str, content: &str) -> String {
    format!("--XyZ\r\nContent-Disposition: form-data; {head}\r\n\r\n{content}\r\n")
}

#[test]
fn the_token_is_taken_from_where_an_sdk_puts_its_key_and_never_goes_on() {
    let setup = Setup::new(Api::ok(), OPERATIONS);
    let (token, put) = (&setup.token, |headers: &str| {
        setup.daemon.proxy("", "PUT /api/files/a", headers, "").whole()
    });
    let basic = |login: String| format!("Authorization: Basic {}", BASE64_STANDARD.encode(login));
    for header in [
        format!("Authorization: Bearer {token}"),
        format!("Authorization: token {token}"),
        format!("x-api-key: {token}\r\nAuthorization: Bearer other"),
        format!("api-key: {token}\r\nUser-Agent: sdk {token}"),
        format!("x-goog-api-key: {token}"),
        basic(format!("git:{token}")),
        basic(format!("{token}:")),
    ] {
        assert_eq!(put(&format!("{header}\r\n")).status, 200, "{header}");
        let names: Vec<_> = setup.api.last().headers.into_iter().map(|(name, _)| name).collect();
        assert!(
            names.iter().all(|name| !name.contains("key"))
                && !format!("{:?}", setup.api.last()).contains(token)
        );
    }
    let other = setup.home.token("agent add other --allow *");
    let refused = put(&format!("x-api-key: {token}\r\napi-key: {other}\r\n"));
    refused.refused(401, "unauthorized");
    assert_has(refused.header("www-authenticate").unwrap(), "Basic");
    assert_has(
        send(&setup, &format!("PUT /api/files/{token}"), "", "").refused(400, "invalid_arguments"),
        "token is in the URL",
    );
}

#[test]
fn only_listed_headers_and_query_names_go_on() {
    let setup = Setup::new(Api::ok(), OPERATIONS);
    let headers = "Cookie: c\r\nAccept-Encoding: br\r\nX-Fixed: ours\r\n\
                   Range: bytes=0-1\r\nAccept: text/x\r\nX-Account: acme\r\nanthropic-version: 1\r\n";
    let mut sent = passes(&setup, "PUT /api/files/a", headers, "").headers;
    sent.retain(|(name, _)| {
        !["host", "authorization", "user-agent", "content-length"].contains(&&**name)
    });
    sent.sort();
    let kept = [
        "accept: text/x",
        "anthropic-version: 1",
        "range: bytes=0-1",
        "x-account: acme",
        "x-fixed: ours",
    ];
    assert_eq!(
        sent.iter().map(|(name, value)| format!("{name}: {value}")).collect::<Vec<_>>(),
        kept
    );

    for header in ["Stripe-Account: a\r\n", "x-amz-copy-source: b\r\n", "X-Fixed: theirs\r\n"] {
        send(&setup, "PUT /api/files/a", header, "").refused(400, "invalid_arguments");
    }

    let chat = passes(&setup, "POST /api/v1/chat?beta=true", JSON, r#"{"model":"mini"}"#);
    assert_eq!(chat.target, "/v1/chat?beta=true");
    assert_has(
        send(&setup, "PUT /api/files/a?acl", "", "").refused(400, "invalid_arguments"),
        "forward_query",
    );
    send(&setup, "PUT /api/files/a", "X-Account: other\r\n", "").refused(400, "invalid_arguments");
}

#[test]
fn a_body_that_passes_goes_on_byte_for_byte() {
    let setup = Setup::new(Api::ok(), OPERATIONS);
    let chat = r#" { "model" : "mini", "n": 1e400, "id": 123456789012345678901234567890, "x": {"A":1,"a":2} }"#;
    assert_eq!(
        passes(
            &setup,
            "POST /api/v1/chat",
            "Content-Type: Application/JSON; charset=UTF-8\r\n",
            chat
        )
        .body,
        chat
    );
    let form = "amount=500&tags[]=a&tags[]=b&metadata%5Border%5D=o+7&metadata[by]=agent&note=a;b%zz&x=1&x=2";
    assert_eq!(passes(&setup, "POST /api/refunds", FORM, form).body, form);
    let file = part("name=\"file\"; filename=\"é.wav\"\r\nContent-Type: audio/wav", "\0\r\n--");
    let parts =
        part("name=\"model\"", "small") + &part("name=\"language\"", "de") + &file + "--XyZ--\r\n";
    assert_eq!(passes(&setup, "POST /api/audio", MULTIPART, &parts).body, parts);
    let binary: Vec<u8> = (0..=255).cycle().take(300_000).collect();
    let put = passes(&setup, "PUT /api/files/a%20b/c:d.gz", "Content-Encoding: gzip\r\n", &binary);
    assert_eq!(
        (&*put.target, put.header("content-encoding"), &put.bytes),
        ("/files/a%20b/c:d.gz", Some("gzip"), &binary)
    );
}

#[test]
fn the_operators_values_and_defaults_join_the_request() {
    let setup = Setup::new(Api::ok(), OPERATIONS);
    let sent = passes(
        &setup,
        "POST /api/models/flash:generate?key=unused",
        JSON,
        r#"{"config":{"top":0.10},"api_key":"x"}"#,
    );
    assert!(
        sent.target.starts_with("/models/flash:generate?key=sk-test")
            && sent.target.ends_with("&version=2")
    );
    assert_eq!(
        sent.body,
        format!(r#"{{"config":{{"top":0.10,"max_output":5}},"api_key":"{KEY}"}}"#)
    );
    let bare = passes(&setup, "POST /api/models/flash:generate", "", "");
    assert_eq!(
        (bare.json(), bare.header("content-type")),
        (json!({ "config": { "max_output": 5 }, "api_key": KEY }), Some("application/json"))
    );
    assert_eq!(
        passes(&setup, "POST /api/refunds", FORM, "amount=5").body,
        "metadata%5Border%5D=o1&metadata%5Bby%5D=agent&amount=5"
    );
    let parts = part("name=\"model\"", "small") + "--XyZ--";
    assert_eq!(
        passes(&setup, "POST /api/audio", MULTIPART, &parts).body,
        part("name=\"language\"", "en") + &parts
    );
    // An API that reads only the body still gets the value that was checked.
    let away = passes(&setup, "POST /api/v1/chat?model=mini", JSON, "{}");
    assert_eq!((&*away.target, away.json()), ("/v1/chat?model=mini", json!({ "model": "mini" })));
}

#[test]
fn a_request_that_the_api_could_read_differently_is_refused() {
    let setup = Setup::new(Api::ok(), OPERATIONS);
    let refused = |request: &str, headers: &str, body: &str, saying: &str| {
        let reply = send(&setup, request, headers, body);
        assert!(
            reply.status == 400 && reply.text.contains(saying),
            "{request} {headers} {body}: {}",
            reply.text
        );
    };
    for (body, saying) in [
        (r#"{"model":"big"}"#, "must be one of"),
        (r#"{"model":"big","model":"mini"}"#, "twice"),
        (r#"{"model":"mini","mod\u0065l":"big"}"#, "twice"),
        (r#"{"model":"mini","Model":"big"}"#, "twice"),
        (r#"{"model":"mini","a":1,"A":2}"#, "twice"),
        (r#"{"model":"mini","maxTokens":999}"#, "could be taken for"),
        (r#"{"model":"mini","max_to\u212aens":999}"#, "could be taken for"),
        (r#"{"model":"mini","options":{"Cost":9}}"#, "could be taken for"),
        (r#"{"model":"mini","options":{"cost":1,"cost":9}}"#, "twice"),
        (r#"{"model":"mini","options":{"x":{"cost":1,"Cost":9}}}"#, "could be taken for"),
        (r#"{"model":"mini","max_tokens":100.000000000000000001}"#, "plain digits"),
        (r#"{"model":"mini","_method":"DELETE"}"#, "another method"),
        (r#"{"model":"mini"}{"model":"big"}"#, "one JSON object"),
        (r#"[{"model":"mini"}]"#, "one JSON object"),
    ] {
        refused("POST /api/v1/chat", JSON, body, saying);
    }
    for (query, saying) in [
        ("model=big", "both"),
        ("model=mini", "both"),
        ("max_tokens=999", "at most"),
        ("beta=1;model=big", "%3B"),
        ("stream=1", "both"),
    ] {
        refused(
            &format!("POST /api/v1/chat?{query}"),
            JSON,
            r#"{"model":"mini","Stream":0}"#,
            saying,
        );
    }
    for (headers, saying) in [
        (FORM, "must be application/json"),
        ("", "must be application/json"),
        ("Content-Type: application/x+json\r\n", "must be application/json"),
        ("Content-Type: application/json; charset=utf-16\r\n", "charset"),
        (&format!("{JSON}{FORM}"), "twice"),
        (&format!("{JSON}Content-Encoding: gzip\r\n"), "compressed"),
        (&format!("{JSON}X-HTTP-Method-Override: DELETE\r\n"), "another request"),
    ] {
        refused("POST /api/v1/chat", headers, r#"{"model":"mini"}"#, saying);
    }
    for body in [
        "amount=1&amount=999",
        "amount=1&Amount=999",
        "amount=1&amount[]=999",
        "amount=1&[amount]=999",
        "amount=1&+amount=999",
        "amount=1&x=1;amount=999",
        "amount=1e3",
        "amount=0x10",
        "amount=010",
        "amount=%2B5",
        "amount=NaN",
        "amount=1&tags[1]=a",
        "amount=1&tags=c",
        "amount=1&metadata[order]=x",
        "amount=1&metadata[order]=o%u0041",
        "amount=1&metadata.order=x",
        "amount=1&metadata=",
        "amount=1&metadata[by]=me",
        "amount=1&.method=DELETE",
    ] {
        refused("POST /api/refunds", FORM, body, "invalid_arguments");
    }
    for body in [
        r#"{"config":{"max_output":11}}"#,
        r#"{"config":{"maxOutput":11}}"#,
        r#"{"config":null}"#,
        r#"{"Config":{}}"#,
        r#"{"model":"pro"}"#,
        r#"{"version":3}"#,
    ] {
        refused("POST /api/models/flash:generate", JSON, body, "invalid_arguments");
    }
    refused("POST /api/models/flash:generate?model=pro", JSON, "{}", "invalid_arguments");
    let good = part("name=\"model\"", "small");
    for other in [
        part("name=\"model\"", "big"),
        part("name=language", "fr"),
        part("name=\"x\"; name=\"language\"", "fr"),
        part("name=\"l\\anguage\"", "fr"),
        part("name=\"language\"; filename=\"x\"", "en"),
        part("name=\"language\"\r\nContent-Transfer-Encoding: base64", "en"),
        part("name=\"x\"\r\nContent-Type: text/plain\r\ncontent-type: image/png", ""),
        part("name=\"x\"\r\nContent-Length: 0\r\nContent-Length: 0", ""),
        part("name=\"x\"", "\n--XyZ\nContent-Disposition: form-data; name=\"model\"\n\nbig"),
        "--XyZ--\r\n".to_owned() + &part("name=\"x\"", ""),
    ] {
        refused(
            "POST /api/audio",
            MULTIPART,
            &format!("{good}{other}--XyZ--\r\n"),
            "invalid_arguments",
        );
    }
    for path in [
        "a/../b",
        "%2e%2e/b",
        "a/..;/b",
        "a//b",
        "a%2Fb",
        "a%5C..%5Cb",
        "%ff",
        "locked/6",
        "locked/05",
    ] {
        refused(&format!("PUT /api/files/{path}"), "", "", "invalid_arguments");
    }
    refused("PUT /api/files/locked/1", JSON, r#"{"id":6}"#, "twice");
    for request in [
        "GET /api/files/a",
        "POST /api/v1/chat/",
        "POST /api/v1/./chat",
        "POST /api//v1/chat",
        "POST /other/v1/chat",
        "POST /api",
    ] {
        send(&setup, request, JSON, r#"{"model":"mini"}"#).refused(403, "operation_not_allowed");
    }
    assert!(setup.api.received().is_empty());
}

#[test]
fn whatever_form_passes_has_one_checked_amount_to_a_lenient_server() {
    let setup = Setup::new(Api::ok(), OPERATIONS);
    let words = [
        "amount=1", "&", "&", "&", ";", "amount", "AMOUNT", "%61mount", "=", "=999", "[", "]",
        "[]", "+", ".", "%00", "x", "%26",
    ];
    let forms = prop::collection::vec(prop::sample::select(words.to_vec()), 0..6)
        .prop_map(|words| format!("amount=1&{}", words.concat()));
    let passed = std::cell::Cell::new(0);
    let check = |form: String| {
        if send(&setup, "POST /api/refunds", FORM, &form).status == 200 {
            let is_amount = |pair: &&str| {
                let key = percent_encoding::percent_decode_str(pair.split('=').next().unwrap())
                    .decode_utf8_lossy()
                    .to_lowercase();
                key.trim_start_matches(['+', '[', ']']).split(['[', ']', '\0']).next()
                    == Some("amount")
            };
            let body = setup.api.last().body;
            prop_assert_eq!(
                body.split(['&', ';']).filter(is_amount).collect::<Vec<_>>(),
                ["amount=1"]
            );
            passed.set(passed.get() + 1);
        }
        Ok(())
    };
    seeded(1000).run(&forms, check).unwrap();
    assert!((200..900).contains(&passed.get()), "{passed:?}");
}

#[test]
fn operations_on_one_route_are_told_apart_by_their_arguments_and_fixed_query() {
    let operation = |name, request, rest| {
        format!(
            "[operations.{name}]\nservice = 'api'\nrequest = '{request}'\npassthrough = true\n{rest}\n"
        )
    };
    let all = [
        operation("acl", "GET /key?acl", ""),
        operation("key", "GET /key", ""),
        operation("cheap", "POST /chat", "params.model = { const = 'mini' }"),
        operation("dear", "POST /chat", "params.model = { const = 'big' }"),
    ];
    let setup = Setup::new(Api::ok(), &all.concat());
    for (request, body) in [
        ("GET /api/key", ""),
        ("GET /api/key?acl", ""),
        ("POST /api/chat", r#"{"model":"big"}"#),
        ("POST /api/chat", r#"{"model":"mini"}"#),
    ] {
        passes(&setup, request, JSON, body);
    }
    let called: Vec<Value> =
        setup.home.records("call").iter().map(|call| call["operation"].clone()).collect();
    assert_eq!(called, ["key", "acl", "dear", "cheap"]);
    let cheap = setup.home.token("agent add thrifty --allow cheap");
    setup
        .daemon
        .proxy(&cheap, "POST /api/chat", JSON, r#"{"model":"big"}"#)
        .whole()
        .refused(400, "invalid_arguments");
}

#[test]
fn a_checked_body_has_limits_and_an_unchecked_one_has_none() {
    let setup = Setup::with_manifest(
        Api::ok(),
        &format!("[listen]\nmax_checked_body = '200KB'\n{SERVICE}{OPERATIONS}"),
    );
    let large = json!({ "model": "mini", "text": "x".repeat(200_000) }).to_string();
    send(&setup, "POST /api/v1/chat", JSON, &large).refused(413, "request_too_large");
    send(&setup, "POST /api/refunds", FORM, "a=1&".repeat(10_001))
        .refused(413, "request_too_large");
    assert_eq!(passes(&setup, "PUT /api/files/a", "", &large).body, large);
}

#[test]
fn a_passthrough_operation_that_could_not_keep_its_word_is_an_error() {
    let home = Home::new();
    for (rest, saying) in [
        ("request = 'GET /'\npassthrough = true\nreturns = ['id']", "whole answer"),
        ("request = 'GET /'\npassthrough = true\nforward_headers = ['X-Api-Key']", "agent's token"),
        ("request = 'GET /'\npassthrough = true\nforward_headers = ['Host']", "sets `host` itself"),
        ("request = 'GET /{{KEY}}'\npassthrough = true", "know the secret"),
        (
            "request = 'GET /{a}-{b}'\npassthrough = true\nparams = { a = {}, b = {} }",
            "more than one way",
        ),
        (
            "request = 'POST /'\npassthrough = true\nparams.a = {}\nbody = { list = ['{a}'] }",
            "inside a list",
        ),
        ("request = 'GET /'\nforward_query = ['a']", "is for a passthrough operation"),
    ] {
        home.manifest(format!(
            "{}[operations.one]\nservice = 'api'\n{rest}",
            SERVICE.replace("URL", "http://127.0.0.1:1")
        ));
        home.run("check").fails(saying);
    }
}

#[test]
fn a_broad_route_is_no_way_around_a_narrow_one() {
    let setup = Setup::new(Api::ok(), OPERATIONS);
    let child = setup.daemon.request("POST", "/tokens", &setup.token, r#"{"allow":["file"]}"#).json;
    let put = |token: &str, path| {
        setup.daemon.proxy(token, &format!("PUT /api/files/{path}"), "", "").status
    };
    assert_eq!(
        ["locked/6", "other/6"].map(|path| put(child["token"].as_str().unwrap(), path)),
        [403, 200]
    );
    assert_eq!(
        ["Locked/6", "locked/6/", "locked.json/6", "locked;a=b/6", "locked.1/6", "folder/"]
            .map(|path| put(&setup.token, path)),
        [403, 403, 403, 403, 200, 200]
    );
    assert_eq!(setup.api.last().target, "/files/folder/");
    assert_eq!([";a/locked/6", "%3Ba/locked/6"].map(|path| put(&setup.token, path)), [400; 2]);
}

#[test]
fn a_format_suffix_does_not_take_a_request_to_a_broader_route() {
    let any = "[operations.any]\nservice = 'api'\nrequest = 'POST /{path*}'\npassthrough = true\nparams.path = { type = 'string' }";
    let setup = Setup::new(Api::ok(), &format!("{OPERATIONS}{any}"));
    for path in
        ["refunds.json", "refunds.", "Refunds.XML/", "refunds%2Ejson", "models/pro:generate.json"]
    {
        let reply = send(&setup, &format!("POST /api/{path}"), FORM, "amount=999");
        assert_has(reply.refused(403, "operation_not_allowed"), "a suffix");
    }
    assert_eq!(
        passes(&setup, "POST /api/charges.json", FORM, "amount=999").target,
        "/charges.json"
    );
}

#[test]
fn a_form_cannot_change_the_method_where_nothing_is_declared() {
    let operations = "[operations.free]\nservice = 'api'\nrequest = 'POST /free'\npassthrough = true\n\
                      [operations.upload]\nservice = 'api'\nrequest = 'POST /upload'\npassthrough = true\nencoding = 'multipart'";
    let manifest = format!("[listen]\nmax_checked_body = 1000\n{SERVICE}{operations}");
    let setup = Setup::with_manifest(Api::ok(), &manifest);
    let parts = part("name=\"_method\"", "DELETE") + "--XyZ--";
    for (route, label, body, saying) in [
        ("free", FORM, "a=1&_method=DELETE", "another method"),
        ("free", FORM, "[_method]=DELETE", "another method"),
        ("free", FORM, "_method%00x=DELETE", "another method"),
        ("free", MULTIPART, &parts, "another method"),
        ("free", "Content-Type:\r\n", "_method=DELETE", "one media type"),
        ("upload", FORM, "_method=DELETE", "another method"),
    ] {
        let reply = send(&setup, &format!("POST /api/{route}"), label, body);
        assert_has(reply.refused(400, "invalid_arguments"), saying);
    }
    assert_eq!(passes(&setup, "POST /api/free", FORM, "method=card").body, "method=card");
    let large = part("name=\"file\"", &"x".repeat(2000)) + "--XyZ--";
    assert_eq!(passes(&setup, "POST /api/upload", MULTIPART, &large).body, large);
    send(&setup, "POST /api/free", JSON, &large).refused(413, "request_too_large");
    let binary = "Content-Type: application/octet-stream\r\n";
    assert_eq!(passes(&setup, "POST /api/free", binary, &large).body, large);
}

#[test]
fn a_raw_body_passes_unread_while_the_query_is_checked() {
    let operation = |method| {
        format!(
            "[operations.{method}]\nservice = 'api'\nrequest = '{method} /blob'\npassthrough = true\n\
             encoding = 'raw'\nparams.part = {{ type = 'integer', maximum = 3, in = 'query' }}\n"
        )
    };
    let manifest = format!(
        "[listen]\nmax_checked_body = 1\n{SERVICE}{}{}",
        operation("PUT"),
        operation("POST")
    );
    let (setup, body) = (Setup::with_manifest(Api::ok(), &manifest), r#"{"part":9,"Part":8"#);
    for (request, label) in [("PUT", JSON), ("PUT", FORM), ("POST", JSON)] {
        assert_eq!(passes(&setup, &format!("{request} /api/blob?part=3"), label, body).body, body);
    }
    send(&setup, "PUT /api/blob?part=4", JSON, body).refused(400, "invalid_arguments");
    let as_form = send(&setup, "POST /api/blob?part=3", FORM, "part=9");
    assert_has(as_form.refused(400, "invalid_arguments"), "cannot be a form's");
    assert_has(&setup.call("PUT", r#"{"part":1}"#).text, "only an SDK");
    assert_eq!(setup.api.received().len(), 3);
}

#[test]
fn an_operation_that_is_only_for_sdks_is_no_tool_and_cannot_be_called_by_name() {
    let operation =
        "[operations.refs]\nservice = 'api'\nrequest = 'GET /refs'\npassthrough = 'only'";
    let setup = Setup::new(Api::ok(), operation);
    let get = |path| setup.daemon.request("GET", path, &setup.token, "");
    assert_has(&setup.call("refs", "").text, "only an SDK");
    assert_eq!(get("/operations").json["operations"][0]["passthrough_only"], true);
    assert!(!get("/openapi.json").text.contains("/operations/refs"));
    let tools =
        setup.daemon.mcp(&setup.token, "tools/list", json!({}))["result"]["tools"].to_string();
    assert!(tools.contains("enigmagent_list") && !tools.contains("refs"), "{tools}");
    assert!(setup.api.received().is_empty());
    passes(&setup, "GET /api/refs", "", "");
}

#[test]
fn a_parameter_that_is_there_to_be_forbidden_is_offered_to_no_model() {
    let operation = "[operations.post]\nservice = 'api'\nrequest = 'POST /post'\npassthrough = true\n\
                     params = { text = { type = 'string' }, blocks = { optional = true, not = {} } }";
    let setup = Setup::new(Api::ok(), operation);
    let listed = setup.daemon.request("GET", "/describe/post", &setup.token, "").json;
    assert_eq!(listed["input_schema"]["properties"], json!({ "text": { "type": "string" } }));
    let arguments = r#"{"text":"a","blocks":[]}"#;
    setup.call("post", arguments).refused(400, "invalid_arguments");
    send(&setup, "POST /api/post", JSON, arguments).refused(400, "invalid_arguments");
}

#[test]
fn a_refusal_has_the_shape_that_the_asking_sdk_can_show() {
    let setup = Setup::new(Api::ok(), OPERATIONS);
    let ask = |headers| {
        let reply = send(&setup, "PUT /api/files/a?%3Ca%26b%3E", headers, "");
        assert_eq!(
            (reply.status, reply.header("enigmagent-error")),
            (400, Some("invalid_arguments"))
        );
        reply
    };
    let message = ask("").refused(400, "invalid_arguments").to_owned();
    assert_has(&message, "<a&b>");
    for (sdk, name) in [
        ("X-Stainless-Lang: go\r\n", "code"),
        ("X-Stripe-Client-User-Agent: {}\r\n", "code"),
        ("x-goog-api-client: a\r\n", "status"),
    ] {
        let error = &ask(sdk).json["error"];
        assert_eq!([&error[name], &error["message"]], ["invalid_arguments", &message]);
    }
    let git = ask("User-Agent: git/2.47.3\r\n");
    assert_eq!(git.header("content-type"), Some("text/plain"));
    assert_eq!(git.text, format!("enigmagent: invalid_arguments: {message}\n"));

    let headers = format!("Authorization: AWS4-HMAC-SHA256 x\r\nx-api-key: {}\r\n", setup.token);
    let aws = setup.daemon.proxy("", "PUT /api/files/a?%3Ca%26b%3E", &headers, "").whole();
    assert_has(&aws.text, "<Error><Code>invalid_arguments</Code><Message>`&lt;a&amp;b&gt;`");
}

#[test]
fn no_label_hides_a_body_from_the_check() {
    let operation =
        "[operations.act]\nservice = 'api'\nrequest = 'POST /act?mode=safe'\npassthrough = true";
    let setup = Setup::new(Api::ok(), operation);
    for (label, body) in [
        ("application/x-www-form-urlencoded,x", "mode=evil"),
        ("text/x-json", r#"{"mode":"evil"}"#),
        ("multipart/mixed; boundary=a", "--a"),
    ] {
        send(&setup, "POST /api/act", &format!("Content-Type: {label}\r\n"), body)
            .refused(400, "invalid_arguments");
    }
    assert_eq!(
        passes(&setup, "POST /api/act", "", "mode=evil").header("content-type"),
        Some("application/octet-stream")
    );
}

#[test]
fn arguments_count_against_an_agents_memory_at_their_parsed_size() {
    let operation =
        "[operations.hold]\nservice = 'api'\nrequest = 'POST /'\nparams.all = { type = 'array' }";
    let manifest = format!(
        "[listen]\nmax_request = '16KiB'\nmax_checked_body = 1\nmax_buffered = 1\n{SERVICE}{operation}"
    );
    let setup = Setup::with_manifest(Api::new(|_, _| Ok(())), &manifest);
    let arguments = json!({ "all": vec![json!({ "": 0 }); 2200] }).to_string();
    let mut held = setup.daemon.connect();
    held.write_all(
        Daemon::message("POST", "/operations/hold", &setup.token, &arguments).as_bytes(),
    )
    .unwrap();
    eventually("the first is in flight", || setup.api.received().len() == 1);
    assert_has(setup.call("hold", &arguments).refused(503, "broker_busy"), "in memory");
}

#[test]
fn a_star_forwards_every_query_name_but_a_credential() {
    let open =
        crate::support::operation("all", "GET /all", "passthrough = true\nforward_query = ['*']");
    let setup = Setup::new(Api::ok(), &open);
    setup.proxy("GET /all?a=1&b%5Bc%5D=2", "", "").assert_status(200);
    assert_eq!(setup.api.last().target, "/all?a=1&b%5Bc%5D=2");
    setup.proxy("GET /all?access_token=the-agents-own-key", "", "").assert_status(400);
}
