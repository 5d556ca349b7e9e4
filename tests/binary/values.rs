//! Values that enter by capture or deposit, and that leave by raw resolution or `secret reveal`.

use std::io::Write;
use std::net::TcpStream;
use std::os::unix::net::UnixStream;

use std::sync::Arc;
use std::thread;

use base64::prelude::{BASE64_STANDARD, Engine};
use parking_lot::{Mutex, RwLock};
use serde_json::{Value, json};

use crate::support::{
    Api, Daemon, Home, PING, Reply, Setup, assert_has, eventually, read_reply, respond,
};

const MINTED: &str = "minted-4f9a0c1d7e2b";

const CAPTURE: &str = r#"
[operations.mint]
service = "api"
request = "POST /{answer}"
params.answer = { type = "string" }
returns = "body"
capture = { field = "data.token", secret = "MINTED", domain = "127.0.0.1", ttl = "1h" }

[operations.use]
service = "api"
request = "GET /use"
headers = { X-Token = "{{MINTED}}" }

[operations.read_back]
service = "api"
request = "GET /good"
returns = "body"
"#;

fn minting_api() -> Api {
    Api::new(|request, out| {
        let good = json!({ "data": { "token": MINTED, "id": 7 }, "again": BASE64_STANDARD.encode(MINTED) }).to_string();
        match &*request.target {
            "/denied" => respond(out, 403, "", good),
            "/moved" => respond(out, 200, "", json!({ "token": MINTED }).to_string()),
            "/twice" => respond(
                out,
                200,
                "",
                format!(r#"{{"data":{{"token":"{MINTED}","token":"other"}}}}"#),
            ),
            "/form" => respond(out, 200, "", format!("token={MINTED}")),
            _ => respond(out, 201, "", good),
        }
    })
}

#[test]
fn a_captured_value_goes_into_the_vault_and_the_agent_gets_only_its_name() {
    let setup = Setup::new(minting_api(), CAPTURE);
    setup.home.run("check").ok();
    setup.call("use", "").refused(503, "secret_unavailable");
    let reply = setup.call("mint", r#"{"answer":"good"}"#);
    assert_eq!(reply.json["captured"], json!(["MINTED"]));
    assert_eq!(reply.data()["data"], json!({ "token": "*".repeat(MINTED.len()), "id": 7 }));
    assert_eq!(reply.data()["again"].as_str().unwrap().replace(['*', '='], ""), "");

    setup.call("use", "").assert_ok();
    assert_eq!(setup.api.last().header("x-token"), Some(MINTED));
    assert!(!setup.call("read_back", "").text.contains(MINTED));
    let record = setup.home.records("deposit").remove(0);
    assert_eq!(
        [&record["agent"], &record["secret"], &record["id"]],
        ["bot", "MINTED", reply.header("x-request-id").unwrap()]
    );
    assert!(
        record["expires"].is_string() && !setup.home.run("audit tail --json").ok().contains(MINTED)
    );
}

#[test]
fn an_answer_that_cannot_be_captured_from_stores_nothing_and_shows_no_value() {
    let setup = Setup::new(minting_api(), CAPTURE);
    let mint = |answer: &str| setup.call("mint", &json!({ "answer": answer }).to_string());
    for answer in ["moved", "twice", "form"] {
        assert!(!mint(answer).failed(502, "operation_failed").contains(MINTED));
    }
    let denied = mint("denied");
    assert!(
        denied.json["status"] == 403
            && denied.json.get("captured").is_none()
            && !denied.text.contains(MINTED)
    );

    std::fs::create_dir(setup.home.path("vault/.vault.json.new")).unwrap();
    mint("good").failed(503, "vault_unavailable");
    assert_eq!(setup.home.secret_names(), ["KEY"]);
}

#[test]
fn an_agent_deposits_only_under_its_prefix_and_cannot_read_back() {
    let setup = Setup::new(Api::ok(), &format!("{PING}headers = {{ X-Key = '{{{{CI_KEY}}}}' }}"));
    let [ci, rival] = ["ci", "rival"]
        .map(|name| setup.home.token(&format!("agent add {name} --deposit CI_=127.0.0.1")));
    let deposit = |token: &str, body: Value| {
        setup.daemon.request("POST", "/secrets", token, &body.to_string())
    };

    let stored = deposit(
        &ci,
        json!({ "name": "ci_key", "value": MINTED, "ttl": 3600, "metadata": { "job": "42" } }),
    );
    assert_eq!(
        (stored.status, &stored.json["name"], &stored.json["scope"]),
        (200, &json!("ci_key"), &json!("vault"))
    );
    setup.call("write", "").assert_ok();
    assert_eq!(setup.api.last().header("x-key"), Some(MINTED));
    let listed = setup.home.json("secret list --json").as_array().unwrap()[0].clone();
    assert_eq!(
        json!([listed["domains"], listed["depositor"], listed["metadata"]]),
        json!([["127.0.0.1"], "ci", { "job": "42" }])
    );

    setup.home.pipe("secret set CI_OPERATORS", "value").ok();
    for (token, name) in
        [(&ci, "KEY"), (&ci, "CI_OPERATORS"), (&rival, "CI_KEY"), (&setup.token, "CI_NEW")]
    {
        deposit(token, json!({ "name": name, "value": "x" })).refused(403, "operation_not_allowed");
    }
    for wrong in [
        json!({ "name": "CI_A", "value": MINTED, "domain": "evil.test" }),
        json!({ "name": "CI_A", "value": MINTED, "scope": MINTED }),
        json!({ "name": "CI_A", "value": MINTED, "ttl": -1 }),
        json!({ "name": "CI_A", "value": MINTED, "metadata": { "copy": MINTED } }),
        json!({ "name": "CI_A", "value": "" }),
        json!({ "name": "CI_ A", "value": "x" }),
    ] {
        assert!(!deposit(&ci, wrong).refused(400, "invalid_arguments").contains(MINTED));
    }
    setup
        .daemon
        .request("POST", "/secrets?dry_run=true", &ci, r#"{"name":"CI_A","value":"x"}"#)
        .refused(400, "invalid_arguments");
    for path in ["/secrets", "/secrets/CI_KEY"] {
        setup.daemon.request("GET", path, &ci, "").refused(404, "not_found");
    }

    let on_disk = setup.home.read("vault/vault.json");
    assert_eq!(
        deposit(&ci, json!({ "name": "CI_B", "value": "x", "scope": "memory" })).json["scope"],
        "memory"
    );
    assert_eq!(setup.home.read("vault/vault.json"), on_disk);
    setup.home.run("agent grant ci --remove-deposit CI_=127.0.0.1").ok();
    deposit(&ci, json!({ "name": "CI_B", "value": "y" })).refused(403, "operation_not_allowed");
}

#[test]
fn a_depositor_has_a_quota_and_no_hold_on_what_the_operator_takes_over() {
    let setup = Setup::new(Api::ok(), CAPTURE);
    let token = setup.home.token("agent add ci --deposit M=127.0.0.1");
    let deposit = |name: &str, value: &str| {
        setup.daemon.request(
            "POST",
            "/secrets",
            &token,
            &json!({ "name": name, "value": value, "scope": "memory" }).to_string(),
        )
    };
    deposit("MINTED", "x").refused(403, "operation_not_allowed");
    assert_eq!(["M_SET", "M_BOUND"].map(|name| deposit(name, "x").status), [200; 2]);
    setup.home.pipe("secret set M_SET", "the operator's").ok();
    setup.home.run("secret bind M_BOUND --domain example.com").ok();
    for name in ["M_SET", "M_BOUND"] {
        deposit(name, "y").refused(403, "operation_not_allowed");
    }
    let taken_over = &setup.home.json("secret list --json")[2];
    assert_eq!([&taken_over["in_memory"], &taken_over["has_previous"]], [false, false]);

    let large = "v".repeat(64 << 10);
    assert!((0..32).all(|number| deposit(&format!("M{number}"), &large).status == 200));
    deposit("M_MORE", "x").refused(429, "limit_exceeded");
}

/// Each POST mints another token, and a GET lists them all. The returned lock holds up `/slow`.
fn listing_api() -> (Api, Arc<RwLock<()>>) {
    let (hold, minted) = (Arc::<RwLock<()>>::default(), Mutex::new(Vec::new()));
    let waiting = hold.clone();
    let api = Api::new(move |request, out| {
        let _turn = (request.target == "/slow").then(|| waiting.read());
        let mut minted = minted.lock();
        if request.method == "GET" {
            return respond(out, 200, "", minted.join(" "));
        }
        let token = format!("account-4711:private-{}", minted.len());
        minted.push(token.clone());
        respond(out, 200, "", json!({ "data": { "token": token } }).to_string())
    });
    (api, hold)
}

#[test]
fn no_part_of_a_captured_value_comes_back_in_any_call_to_its_host() {
    let (api, hold) = listing_api();
    let other = "[services.other]\nurl = 'URL'\nallow_networks = ['127.0.0.1']\n\
                 [operations.list]\nservice = 'other'\nrequest = 'GET /slow'\nreturns = 'body'";
    let setup =
        Setup::new(api, &format!("query = {{ account = '{{{{ACCOUNT}}}}' }}{CAPTURE}{other}"));
    setup.home.pipe("secret set ACCOUNT --domain 127.0.0.1", "account-4711").ok();
    thread::scope(|scope| {
        let held = hold.write();
        let listing = scope.spawn(|| setup.call("list", ""));
        eventually("the listing is in flight", || setup.api.received().len() == 1);
        for _ in 0..3 {
            assert_eq!(
                setup.call("mint", r#"{"answer":"new"}"#).data()["data"]["token"],
                "*".repeat(22)
            );
        }
        drop(held);
        assert_eq!(*listing.join().unwrap().data(), vec!["*".repeat(22); 3].join(" "));
    });
}

#[test]
fn lock_keeps_what_a_call_that_it_waits_for_captures() {
    let (api, hold) = listing_api();
    let setup = Setup::new(api, CAPTURE);
    thread::scope(|scope| {
        let _held = hold.write();
        scope.spawn(|| setup.call("mint", r#"{"answer":"slow"}"#).assert_ok());
        eventually("the call is in flight", || setup.api.received().len() == 1);
        scope.spawn(|| setup.home.run("lock").ok());
        eventually("it is locking", || setup.call("use", "").status == 423);
    });
    setup.call("use", "").refused(423, "vault_locked");
    assert_eq!(setup.home.reveal("MINTED"), "account-4711:private-0");
}

fn resolve(home: &Home, token: &str, placeholder: &str, origin: &str) -> Reply {
    let mut stream = UnixStream::connect(home.path("resolve.sock")).unwrap();
    let body = json!({ "placeholder": placeholder, "origin": origin }).to_string();
    stream.write_all(Daemon::message("POST", "/resolve", token, &body).as_bytes()).unwrap();
    read_reply(stream)
}

fn resolving_home() -> (Home, String, String) {
    let (home, agent) = Home::ready("[resolve]\nenabled = true\ntcp = '127.0.0.1:0'");
    home.pipe("secret set DB --domain db.example.com", "db-value").ok();
    home.pipe("secret set DOC_notes --domain example.org", "two\nlines").ok();
    home.pipe("secret set LOOSE", "loose-value").ok();
    let backend = home.token("agent add backend --resolve DB DOC_notes LOOSE");
    (home, agent, backend)
}

#[test]
fn a_trusted_backend_gets_a_value_only_for_its_own_secrets_and_their_domains() {
    let (home, _, backend) = resolving_home();
    let _daemon = home.serve();
    let ask = |placeholder, origin| resolve(&home, &backend, placeholder, origin);
    for placeholder in ["DB", "{{db}}", "LOGIN:db.example.com"] {
        assert_eq!(
            ask(placeholder, "https://eu.DB.example.com:5432/x?y").json,
            json!({ "value": "db-value" })
        );
    }
    assert_eq!(ask("DOC:notes", "postgres://example.org:5432").json["value"], "two\nlines");
    for origin in [
        "https://evil.test",
        "https://db.example.com.evil.test",
        "https://evil.test#@db.example.com",
        "https://example.com",
    ] {
        assert!(!ask("DB", origin).refused(403, "domain_mismatch").contains("example"));
    }
    for origin in [
        "https://db.example.com@evil.test",
        "https://evil.test\\.db.example.com",
        "evil.test/x://db.example.com",
        "null",
    ] {
        ask("DB", origin).refused(400, "invalid_arguments");
    }
    ask("LOOSE", "https://example.org").refused(403, "no_domain_binding");
    for placeholder in ["KEY", "ABSENT", "LOGIN:localhost"] {
        ask(placeholder, "https://localhost").refused(404, "not_found");
    }

    let records = home.records("disclose");
    assert_eq!(records.len(), 4);
    let expected = json!([
        "backend",
        "DB",
        "eu.db.example.com",
        home.json("secret list --json")[0]["fingerprint"]
    ]);
    assert_eq!(
        json!(["agent", "secret", "origin", "fingerprint"].map(|key| &records[0][key])),
        expected
    );
    home.run("lock").ok();
    ask("DB", "https://db.example.com").refused(423, "vault_locked");
}

#[test]
fn raw_resolution_has_its_own_listener_and_its_own_kind_of_token_and_is_off_by_default() {
    let (home, agent, backend) = resolving_home();
    let mut daemon = home.serve();
    resolve(&home, &agent, "KEY", "https://localhost").refused(403, "raw_resolve_disabled");
    resolve(&home, "ers_wrong", "DB", "https://db.example.com").refused(401, "unauthorized");
    let body = r#"{"placeholder":"DB","origin":"https://db.example.com"}"#;
    daemon.request("POST", "/resolve", &backend, body).refused(403, "raw_resolve_disabled");
    home.run("agent grant backend *").fails("no other grant");
    assert_eq!(home.run("agent add both --allow x --resolve DB").code, Some(2));

    let log = daemon.log();
    let port = log
        .lines()
        .find(|line| line.contains("raw resolution is on"))
        .unwrap()
        .rsplit("//")
        .next()
        .unwrap();
    let over_tcp = |extra: &str| {
        let mut stream = TcpStream::connect(port).unwrap();
        stream
            .write_all(
                Daemon::message("POST", "/resolve", &backend, body)
                    .replacen("\r\n", extra, 1)
                    .as_bytes(),
            )
            .unwrap();
        read_reply(stream)
    };
    assert_eq!(over_tcp("\r\n").json["value"], "db-value");
    over_tcp("\r\nOrigin: https://db.example.com\r\n").refused(403, "browser_origin_not_allowed");

    home.manifest("");
    home.run("reload").ok();
    over_tcp("\r\n").refused(403, "raw_resolve_disabled");
    daemon.stop();
    let _daemon = home.serve();
    assert!(!home.path("resolve.sock").exists());
    home.manifest("[resolve]\nenabled = true\ntcp = '0.0.0.0:1'");
    home.run("check").fails("off loopback");
}

#[test]
fn reveal_needs_its_flag_and_is_audited_by_fingerprint() {
    let home = Home::new();
    home.pipe("secret set NOTE", " a value \n\n").ok();
    let refused = home.run("secret reveal NOTE");
    assert_eq!((refused.code, &*refused.out), (Some(2), ""));
    assert_has(&refused.err, "--allow-raw-output");
    assert_eq!(home.reveal("note"), " a value \n");
    assert_eq!(
        home.records("disclose")[0]["fingerprint"],
        home.json("secret list --json")[0]["fingerprint"]
    );
}

#[test]
#[cfg(target_os = "linux")]
fn with_no_room_for_the_record_no_value_is_given_out() {
    let (home, _, backend) = resolving_home();
    let daemon = home.serve();
    daemon.limit_file_size(Some(home.audit_file().metadata().unwrap().len()));
    resolve(&home, &backend, "DB", "https://db.example.com").refused(503, "audit_unavailable");
    home.run("secret reveal DB --allow-raw-output").fails("audit_unavailable");
}
