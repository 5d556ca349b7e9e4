//! What goes out to the API for a given manifest and arguments.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;

use crate::support::{Api, KEY, Setup, assert_has, respond};

const ENCODED_KEY: &str = "sk-test%2F9fK2%2BQx7~mZ_4vLp%3F0aB%3E%3E%3D";

const CREATE_ISSUE: &str = r#"
[operations.create_issue]
service = "api"
request = "POST /repos/acme/{repo}/issues"
params.repo = { enum = ["widgets", "docs"], default = "widgets" }
params.title = { type = "string", maxLength = 20 }
params.body = { type = "string", optional = true }
params.priority = { type = "integer", minimum = 1, maximum = 5, optional = true }
params.owner = { type = "object", properties = { id = { type = "integer" } }, optional = true }
body = { labels = ["from-agent"] }
returns = ["number", "user.login"]
"#;

#[test]
fn a_call_goes_out_with_the_key_and_returns_the_listed_fields() {
    let issue = r#"{"number":7,"secret":"x","user":{"login":"bot","email":"e"}}"#;
    let setup = Setup::new(Api::new(move |_, out| respond(out, 201, "", issue)), CREATE_ISSUE);
    let reply = setup.call("create_issue", r#"{"title":"Hi"}"#);
    let data = json!({ "number": 7, "user": { "login": "bot" } });
    assert_eq!(
        reply.json,
        json!({ "operation": "create_issue", "status": 201, "ok": true, "data": data })
    );

    let sent = setup.api.last();
    assert_eq!((&*sent.method, &*sent.target), ("POST", "/repos/acme/widgets/issues"));
    assert_eq!(sent.json(), json!({ "labels": ["from-agent"], "title": "Hi" }));
    assert_eq!(sent.header("authorization"), Some(&*format!("Bearer {KEY}")));
    assert_eq!(sent.header("content-type"), Some("application/json"));
    assert_eq!(sent.header("host"), Some(&*setup.api.address.to_string()));
    assert!(sent.header("user-agent").unwrap().starts_with("enigmagent/"));
    assert!(!format!("{sent:?}").contains(&setup.token));
}

#[test]
fn arguments_outside_the_schema_are_refused_with_what_would_work() {
    let setup = Setup::new(Api::ok(), CREATE_ISSUE);
    for (arguments, message) in [
        (r#"{"title":"a","repo":"payroll"}"#, r#"`repo` must be one of ["widgets","docs"]"#),
        (r#"{"title":7}"#, r#"`title` must be of type "string""#),
        (r#"{"title":"123456789012345678901"}"#, "`title` must have at most 20 characters"),
        (r#"{"title":"a","priority":"3"}"#, r#"`priority` must be of type "integer""#),
        (r#"{"title":"a","labels":["admin"]}"#, "`labels` is not a parameter"),
        (r#"{"Title":"a"}"#, "did you mean `title`?"),
        (r#"{"title":"a","owner":{"id":1,"admin":true}}"#, "does not declare"),
        (r#"{"title":"a","owner":{"id":"x"}}"#, "`owner` at /id must be of type"),
        (r#"{"priority":9}"#, "`title` is required; `priority` must be at most 5"),
        (
            r#"{"title":"a","owner":{"id":12345678901234567890123}}"#,
            "too large to be carried exactly",
        ),
        ("[]", "must be a JSON object"),
    ] {
        assert_has(
            setup.call("create_issue", arguments).refused(400, "invalid_arguments"),
            message,
        );
    }
    for body in
        ["title=Hi", r#"{"title":"a"} x"#, r#"{"title":"a","title":"b"}"#, r#"{"title":NaN}"#]
    {
        setup.call("create_issue", body).refused(400, "invalid_json");
    }
    assert!(setup.api.received().is_empty());
}

#[test]
fn an_argument_that_looks_like_a_reference_is_sent_as_those_characters() {
    let setup = Setup::new(
        Api::ok(),
        r#"
        [operations.post]
        service = "api"
        request = "POST /{segment}"
        params.segment = { type = "string" }
        params.q = { type = "string", in = "query" }
        params.x-note = { type = "string", in = "header" }
        params.text = { type = "string" }
        params.other = { type = "string" }
        "#,
    );
    let all = json!({ "segment": "{{KEY}}", "q": "{{KEY}}", "x-note": "{{KEY}}", "text": "{{KEY}}", "other": "{text}" });
    setup.call("post", &all.to_string()).assert_ok();
    let sent = setup.api.last();
    assert_eq!(sent.target, "/%7B%7BKEY%7D%7D?q=%7B%7BKEY%7D%7D");
    assert_eq!(sent.header("x-note"), Some("{{KEY}}"));
    assert_eq!(sent.json(), json!({ "text": "{{KEY}}", "other": "{text}" }));
}

#[test]
fn each_method_puts_unplaced_arguments_where_it_should() {
    let methods = ["GET", "HEAD", "DELETE", "POST", "PUT", "PATCH", "OPTIONS", "PROPFIND"];
    let operation = |method| {
        format!(
            "[operations.{method}]\nservice = 'api'\nrequest = '{method} /x'\nparams.n = {{ type = 'integer' }}\n"
        )
    };
    let setup =
        Setup::new(Api::new(|_, out| respond(out, 200, "", "")), &methods.map(operation).concat());
    for (position, method) in methods.into_iter().enumerate() {
        setup.call(method, r#"{"n":7.0}"#).assert_ok();
        let sent = setup.api.last();
        let expected = if position < 3 { ("/x?n=7", "") } else { ("/x", r#"{"n":7}"#) };
        assert_eq!((&*sent.method, (&*sent.target, &*sent.body)), (method, expected));
    }
}

#[test]
fn a_write_with_no_body_states_its_length() {
    let setup = Setup::new(Api::ok(), crate::support::PING);
    setup.call("write", "").assert_ok();
    assert_eq!(setup.api.last().header("content-length"), Some("0"));
}

#[test]
fn a_secret_is_escaped_for_each_place() {
    let setup = Setup::with_manifest(
        Api::ok(),
        r#"
        [services.api]
        url = "URL/bot{{KEY}}/"
        allow_networks = ["127.0.0.1"]
        query = { key = "{{key}}" }
        body = { auth = { token = "{{ DOC:pem }}" } }
        auth = { type = "basic", username = "me", password = "{{KEY}}" }

        [operations.json]
        service = "api"
        request = "POST /send?mode=a+b&flag"
        body = { auth = { kind = "pem" }, literal = "{{{{KEY}}" }

        [operations.form]
        service = "api"
        request = "POST /send"
        encoding = "form"

        [operations.read]
        service = "api"
        request = "GET /read"
        "#,
    );
    setup.call("read", "").assert_ok();
    assert_eq!(setup.api.last().body, "");

    setup.home.pipe("secret set DOC_pem --domain 127.0.0.1", "line \"1\"\nline&2\n").ok();
    setup.call("json", "").assert_ok();
    let sent = setup.api.last();
    assert_eq!(
        sent.target,
        format!("/bot{}/send?key={ENCODED_KEY}&mode=a%20b&flag", ENCODED_KEY.replace("%2F", "/"))
    );
    let auth = json!({ "token": "line \"1\"\nline&2", "kind": "pem" });
    assert_eq!(sent.json(), json!({ "auth": auth, "literal": "{{KEY}}" }));
    let basic = format!("Basic {}", BASE64_STANDARD.encode(format!("me:{KEY}")));
    assert_eq!(sent.header("authorization"), Some(&*basic));

    setup.call("form", "").assert_ok();
    assert_eq!(setup.api.last().body, "auth%5Btoken%5D=line%20%221%22%0Aline%262");
}

#[test]
fn forms_and_queries_nest_with_brackets() {
    let setup = Setup::new(
        Api::ok(),
        r#"
        encoding = "form"
        [operations.charge]
        service = "api"
        request = "POST /charges"
        params.amount = { type = "integer" }
        params.items = { type = "array", optional = true }
        params.note = { type = "string", optional = true }
        params.extra = { type = "object", optional = true }
        params.tag = { type = "array", in = "query", optional = true }
        body = { metadata = { by = "agent", note = "{note}" }, expand = ["customer"], live = false }
        "#,
    );
    let arguments =
        json!({ "amount": 5, "items": [{ "price": "p&=1" }, { "n": [1, 2] }], "tag": ["a", "b"] });
    setup.call("charge", &arguments.to_string()).assert_ok();
    let sent = setup.api.last();
    assert_eq!(sent.target, "/charges?tag=a&tag=b");
    assert_eq!(sent.header("content-type"), Some("application/x-www-form-urlencoded"));
    assert_eq!(
        sent.body.replace("%5B", "[").replace("%5D", "]"),
        "metadata[by]=agent&expand[0]=customer&live=false&amount=5\
         &items[0][price]=p%26%3D1&items[1][n][0]=1&items[1][n][1]=2"
    );

    let forged = json!({ "amount": 5, "extra": { "a][b": 1 } });
    setup.call("charge", &forged.to_string()).refused(400, "invalid_arguments");
    let amplified = json!({ "amount": 5, "extra": { "k".repeat(300_000): vec![0; 100_000] } });
    setup.call("charge", &amplified.to_string()).refused(413, "request_too_large");
}

#[test]
fn a_graphql_document_is_fixed_and_only_its_variables_are_arguments() {
    let document = "query($id: ID!) { issue(id: $id) { title } }";
    let setup = Setup::new(
        Api::ok(),
        &format!(
            "[operations.read]\nservice = 'api'\nrequest = 'POST /graphql'\nparams.id = {{ type = 'string' }}\n\
             body = {{ query = '{document}', variables = {{ id = '{{id}}' }} }}"
        ),
    );
    setup
        .call("read", r#"{"id":"1","query":"mutation { deleteAll }"}"#)
        .refused(400, "invalid_arguments");
    let id = r#""},"query":"mutation { deleteAll }"#;
    setup.call("read", &json!({ "id": id }).to_string()).assert_ok();
    assert_eq!(setup.api.last().json(), json!({ "query": document, "variables": { "id": id } }));
}

#[test]
fn a_header_argument_cannot_begin_another_header() {
    let setup = Setup::new(
        Api::ok(),
        r#"
        [operations.get]
        service = "api"
        request = "GET /x"
        params.etag = { type = "string", optional = true }
        headers = { If-Match = "{etag}", User-Agent = "ours" }
        "#,
    );
    for etag in ["a\r\nX-Admin: 1", "a\n", "a\0", " a", "é"] {
        setup.call("get", &json!({ "etag": etag }).to_string()).refused(400, "invalid_arguments");
    }
    setup.call("get", "").assert_ok();
    assert_eq!(setup.api.last().header("if-match"), None);
    assert_eq!(setup.api.last().header("user-agent"), Some("ours"));
}

#[test]
fn a_missing_or_misbound_secret_stops_only_its_own_operations() {
    let setup = Setup::new(
        Api::ok(),
        "[operations.plain]\nservice = 'api'\nrequest = 'GET /a'\n\
         [operations.more]\nservice = 'api'\nrequest = 'GET /b'\nheaders = { X-Key = '{{OTHER}}' }",
    );
    assert_has(&setup.daemon.log(), "the secret OTHER is not in the vault");
    setup.call("more", "").refused(503, "secret_unavailable");
    setup.home.pipe("secret set OTHER", "other-value").ok();
    setup.call("more", "").refused(503, "domain_mismatch");
    setup.home.run("secret bind OTHER --domain example.com").ok();
    assert!(!setup.call("more", "").refused(503, "domain_mismatch").contains("example.com"));
    assert!(setup.api.received().is_empty());
    setup.call("plain", "").assert_ok();

    setup.home.run("secret bind other --domain 127.0.0.1").ok();
    setup.call("more", "").assert_ok();
    assert_eq!(setup.api.last().header("x-key"), Some("other-value"));
}

#[test]
fn a_piped_secret_loses_one_line_end_and_one_with_a_control_character_is_refused_unseen() {
    let setup = Setup::new(
        Api::ok(),
        "query = { k = '{{KEY}}' }\n[operations.get]\nservice = 'api'\nrequest = 'GET /'",
    );
    for (piped, sent) in
        [("a1b2\n", "a1b2"), ("a1b2\r\n", "a1b2"), ("\u{feff}a1b2", "a1b2"), ("a1b2 \n", "a1b2%20")]
    {
        setup.home.pipe("secret set KEY", piped).ok();
        setup.call("get", "").assert_ok();
        assert_eq!(setup.api.last().target, format!("/?k={sent}"));
    }
    for piped in ["hidden\r\nX-Evil: 1", "hidden\n\n", "hidden\u{7f}"] {
        setup.home.pipe("secret set KEY", piped).ok();
        assert!(!setup.call("get", "").refused(503, "secret_unavailable").contains("hidden"));
        assert!(!setup.home.run("check").fails("control character").contains("hidden"));
    }
    assert_eq!(setup.api.received().len(), 4);
}

#[test]
fn a_lone_slash_calls_the_services_own_url() {
    let manifest = crate::support::SERVICE.replace("URL", "URL/hooks/{{HOOK}}");
    let setup = Setup::with_manifest(
        Api::ok(),
        &format!("{manifest}[operations.post]\nservice = 'api'\nrequest = 'POST /'"),
    );
    setup.home.pipe("secret set HOOK --domain 127.0.0.1", "T0/B0/abc").ok();
    setup.call("post", "").assert_ok();
    assert_eq!(setup.api.last().target, "/hooks/T0/B0/abc");
    setup.home.pipe("secret set HOOK", "../admin").ok();
    setup.call("post", "").refused(503, "secret_unavailable");
}

#[test]
fn alternatives_in_a_schema_open_no_hole_and_cost_no_more() {
    let setup = Setup::new(
        Api::ok(),
        r#"
        [operations.post]
        service = "api"
        request = "POST /x"
        [operations.post.params]
        either = { type = "object", properties = { a = {}, b = {} }, anyOf = [{ required = ["a"] }, { required = ["b"] }], optional = true }
        both = { type = "object", allOf = [{ properties = { a = {} } }, { properties = { b = {} } }], optional = true }
        map = { anyOf = [{ type = "object", additionalProperties = { type = "array", items = { type = "string" } } }, { type = "null" }], optional = true }
        "#,
    );
    setup.call("post", r#"{"either":{"a":1},"both":{"a":1,"b":2},"map":null}"#).assert_ok();
    for name in ["either", "both"] {
        let reply = setup.call("post", &json!({ name: { "a": 1, "A": 2 } }).to_string());
        assert_has(reply.refused(400, "invalid_arguments"), "does not declare");
    }
    let costly = json!({ "map": { "k".repeat(500_000): vec![1; 250_000] } });
    assert_has(
        setup.call("post", &costly.to_string()).refused(400, "invalid_arguments"),
        "does not match",
    );
}

#[test]
fn a_header_carries_any_text_but_a_control_character() {
    let setup = Setup::new(
        Api::ok(),
        &format!("{}headers = {{ X-City = 'Zürich' }}", crate::support::PING),
    );
    setup.home.pipe("secret set KEY", "contraseña-秘密").ok();
    setup.call("write", "").assert_ok();
    let sent = setup.api.last();
    assert_eq!(
        [sent.header("authorization"), sent.header("x-city")],
        [Some("Bearer contraseña-秘密"), Some("Zürich")]
    );
}
