//! Running the daemon for good: machine keys, pinned agents, metrics, logs, retention and `doctor`.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use serde_json::Value;

use crate::support::{Api, Daemon, Home, PING, SERVICE, Setup, assert_has, eventually, read_reply};

#[test]
fn a_key_file_unlocks_with_no_passphrase_until_its_slot_is_removed() {
    let home = Home::empty();
    assert_has(&home.run("init --key-file machine.key").err, "lies unencrypted");
    home.manifest("");
    assert_eq!(home.mode("machine.key"), 0o600);
    let with_key = |arguments: &str| {
        home.run_with(&format!("{arguments} --key-file machine.key"), "ENIGMAGENT_PASS", "")
    };
    let token = with_key("agent add bot --allow *").ok();

    home.write("machine.key", format!("\u{feff}{}\r\n", home.read("machine.key").trim()));
    let daemon = home.start(
        home.command("serve")
            .env_remove("ENIGMAGENT_PASS")
            .env("ENIGMAGENT_KEY_FILE", "machine.key"),
    );
    assert_eq!(daemon.request("GET", "/status", token.trim(), "").json["unlocked"], true);

    home.write("other.key", "x".repeat(40));
    home.run_with("secret list --key-file other.key", "ENIGMAGENT_PASS", "")
        .fails("not this vault's");
    home.write("other.key", "short");
    home.run("vault machine-key add --key-file other.key").fails("32 or more");
    home.run("vault machine-key add").fails("--key-file");
    with_key("vault machine-key remove").ok();
    with_key("secret list").fails("no slot");
    assert!(!home.read("vault/vault.json.bak").contains("machine"));
    home.run("vault machine-key add --key-file machine.key").ok();
    with_key("secret list").ok();
}

#[test]
fn a_pinned_token_is_useless_from_another_uid_or_over_tcp() {
    let setup =
        Setup::with_manifest(Api::ok(), &format!("[listen]\ntcp = '127.0.0.1:0'{SERVICE}{PING}"));
    let uid = nix::unistd::geteuid().as_raw();
    let pinned_to = |name, uid| {
        setup.home.run(&format!("agent add {name} --allow * --user {uid}")).ok();
        setup.home.token(&format!("agent rotate {name}"))
    };
    let (ours, theirs) = (pinned_to("ours", uid), pinned_to("theirs", uid + 1));
    setup.daemon.call(&ours, "ping", "").assert_ok();
    for _locked in [false, true] {
        assert_eq!(
            setup.daemon.call(&theirs, "ping", "").text,
            setup.daemon.call("eag_wrong", "ping", "").text
        );
        let mut stream = TcpStream::connect(setup.daemon.tcp()).unwrap();
        stream.write_all(Daemon::message("GET", "/status", &ours, "").as_bytes()).unwrap();
        read_reply(stream).refused(401, "unauthorized");
        setup.home.run("lock").ok();
    }
    assert_eq!(setup.home.run("agent add x --allow y --user no-such-user").code, Some(2));
}

#[test]
fn metrics_take_a_grant_of_their_own_and_count_calls_and_refusals() {
    let setup = Setup::new(Api::ok(), PING);
    let token = setup.home.token("agent add prometheus --metrics");
    let scrape = || {
        let (mut stream, mut text) = (setup.daemon.connect(), String::new());
        write!(stream, "GET /metrics HTTP/1.0\r\nAuthorization: Bearer {token}\r\n\r\n").unwrap();
        stream.read_to_string(&mut text).unwrap();
        text
    };
    (0..2).for_each(|_| setup.call("ping", "").assert_ok());
    setup.daemon.request("GET", "/metrics", "", "").refused(401, "unauthorized");
    setup.daemon.request("GET", "/metrics", &setup.token, "").refused(403, "operation_not_allowed");
    setup.daemon.call(&token, "ping", "").refused(403, "operation_not_allowed");
    let text = scrape();
    for line in [
        "enigmagent_calls_total{operation=\"ping\",status=\"2xx\"} 2\n",
        "enigmagent_refusals_total{code=\"unauthorized\"} 1\n",
        "enigmagent_refusals_total{code=\"operation_not_allowed\"} 2\n",
        "enigmagent_call_duration_seconds_count 2\n",
        "enigmagent_calls_in_flight 0\n",
        "enigmagent_unlocked 1\n",
    ] {
        assert_has(&text, line);
    }
    assert!(text.ends_with("# EOF\n"));
    setup.home.run("lock").ok();
    assert_has(&scrape(), "enigmagent_unlocked 0\n");
}

#[test]
fn the_log_can_be_json_or_suit_journald() {
    let home = Home::new();
    let log = |format| {
        home.start(&mut home.command(&format!("serve --locked --log-format {format}"))).log()
    };
    let lines: Vec<Value> =
        log("json").lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(
        lines.iter().any(|line| line["level"] == "WARN"
            && line["message"].as_str().unwrap().starts_with("locked"))
    );
    let journal = log("journal");
    assert!(journal.contains("<4>locked") && journal.contains("\n<6>serving"), "{journal}");
}

