//! Git pushes, as the shipped preset decides them. Real git is in `tests/interop/test_push.py`.

use std::io::Write;

use flate2::{Compression, write::GzEncoder};
use serde_json::json;

use crate::support::{
    Api, Home, Reply, SERVICE, Setup, assert_has, eventually, operation, respond,
};

const LABEL: &str = "Content-Type: application/x-git-receive-pack-request\r\n";

fn packet(line: &str) -> String {
    format!("{:04x}{line}", line.len() + 4)
}

/// Each command is two digits that stand for the ids, and a name below `refs/`.
fn body(commands: &[&str], options: &[&str]) -> String {
    let line = |(number, command): (usize, &&str)| {
        let [old, new] = [0, 1].map(|at| command[at..=at].repeat(40));
        let capabilities = if number == 0 { "\0report-status push-options" } else { "" };
        packet(&format!("{old} {new} refs/{}{capabilities}", &command[3..]))
    };
    let options = String::from_iter(options.iter().map(|option| packet(option)));
    format!("{}0000{options}0000PACK", String::from_iter(commands.iter().enumerate().map(line)))
}

/// It accepts every ref but `refs/heads/taken`.
fn server() -> Api {
    Api::new(|request, out| {
        if !request.body.contains("report-status") {
            return respond(out, 200, "", "");
        }
        let names =
            request.body.split(" refs/").skip(1).filter_map(|it| it.split(['\0', '0']).next());
        let verdict = |name| {
            if name == "heads/taken" {
                format!("ng refs/{name} exists\n")
            } else {
                format!("ok refs/{name}\n")
            }
        };
        let report = String::from_iter(names.map(|name| packet(&verdict(name))));
        respond(out, 200, "", format!("{}{report}0000", packet("unpack ok\n")))
    })
}

/// A push that waits lapses at once, unless `wait` is longer.
fn setup(flags: &str, wait: &str) -> Setup {
    let (api, (home, token)) = (server(), Home::ready(&format!("[approvals]\nwait = '{wait}'")));
    home.preset(&format!("github --repository acme/widgets {flags}"), &api.url());
    Setup { daemon: home.serve(), home, api, token }
}

fn send(setup: &Setup, token: &str, headers: &str, body: impl AsRef<[u8]>) -> Reply {
    setup
        .daemon
        .proxy(token, "POST /github_git/acme/widgets.git/git-receive-pack", headers, body)
        .whole()
}

/// Whether it reached the server unasked.
fn is_free(setup: &Setup, token: &str, commands: &[&str], options: &[&str]) -> bool {
    let (before, reply) =
        (setup.api.received().len(), send(setup, token, LABEL, body(commands, options)));
    let was_held = reply.header("enigmagent-error") == Some("approval_denied");
    assert!(
        reply.status == 200 && was_held == (setup.api.received().len() == before),
        "{}",
        reply.text
    );
    !was_held
}

#[test]
fn an_agent_moves_and_deletes_only_the_branches_that_it_created_and_only_from_their_tips() {
    let mut setup = setup("", "1ms");
    let other = setup.home.token("agent add other --allow *");
    let pushes: [(&[&str], bool); 15] = [
        (&["01 heads/mine"], true),
        (&["12 heads/mine"], true),
        (&["13 heads/mine"], false),
        (&["00 heads/mine"], false),
        (&["12 heads/main"], false),
        (&["00 heads/main"], false),
        (&["01 heads/new", "10 heads/main"], false),
        (&["01 tags/v"], false),
        (&["01 for/main"], false),
        // The server refuses this one, so the next is of a branch that is not the agent's.
        (&["01 heads/taken"], true),
        (&["12 heads/taken"], false),
        // So it goes with a symbolic ref and its target.
        (&["01 heads/alias", "01 heads/taken"], true),
        (&["12 heads/alias"], false),
        (&["01 heads/refs/tags/v"], false),
        (&["01 heads/7E631b1"], false),
    ];
    for (commands, expected) in pushes {
        assert_eq!(is_free(&setup, &setup.token, commands, &[]), expected, "{commands:?}");
    }
    assert!(!is_free(&setup, &setup.token, &["23 heads/mine"], &["merge_request.create"]));
    assert!(!is_free(&setup, &other, &["23 heads/mine"], &[]));
    setup.daemon.stop();
    setup.daemon = setup.home.serve();
    assert!(is_free(&setup, &setup.token, &["20 heads/mine"], &[]));
    assert!(!is_free(&setup, &setup.token, &["23 heads/mine"], &[]));
    let logged = json!({ "name": "refs/heads/mine", "action": "delete", "old": "2".repeat(40), "new": "0".repeat(40), "owned": true });
    assert_eq!(setup.home.records("call").pop().unwrap()["git"]["refs"], json!([logged]));
}

#[test]
fn a_branch_that_is_deleted_with_no_report_is_no_longer_owned() {
    let setup = setup("", "1ms");
    assert!(is_free(&setup, &setup.token, &["01 heads/a"], &[]));
    let delete = packet(&format!("{} {} refs/heads/a", "1".repeat(40), "0".repeat(40)));
    assert_eq!(send(&setup, &setup.token, LABEL, delete + "0000").header("enigmagent-error"), None);
    assert!(!is_free(&setup, &setup.token, &["12 heads/a"], &[]));
}

