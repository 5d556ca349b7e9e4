//! Replacing the manifest of a running daemon.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::{fs, thread};

use nix::sys::signal::Signal;

use crate::connections::held_api;
use crate::support::{Api, Home, PING, Pki, SERVICE, Setup, assert_has, eventually};

const EXTRA: &str = "[operations.extra]\nservice = 'api'\nrequest = 'GET /extra'\n";

fn edit(setup: &Setup, from: &str, to: &str) {
    setup.home.manifest(setup.home.read("enigmagent.toml").replace(from, to));
}

#[test]
fn reload_prints_what_changed_and_holds_from_the_next_call() {
    let setup = Setup::new(Api::ok(), PING);
    edit(&setup, "[operations.ping]", "# A comment is no change.\n[operations.ping]");
    assert_eq!(setup.home.run("reload").ok(), "");

    edit(&setup, "GET /ping", "GET /pong");
    edit(&setup, "operations.write", "operations.post");
    setup.home.write("conf.d/extra.toml", EXTRA);
    setup.call("post", "").refused(403, "operation_not_allowed");
    let changes = "added operations.extra\nchanged operations.ping\nadded operations.post\nremoved operations.write\n";
    assert_eq!(setup.home.run("reload").ok(), changes);

    setup.call("ping", "").assert_ok();
    assert_eq!(setup.api.last().target, "/pong");
    setup.call("write", "").refused(403, "operation_not_allowed");
    assert_eq!(setup.home.records("reload")[1]["changes"][3], "removed operations.write");
}

#[test]
fn a_bad_manifest_or_a_new_port_leaves_the_old_one_serving() {
    let setup = Setup::new(Api::ok(), PING);
    setup.home.write("conf.d/extra.toml", format!("{EXTRA}retruns = 'body'"));
    assert_has(
        &setup.home.run("reload").fails("still in force"),
        "extra.toml:4: error: unknown key",
    );
    setup.home.write("conf.d/extra.toml", format!("{EXTRA}[listen]\ntcp = '127.0.0.1:0'"));
    setup.home.run("reload").fails("needs a restart");
    setup.call("extra", "").refused(403, "operation_not_allowed");
    setup.call("ping", "").assert_ok();
    assert_eq!(setup.home.records("reload_failed").len(), 2);
}

fn rule(line: &str) -> String {
    format!("[[rules]]\noperations = 'write'\nverdict = 'deny'\n{line}\n")
}

#[test]
fn reload_refuses_whatever_check_does_locked_or_not() {
    let setup = Setup::new(Api::ok(), PING);
    setup.home.run("agent add other --allow ping").ok();
    setup.home.pipe("secret set FAR --domain example.com", "value").ok();
    let sending = |name: &str| format!("headers = {{ X = '{{{{{name}}}}}' }}");
    let cases = [
        (rule("agents = ['bot', 'bto']"), "did you mean \"bot\"?"),
        (rule("when = \"'Bot' != agent.name\""), "did you mean \"bot\"?"),
        (rule("when = \"agent.name in ['bot', 'nobody']\""), "\"nobody\" matches no agent"),
        (rule("when = \"agent.name.startsWith('intern')\""), "matches no agent"),
        (rule("agents = 'other'\nwhen = \"agent.name == 'bot'\""), "that the rule is for"),
        (rule("agents = 'sk-0123456789abcdefghij'"), "\"…\" matches no agent"),
        (rule("when = \"agent.tainted == 'true'\""), "never equal"),
        ("[[limits]]\noperations = '*'\nagents = 'x*'\nmax = 1\nper = '1d'".into(), "no agent"),
        (sending("ABSENT"), "the secret ABSENT is not in the vault"),
        (sending("FAR"), "the secret FAR is not bound to 127.0.0.1"),
    ];
    for (more, saying) in &cases {
        setup.home.write("conf.d/extra.toml", format!("{EXTRA}{more}"));
        let found = setup.home.run("check").fails(saying);
        assert_has(
            &setup.home.run("reload").fails("still in force"),
            found.lines().next().unwrap(),
        );
    }
    setup.call("extra", "").refused(403, "operation_not_allowed");
    setup.home.run("lock").ok();
    setup.home.write("conf.d/extra.toml", &cases[0].0);
    setup.home.run("reload").fails("\"bto\" matches no agent");
}

