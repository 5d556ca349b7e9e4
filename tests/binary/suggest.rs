//! What the log keeps of a refusal, and `enigmagent suggest`.

use proptest::prelude::*;
use serde_json::json;

use crate::support::{Api, KEY, NO_TAINT_RULE, PING, Setup, assert_has, operation, seeded};

#[test]
fn a_refused_record_has_the_request_and_the_reason_but_no_key_and_no_query_value() {
    let setup = Setup::new(Api::ok(), PING);
    setup.home.pipe("secret set PLAIN --domain example.com", "OnlyLettersAndDigits0123456789").ok();
    let program = setup.home.program(&setup.token, "");
    let record = |url: &str| {
        assert_eq!(program.get(url).status, 403, "{url}");
        let record = setup.home.records("refused").pop().unwrap();
        ["method", "host", "path", "query"].map(|key| record[key].clone())
    };
    let expected = [json!("GET"), json!("a.invalid:8443"), json!("/x/y"), json!(["page", "q"])];
    assert_eq!(record("https://A.invalid:8443/x/y?page=2&q=private"), expected);
    assert_has(
        setup.home.records("refused")[0]["reason"].as_str().unwrap(),
        "is not among the hosts",
    );
    let long = record(&format!("https://a.invalid/{}", "x".repeat(5000)));
    assert_eq!(long[2], format!("/{}…", "x".repeat(255)));

    let escaped =
        percent_encoding::utf8_percent_encode(KEY, percent_encoding::NON_ALPHANUMERIC).to_string();
    let providers = format!("ghp_{}", "a1B2".repeat(9));
    for key in [&escaped, &providers, &setup.token, &format!("{}{escaped}", "x".repeat(240))] {
        assert!(record(&format!("https://a.invalid/{key}"))[2].is_null(), "{key}");
    }
    assert!(record("https://OnlyLettersAndDigits0123456789.invalid/")[1].is_null());
    let log = setup.home.run("audit tail --json -n 100").ok().to_lowercase();
    assert!(!log.contains("private") && !log.contains("onlyletters"));
}

#[test]
fn a_guess_that_the_log_leaves_out_raises_the_alarm_whatever_the_request_was_refused_for() {
    let setup = Setup::new(Api::ok(), PING);
    let program = setup.home.program(&setup.token, "");
    let guess = percent_encoding::utf8_percent_encode(KEY, percent_encoding::NON_ALPHANUMERIC);
    let request = format!("GET /{guess} HTTP/1.1\r\nHost: other.invalid\r\n\r\n");
    crate::support::exchange(program.secure("a.invalid:443"), &request)
        .refused(403, "invalid_host");
    assert_eq!(setup.home.records("alarm")[0]["secret"], "KEY");

    let narrow = setup.home.program(&setup.home.token("agent add narrow --allow ping"), "");
    setup.daemon.call(narrow.token(), "write", "").refused(403, "operation_not_allowed");
    assert_has(&narrow.finish(), "  a request: you have no operation of this name");
}

#[test]
fn a_refused_record_shows_no_argument_that_the_operator_has_concealed() {
    let amount = "params.amount = { type = 'integer', audit = 'digest' }\npassthrough = true";
    let limit = "[[limits]]\noperations = 'pay'\nsum = 'params.amount'\nmax = 5\nper = '1d'\n";
    let setup = Setup::new(Api::ok(), &(operation("pay", "POST /pay/{amount}", amount) + limit));
    assert_has(
        setup.proxy("POST /pay/987654321", "", "").refused(429, "limit_exceeded"),
        "987654321",
    );
    let record = setup.home.records("refused").remove(0);
    assert!(record["method"] == "POST" && !record.to_string().contains("987654321"), "{record}");
}

/// Puts the suggestion in force, as its reader would.
fn follow(setup: &Setup) -> String {
    let text = setup.home.run("suggest").ok();
    setup.home.write("conf.d/suggested.toml", &text);
    setup.home.run("reload").ok();
    let commands =
        text.lines().filter_map(|line| line.strip_prefix("# enigmagent --home ")?.split_once("' "));
    commands.for_each(|(_, command)| drop(setup.home.run(command).ok()));
    text
}

#[test]
fn the_suggestion_allows_what_was_refused_and_nothing_beside_it() {
    let files = operation(
        "files",
        "GET /files/{name}",
        "params.name = { type = 'string' }\npassthrough = true",
    );
    let setup = Setup::new(Api::ok(), &format!("open = 'all'\n{files}{PING}{NO_TAINT_RULE}"));
    let token = setup.home.token("agent add narrow --allow ping");
    let (program, url) = (setup.home.program(&token, ""), setup.api.url());
    let requests = [
        format!("GET {url}/files/a"),
        format!("GET {url}/v1/models?limit=1"),
        format!("POST {url}/events"),
    ];
    for request in
        requests.iter().chain(&["GET https://docs.invalid/".into(), "GET https://10.0.0.1/".into()])
    {
        program.fetch(request, "", "").refused(403, "operation_not_allowed");
    }
    setup.daemon.call(&token, "write", "").refused(403, "operation_not_allowed");
    assert_eq!(setup.home.run("suggest bot").ok(), "");
    setup.home.run("suggest nobody").fails("there is no agent");

    let text = follow(&setup);
    assert_has(&text, "[services.host_docs_invalid]\nurl = \"https://docs.invalid\"\n");
    assert_has(&text, "# This is sent with the service's key.\n[operations.api_read_v1_models]");
    assert_has(&text, "#   GET 10.0.0.1/: this is no public address");
    for request in &requests {
        assert_eq!(program.fetch(request, "", "").status, 200, "{request}");
    }
    setup.daemon.call(&token, "write", "").assert_ok();
    assert!(!setup.home.run("suggest").ok().contains("[operations"));
    for request in ["POST /v1/models", "GET /v1/models/x", "GET /v1", "GET /v1/models?other=1"] {
        assert_ne!(
            program.fetch(&request.replace(' ', &format!(" {url}")), "", "").status,
            200,
            "{request}"
        );
    }
}

#[test]
fn an_agents_text_stays_text_in_a_suggestion() {
    let pieces = [
        "/", "{{KEY}}", "{x}", "{x*}", "\"", "'", "\\", "%0A", "%1b", "%", "..", ":x", "]", "é",
        "a", "$(id)", ";",
    ];
    let target = prop::collection::vec(prop::sample::select(pieces.to_vec()), 1..5)
        .prop_map(|it| it.concat());
    seeded(3)
        .run(&prop::collection::vec((target.clone(), target), 20), |requests| {
            let setup = Setup::new(Api::ok(), PING);
            let program =
                setup.home.program(&setup.home.token("agent add narrow --allow ping"), "");
            for (path, name) in &requests {
                program.get(&format!("{}/{path}?{name}=1", setup.api.url()));
                program.get(&format!("https://a.invalid/{path}"));
            }
            let text = follow(&setup);
            prop_assert!(!text.contains(|c: char| c.is_control() && c != '\n'));
            let parsed: toml::Table = text.parse().unwrap();
            prop_assert_eq!(Vec::from_iter(parsed.keys().map(String::as_str)).len(), 2);
            for (_, table) in parsed["operations"].as_table().unwrap() {
                prop_assert!(!table["request"].as_str().unwrap().contains(['{', '?']), "{table:?}");
            }
            Ok(())
        })
        .unwrap();
}
