//! The anchor, and `vault backup`, `restore`, `recover` and `passwd`.

use std::fs;

use crate::support::{Api, Home, PING, Setup, assert_has};

const VAULT: &str = "vault/vault.json";
const BACKUP: &str = "vault/vault.json.bak";
const ROLLED_BACK: &str = "vault_rolled_back";
const FAILED: &str = "vault_authentication_failed";

fn token_works(home: &Home, token: &str) -> bool {
    home.serve().request("GET", "/status", token, "").status == 200
}

fn kept_files(home: &Home) -> Vec<String> {
    let paths = home.path("vault").read_dir().unwrap().map(|entry| entry.unwrap().path());
    paths
        .filter(|path| path.to_string_lossy().contains(".replaced-"))
        .map(|path| fs::read_to_string(path).unwrap())
        .collect()
}

#[test]
fn an_old_copy_put_back_after_a_revocation_is_refused_and_recover_does_not_revive_the_token() {
    let (home, revoked) = Home::ready("");
    let loyal = home.token("agent add loyal --allow *");
    let old = home.read(VAULT);
    home.run("agent rm bot").ok();
    home.write(VAULT, &old);
    home.write(BACKUP, &old);
    for command in ["serve", "serve --locked", "secret list", "agent add x --allow y"] {
        home.run(command).fails(ROLLED_BACK);
    }
    assert_has(&home.run("vault recover").err, "no longer work: bot.");
    assert!(!token_works(&home, &revoked) && token_works(&home, &loyal));
    assert!(token_works(&home, &home.token("agent rotate bot")));
    assert_has(&home.run("vault recover").err, "nothing was changed");
    home.run("audit verify").ok();
}

#[test]
fn a_copy_that_was_changed_elsewhere_is_refused_even_if_it_is_newer() {
    let (home, elsewhere) = (Home::new(), Home::new());
    for name in [VAULT, "anchor.json"] {
        elsewhere.write(name, home.read(name));
    }
    for name in ["ONE", "TWO"] {
        elsewhere.pipe(&format!("secret set {name}"), "value").ok();
        home.write(VAULT, elsewhere.read(VAULT));
        assert_has(&home.run("secret list").fails(ROLLED_BACK), "changed elsewhere");
    }
}

#[test]
fn a_missing_or_damaged_anchor_is_no_silent_pass() {
    let (home, token) = Home::ready("");
    home.write("anchor.json", "{}");
    assert_has(&home.run("serve").fails(ROLLED_BACK), "damaged");
    fs::remove_file(home.path("anchor.json")).unwrap();
    assert_has(&home.run("serve").fails(ROLLED_BACK), "missing");
    home.run("vault recover --keep-tokens").ok();
    assert!(token_works(&home, &token));
}

#[test]
fn recover_replaces_a_damaged_vault_with_its_rolling_backup_and_keeps_the_bytes() {
    let (home, token) = Home::ready("");
    home.pipe("secret set LAST", "value").ok();
    let damaged = home.read(VAULT).replace("\"sealed\":\"", "\"sealed\":\"AAAA");
    home.write(VAULT, &damaged);
    home.run("secret list").fails("vault recover");
    home.run_with("vault recover", "ENIGMAGENT_PASS", "wrong passphrase").fails(FAILED);
    assert!(kept_files(&home).is_empty());
    home.run("vault recover").ok();
    assert!(kept_files(&home).contains(&damaged));
    assert_eq!(home.secret_names(), ["KEY"]);
    assert!(token_works(&home, &token));
}

#[test]
fn a_backup_opens_on_another_host_with_the_passphrase_alone() {
    let setup = Setup::new(Api::ok(), PING);
    setup.home.pipe("secret set NOTE", "kept value").ok();
    setup.home.run("vault machine-key add --key-file machine.key").ok();
    setup.home.run("vault backup copy.json").ok();
    setup.home.run("vault backup copy.json").fails("never replaces");
    let copy = setup.home.read("copy.json");
    assert!(
        !copy.contains("kept value")
            && !copy.contains("machine")
            && setup.home.mode("copy.json") == 0o600
    );

    for (other, options, keeps_tokens) in
        [(Home::empty(), "", false), (Home::new(), "--keep-tokens", true)]
    {
        other.write("copy.json", copy.replace("\"revision\":", "\"revision\":1"));
        other.run("vault restore copy.json").fails(FAILED);
        assert!(kept_files_if_any(&other).is_empty());
        other.write("copy.json", &copy);
        other.run(&format!("vault restore copy.json {options}")).ok();
        other.manifest("");
        assert_eq!(other.reveal("NOTE"), "kept value");
        assert_eq!(token_works(&other, &setup.token), keeps_tokens);
        other.run("audit verify").ok();
    }
}

fn kept_files_if_any(home: &Home) -> Vec<String> {
    if home.path("vault").exists() { kept_files(home) } else { Vec::new() }
}