#[test]
fn a_pattern_frees_its_branches_and_no_others() {
    let setup = setup("--branches agent/*,v1.x", "1ms");
    // It is tainted, as after any clone.
    setup.call("github_read_file", r#"{"path":"a"}"#).assert_ok();
    for (command, expected) in [
        ("12 heads/agent/a/b", true),
        ("12 heads/v1.x", true),
        ("10 heads/agent/theirs", false),
        ("01 heads/v1-x", false),
        ("01 heads/my/agent/a", false),
        ("01 tags/agent/a", false),
    ] {
        assert_eq!(is_free(&setup, &setup.token, &[command], &[]), expected, "{command}");
    }
}

#[test]
fn a_long_push_takes_one_approval_that_shows_its_refs_and_gives_no_branch_away() {
    let setup = setup("", "60s");
    let long = body(&["12 heads/main", "01 tags/v"], &[]) + &"x ".repeat(3 << 20);
    let decide = |verdict: &str| {
        std::thread::scope(|scope| {
            let push = scope.spawn(|| send(&setup, &setup.token, LABEL, &long));
            let waiting =
                || setup.home.json("approvals list --json")[0]["id"].as_str().map(str::to_owned);
            eventually("it waits", || waiting().is_some());
            let shown = setup.home.run("approvals list").ok();
            assert_has(&shown, &format!("update refs/heads/main from {} to 2222", "1".repeat(40)));
            assert_has(&shown, "create refs/tags/v at 1111");
            setup.home.run(&format!("approvals {verdict} {}", waiting().unwrap())).ok();
            push.join().unwrap().text
        })
    };
    assert_eq!(
        (send(&setup, &setup.token, LABEL, "0000").status, setup.api.received().len()),
        (200, 0)
    );
    assert_has(&decide("approve"), "ok refs/heads/main");
    assert!(setup.api.last().body == long);
    assert_has(
        &decide("deny --reason=ask-first"),
        "ng refs/tags/v enigmagent: the operator denied this call: ask-first\n",
    );
    assert_eq!(setup.api.received().len(), 1);
}

#[test]
fn no_spelling_of_a_push_gets_past_its_reader() {
    let setup = setup("", "1ms");
    let (push, mut zipped) =
        (body(&["10 heads/main"], &[]), GzEncoder::new(Vec::new(), Compression::fast()));
    zipped.write_all(push.as_bytes()).unwrap();
    let (zipped, encoded) =
        (zipped.finish().unwrap(), |name| format!("{LABEL}Content-Encoding: {name}\r\n"));
    let long = push.clone() + &"x ".repeat(1 << 20);
    for (headers, body, error) in [
        (encoded("gzip"), &zipped[..], "approval_denied"),
        (encoded("x-gzip"), &zipped, "invalid_arguments"),
        (encoded("br"), push.as_bytes(), "invalid_arguments"),
        (encoded("gzip") + "Content-Encoding: gzip\r\n", &zipped, "invalid_arguments"),
        (String::new(), push.as_bytes(), "approval_denied"),
        (String::new(), long.as_bytes(), "approval_denied"),
        (LABEL.into(), &push.as_bytes()[..50], "invalid_arguments"),
    ] {
        assert_eq!(
            send(&setup, &setup.token, &headers, body).header("enigmagent-error"),
            Some(error),
            "{headers}"
        );
    }
    let reader = setup.home.token("agent add reader --allow github_read_*");
    assert_has(
        &send(&setup, &reader, LABEL, &long).text,
        "ng refs/heads/main enigmagent: none of your",
    );
    assert!(setup.api.received().is_empty());
}

#[test]
fn another_operation_on_the_route_is_no_way_around_the_reader() {
    let raw = "passthrough = true\nencoding = 'raw'";
    let push =
        operation("push", "POST /r/git-receive-pack", &format!("{raw}\nprotocol = 'git-push'"));
    let rule = "[[rules]]\noperations = 'push'\nwhen = \"git.refs.exists(r, r.action == 'delete')\"\nverdict = 'deny'\n";
    let twin = operation("twin", "POST /r/git-receive-pack", raw);
    let setup = Setup::new(server(), &format!("open = 'all'\n{push}{twin}{rule}"));
    for name in ["twin", "api_write_any"] {
        let token = setup.home.token(&format!("agent add {name} --allow {name}"));
        let reply = setup.daemon.proxy(
            &token,
            "POST /api/r/git-receive-pack",
            LABEL,
            body(&["10 heads/main"], &[]),
        );
        assert_has(&reply.whole().text, "ng refs/heads/main");
    }
    assert!(setup.api.received().is_empty());

    for (manifest, cause) in [
        (twin + &rule.replace("'push'", "'twin'"), "none of its operations has that protocol"),
        (push.clone() + &rule.replace("'delete'", "'force'"), "never"),
        (push.replace("encoding = 'raw'", ""), "a raw body"),
    ] {
        setup.home.manifest(SERVICE.replace("URL", &setup.api.url()) + &manifest);
        setup.home.run("check").fails(cause);
    }
}

#[test]
fn after_untrusted_text_a_push_is_judged_by_its_refs_with_no_rule_written() {
    let push = "protocol = 'git-push'\npassthrough = true\nencoding = 'raw'\ncontained = true";
    let operations = operation("push", "POST /acme/widgets.git/git-receive-pack", push)
        + &operation("read", "GET /read", "untrusted = true")
        + "[approvals]\nwait = '1ms'";
    let manifest = format!("{SERVICE}{operations}").replace("services.api", "services.github_git");
    let setup = Setup::with_manifest(server(), &manifest.replace("'api'", "'github_git'"));
    assert!(is_free(&setup, &setup.token, &["12 heads/main"], &[]));
    setup.call("read", "").assert_ok();
    for (command, options, expected) in [
        ("01 heads/mine", &[][..], true),
        ("12 heads/mine", &[], true),
        ("23 heads/mine", &["merge_request.create"], false),
        ("23 heads/main", &[], false),
        ("20 heads/main", &[], false),
        ("20 heads/mine", &[], true),
    ] {
        assert_eq!(is_free(&setup, &setup.token, &[command], options), expected, "{command}");
    }
}
