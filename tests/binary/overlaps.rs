//! No operation is a way around the rules, limits and bounds of another.

use serde_json::{Value, json};

use crate::support::{Api, Door, Home, SERVICE, Setup, assert_has, operation};

const JSON: &str = "Content-Type: application/json\r\n";
const FORM: &str = "Content-Type: application/x-www-form-urlencoded\r\n";

fn deny(operations: &str, when: &str) -> String {
    format!("[[rules]]\noperations = '{operations}'\nwhen = \"{when}\"\nverdict = 'deny'\n")
}

fn broad(method: &str) -> String {
    operation(
        "broad",
        &format!("{method} /{{path*}}"),
        "passthrough = true\nparams.path = { type = 'string' }",
    )
}

/// `ok`, or the code of the refusal.
fn outcome(result: &Value) -> &str {
    result["error"].as_str().unwrap_or("ok")
}

#[test]
fn a_narrow_routes_rule_holds_for_a_broad_operation_through_every_door_and_grant() {
    for kind in ["", "passthrough = true"] {
        let narrow = operation(
            "narrow",
            "DELETE /customers/{id}",
            &format!("params.id = {{ type = 'integer' }}\n{kind}"),
        );
        let one = operation("one", "DELETE /{name}", "params.name = { type = 'string' }");
        let rest = format!(
            "{}{narrow}{one}{}[listen]\ntcp = '127.0.0.1:0'",
            broad("DELETE"),
            deny("narrow", "params.id == 7")
        );
        let setup = Setup::new(Api::ok(), &rest);
        let only_broad = setup.home.token("agent add only --allow broad");
        for door in Door::ALL.into_iter().filter(|door| door.is_by_name()) {
            let result = door.call(&setup, &only_broad, "broad", json!({ "path": "customers/7" }));
            assert_eq!(outcome(&result), "denied_by_rule", "{door:?}");
        }
        let cases = [
            ("customers/7", "denied_by_rule"),
            ("customers/x", "invalid_arguments"),
            ("customers/07", "invalid_arguments"),
            ("Customers/7", "operation_not_allowed"),
            ("customers.json/7", "operation_not_allowed"),
            ("customers/8", "ok"),
            ("invoices/7", "ok"),
        ];
        for (path, expected) in cases {
            let proxied =
                setup.daemon.proxy(&only_broad, &format!("DELETE /api/{path}"), "", "").whole();
            let by_name = setup.call("broad", &json!({ "path": path }).to_string());
            assert_eq!([outcome(&proxied.json), outcome(&by_name.json)], [expected; 2], "{path}");
        }
        for (name, arguments) in
            [("broad", r#"{"path":"customers/;a/7"}"#), ("one", r#"{"name":"customers/7"}"#)]
        {
            setup.call(name, arguments).refused(403, "operation_not_allowed");
        }
        assert_eq!(setup.api.received().len(), 4);
    }
}

#[test]
fn a_narrow_routes_bounds_limit_refusals_and_taint_apply_to_a_broad_one() {
    let rest = "params.amount = { type = 'integer', maximum = 100 }\nbody.currency = 'eur'\nrefuse = 'card'\nuntrusted = true";
    let limit = "[[limits]]\noperations = 'refund'\nsum = 'params.amount'\nmax = 150\nper = '1d'\n";
    let setup = Setup::new(
        Api::ok(),
        &(broad("POST") + &operation("refund", "POST /refunds", rest) + limit),
    );
    let padded = format!(r#"{{"amount":101{}}}"#, " ".repeat(100_000));
    let cases = [
        (JSON, r#"{"amount":101}"#, "invalid_arguments"),
        (JSON, &padded, "invalid_arguments"),
        (JSON, "{}", "invalid_arguments"),
        (JSON, r#"{"amount":1,"Amount":900}"#, "invalid_arguments"),
        (JSON, r#"{"amount":1,"currency":"usd"}"#, "invalid_arguments"),
        (FORM, "amount=1", "invalid_arguments"),
        ("Content-Type: text/plain\r\n", r#"{"amount":900}"#, "invalid_arguments"),
        (JSON, r#"{"amount":1,"note":"4242 4242 4242 4242"}"#, "sensitive_argument"),
        (JSON, r#"{"amount":100}"#, "ok"),
        (JSON, r#"{"amount":100}"#, "limit_exceeded"),
    ];
    for (label, body, expected) in cases {
        assert_eq!(outcome(&setup.proxy("POST /refunds", label, body).json), expected, "{body}");
    }
    setup.call("refund", r#"{"amount":51}"#).refused(429, "limit_exceeded");
    assert_eq!((setup.api.received().len(), setup.home.records("tainted").len()), (1, 1));
}

#[test]
fn routes_that_cross_or_contain_each_other_all_apply_whatever_their_spelling() {
    let with = |name| format!("passthrough = true\nparams.{name} = {{ type = 'string' }}");
    let operations = operation("by_id", "POST /customers/{id}", &with("id"))
        + &operation("by_kind", "POST /{kind}/admin", &with("kind"))
        + &operation("search", "POST /customers/search", "passthrough = true")
        + &broad("POST");
    let setup = Setup::new(Api::ok(), &operations);
    for (denied, admin, search) in
        [("by_id", 403, 403), ("by_kind", 403, 200), ("broad", 403, 403), ("search", 200, 403)]
    {
        setup.reload(&(operations.clone() + &deny(denied, "true")));
        let status = |path| setup.proxy(&format!("POST /customers/{path}"), "", "").status;
        assert_eq!([status("admin"), status("search")], [admin, search], "{denied}");
    }
}

#[test]
fn operations_that_share_a_route_are_distinct_only_by_their_fixed_values() {
    let amount = |most| format!("params.amount = {{ type = 'integer', maximum = {most} }}");
    let operations = operation("close", "POST /state", "body.state = 'closed'")
        + &operation("open", "POST /state", "body.state = 'open'")
        + &operation("set", "POST /state", "params.state = { type = 'string' }")
        + &operation("small", "POST /pay", &amount(10))
        + &operation("large", "POST /pay", &amount(1000))
        + &operation("post", "POST /chat.post", "")
        + &operation("erase", "POST /chat.erase", "");
    let rules =
        deny("close", "true") + &deny("small", "params.amount == 5") + &deny("erase", "true");
    let setup = Setup::new(Api::ok(), &(operations + &rules));
    let cases = [
        ("open", "{}", "ok"),
        ("set", r#"{"state":"open"}"#, "ok"),
        ("set", r#"{"state":"closed"}"#, "denied_by_rule"),
        ("large", r#"{"amount":500}"#, "ok"),
        ("large", r#"{"amount":5}"#, "denied_by_rule"),
        ("post", "{}", "ok"),
    ];
    for (name, arguments, expected) in cases {
        assert_eq!(outcome(&setup.call(name, arguments).json), expected, "{name} {arguments}");
    }
}

#[test]
fn a_second_service_with_the_same_key_is_no_way_around_and_one_with_another_key_is_apart() {
    let twin = |name: &str, key: &str| {
        let service = SERVICE
            .replace("api]", &format!("{name}]"))
            .replace("KEY", key)
            .replace("URL", "URL/v1");
        format!("{service}[operations.{name}]\nservice = '{name}'\nrequest = 'POST /wipe'\n")
    };
    let ask = "[[rules]]\noperations = 'wipe'\nverdict = 'ask'\n";
    let setup = Setup::new(
        Api::ok(),
        &(operation("wipe", "POST /v1/wipe", "")
            + &twin("same", "KEY")
            + &twin("test", "TEST")
            + ask),
    );
    setup.home.pipe("secret set TEST --domain 127.0.0.1", "the-test-key").ok();
    assert_eq!(setup.call("same", "").status, 202);
    setup.call("test", "").assert_ok();
    let same = setup.home.token("agent add same --allow same");
    assert_has(
        &setup.daemon.mcp(&same, "tools/list", json!({})).to_string(),
        "enigmagent_approval",
    );
}

#[test]
fn a_rule_on_a_presets_operation_holds_for_each_of_its_spellings() {
    let (api, home) = (Api::ok(), Home::new());
    for preset in [
        "github --repository acme/widgets",
        "slack --channel C0123456789",
        "gemini --model gemini-2.5-pro",
    ] {
        home.preset(preset, &api.url());
    }
    let (token, daemon) = (home.token("agent add bot --allow *"), home.serve());
    let contents = r#"{"contents":[{}]}"#;
    let spellings = [
        ("POST /github_git/acme/widgets.git/git-receive-pack", "", "0000"),
        ("POST /github_git/acme/widgets/git-receive-pack", "", "0000"),
        ("POST /slack/chat.postMessage", JSON, r#"{"text":"x"}"#),
        ("POST /slack/chat.postMessage", FORM, "text=x"),
        ("GET /slack/conversations.history", "", ""),
        ("POST /slack/conversations.history", FORM, "limit=5"),
        ("POST /gemini/v1/models/gemini-2.5-pro:generateContent", JSON, contents),
        ("POST /gemini/v1/models/gemini-2.5-pro:streamGenerateContent?alt=sse", JSON, contents),
    ];
    let statuses = || {
        spellings
            .map(|(request, label, body)| daemon.proxy(&token, request, label, body).whole().status)
    };
    assert_eq!(statuses(), [200; 8]);
    let bad =
        daemon.proxy(&token, "POST /slack/chat.postMessage", FORM, "text=x&username=y").whole();
    assert_has(bad.refused(400, "invalid_arguments"), "`username`");

    let names =
        ["github_write_git_push", "slack_write_message", "slack_read_messages", "gemini_generate"];
    home.manifest(names.map(|name| deny(name, "true")).concat());
    home.run("reload").ok();
    assert_eq!((statuses(), api.received().len()), ([403; 8], 8));
}

#[test]
fn spellings_must_agree_on_what_they_do() {
    let home = Home::new();
    let check = |request: &str| {
        home.manifest(format!("[services.api]\nurl = 'https://example.com'\n[operations.a]\nservice = 'api'\nrequest = {request}"));
        home.run("check")
    };
    check("['GET /a', 'GET /b']").ok();
    assert_has(&format!("{:?}", check("['GET /a', 'DELETE /a']")), "differ in their effect");
    assert_has(&format!("{:?}", check("[]")), "1 to 8 spellings");
}

#[test]
fn a_twin_on_the_same_route_is_no_way_around_by_omission_spelling_or_version() {
    let amount = "params.amount = { type = 'integer' }";
    let only = |schema: &str| format!("passthrough = true\nparams.id = {{ {schema} }}");
    let operations = [
        operation(
            "refund",
            "POST /refunds",
            &format!("{amount}\nparams.charge = {{ type = 'string' }}"),
        ),
        operation("sdk", "POST /refunds", "passthrough = true"),
        operation("pay", "POST /pay", amount),
        operation(
            "pinned",
            "POST /pay",
            &format!("{amount}\nheaders.Stripe-Version = '2025-01-01'"),
        ),
        operation("number", "DELETE /c/{id}", "params.id = { type = 'integer' }"),
        operation("name", "DELETE /c/{id}", &only("type = 'string'")),
        operation("prod", "DELETE /e/{id}", "params.id = { enum = ['prod'] }"),
        operation("any", "DELETE /e/{id}", &only("type = 'string'")),
    ];
    let rules = ["refund", "pay"].map(|name| deny(name, "params.amount > 5000")).concat()
        + &["number", "prod"].map(|name| deny(name, "true")).concat();
    let setup = Setup::new(Api::ok(), &(operations.concat() + &rules));
    let cases = [
        ("POST /refunds", r#"{"payment_intent":"c","amount":900000}"#, "denied_by_rule"),
        ("POST /refunds", r#"{"payment_intent":"c"}"#, "denied_by_rule"),
        ("POST /refunds", r#"{"payment_intent":"c","amount":5}"#, "ok"),
        ("DELETE /c/7", "", "denied_by_rule"),
        ("DELETE /c/07", "", "operation_not_allowed"),
        ("DELETE /c/+7", "", "operation_not_allowed"),
        ("DELETE /c/7.json", "", "operation_not_allowed"),
        ("DELETE /c/seven", "", "ok"),
        ("DELETE /e/PROD", "", "operation_not_allowed"),
        ("DELETE /e/test", "", "ok"),
    ];
    for (request, body, expected) in cases {
        assert_eq!(outcome(&setup.proxy(request, JSON, body).json), expected, "{request} {body}");
    }
    setup.call("pinned", r#"{"amount":900000}"#).refused(403, "denied_by_rule");
    setup.call("pinned", r#"{"amount":5}"#).assert_ok();
}

#[test]
fn a_name_that_the_operator_sets_in_both_query_and_body_is_no_obstacle() {
    let own = "query.v = '1'\nbody.v = '1'\nparams.n = { type = 'integer' }";
    let operations = ["first", "second"].map(|name| operation(name, "POST /both", own)).concat();
    let setup = Setup::new(Api::ok(), &(operations + &deny("second", "params.n == 7")));
    setup.call("first", r#"{"n":1}"#).assert_ok();
    setup.call("first", r#"{"n":7}"#).refused(403, "denied_by_rule");
}

#[test]
fn a_word_is_another_route_than_one_that_takes_any_integer_and_has_no_checks() {
    let one = |name, path: &str, bound| {
        operation(name, path, &format!("params.n = {{ type = 'integer'{bound} }}"))
    };
    let operations = broad("GET")
        + &one("free", "GET /free/{n}", "")
        + &one("bounded", "GET /bounded/{n}", ", maximum = 9")
        + &one("ruled", "GET /ruled/{n}", "");
    let setup = Setup::new(Api::ok(), &(operations + &deny("ruled", "params.n == 7")));
    for (path, status) in
        [("free/all", 200), ("free/07", 400), ("bounded/all", 400), ("ruled/all", 400)]
    {
        assert_eq!(setup.proxy(&format!("GET /{path}"), "", "").status, status, "{path}");
    }
}

#[test]
fn a_body_is_no_way_around_a_rule_on_a_query_parameter() {
    let narrow =
        "params.id = { type = 'integer' }\nparams.force = { type = 'boolean', optional = true }";
    let operations = broad("DELETE") + &operation("drop", "DELETE /projects/{id}", narrow);
    let setup = Setup::new(Api::ok(), &(operations + &deny("drop", "has(params.force)")));
    let part = "--b\r\nContent-Disposition: form-data; name=\"force\"\r\n\r\ntrue\r\n--b--";
    for (label, body, expected) in [
        (JSON, r#"{"force":true}"#, "denied_by_rule"),
        (FORM, "force=true", "denied_by_rule"),
        ("Content-Type: application/jsonl\r\n", r#"{"force":true}"#, "invalid_arguments"),
        ("Content-Type: multipart/form-data; boundary=b\r\n", part, "denied_by_rule"),
        ("Content-Type: multipart/mixed; x=/json\r\n", r#"{"force":true}"#, "invalid_arguments"),
        ("Content-Type: multipart/mixed; boundary=b\r\n", part, "invalid_arguments"),
        ("Content-Type: Multipart/Related; type=a/json; boundary=b\r\n", part, "invalid_arguments"),
        ("Content-Type: multipart/related\r\n", "force=true", "invalid_arguments"),
        (
            "Content-Type: application/x-www-form-urlencoded,x\r\n",
            "force=true",
            "invalid_arguments",
        ),
        (JSON, r#"{"reason":"done"}"#, "ok"),
        (JSON, "[1]", "ok"),
    ] {
        assert_eq!(
            outcome(&setup.proxy("DELETE /projects/7", label, body).json),
            expected,
            "{body}"
        );
    }
}

#[test]
fn only_a_raw_or_unchecked_body_may_be_multipart_and_no_form() {
    let put = |name, more| {
        operation(name, &format!("PUT /{name}"), &format!("passthrough = true\n{more}"))
    };
    let operations = put("free", "")
        + &put("fixed", "query.v = '1'")
        + &put("raw", "query.v = '1'\nencoding = 'raw'")
        + &broad("PUT");
    let setup = Setup::new(Api::ok(), &operations);
    let label = "Content-Type: multipart/related; type=application/json; boundary=b\r\n";
    let part = "--b\r\nContent-Disposition: form-data; name=\"v\"\r\n\r\n2\r\n--b--";
    for (path, expected) in [("free", "ok"), ("fixed", "invalid_arguments"), ("raw", "ok")] {
        let reply = setup.proxy(&format!("PUT /{path}"), label, part);
        assert_eq!(outcome(&reply.json), expected, "{path}");
    }
}

#[test]
fn an_open_host_is_no_way_around_a_rule_by_an_encoded_slash() {
    let file = operation("file", "GET /files/{key*}", "params.key = { type = 'string' }");
    let rule = deny("file", "params.key.startsWith('secret/')");
    let setup = Setup::with_manifest(Api::ok(), &format!("{SERVICE}open = 'read'\n{file}{rule}"));
    for (path, expected) in [
        ("secret/x", "denied_by_rule"),
        ("%2Fsecret/x", "operation_not_allowed"),
        ("public%2Fx", "ok"),
    ] {
        assert_eq!(
            outcome(&setup.proxy(&format!("GET /files/{path}"), "", "").json),
            expected,
            "{path}"
        );
    }
}