#[test]
fn restore_keeps_what_it_replaces_and_revives_no_token_or_grant() {
    let (home, rotated) = Home::ready("");
    let (narrowed, loyal) =
        (home.token("agent add narrowed --allow a b"), home.token("agent add loyal --allow a"));
    home.run("vault backup copy.json").ok();
    home.run("agent rotate bot").ok();
    home.run("agent grant narrowed --remove b").ok();
    home.run("secret rm KEY").ok();
    let replaced = home.read(VAULT);

    home.run("vault restore copy.json").ok();
    assert_eq!(home.secret_names(), ["KEY"]);
    assert_eq!(
        [&rotated, &narrowed, &loyal].map(|token| token_works(&home, token)),
        [false, false, true]
    );
    assert!(kept_files(&home).contains(&replaced));
    home.run("audit verify").ok();
    home.write(VAULT, replaced);
    home.run("secret list").fails(ROLLED_BACK);
}

#[test]
fn passwd_replaces_the_data_key_and_old_logs_still_verify() {
    let setup = Setup::new(Api::ok(), PING);
    let home = &setup.home;
    home.run("vault machine-key add --key-file machine.key").ok();
    let old = home.read(VAULT);
    home.write("new", "another long passphrase\n");
    home.run("vault passwd --new-passphrase-file new").fails("--key-file");
    home.run("vault passwd --new-passphrase-file new --key-file machine.key").ok();
    setup.call("ping", "").assert_ok();

    home.run("secret list").fails(FAILED);
    home.run("audit verify --passphrase-file new").ok();
    home.run_with("status --key-file machine.key", "ENIGMAGENT_PASS", "").ok();
    assert_eq!(home.read(BACKUP), home.read(VAULT));

    // The operator's bearer is derived from the data key, so its digest shows whether that changed.
    let [before, after] = [&old, &home.read(VAULT)]
        .map(|text| serde_json::from_str::<serde_json::Value>(text).unwrap());
    assert_ne!(before["operator"], after["operator"]);
    home.write(VAULT, old);
    home.run("lock").fails("not locked");
    setup.call("ping", "").assert_ok();
}

#[test]
fn a_cut_tail_of_the_log_is_found_with_the_daemon_stopped_and_ever_after() {
    let mut setup = Setup::new(Api::ok(), PING);
    let (home, before) = (&setup.home, fs::read(setup.home.audit_file()).unwrap());
    setup.call("ping", "").assert_ok();
    crate::support::eventually("the checkpoint has moved", || {
        home.read("checkpoint.json").contains("\"seq\":6,")
    });
    setup.daemon.kill();
    fs::write(home.audit_file(), before).unwrap();
    home.run("audit verify").fails("record 5 was removed");
    home.serve().stop();
    home.run("audit verify").fails("record 5 was removed");
    assert_eq!(home.run("audit verify --from 7").ok(), "ok: 1 record\n");
}

#[test]
fn a_missing_or_forged_checkpoint_is_no_silent_pass() {
    for is_forged in [false, true] {
        let (home, _) = Home::ready("");
        let text = fs::read_to_string(home.audit_file()).unwrap();
        let lines: Vec<&str> = text.split_inclusive('\n').collect();
        fs::write(home.audit_file(), lines[..2].concat()).unwrap();
        let link = |line: &str| line[line.len() - 67..][..64].to_owned();
        let forged = home
            .read("checkpoint.json")
            .replace("\"seq\":3", "\"seq\":2")
            .replace(&link(lines[2]), &link(lines[1]));
        fs::remove_file(home.path("checkpoint.json")).unwrap();
        if is_forged {
            home.write("checkpoint.json", forged);
        }
        home.run("audit verify").fails("checkpoint");
        home.serve().stop();
        home.run("audit verify").fails("record 3 says that the log did not match its checkpoint");
    }
}

#[test]
fn an_old_checkpoint_does_not_hide_the_changes_made_since() {
    let home = Home::new();
    let (checkpoint, log) = (home.read("checkpoint.json"), fs::read(home.audit_file()).unwrap());
    home.run("agent add evil --allow *").ok();
    home.write("checkpoint.json", checkpoint);
    fs::write(home.audit_file(), log).unwrap();
    home.run("audit verify").fails("checkpoint");
    assert_has(&home.run("doctor").out, "the audit log does not verify");
    home.run("audit verify").fails("did not match its checkpoint");
}

#[test]
fn recover_does_not_pass_off_a_log_that_was_deleted() {
    let (home, _) = Home::ready("");
    [home.audit_file(), home.path("checkpoint.json"), home.path("anchor.json")]
        .iter()
        .for_each(|path| fs::remove_file(path).unwrap());
    assert_has(&home.run("vault recover").err, "does not match its checkpoint");
    home.run("audit verify").fails("record 1 was removed");
}

#[test]
fn a_running_daemon_can_save_a_vault_whose_file_is_lost() {
    let mut setup = Setup::new(Api::ok(), PING);
    let home = &setup.home;
    home.pipe("secret set LAST", "value").ok();
    fs::copy(home.path(BACKUP), home.path(VAULT)).unwrap();
    assert_has(&home.run("doctor").out, ROLLED_BACK);
    fs::remove_file(home.path(VAULT)).unwrap();
    assert_has(&home.run("vault recover").fails("stop the daemon"), "vault backup");
    home.run("vault backup copy.json").ok();
    setup.daemon.stop();
    home.run("vault restore copy.json").ok();
    assert_eq!(home.secret_names(), ["KEY", "LAST"]);
    assert!(token_works(home, &setup.token));
}
