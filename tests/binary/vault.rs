//! The vault's file, its lock, and locking and unlocking the daemon.

use std::{fs, thread};

use serde_json::json;

use crate::connections::held_api;
use crate::support::{Api, Home, PASSPHRASE, PING, SERVICE, Setup, assert_has, eventually};

const FAILED: &str = "vault_authentication_failed";

#[test]
fn files_are_private_and_show_no_name_or_domain() {
    let (home, _) = Home::ready("");
    let modes = [
        "vault",
        "vault/vault.json",
        "vault/vault.json.bak",
        "audit",
        "audit/000000000000001.jsonl",
    ]
    .map(|name| home.mode(name));
    assert_eq!(modes, [0o700, 0o600, 0o600, 0o700, 0o600]);
    let text = home.read("vault/vault.json");
    assert!(!text.contains("\"KEY\"") && !text.contains("localhost") && !text.contains("\"bot\""));
    let file: serde_json::Value = serde_json::from_str(&text).unwrap();
    let work = &file["slots"][0]["argon2id"];
    assert_eq!(
        [&file["format"], &file["revision"], &work["t"], &work["m"], &work["p"]],
        [4, 3, 3, 65536, 1]
    );
}

#[test]
fn a_wrong_passphrase_or_a_changed_file_is_refused() {
    let (home, _) = Home::ready("");
    for command in ["secret list", "serve", "agent add x --allow y"] {
        home.run_with(command, "ENIGMAGENT_PASS", "wrong passphrase").fails(FAILED);
    }
    let original = home.read("vault/vault.json");
    for changed in [
        original.replace("\"revision\":3", "\"revision\":4"),
        original.replace("\"format\":4", "\"format\":3"),
        original.replace("\"m\":65536", "\"m\":4000000000"),
        original.replace("\"t\":3", "\"t\":4000000000"),
        original.replace("\"tokens\":[", "\"tokens\": ["),
        original.replace('\n', "\r\n"),
        String::new(),
    ] {
        assert_ne!(changed, original);
        home.write("vault/vault.json", &changed);
        home.pipe("secret set NEW", "value").fails(FAILED);
        assert_eq!(home.read("vault/vault.json"), changed);
    }
}

#[test]
fn a_passphrase_file_loses_one_line_end_and_never_a_space() {
    let home = Home::new();
    let open = |content: String| {
        home.write("pass", content);
        home.run_with("secret list --passphrase-file pass", "ENIGMAGENT_PASS", "the file wins")
    };
    for (before, after) in [("", ""), ("", "\n"), ("\u{feff}", "\r\n")] {
        open(format!("{before}{PASSPHRASE}{after}")).ok();
    }
    for after in [" \n", "\n\n"] {
        open(format!("{PASSPHRASE}{after}")).fails(FAILED);
    }
}

#[test]
fn init_never_replaces_a_vault_or_a_manifest() {
    let home = Home::empty();
    home.manifest("# mine");
    home.run_with("init", "ENIGMAGENT_PASS", "short").fails("at least 8");
    home.run("init").ok();
    let vault = home.read("vault/vault.json");
    home.run("init").fails("nothing was changed");
    assert_eq!(
        (home.read("vault/vault.json"), home.read("enigmagent.toml")),
        (vault, "# mine".into())
    );
}

#[test]
fn the_backup_is_the_previous_revision_unless_that_holds_something_retired() {
    let home = Home::new();
    home.pipe("secret set A", "a").ok();
    let previous = home.read("vault/vault.json");
    home.pipe("secret set B", "b").ok();
    assert_eq!(home.read("vault/vault.json.bak"), previous);
    home.run("secret rm A").ok();
    assert_eq!(home.read("vault/vault.json.bak"), home.read("vault/vault.json"));
}

#[test]
fn secrets_are_named_without_case_and_never_overwritten_by_a_rename() {
    let home = Home::new();
    home.pipe("secret set One --domain API.example.com", "1").ok();
    home.pipe("secret set two", "2").ok();
    home.pipe("secret set ONE", "3").ok();
    home.run("secret rename one TWO").fails("already");
    home.run("secret rename one Three").ok();
    assert_eq!(home.secret_names(), ["Three", "two"]);
    assert_eq!(home.json("secret list --json")[0]["domains"], json!(["api.example.com"]));
    home.pipe("secret set two", "\n").fails("empty");
    home.pipe("secret set two", "a".repeat(65_537)).fails("64 KiB");
    home.pipe("secret set two", b"\xff\xfea\0").fails("UTF-8");
}

#[test]
fn a_file_that_changed_under_the_daemon_is_not_overwritten() {
    let setup = Setup::new(Api::ok(), PING);
    let older = setup.home.read("vault/vault.json");
    setup.home.run("agent rm bot").ok();
    setup.home.write("vault/vault.json", &older);
    setup.home.pipe("secret set NEW", "value").fails("vault_conflict");
    assert_eq!(setup.home.read("vault/vault.json"), older);
    setup.call("ping", "").refused(401, "unauthorized");
}

