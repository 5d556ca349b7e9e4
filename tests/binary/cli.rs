//! The command line as a whole.

use serde_json::json;

use crate::support::{Api, Home, KEY, Setup, assert_has, respond};

#[test]
fn the_demo_shows_a_call_a_refusal_a_scrubbed_echo_and_a_fooled_agent_and_leaves_nothing_behind() {
    let home = Home::empty();
    let shown = home.run_with("demo", "TMPDIR", home.path("").to_str().unwrap()).ok();
    for part in [
        r#""status":201,"ok":true,"data":{"number":1"#,
        "invalid_arguments",
        "Bearer ****",
        "`to` has a value that no trusted source gave",
        r#""operation":"send_mail","status":202,"ok":true"#,
        "curl -H",
    ] {
        assert_has(&shown, part);
    }
    assert!(!shown.contains("demo_") && !shown.contains("private@"));
    assert_eq!(home.path("").read_dir().unwrap().count(), 0);
}

#[test]
fn call_gives_each_argument_its_parameters_type() {
    let api = Api::new(|request, out| {
        respond(out, if request.body.contains("fail") { 500 } else { 200 }, "", "")
    });
    let setup = Setup::new(
        api,
        r#"
        [operations.note]
        service = "api"
        description = "Leave a note"
        request = "POST /notes"
        params.text = { type = "string" }
        params.count = { type = "integer", optional = true }
        params.year = { enum = ["2026", "2027"], optional = true }
        params.tags = { type = "array", optional = true }
        params.to = { type = ["string", "null"], optional = true }

        [operations.for_git]
        service = "api"
        request = "GET /info/refs"
        passthrough = "only"
        "#,
    );
    let call = |arguments: &str| {
        setup.home.run_with(&format!("call {arguments}"), "ENIGMAGENT_API_TOKEN", &setup.token)
    };
    let printed = call(r#"note text=42 count=42 year=2027 tags=["a=b"] to:=null"#).ok();
    assert_eq!(printed, "{\"operation\":\"note\",\"status\":200,\"ok\":true}\n");
    assert_eq!(
        setup.api.last().json(),
        json!({ "text": "42", "count": 42, "year": "2027", "tags": ["a=b"], "to": null })
    );

    setup.home.write("arguments.json", "\u{feff}{\"text\":\"from a file\"}\r\n");
    assert_has(&call("note --input arguments.json --dry-run").ok(), "from a file");
    let listed = call("").ok();
    assert!(listed.contains("Leave a note") && !listed.contains("for_git"), "{listed}");
    call("note text=a count=many").fails("`count` must be of type");
    for unknown in ["nothing", "nothing a=1"].map(call) {
        assert_has(&unknown.out, r#"{"error":"operation_not_allowed""#);
        unknown.fails("operation_not_allowed");
    }
    assert_eq!(call("note text=fail").code, Some(1));
    assert_eq!(call("note text").code, Some(2));
    assert_eq!(setup.api.received().len(), 2);
}

#[test]
fn status_works_for_the_operator_and_for_an_agent() {
    let setup = Setup::new(Api::ok(), crate::support::PING);
    assert_has(&setup.home.run("status").ok(), "2 operations, 1 secret, 1 agent");
    assert_eq!(setup.home.json("status --json")["pid"], setup.daemon.pid());
    let mut as_agent = setup.home.command("status");
    let output = as_agent
        .env_remove("ENIGMAGENT_PASS")
        .env("ENIGMAGENT_API_TOKEN", &setup.token)
        .output()
        .unwrap();
    assert_eq!(output.stdout, b"running, unlocked\n");
}

#[test]
fn each_failure_says_what_to_do_next() {
    let home = Home::empty();
    home.run("secret list").fails("enigmagent init");
    home.run_with("init", "ENIGMAGENT_PASS", "").fails("--passphrase-file");
    home.run("init").ok();
    for command in ["status", "lock", "unlock"] {
        home.run(command).fails("enigmagent serve");
    }
    home.run("call ping").fails("ENIGMAGENT_API_TOKEN");
    home.run_with("call ping", "ENIGMAGENT_API_TOKEN", "eag_x").fails("enigmagent serve");
    home.write("token", "\n");
    home.run("call ping --token-file token").fails("token is empty");
    home.run("secret rm ABSENT").fails("secret list");

    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    home.manifest(format!("[listen]\ntcp = '{}'", taken.local_addr().unwrap()));
    home.run("serve").fails("change `tcp`");
}

#[test]
fn misuse_ends_with_status_2_and_does_not_repeat_a_misplaced_secret() {
    let home = Home::new();
    for (arguments, advice) in [
        (format!("secret set NAME {KEY}"), "never an argument"),
        (format!("secret set NAME={KEY}"), "a secret's name"),
        (format!("secret set NAME -----BEGIN-{KEY}"), "unexpected argument"),
        (format!("secret rm NAME {KEY}"), "unexpected argument"),
        (format!("secret set NAME --value={KEY}"), "--value"),
        ("run python agent.py".into(), "put `--` before"),
        ("secret set NAME --domain https://example.com/".into(), "the host alone"),
        ("agent add bot --allow Cargo.toml".into(), "quote it"),
        ("agent add bot --allow x --ttl 30".into(), "with its unit"),
    ] {
        let ran = home.run(&arguments);
        assert_eq!(ran.code, Some(2), "{ran:?}");
        assert_has(&ran.err, advice);
    }
}
