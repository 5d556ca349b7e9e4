//! OAuth 2: minting, caching and refreshing tokens, and logging in.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Child, Stdio};
use std::sync::Arc;
use std::thread;

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use nix::sys::signal::Signal;
use parking_lot::{Mutex, MutexGuard};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::support::{Api, Daemon, Home, KEY, Received, Reply, assert_has, eventually, respond};

const MANIFEST: &str = r#"
[services.NAME]
url = "API"
allow_networks = ["127.0.0.1/32"]
[services.NAME.auth]
type = "oauth2"
token_url = "ISSUER/token/"
client_id = "my app"
client_secret = "{{KEY}}"
scopes = ["read", "write"]
MORE
[operations.NAME]
service = "NAME"
request = "GET /echo"
passthrough = true
params.status = { type = "integer", optional = true }
[operations.NAME_hasty]
service = "NAME"
request = "GET /echo"
timeout = "50ms"
"#;
const FORM: &str = "Content-Type: application/x-www-form-urlencoded\r\n";
const REFRESH: &str = r#"refresh_token = "{{REFRESH}}""#;

/// A token endpoint whose refresh tokens work once.
#[derive(Default)]
struct Issuer {
    issued: usize,
    life: u64,
    /// Answers to give first, last one first. A string is a form.
    scripted: Vec<(u16, Value)>,
}

struct World {
    daemon: Daemon,
    home: Home,
    token: String,
    api: Api,
    issuer: Api,
    state: Arc<Mutex<Issuer>>,
}

fn form(text: &str) -> BTreeMap<String, String> {
    form_urlencoded::parse(text.as_bytes()).into_owned().collect()
}

impl Issuer {
    fn answer(&mut self, request: &Received) -> (u16, Value) {
        if let Some(scripted) = self.scripted.pop() {
            return scripted;
        }
        let current = format!("refresh-{}", self.issued);
        if form(&request.body).get("refresh_token").is_some_and(|sent| *sent != current) {
            return (400, json!({ "error": "invalid_grant" }));
        }
        self.issued += 1;
        let [access, refresh] = ["access", "refresh"].map(|kind| format!("{kind}-{}", self.issued));
        (200, json!({ "access_token": access, "refresh_token": refresh, "expires_in": self.life }))
    }
}

impl World {
    /// Two services, `one` and `two`, whose `auth` differs only in its scopes.
    fn new(life: u64, more: &str) -> Self {
        let state = Arc::new(Mutex::new(Issuer { life, ..Issuer::default() }));
        let shared = state.clone();
        let issuer = Api::new(move |request, out| {
            let (status, body) = shared.lock().answer(request);
            match body.as_str() {
                Some(form) => respond(out, status, FORM, form),
                None => respond(out, status, "Location: /elsewhere\r\n", body.to_string()),
            }
        });
        let api = Api::new(|request, out| {
            let status = request.target.split('=').nth(1).map_or(200, |s| s.parse().unwrap());
            let seen = request.header("authorization").unwrap();
            let body = json!({ "seen": seen, "first": "access-1", "refresh": "refresh-1" });
            respond(out, status, "", body.to_string())
        });
        let one = MANIFEST.replace("API", &api.url()).replace("MORE", more);
        let one = one.replace("ISSUER", &issuer.url().replace("127.0.0.1", "localhost"));
        let two = one.replace("NAME", "two").replace(", \"write\"", "");
        let (home, token) = Home::ready(&(one.replace("NAME", "one") + &two));
        home.pipe("secret set REFRESH --domain 127.0.0.1,localhost", "refresh-0").ok();
        Self { daemon: home.serve(), home, token, api, issuer, state }
    }

    fn call(&self, operation: &str) -> Reply {
        self.daemon.call(&self.token, operation, "")
    }

    /// Calls, and returns the token that the API got.
    #[track_caller]
    fn sent(&self) -> String {
        self.call("one").assert_ok();
        self.api.last().header("authorization").unwrap().replace("Bearer ", "")
    }