fn audit_files(home: &Home) -> Vec<PathBuf> {
    let mut files: Vec<_> =
        home.path("audit").read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    files.sort();
    files
}

fn with_audit(settings: &str) -> Setup {
    let setup = Setup::with_manifest(
        Api::ok(),
        &format!("[audit]\nfile_size = '4KiB'\n{settings}{SERVICE}{PING}"),
    );
    (0..60).for_each(|_| setup.call("ping", "").assert_ok());
    setup
}

#[test]
fn the_chain_runs_on_through_rotated_files_and_a_missing_one_is_found() {
    let mut setup = with_audit("");
    setup.daemon.stop();
    let files = audit_files(&setup.home);
    assert!(files.len() >= 5);
    assert_eq!(setup.home.run("audit verify").ok(), "ok: 125 records\n");
    assert_eq!(setup.home.run("audit tail -n 50").ok().lines().count(), 50);

    for file in [&files[2], &files[0]] {
        fs::remove_file(file).unwrap();
        let first: u64 = file.file_stem().unwrap().to_str().unwrap().parse().unwrap();
        setup.home.run("audit verify").fails(&format!("record {first} was removed"));
    }
}

#[test]
fn retention_removes_old_files_and_the_rest_still_verifies() {
    let mut setup = with_audit("keep = '30d'");
    let files = audit_files(&setup.home);
    let long_ago = SystemTime::now() - Duration::from_secs(31 * 86_400);
    files[..2]
        .iter()
        .for_each(|file| fs::File::open(file).unwrap().set_modified(long_ago).unwrap());
    eventually("they are removed", || !files[1].exists());
    setup.daemon.stop();
    assert_eq!(audit_files(&setup.home)[0], files[2]);
    setup.home.run("audit verify").ok();

    fs::remove_file(&files[2]).unwrap();
    setup.home.run("audit verify").fails("was removed");
}

#[test]
fn retention_bounds_the_logs_size() {
    let setup = with_audit("max_size = '10KiB'");
    let size = || {
        audit_files(&setup.home)
            .iter()
            .filter_map(|file| file.metadata().ok())
            .map(|file| file.len())
            .sum::<u64>()
    };
    eventually("it has shrunk", || size() <= 10 << 10);
    setup.home.run("audit verify").ok();
}

#[test]
fn doctor_names_each_weakness_with_its_fix() {
    let setup = Setup::new(Api::ok(), PING);
    let home = &setup.home;
    let token = home.token("agent add brief --allow ping write typo --ttl 2d");
    home.pipe("secret set SPARE", "value").ok();
    setup.daemon.call(&token, "ping", "").assert_ok();
    let report = home.run("doctor").ok();
    for finding in [
        "the agent brief runs as",
        "the token of brief expires at",
        "fix: enigmagent agent rotate brief",
        "the grant typo of brief matches no operation\n  fix: enigmagent agent grant brief --remove 'typo'",
        "the grant write of brief is behind none of its recent calls",
        "no operation uses the secret SPARE",
    ] {
        assert_has(&report, finding);
    }
    assert!(!report.contains("grant ping") && !report.contains(" bot "), "{report}");

    home.chmod("vault/vault.json", 0o644);
    let ran = home.run("doctor --json");
    let findings: Value = serde_json::from_str(&ran.out).unwrap();
    assert_eq!((ran.code, &findings[0]["level"]), (Some(1), &"error".into()));
    assert_eq!(
        findings[0]["fix"],
        format!("chmod 600 {}", home.path("vault/vault.json").canonicalize().unwrap().display())
    );
    home.chmod("state.db", 0o644);
    assert_has(&home.run("doctor").out, "state.db is open to other users");
}

#[test]
fn no_link_in_the_daemons_folders_is_followed() {
    let (home, victim) = (Home::new(), Home::empty());
    let target = victim.write("file", "untouched");
    for name in ["vault/vault.json.bak", "vault/.vault.json.new"] {
        std::os::unix::fs::symlink(&target, home.path(name)).unwrap();
    }
    home.pipe("secret set A", "a").ok();
    for name in ["lock", "audit/000000000000001.jsonl", "vault/vault.json", "admin.sock"] {
        let _ = fs::rename(home.path(name), home.path("aside"));
        std::os::unix::fs::symlink(&target, home.path(name)).unwrap();
        home.pipe("secret set B", "b").fails("link");
        fs::remove_file(home.path(name)).unwrap();
        let _ = fs::rename(home.path("aside"), home.path(name));
    }
    assert_eq!(victim.read("file"), "untouched");
}

#[test]
fn manual_pages_and_completions_come_from_the_command_line() {
    let home = Home::empty();
    home.run("manual man").ok();
    assert_has(&home.read("man/enigmagent-secret-set.1"), "domain");
    assert_has(&home.run("completions bash").ok(), "--passphrase-file");
}
