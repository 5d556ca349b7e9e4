//! An answer is as the API gave it, or says what was changed and whether the call failed.

use serde_json::{Value, json};

use crate::support::{Api, Home, Setup, assert_has, operation, respond};

const JSON: &str = "Content-Type: application/json\r\n";
const FILE: &str = "\u{feff}RED = \"\x1b[31m\"\nword = \"Donau\u{ad}dampf\"\r\n";

#[test]
fn a_file_arrives_exact_and_any_removal_elsewhere_is_counted() {
    let api = Api::new(|request, out| match request.target.rsplit('/').next().unwrap() {
        "empty" => respond(out, 200, "", ""),
        "a.json" => respond(out, 200, JSON, " { \"a\": 1.0 }\n"),
        "hidden" => respond(out, 200, "", crate::support::KEY.replace('/', "/\u{200b}")),
        "absent" => respond(out, 404, JSON, r#"{"message":"Not Found"}"#),
        _ => respond(out, 200, "", FILE),
    });
    let setup =
        Setup::new(api, &operation("page", "GET /page", "returns = 'body'\nuntrusted = true"));
    setup.home.preset("github --repository acme/widgets", &setup.api.url());
    setup.home.run("reload").ok();
    let file =
        |path: &str| setup.call("github_read_file", &json!({ "path": path }).to_string()).json;
    assert_eq!((&file("a.py")["data"], file("a.py").get("removed")), (&json!(FILE), None));
    assert_eq!([&file("empty")["data"], &file("a.json")["data"]], ["", " { \"a\": 1.0 }\n"]);
    assert_eq!(file("absent")["data"]["message"], "Not Found");
    assert_eq!((&file("hidden")["masked"], &file("hidden")["removed"]), (&json!(1), &json!(1)));

    let page = setup.call("page", "").json;
    let removed = FILE.chars().count() - page["data"].as_str().unwrap().chars().count();
    assert!(removed >= 3 && page["removed"] == removed, "{page}");
    assert_eq!(setup.home.records("outcome").pop().unwrap()["removed"], removed);
}

#[test]
fn a_user_name_is_no_secret_unless_it_is_the_key() {
    let masks_user = |user: &'static str, password: &str, written: &str| {
        let api = Api::new(move |request, out| {
            respond(
                out,
                200,
                JSON,
                json!({ "user": user, "echo": request.header("authorization") }).to_string(),
            )
        });
        let home = Home::new();
        let auth = format!("auth = {{ username = '{{{{USER}}}}', password = '{written}' }}");
        let service = format!(
            "[services.api]\nurl = '{}'\nallow_networks = ['127.0.0.1/32']\n{auth}\n",
            api.url()
        );
        home.manifest(service + &operation("me", "GET /me", "returns = 'body'"));
        for (name, value) in [("USER", user), ("PASSWORD", password)] {
            home.pipe(&format!("secret set {name} --domain 127.0.0.1"), value).ok();
        }
        let (token, daemon) = (home.token("agent add bot --allow me"), home.serve());
        let data = daemon.call(&token, "me", "").data().clone();
        assert_has(data["echo"].as_str().unwrap(), "Basic ****");
        data["user"] != user
    };
    assert!(!masks_user("admin", "hunter2!", "{{PASSWORD}}"));
    assert!(!masks_user("administrator@acme.test", "a-long-password-0123", "{{PASSWORD}}"));
    assert!(masks_user("the-key-is-the-user-name", "#", "{{PASSWORD}}"));
    assert!(masks_user("short-key", "unused", "X"));
}