#[test]
fn a_failed_write_changes_nothing_and_the_next_one_works() {
    let setup = Setup::new(Api::ok(), PING);
    let (obstacle, before) =
        (setup.home.path("vault/.vault.json.new"), setup.home.read("vault/vault.json"));
    fs::create_dir(&obstacle).unwrap();
    setup.home.pipe("secret set KEY", "replacement").fails("cannot write");
    setup.home.run("secret rm KEY").fails("cannot write");
    assert_eq!(setup.home.read("vault/vault.json.bak"), before);
    setup.call("ping", "").assert_ok();
    assert!(!setup.api.last().header("authorization").unwrap().contains("replacement"));
    assert_eq!(setup.home.read("vault/vault.json"), before);
    assert_eq!(setup.home.records("operator_failed").len(), 2);

    fs::remove_dir(obstacle).unwrap();
    setup.home.pipe("secret set KEY", "replacement").ok();
    setup.call("ping", "").assert_ok();
    assert_eq!(setup.api.last().header("authorization"), Some("Bearer replacement"));
}

#[test]
fn the_lock_dies_with_its_holder() {
    let mut setup = Setup::new(Api::ok(), PING);
    setup.home.run("serve").fails("running already");
    setup.daemon.kill();
    setup.home.pipe("secret set NEW", "value").ok();
    setup.home.serve().call(&setup.token, "ping", "").assert_ok();
}

#[test]
fn concurrent_writers_lose_no_update() {
    let home = Home::new();
    let write_all = |prefix: &str| {
        thread::scope(|scope| {
            for command in (0..20).map(|number| format!("secret set {prefix}{number}")) {
                let home = &home;
                scope.spawn(move || home.pipe(&command, "value").ok());
            }
        });
    };
    write_all("ALONE");
    let _daemon = home.serve();
    write_all("SERVED");
    assert_eq!(home.secret_names().len(), 40);
    home.run("audit verify").ok();
}

#[test]
fn with_no_passphrase_the_daemon_starts_locked_and_still_tells_tokens_apart() {
    let api = Api::ok();
    let (home, token) = Home::ready(&(SERVICE.replace("URL", &api.url()) + PING));
    let daemon = home.start(home.command("serve").env_remove("ENIGMAGENT_PASS"));
    let is_unlocked = || daemon.request("GET", "/status", &token, "").json["unlocked"] == true;
    for _ in 0..2 {
        assert!(!is_unlocked());
        daemon.call(&token, "ping", "").refused(423, "vault_locked");
        daemon.request("GET", "/list", &token, "").refused(423, "vault_locked");
        daemon.call("eag_wrong", "ping", "").refused(401, "unauthorized");
        home.run_with("unlock", "ENIGMAGENT_PASS", "wrong passphrase").fails(FAILED);
        assert_has(&home.run("status").ok(), "running, locked");
        home.run("unlock").ok();
        assert!(is_unlocked());
        daemon.call(&token, "ping", "").assert_ok();
        home.run("lock").ok();
    }
    assert_eq!(api.received().len(), 2);
}

#[test]
fn an_agent_can_be_revoked_without_unlocking() {
    let setup = Setup::new(Api::ok(), PING);
    setup.home.run("lock").ok();
    let other = setup.home.token("agent add other --allow *");
    setup.home.run("agent rm bot").ok();
    setup.call("ping", "").refused(401, "unauthorized");
    setup.daemon.call(&other, "ping", "").refused(423, "vault_locked");
}

#[test]
fn lock_ends_a_call_that_would_keep_a_key_in_use() {
    let (api, hold) = held_api();
    let setup = Setup::new(api, PING);
    let _held = hold.write();
    thread::scope(|scope| {
        scope.spawn(|| drop(setup.call("write", "").failed(423, "vault_locked").to_owned()));
        eventually("the call is in flight", || setup.api.received().len() == 1);
        setup.home.run("lock").ok();
    });
    setup.home.run("audit verify").ok();
}

#[test]
fn without_the_passphrase_the_cli_is_no_operator() {
    let setup = Setup::new(Api::ok(), PING);
    for command in ["lock", "agent add evil --allow *", "secret bind KEY --domain evil.test"] {
        setup.home.run_with(command, "ENIGMAGENT_PASS", "").fails("--passphrase-file");
    }
    setup.call("ping", "").assert_ok();
}

#[test]
#[cfg(target_os = "linux")]
fn the_daemon_dumps_no_core_and_locks_its_keys_in_memory() {
    let setup = Setup::new(Api::ok(), PING);
    let field = |file: &str, name: &str| {
        let text = fs::read_to_string(format!("/proc/{}/{file}", setup.daemon.pid())).unwrap();
        let line = text.lines().find_map(|line| line.strip_prefix(name)).unwrap();
        line.split_whitespace().take(2).collect::<Vec<_>>().join(" ")
    };
    assert_eq!(field("limits", "Max core file size"), "0 0");
    assert_ne!(field("status", "VmLck:"), "0 kB");
    // Only root can read this of a process that is not dumpable, and finds the passphrase gone.
    match fs::read(format!("/proc/{}/environ", setup.daemon.pid())) {
        Ok(environment) if nix::unistd::geteuid().is_root() => {
            assert!(!String::from_utf8_lossy(&environment).contains(PASSPHRASE));
        }
        read => assert_eq!(read.unwrap_err().kind(), std::io::ErrorKind::PermissionDenied),
    }
}

#[test]
fn a_daemon_whose_vault_is_damaged_can_still_be_locked() {
    let setup = Setup::new(Api::ok(), PING);
    setup.home.write("vault/vault.json", "damaged");
    setup.home.run("lock").ok();
    setup.call("ping", "").refused(423, "vault_locked");
}