#[test]
fn a_daemon_restarts_after_the_agent_of_a_rule_is_removed_and_says_so() {
    let mut setup = Setup::new(Api::ok(), PING);
    setup.home.run("agent add intern --allow write").ok();
    setup.home.write("conf.d/rule.toml", rule("agents = 'intern'"));
    setup.home.run("reload").ok();
    setup.home.run("agent rm intern").ok();
    setup.daemon.stop();
    setup.daemon = setup.home.serve();
    assert_has(&setup.daemon.log(), "\"intern\" matches no agent");
    setup.call("write", "").assert_ok();
}

#[test]
fn reload_names_each_agent_that_gains_an_operation() {
    let setup = Setup::new(Api::ok(), PING);
    setup.home.run("agent add narrow --allow p*").ok();
    setup.home.run("agent add lent --allow ping").ok();
    setup.home.run("agent grant lent ex* --for 1h").ok();
    setup.home.write("conf.d/extra.toml", EXTRA.to_owned() + &EXTRA.replace("extra", "more"));
    let said = "The agent bot gains extra, more.\nThe agent lent gains extra.\nReloaded.\n";
    assert_eq!(setup.home.run("reload").err, said);
    assert_has(&setup.daemon.log(), "The agent lent gains extra.");
    assert!(!setup.home.run("reload").err.contains("gains"));
}

#[test]
fn reloading_drops_no_call() {
    let (api, hold) = held_api();
    let (setup, is_done) = (Setup::new(api, PING), AtomicBool::new(false));
    thread::scope(|scope| {
        let _held = hold.write();
        scope.spawn(|| setup.call("write", "").assert_ok());
        eventually("the write is in flight", || setup.api.received().len() == 1);
        scope.spawn(|| {
            while !is_done.load(SeqCst) {
                setup.call("ping", "").assert_ok();
            }
        });
        edit(&setup, "operations.write", "operations.renamed");
        let reloads: Vec<_> = (0..4).map(|_| setup.home.run("reload").code).collect();
        is_done.store(true, SeqCst);
        assert_eq!(reloads, [Some(0); 4]);
    });
}

#[test]
fn a_locked_daemon_reloads_and_stays_locked() {
    let setup = Setup::new(Api::ok(), PING);
    setup.home.run("lock").ok();
    setup.home.write("conf.d/extra.toml", EXTRA);
    setup.home.run("reload").ok();
    setup.call("extra", "").refused(423, "vault_locked");
    setup.home.run("unlock").ok();
    setup.call("extra", "").assert_ok();
    setup.home.run("audit verify").ok();
}

#[test]
fn an_agent_under_the_daemons_uid_cannot_make_it_reload() {
    let mut setup = Setup::new(Api::ok(), PING);
    setup.home.run_with("reload", "ENIGMAGENT_PASS", "").fails("passphrase");
    setup
        .home
        .run(&format!("reload --signal {}", setup.daemon.pid()))
        .fails("only the system's daemon");
    setup.daemon.signal(Signal::SIGHUP);
    setup.daemon.wait();
    assert!(setup.home.records("reload").is_empty());
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "Landlock is Linux's")]
fn a_confined_daemon_reads_only_the_folders_that_it_started_with() {
    let (elsewhere, pki) = (Home::empty(), Pki::for_names(&["localhost"]));
    let ca_file = |path: &std::path::Path| {
        format!("{}ca_file = {path:?}", SERVICE.replace("URL", "https://localhost"))
    };
    let (home, _) = Home::ready("");
    let daemon = home.serve();
    if daemon.log().contains("no Landlock") {
        return crate::support::skip("this kernel has no Landlock");
    }
    home.manifest(ca_file(&home.write("ca.pem", &pki.ca)));
    home.run("reload").ok();
    home.manifest(ca_file(&elsewhere.write("ca.pem", &pki.ca)));
    home.run("check").ok();
    assert_has(&home.run("reload").fails("Permission denied"), "restart it");

    drop(daemon);
    let _daemon = home.serve();
    fs::rename(elsewhere.write("renewed.pem", &pki.ca), elsewhere.path("ca.pem")).unwrap();
    home.run("reload").ok();
}
