//! `connect PRESET`. Only the Gitea preset is probed, since it can be pointed at loopback.

use std::net::TcpListener;
use std::sync::Arc;

use serde_json::json;

use crate::support::{Api, Home, KEY, Pki, Received, assert_has, respond};

const FILE: &str = "conf.d/gitea.toml";

fn gitea(api: &Api) -> String {
    format!("connect gitea --url {} --repository acme/widgets --allow-network 127.0.0.1", api.url())
}

#[track_caller]
fn connect(home: &Home, arguments: &str, input: &str) -> String {
    let ran = home.pipe(arguments, input);
    assert_eq!(ran.code, Some(0), "{ran:?}");
    ran.err
}

#[track_caller]
fn assert_untouched(home: &Home) {
    assert_eq!(home.path("conf.d").read_dir().unwrap().count(), 0);
    assert!(home.secret_names().is_empty());
}

#[test]
fn the_presets_are_listed_and_each_has_help_with_its_flags() {
    let home = Home::empty();
    let table = home.run("connect").ok();
    let presets = home.json("connect --json");
    // Cargo notices an edit to a preset, but not a new file.
    let files = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/config/presets")).unwrap();
    assert_eq!(presets.as_array().unwrap().len(), files.count(), "touch src/lib.rs");
    for preset in presets.as_array().unwrap() {
        let name = preset["name"].as_str().unwrap();
        assert_has(&table, name);
        let help = home.run(&format!("connect {name} --help")).ok();
        assert_has(&help, "--no-probe");
        for ask in preset["asks"].as_array().unwrap() {
            assert_has(&help, &format!("--{} ", ask["name"].as_str().unwrap()));
        }
    }
    assert_has(&home.run("connect githib").err, "github");
    assert_eq!(home.run("connect --tag issues").code, Some(2));
    assert_eq!(home.run("connect --openapi a.json github").code, Some(2));
}