    /// The issuer answers nothing until this is dropped.
    fn stall(&self) -> MutexGuard<'_, Issuer> {
        self.state.lock()
    }

    fn await_requests(&self, count: usize) {
        eventually("the issuer is asked", || self.issuer.received().len() == count);
    }

    fn login(&self, flags: &str) -> (Child, impl Iterator<Item = String>) {
        let mut command = self.home.command(&format!("login one {flags}"));
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let lines = BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap);
        (child, lines)
    }
}

#[test]
fn a_minted_token_is_cached_and_scrubbed() {
    let world = World::new(3600, r#"token_params = { audience = "a b" }"#);
    assert_eq!(world.call("one").data()["seen"], "Bearer ********");
    let relayed = world.daemon.request("GET", "/proxy/one/echo", &world.token, "");
    assert_eq!(relayed.json["seen"], "Bearer ********");
    world.home.pipe("secret set OTHER", "unrelated").ok();
    world.home.run("reload").ok();
    assert_eq!((world.sent().as_str(), world.issuer.received().len()), ("access-1", 1));

    let asked = world.issuer.last();
    assert_eq!(asked.target, "/token/");
    assert_eq!(asked.body, "grant_type=client_credentials&scope=read+write&audience=a+b");
    let login = BASE64_STANDARD.decode(&asked.header("authorization").unwrap()[6..]).unwrap();
    let login = form(&String::from_utf8(login).unwrap().replace(':', "="));
    assert_eq!(login["my app"], KEY);

    world.home.run("lock").ok();
    world.home.run("unlock").ok();
    assert_eq!(world.sent(), "access-2");
}

#[test]
fn five_calls_as_a_token_expires_cause_one_refresh_which_is_stored_before_use() {
    let mut world = World::new(0, REFRESH);
    assert_eq!(world.sent(), "access-1");
    thread::scope(|scope| {
        let mut stalled = world.stall();
        stalled.life = 3600;
        (0..5).for_each(|_| drop(scope.spawn(|| assert_eq!(world.sent(), "access-2"))));
        eventually("all five wait", || world.home.records("call").len() == 6);
    });
    assert_eq!(world.issuer.received().len(), 2);
    let data = world.call("one").data().clone();
    assert_eq!([&data["first"], &data["refresh"]], ["********", "*********"]);

    world.daemon.kill();
    assert_eq!(world.home.reveal("REFRESH"), "refresh-2");
    let actions = world.home.records("operator");
    assert_eq!(actions.iter().filter(|record| record["action"] == "secret_renew").count(), 2);
    world.daemon = world.home.serve();
    assert_eq!(world.sent(), "access-3");
}

#[test]
fn a_renewed_refresh_token_survives_backup_restore_and_recovery() {
    let mut world = World::new(3600, REFRESH);
    world.sent();
    world.home.run("vault backup copy.json").ok();
    world.daemon.stop();
    world.home.write("vault/vault.json", "damaged");
    world.home.run("vault recover").ok();
    assert_eq!(world.home.reveal("REFRESH"), "refresh-1");

    let other = Home::empty();
    other.write("copy.json", world.home.read("copy.json"));
    other.run("vault restore copy.json --keep-tokens").ok();
    other.manifest(world.home.read("enigmagent.toml"));
    world.daemon = other.serve();
    assert_eq!(world.sent(), "access-2");
}

#[test]
fn a_token_is_not_used_until_its_refresh_token_is_stored_which_is_never_lost() {
    let world = World::new(3600, REFRESH);
    let vault = world.home.read("vault/vault.json");
    world.home.write("vault/vault.json", "in the way");
    for _ in 0..2 {
        world.call("one").refused(503, "vault_unavailable");
    }
    assert_eq!((world.issuer.received().len(), world.api.received().len()), (1, 0));
    world.home.write("vault/vault.json", vault);
    eventually("it is stored", || world.home.reveal("REFRESH") == "refresh-1");
    assert_eq!(world.sent(), "access-2");
}

#[test]
fn a_refresh_outlives_the_call_that_gave_up_on_it_and_holds_up_a_stop() {
    let mut world = World::new(3600, REFRESH);
    let stalled = world.stall();
    world.call("one_hasty").refused(504, "operation_timeout");
    world.await_requests(1);
    world.daemon.signal(Signal::SIGTERM);
    eventually("it is stopping", || world.daemon.log().contains("stopping once"));
    world.home.run("status").ok();
    drop(stalled);
    assert!(world.daemon.wait().success());
    assert_eq!(world.home.reveal("REFRESH"), "refresh-1");
}

#[test]
fn a_lock_ends_the_calls_that_wait_for_a_refresh_but_not_the_refresh() {
    let world = World::new(3600, REFRESH);
    thread::scope(|scope| {
        let _stalled = world.stall();
        let call = scope.spawn(|| world.call("one"));
        world.await_requests(1);
        scope.spawn(|| world.home.run("lock").ok());
        call.join().unwrap().refused(423, "vault_locked");
    });
    assert_eq!(world.home.reveal("REFRESH"), "refresh-1");
    assert!(world.api.received().is_empty());
}

#[test]
fn a_refresh_that_is_answered_too_late_for_its_call_is_still_stored() {
    let world = World::new(3600, REFRESH);
    let stalled = world.stall();
    assert_has(world.call("one").refused(503, "secret_unavailable"), "within 20s");
    drop(stalled);
    assert_eq!(world.sent(), "access-1");
    assert_eq!(world.home.reveal("REFRESH"), "refresh-1");
}

#[test]
fn the_mirrors_last_delivery_spends_no_refresh_token() {
    let mut world = World::new(0, REFRESH);
    let mirror = "[audit.mirror]\nservice = 'one'\nrequest = 'POST /logs'";
    world.home.manifest(world.home.read("enigmagent.toml") + mirror);
    world.home.run("reload").ok();
    eventually("it mirrors", || !world.api.received().is_empty());
    world.daemon.stop();
    assert_eq!(world.home.reveal("REFRESH"), format!("refresh-{}", world.state.lock().issued));
}

#[test]
fn services_that_share_a_refresh_token_take_turns() {
    let world = World::new(3600, REFRESH);
    thread::scope(|scope| {
        let (_stalled, world) = (world.stall(), &world);
        for name in ["one", "two"] {
            scope.spawn(move || world.call(name).assert_ok());
        }
        eventually("both wait", || world.home.records("call").len() == 2);
    });
    assert_eq!(world.home.reveal("REFRESH"), "refresh-2");
}

#[test]
fn a_successor_does_not_overwrite_what_the_operator_stored_meanwhile() {
    let world = World::new(3600, REFRESH);
    thread::scope(|scope| {
        let _stalled = world.stall();
        scope.spawn(|| world.sent());
        world.await_requests(1);
        world.home.pipe("secret set REFRESH", "the operator's").ok();
    });
    assert_eq!(world.home.reveal("REFRESH"), "the operator's");
    assert_has(world.call("one").refused(503, "secret_unavailable"), "invalid_grant");
    world.home.run("secret rollback REFRESH").ok();
    assert_eq!(world.home.reveal("REFRESH"), "refresh-1");
}

#[test]
fn a_failing_token_endpoint_is_a_clear_refusal_and_the_expired_token_is_not_sent() {
    let world = World::new(0, "");
    world.sent();
    for (status, body, saying) in [
        (
            400,
            json!({ "error": "invalid_client", "error_description": KEY }),
            "400 (invalid_client)",
        ),
        (400, json!({ "error": KEY }), "answered 400; the operator"),
        (200, json!({ "error": "invalid_scope" }), "200 (invalid_scope)"),
        (503, json!(KEY), "answered 503; try again"),
        (200, json!({ "access_token": "a\r\nb: c" }), "no usable token"),
        (200, json!([]), "no usable token"),
    ] {
        world.state.lock().scripted.push((status, body));
        assert_has(world.call("one").refused(503, "secret_unavailable"), saying);
    }
    world.state.lock().scripted.push((307, json!({})));
    assert_has(world.call("one").refused(502, "redirect_not_allowed"), "the token endpoint");
    assert_eq!((world.api.received().len(), world.issuer.received().len()), (1, 8));
    assert_eq!(world.sent(), "access-2");
}

#[test]
fn a_client_secret_that_is_rotated_while_a_token_is_cached_is_used_by_the_next_call() {
    let world = World::new(3600, r#"client_auth = "body""#);
    assert_eq!(world.sent(), "access-1");
    world.home.pipe("secret set KEY", "the new secret").ok();
    assert_eq!(world.sent(), "access-2");
    let asked = world.issuer.last();
    assert_eq!(asked.header("authorization"), None);
    assert_has(&asked.body, "client_id=my+app&client_secret=the+new+secret");
    world.home.run("secret rm KEY").ok();
    world.call("one").refused(503, "secret_unavailable");
}

#[test]
fn a_token_that_the_api_turns_down_is_dropped() {
    let world = World::new(3600, "");
    assert_eq!(world.daemon.call(&world.token, "one", r#"{"status":401}"#).json["status"], 401);
    assert_eq!(world.sent(), "access-2");
}

#[test]
fn a_secret_must_be_bound_to_the_token_endpoint_and_to_the_host_that_gets_the_token() {
    let world = World::new(3600, "");
    for only in ["localhost", "127.0.0.1"] {
        world.home.run(&format!("secret bind KEY --domain {only}")).ok();
        world.call("one").refused(503, "domain_mismatch");
        world.home.run("check").fails("secret bind KEY --domain 127.0.0.1,localhost");
    }
    assert!(world.issuer.received().is_empty());
}

#[test]
fn a_token_endpoint_is_held_to_the_services_networks() {
    let mut world = World::new(3600, "");
    let manifest = world.home.read("enigmagent.toml");
    world.home.manifest(manifest.replace("allow_networks = [\"127.0.0.1/32\"]", ""));
    world.home.run("check").fails("calls to localhost would be refused");
    world.daemon.stop();
    world.daemon = world.home.serve();
    assert_has(
        world.call("one").refused(502, "destination_not_allowed"),
        "token endpoint's address",
    );
    assert!(world.issuer.received().is_empty());
}

#[test]
fn a_login_in_a_browser_takes_only_the_code_for_its_own_link() {
    let world = World::new(3600, &format!("{REFRESH}\nauthorize_url = \"ISSUER/authorize\""));
    world.home.run("secret rm REFRESH").ok();
    world.home.run("check").fails("enigmagent login");
    for (outcome, succeeds) in [("error=access_denied", false), ("code=the+code", true)] {
        let (child, mut lines) = world.login("");
        let link = form(lines.next().unwrap().split_once('?').unwrap().1);
        let address = link["redirect_uri"].split('/').nth(2).unwrap();
        let visit = |query: String| {
            let (mut stream, mut page) = (TcpStream::connect(address).unwrap(), String::new());
            write!(stream, "GET /callback?{query} HTTP/1.1\r\nHost: x\r\n\r\n").unwrap();
            stream.read_to_string(&mut page).map(|_| page).unwrap()
        };
        let _silent = TcpStream::connect(address).unwrap();
        assert_has(&visit("code=planted&state=guessed".into()), "404");
        assert_has(&visit(format!("{outcome}&state={}", link["state"])), "200");
        assert_eq!(child.wait_with_output().unwrap().status.success(), succeeds);
        assert_eq!(world.issuer.received().len(), usize::from(succeeds));
        if succeeds {
            let sent = form(&world.issuer.last().body);
            let challenge = BASE64_URL_SAFE_NO_PAD.encode(Sha256::digest(&sent["code_verifier"]));
            assert_eq!((&*sent["code"], &challenge), ("the code", &link["code_challenge"]));
        }
    }
    assert_eq!(world.sent(), "access-2");
}

#[test]
fn a_login_by_device_code_polls_until_it_is_decided() {
    let world = World::new(3600, &format!("{REFRESH}\ndevice_url = \"ISSUER/device\""));
    let code = json!({
        "device_code": "dc", "user_code": "AB\u{1b}CD", "verification_uri": "https://a.test", "interval": 0,
    });
    for (status, error, stored) in [
        (400, "access_denied", "refresh-0"),
        (400, "authorization_pending", "refresh-1"),
        (503, "busy", "refresh-2"),
    ] {
        world.state.lock().scripted =
            vec![(status, json!({ "error": error })), (200, code.clone())];
        let (child, lines) = world.login("--device");
        assert_eq!(Vec::from_iter(lines), ["https://a.test", "AB\\u001bCD"]);
        assert_eq!(child.wait_with_output().unwrap().status.success(), stored != "refresh-0");
        assert_eq!(world.home.reveal("REFRESH"), stored);
    }
    assert_eq!(world.issuer.received()[0].target, "/device");
    assert_eq!(form(&world.issuer.last().body)["device_code"], "dc");
}

#[test]
fn an_imported_oauth_scheme_mints_only_where_the_operator_says() {
    let world = World::new(3600, "");
    let description = json!({
        "openapi": "3.0.3",
        "paths": { "/a": { "get": { "operationId": "a", "security": [{ "o": ["r", "{{KEY}}"] }] } } },
        "components": { "securitySchemes": { "o": {
            "type": "oauth2", "flows": { "clientCredentials": { "tokenUrl": "https://other.invalid" } },
        } } },
    });
    world.home.write("shop.json", description.to_string());
    let (api, issuer) = (world.api.url(), world.issuer.url());
    let flags =
        format!("--url {api} --token-url {issuer} --allow-network 127.0.0.1 --widen-grants");
    world.home.pipe(&format!("connect --openapi shop.json --all {flags}"), "id\nsecret\n").ok();
    world.call("shop_read_a").assert_ok();
    assert_eq!(world.issuer.last().body, "grant_type=client_credentials&scope=r");
    assert_eq!(world.api.last().header("authorization"), Some("Bearer access-1"));
}

#[test]
fn a_refresh_is_tried_without_its_scope_only_if_the_request_itself_was_refused() {
    let world = World::new(0, REFRESH);
    world.state.lock().scripted = vec![(400, json!({ "error": "invalid_scope" }))];
    assert_has(world.call("two").refused(503, "secret_unavailable"), "invalid_scope");
    world.state.lock().scripted = vec![(400, json!({ "error": "invalid_request" }))];
    assert_eq!(world.sent(), "access-1");
    let scopes =
        Vec::from_iter(world.issuer.received().iter().map(|it| form(&it.body).remove("scope")));
    assert_eq!(scopes, [Some("read".into()), Some("read write".into()), None]);
}

#[test]
fn a_login_can_name_localhost_and_take_a_form_with_only_a_lasting_token() {
    let world = World::new(3600, &format!("{REFRESH}\nauthorize_url = \"ISSUER/authorize\""));
    for (answer, succeeds) in
        [("access_token=brief-one&expires_in=60", false), ("access_token=lasting-one", true)]
    {
        world.state.lock().scripted = vec![(200, json!(answer))];
        let (child, mut lines) = world.login("--localhost");
        let link = form(lines.next().unwrap().split_once('?').unwrap().1);
        let port = link["redirect_uri"]
            .strip_prefix("http://localhost:")
            .unwrap()
            .replace("/callback", "");
        let mut stream = TcpStream::connect(format!("127.0.0.1:{port}")).unwrap();
        write!(stream, "GET /callback?code=a&state={} HTTP/1.1\r\nHost: x\r\n\r\n", link["state"])
            .unwrap();
        assert_eq!(child.wait_with_output().unwrap().status.success(), succeeds);
    }
    assert_eq!((&*world.sent(), world.issuer.received().len()), ("lasting-one", 2));
    let echoed = world.daemon.proxy(&world.token, "GET /one/echo", "", "").whole();
    assert_eq!(echoed.json["seen"], "Bearer ***********");
}