#[test]
fn a_failure_inside_a_200_is_not_ok_in_the_presets_that_have_them() {
    let api = Api::new(|request, out| match &*request.target {
        "/graphql" if request.body.contains("issues(") => {
            respond(out, 200, JSON, r#"{"data":{},"errors":[]}"#)
        }
        "/graphql" => respond(out, 200, JSON, r#"{"data":null,"errors":[{"message":"no"}]}"#),
        target if target.contains("history") => respond(out, 200, JSON, r#"{"ok":true}"#),
        target if target.contains("jql") => {
            respond(out, 200, "X-Seraph-LoginReason: AUTHENTICATED_FAILED\r\n", r#"{"issues":[]}"#)
        }
        target if target.contains("project") => {
            respond(out, 200, "X-Seraph-LoginReason: OK\r\n", "{}")
        }
        _ => respond(out, 200, JSON, r#"{"ok":false,"error":"not_in_channel"}"#),
    });
    let home = Home::new();
    let presets = [
        "slack --channel C0123456789",
        "linear --team ENG --team-id 01234567-0123-0123-0123-0123456789ab",
        "jira --url https://acme.atlassian.net --email a@acme.test --project ENG",
    ];
    presets.iter().for_each(|preset| home.preset(preset, &api.url()));
    let (token, daemon) = (home.token("agent add bot --allow *"), home.serve());
    let call = |name: &str| daemon.call(&token, name, "").json;
    for name in ["slack_read_messages", "linear_read_issues", "jira_read_project"] {
        assert_eq!((&call(name)["ok"], call(name).get("failure")), (&json!(true), None), "{name}");
    }
    for (name, why) in [
        ("slack_read_channel", "Slack"),
        ("linear_read_team", "Linear"),
        ("jira_read_issues", "expired"),
    ] {
        let result = call(name);
        assert_eq!((&result["ok"], &result["status"]), (&json!(false), &json!(200)), "{name}");
        assert_has(result["failure"].as_str().unwrap(), why);
        assert_has(home.records("outcome").pop().unwrap()["message"].as_str().unwrap(), why);
    }
}

#[test]
fn a_failure_counts_when_no_data_is_returned_and_nothing_is_captured_from_it() {
    let api = Api::new(|_, out| {
        respond(out, 200, JSON, r#"{"jobs":[{"state":"done"},{"state":"lost"}]}"#)
    });
    let operations = operation("quiet", "POST /a", "returns = 'ok'")
        + &operation(
            "mint",
            "POST /b",
            "capture = { field = 'token', secret = 'MINTED', domain = '127.0.0.1' }",
        )
        + &operation("own", "POST /c", "failure = []");
    let setup = Setup::new(
        api,
        &format!("failure = {{ field = 'jobs.state', equals = ['lost'] }}\n{operations}"),
    );
    assert_eq!(setup.call("quiet", "").json, json!({ "operation": "quiet", "ok": false }));
    let minted = setup.call("mint", "").json;
    assert_eq!((&minted["ok"], &minted["captured"]), (&json!(false), &Value::Null));
    setup.call("own", "").assert_ok();
}

#[test]
fn the_classifier_judges_a_passthrough_answer_before_the_client_has_it() {
    let api = Api::new(|request, out| match &*request.target {
        "/judge" => respond(
            out,
            200,
            JSON,
            json!({ "score": u8::from(request.body.contains("sly")) }).to_string(),
        ),
        "/read/binary" => respond(out, 200, "", [0xff; 64]),
        path => respond(out, 200, "Content-Type: application/octet-stream\r\n", path),
    });
    let operations = operation(
        "read",
        "GET /read/{name}",
        "passthrough = true\nuntrusted = true\nparams.name = { type = 'string' }",
    ) + &operation(
        "judge",
        "POST /judge",
        "params.text = { type = 'string' }\nreturns = ['score']",
    ) + "[classifier]\noperation = 'judge'\nparams.text = '{text}'\nwhen = 'data.score > 0'\n";
    let setup = Setup::new(api, &operations);
    let signs = |name: &str| {
        assert_eq!(setup.proxy(&format!("GET /read/{name}"), "", "").status, 200);
        setup.home.records("flagged").pop().map(|record| record["signs"].clone())
    };
    assert_eq!(signs("honest"), None);
    assert_eq!(signs("sly"), Some(json!(["classifier"])));
    assert_eq!(signs("binary"), Some(json!(["unclassified"])));
}