#[test]
fn a_running_daemon_is_reloaded_and_probed_and_the_printed_command_grants_the_reads() {
    let api = Api::new(|_, out| respond(out, 200, "", json!({ "full_name": KEY }).to_string()));
    let home = Home::new();
    let daemon = home.serve();
    let said = connect(&home, &gitea(&api), &format!("\u{feff}{KEY}\r\n"));
    assert_has(&said, r#"the API answered 200: {"full_name":"****"#);
    assert_eq!(api.last().target, "/api/v1/repos/acme/widgets");
    assert_eq!(api.last().header("authorization"), Some(&*format!("token {KEY}")));
    assert_eq!(home.json("agent list --json"), json!([]));
    assert_has(&home.run("audit tail").ok(), "gitea_read_repository");
    assert_eq!(home.mode(FILE), 0o644);
    home.run("check").ok();

    let next = &said[said.find("agent add").unwrap()..];
    let token = home.token(&next.replace('\'', ""));
    assert_eq!(daemon.call(&token, "gitea_read_issues", "").status, 200);
    assert_eq!(daemon.call(&token, "gitea_write_issue", r#"{"title":"a"}"#).status, 403);
}

#[test]
fn with_no_daemon_the_probe_still_runs_and_takes_no_port() {
    let (api, home) = (Api::ok(), Home::new());
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    home.manifest(format!("listen.tcp = '{}'", taken.local_addr().unwrap()));
    std::fs::remove_dir(home.path("conf.d")).unwrap();
    let said = connect(&home, &gitea(&api), KEY);
    assert_has(&said, "the API answered 200");
    assert!(said.ends_with(" serve\n"), "{said}");
    assert_eq!((api.received().len(), home.mode("conf.d")), (1, 0o755));
    assert_eq!(home.json("agent list --json"), json!([]));
    home.run("audit verify").ok();
}

#[test]
fn a_locked_daemon_gets_the_file_and_stays_locked() {
    let (api, home) = (Api::ok(), Home::new());
    let _daemon = home.serve();
    home.run("lock").ok();
    assert_has(&connect(&home, &gitea(&api), KEY), "because the daemon is locked");
    let status = home.json("status --json");
    assert!(status["unlocked"] == false && status["operations"] != 0);
    assert!(api.received().is_empty());
}

#[test]
fn a_failed_probe_fails_the_command_and_leaves_no_agent() {
    let api = Api::new(|_, out| respond(out, 401, "", r#"{"message":"bad token"}"#));
    let home = Home::new();
    assert_has(&home.pipe(&gitea(&api), KEY).fails("answered 401"), "bad token");
    assert_eq!(home.json("agent list --json"), json!([]));
    home.run("check").ok();
}

#[test]
fn a_failed_probe_names_the_flag_that_mends_it_and_can_be_run_again_with_that() {
    let (pki, home) = (Pki::for_names(&["localhost"]), Home::new());
    let answer = |request: &Received, out: &mut dyn std::io::Write| {
        respond(
            out,
            if request.header("authorization") == Some("token typo") { 401 } else { 200 },
            "",
            "{}",
        )
    };
    let api = Api::on(
        TcpListener::bind("127.0.0.1:0").unwrap(),
        Some(pki.server("http/1.1")),
        Arc::new(answer),
    );
    let _daemon = home.serve();
    let url = format!("https://localhost:{}", api.address.port());
    let mut command = format!("connect gitea --url {url} --repository acme/widgets");
    let ca_file = format!("--ca-file {}", home.write("ca.pem", &pki.ca).display());
    for flag in ["--allow-network 127.0.0.1", &ca_file, "--replace-secret"] {
        home.pipe(&command, "typo").fails(flag.split(' ').next().unwrap());
        command = format!("{command} {flag}");
    }
    assert_has(&connect(&home, &command, KEY), "answered 200");
    assert_eq!(home.path("conf.d").read_dir().unwrap().count(), 2);
    home.pipe(&command.replace("widgets", "gadgets"), KEY).fails("exists already");
}

#[test]
fn a_file_that_was_edited_after_a_failed_probe_is_not_replaced() {
    let (api, home) = (Api::new(|_, out| respond(out, 404, "", "{}")), Home::new());
    home.pipe(&gitea(&api), KEY).fails("answered 404");
    let edited = home.read(FILE) + "# mine\n";
    home.write(FILE, &edited);
    home.pipe(&gitea(&api).replace("widgets", "gadgets"), KEY).fails("exists already");
    assert_eq!(home.read(FILE), edited);
}

#[test]
fn a_login_page_does_not_pass_for_the_api() {
    let api = Api::new(|_, out| respond(out, 200, "Content-Type: text/html\r\n", "<p>Sign in"));
    Home::new().pipe(&gitea(&api), KEY).fails("answered 200: null");
}

#[test]
fn a_secret_is_bound_to_each_host_that_it_is_sent_to() {
    let home = Home::new();
    let said = connect(&home, "connect github --repository acme/widgets --no-probe", KEY);
    assert_has(&said, "--allow 'github_read_*'");
    let domains = &home.json("secret list --json")[0]["domains"];
    assert_eq!(domains, &json!(["api.github.com", "github.com"]));
}

#[test]
fn an_existing_secret_is_kept_and_never_rebound_unasked() {
    let (api, home) = (Api::ok(), Home::new());
    home.pipe("secret set GITEA_TOKEN --domain git.example.com", "old").ok();
    home.pipe(&gitea(&api), "new").fails("bind GITEA_TOKEN --domain git.example.com,127.0.0.1");
    assert!(api.received().is_empty() && !home.path(FILE).exists());

    home.run("secret bind GITEA_TOKEN --domain git.example.com,127.0.0.1").ok();
    assert_has(&connect(&home, &gitea(&api), "new"), "Using the GITEA_TOKEN");
    assert_eq!(api.last().header("authorization"), Some("token old"));

    std::fs::remove_file(home.path(FILE)).unwrap();
    let said = connect(&home, &(gitea(&api) + " --replace-secret"), "new");
    assert_has(&said, "no longer bound to git.example.com");
    assert_eq!(api.last().header("authorization"), Some("token new"));
}

#[test]
fn a_glob_that_would_cover_the_new_operations_must_be_meant() {
    let (api, home) = (Api::ok(), Home::new());
    home.run("agent add wide --allow *_write_*").ok();
    home.run("agent add narrow --allow slack_*").ok();
    assert!(!home.pipe(&gitea(&api), KEY).fails("wide (").contains("narrow ("));
    assert_untouched(&home);
    connect(&home, &(gitea(&api) + " --widen-grants"), KEY);
}

#[test]
fn a_refusal_changes_nothing() {
    let (api, home) = (Api::ok(), Home::new());
    let command = gitea(&api);
    home.pipe(&command, "").fails("GITEA_TOKEN is empty");
    home.pipe(&command, "one\ntwo\n").fails("has 2 lines");
    home.pipe(&command, "a\tb").fails("control character");
    home.pipe(&command.replace("--allow-network 127.0.0.1", ""), KEY).fails("--allow-network");
    for wrong in ["--repository=../x", "--repository={{KEY}}/x", "--repository=a/b\"", "", KEY] {
        let ran = home.pipe(&command.replace("--repository acme/widgets", wrong), KEY);
        assert_eq!(ran.code, Some(2), "{ran:?}");
    }
    assert_has(&home.run(&(command.clone() + " --print")).ok(), "[services.gitea]");
    home.manifest("services.gitea.url = 'https://example.com'");
    home.pipe(&command, KEY).fails("has [services.gitea] already");
    home.manifest("nonsense");
    home.pipe(&command, KEY).fails("correct the manifest first");
    assert_untouched(&home);

    home.write(FILE, "# mine");
    home.pipe(&command, KEY).fails("exists already");
    assert_eq!(home.read(FILE), "# mine");
    assert!(api.received().is_empty());
}

#[test]
fn a_secret_that_an_agent_deposited_is_not_used() {
    let (api, home) = (Api::ok(), Home::new());
    let (token, daemon) = (home.token("agent add bot --deposit GITEA_=127.0.0.1"), home.serve());
    let deposit = r#"{"name":"GITEA_TOKEN","value":"the agent's own"}"#;
    assert!(daemon.request("POST", "/secrets", &token, deposit).status < 300);
    home.pipe(&gitea(&api), KEY).fails("deposited by the agent bot");
    assert!(api.received().is_empty());
}

#[test]
fn a_failed_reload_takes_the_file_and_the_secret_back() {
    let (api, home) = (Api::ok(), Home::new());
    let _daemon = home.serve();
    home.manifest("listen.tcp = '127.0.0.1:0'");
    home.pipe(&gitea(&api), KEY).fails("needs a restart");
    assert_untouched(&home);

    home.pipe("secret set GITEA_TOKEN --domain git.example.com", "old").ok();
    home.pipe(&(gitea(&api) + " --replace-secret"), KEY).fails("needs a restart");
    assert_eq!(home.reveal("GITEA_TOKEN"), "old");
    assert_eq!(home.json("secret list --json")[0]["domains"], json!(["git.example.com"]));
}

#[test]
fn the_same_command_again_finishes_what_the_first_left_undone() {
    let (api, home) = (Api::ok(), Home::new());
    home.pipe("secret set GITEA_TOKEN --domain 127.0.0.1", "old").ok();
    let command = gitea(&api) + " --replace-secret";
    connect(&home, &command, KEY);
    std::fs::rename(home.path(FILE), home.path("conf.d/.gitea.toml.staged-killed")).unwrap();
    home.run("agent add connect-0badf00d --allow gitea_read_repository --ttl 120s").ok();
    home.run("agent add connect-mine --allow ping --ttl 120s").ok();
    for flags in [" --widen-grants", ""] {
        connect(&home, &(command.clone() + flags), KEY);
    }
    assert_eq!(home.path("conf.d").read_dir().unwrap().count(), 1);
    assert_eq!(home.json("agent list --json").as_array().unwrap().len(), 1);
    home.run("secret rollback GITEA_TOKEN").ok();
    assert_eq!(home.reveal("GITEA_TOKEN"), "old");
}

#[test]
fn a_ca_file_is_copied_to_where_a_confined_daemon_can_read_it_and_without_its_key() {
    let (pki, home, elsewhere) = (Pki::for_names(&["127.0.0.1"]), Home::new(), Home::empty());
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let api = Api::on(
        listener,
        Some(pki.server("http/1.1")),
        Arc::new(|_, out| respond(out, 200, "", "{}")),
    );
    let bundle = elsewhere.write("bundle.pem", format!("{}{}", pki.key, pki.ca));
    let _daemon = home.serve();
    let command = format!("{} --ca-file {}", gitea(&api), bundle.display());
    assert_has(&connect(&home, &command, KEY), "answered 200");
    assert_eq!(home.read("conf.d/gitea.ca.pem"), pki.ca);
}
