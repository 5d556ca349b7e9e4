//! Limits.

use std::io::{self, Read, Write};
use std::sync::Barrier;
use std::thread;

use serde_json::json;

use super::{budget, child, crash, manifest, refund, refunded, reload, setup, stalling, verdict};
use crate::support::{Api, Daemon, Door, Setup, assert_has, eventually, respond};

/// Sends 200 refunds of 100 at once, and does `meanwhile`. They may get no answer.
fn rush(setup: &Setup, meanwhile: impl FnOnce()) {
    let message = Daemon::message("POST", "/operations/refund", &setup.token, r#"{"amount":100}"#);
    let (streams, start) =
        (Vec::from_iter((0..200).map(|_| setup.daemon.connect())), Barrier::new(200));
    thread::scope(|scope| {
        for mut stream in &streams {
            let (message, start) = (&message, &start);
            scope.spawn(move || {
                start.wait();
                let _ = stream.write_all(message.as_bytes()).and_then(|()| stream.read(&mut [0]));
            });
        }
        meanwhile();
    });
}

#[test]
fn two_hundred_parallel_refunds_with_a_kill_in_the_middle_never_overspend() {
    let (api, stall) = stalling();
    let stalled = stall.write();
    let mut setup = Setup::with_manifest(api, &manifest(&budget(15_000)));
    rush(&setup, || {
        eventually("refunds are in flight", || setup.api.received().len() >= 10);
        setup.daemon.signal(nix::sys::signal::Signal::SIGKILL);
    });
    drop(stalled);
    crash(&mut setup);
    rush(&setup, || {});
    assert!((1000..=15_000).contains(&refunded(&setup)), "{}", refunded(&setup));
    refund(&setup, &setup.token, 1).refused(429, "limit_exceeded");
}

#[test]
fn a_budget_is_exact_under_concurrency_and_across_a_kill() {
    let mut setup = setup(&budget(10_000));
    refund(&setup, &setup.token, 2950).assert_ok();
    crash(&mut setup);
    rush(&setup, || {});
    assert_eq!(refunded(&setup), 9950);
    crash(&mut setup);
    assert_has(refund(&setup, &setup.token, 51).refused(429, "limit_exceeded"), "50 is left");
    refund(&setup, &setup.token, 50).assert_ok();
}

#[test]
fn every_door_and_every_child_draws_on_one_budget() {
    let setup = setup(&budget(80));
    let tokens = [setup.token.clone(), child(&setup, &setup.token)];
    for (door, token) in Door::ALL.into_iter().zip(tokens.iter().cycle()) {
        assert_eq!(
            door.call(&setup, token, "refund", json!({ "amount": 10 }))["ok"],
            true,
            "{door:?}"
        );
    }
    for door in Door::ALL {
        let refusal = door.call(&setup, &tokens[1], "refund", json!({ "amount": 1 }));
        assert_eq!(
            json!([refusal["error"], refusal["rule"]]),
            json!(["limit_exceeded", "daily"]),
            "{door:?}"
        );
    }
    let wait: u32 = refund(&setup, &setup.token, 1).header("retry-after").unwrap().parse().unwrap();
    assert!((85_000..=86_490).contains(&wait), "{wait}");
    refund(&setup, &setup.home.token("agent rotate bot"), 1).refused(429, "limit_exceeded");
    refund(&setup, &setup.home.token("agent add other --allow *"), 70).assert_ok();
}

#[test]
fn a_shared_count_outlasts_a_kill_a_lock_and_an_edit() {
    let limit = |max| {
        format!(
            "[[limits]]\noperations = ['post', 'refund']\nmax = {max}\nper = '30m'\nshared = true"
        )
    };
    let mut setup = setup(&limit(2));
    let other = setup.home.token("agent add other --allow *");
    assert_eq!(verdict(&setup, &other, "post", json!({})), "allow");
    setup.call("post", "").assert_ok();
    crash(&mut setup);
    refund(&setup, &other, 1).assert_ok();
    setup.home.run("lock").ok();
    setup.home.run("unlock").ok();
    assert_eq!(verdict(&setup, &other, "post", json!({})), "limit_exceeded");
    reload(&setup, &manifest(&limit(3)));
    setup.call("post", "").assert_ok();
    setup.call("post", "").refused(429, "limit_exceeded");
}

#[test]
fn a_count_that_is_written_ahead_loses_a_thousandth_to_a_kill_and_gains_nothing() {
    let limit = |max| format!("[[limits]]\noperations = 'post'\nmax = {max}\nper = '1h'");
    let mut setup = setup(&limit(5000));
    (0..8).for_each(|_| setup.call("post", "").assert_ok());
    crash(&mut setup);
    reload(&setup, &manifest(&limit(20)));
    let left = (0..20).filter(|_| setup.call("post", "").status == 200).count();
    assert!((7..=12).contains(&left), "{left}");
}

#[test]
fn room_comes_back_as_the_window_slides() {
    let setup = setup("[[limits]]\noperations = 'post'\nmax = 1\nper = '300ms'");
    let started = std::time::Instant::now();
    for _ in 0..3 {
        eventually("there is room", || setup.call("post", "").status == 200);
    }
    assert!(started.elapsed().as_millis() >= 600);
}

#[test]
fn no_odd_amount_gains_room() {
    let setup = setup(&budget(1).replace("refund", "post").replace("amount", "text"));
    let post = |amount: &str| setup.call("post", &format!(r#"{{"text":{amount}}}"#));
    for amount in ["-1", "-0.001", "\"1\"", "\"NaN\"", "null", "true", "[1]"] {
        post(amount).refused(403, "denied_by_rule");
    }
    setup.call("post", "").refused(403, "denied_by_rule");
    assert_has(post("18446744073709551615").refused(429, "limit_exceeded"), "waiting will not");
    post("1e400").refused(400, "invalid_json");
    (0..10).for_each(|_| post("0.1").assert_ok());
    post("1e-300").refused(429, "limit_exceeded");

    reload(&setup, &manifest(&budget(10).replace("params.amount", "params.amount * 4")));
    refund(&setup, &setup.token, 1 << 62).refused(403, "denied_by_rule");
}

#[test]
fn an_amount_comes_back_only_if_its_request_never_left() {
    let api = Api::new(|request, out| match request.json()["amount"].as_i64() {
        Some(10) => respond(out, 500, "", "{}"),
        _ => Err(io::ErrorKind::Other.into()),
    });
    let mut setup = Setup::with_manifest(api, &manifest(&budget(100)));
    assert_eq!(refund(&setup, &setup.token, 10).json["status"], 500);
    refund(&setup, &setup.token, 20).failed(502, "operation_failed");

    let closed =
        manifest(&budget(100)).replace("URL", "https://localhost").replace("allow_networks", "#");
    setup.home.manifest(closed);
    setup.daemon.stop();
    setup.daemon = setup.home.serve();
    refund(&setup, &setup.token, 70).refused(502, "destination_not_allowed");
    setup.daemon.stop();
    crash(&mut setup);
    assert_has(refund(&setup, &setup.token, 71).refused(429, "limit_exceeded"), "70 is left");
}

#[test]
fn a_call_that_one_limit_refuses_takes_nothing_from_another() {
    let setup = setup(&(budget(10) + "[[limits]]\noperations = 'refund'\nmax = 1\nper = '1d'"));
    refund(&setup, &setup.token, 11).refused(429, "limit_exceeded");
    refund(&setup, &setup.token, 5).assert_ok();
    assert_has(
        refund(&setup, &setup.token, 5).refused(429, "limit_exceeded"),
        "`limit 2` allows 1 call in",
    );
}

#[cfg(target_os = "linux")]
#[test]
fn an_amount_or_a_taint_that_cannot_be_stored_stops_its_call() {
    let setup = setup(&(budget(10) + crate::support::NO_TAINT_RULE));
    setup.daemon.limit_file_size(Some(0));
    refund(&setup, &setup.token, 10).refused(503, "state_unavailable");
    for _ in 0..2 {
        setup.call("ticket", "").refused(503, "state_unavailable");
    }
    assert!(setup.api.received().is_empty());
    setup.daemon.limit_file_size(None);
    refund(&setup, &setup.token, 10).assert_ok();
}

/// A limit of 100 with these lines.
fn limit(lines: &str) -> String {
    format!("[[limits]]\nmax = 100\n{}\n", lines.replace("; ", "\n"))
}

#[track_caller]
fn assert_left(setup: &Setup, left: i64, edit: &str) {
    let over = refund(setup, &setup.token, left + 1);
    assert!(over.text.contains(&format!("; {left} is left")), "{edit}: {}", over.text);
}

#[test]
fn no_edit_of_a_limit_refills_it_or_counts_a_call_twice() {
    let first = "operations = 'refund'; sum = 'params.amount'; per = '1d'";
    let other = "[[limits]]\noperations = 'post'\nmax = 1\nper = '1d'\n";
    let mut setup = setup(&limit(first));
    let edits = [
        limit(&format!("{first}; name = 'daily'")),
        limit(&format!("{first}; name = 'renamed'")),
        other.to_owned() + &limit(first),
        limit(first) + other,
        limit(&first.replace("1d", "1h")),
        limit(&first.replace("1d", "30d")),
        limit(&first.replace("'refund'", "'ref*'")),
        limit(&format!("{first}; agents = 'b*'")),
        limit(&format!("{first}; shared = true")),
        limit(&first.replace("params.amount", "(params[\"amount\"] + 0)")),
        limit(first) + &limit(&first.replace("1d", "7d")),
        limit(&first.replace("1d", "2d")) + &limit(&first.replace("1d", "8d")),
        limit(first),
    ];
    for (edit, number) in edits.iter().zip(1..) {
        refund(&setup, &setup.token, 5).assert_ok();
        if number % 3 == 0 {
            reload(&setup, &manifest(""));
        }
        if number % 2 == 0 {
            setup.home.manifest(manifest(edit).replace("URL", &setup.api.url()));
            crash(&mut setup);
        } else {
            reload(&setup, &manifest(edit));
        }
        assert_left(&setup, 100 - 5 * number, edit);
    }
}

#[test]
fn a_window_that_is_shortened_slides_and_one_that_is_put_back_remembers() {
    let per =
        |per: &str| limit(&format!("operations = 'refund'; sum = 'params.amount'; per = '{per}'"));
    let mut setup = setup(&per("1d"));
    refund(&setup, &setup.token, 90).assert_ok();
    reload(&setup, &manifest(&per("300ms")));
    eventually("there is room", || {
        verdict(&setup, &setup.token, "refund", json!({ "amount": 100 })) == "allow"
    });
    crash(&mut setup);
    reload(&setup, &manifest(&per("1d")));
    assert_left(&setup, 10, "put back");
}

#[test]
fn limits_that_are_merged_split_or_renamed_with_their_operation_keep_their_counts() {
    let count = |operations: &str, max: u32| {
        format!("[[limits]]\noperations = {operations}\nmax = {max}\nper = '1d'\n")
    };
    let setup = setup(&(count("'post'", 5) + &count("'refund'", 5)));
    setup.call("post", "").assert_ok();
    refund(&setup, &setup.token, 1).assert_ok();
    reload(&setup, &manifest(&count("['post', 'refund']", 3)));
    setup.call("post", "").assert_ok();
    setup.call("post", "").refused(429, "limit_exceeded");
    reload(&setup, &manifest(&(count("'post'", 2) + &count("'refund'", 1))));
    setup.call("post", "").refused(429, "limit_exceeded");
    refund(&setup, &setup.token, 1).refused(429, "limit_exceeded");
    reload(&setup, &manifest(&count("'say'", 2)).replace("operations.post", "operations.say"));
    setup.call("say", "").refused(429, "limit_exceeded");
}

#[test]
fn an_operation_or_an_agent_that_moves_to_another_limit_brings_its_count() {
    let count = |scope: &str| format!("[[limits]]\n{scope}\nmax = 1\nper = '1d'\n");
    let moves = [
        [
            "operations = ['refund', 'post']",
            "operations = 'ticket'",
            "operations = 'refund'",
            "operations = ['ticket', 'post']",
        ]
        .map(String::from),
        ["['a', 'bot']", "'c'", "'a'", "['c', 'bot']"]
            .map(|agents| format!("operations = 'post'\nagents = {agents}")),
    ];
    for scopes in moves {
        let [first, second, third, fourth] = scopes.map(|scope| count(&scope));
        let setup = setup("");
        ["a", "c"]
            .iter()
            .for_each(|name| drop(setup.home.token(&format!("agent add {name} --allow post"))));
        reload(&setup, &manifest(&(first + &second)));
        setup.call("post", "").assert_ok();
        reload(&setup, &manifest(&(third + &fourth)));
        setup.call("post", "").refused(429, "limit_exceeded");
    }
}

#[test]
fn a_limit_that_stays_takes_nothing_over_from_one_that_goes() {
    let own = "[[limits]]\noperations = 'refund'\nmax = 1\nper = '1d'\n";
    let setup = setup(&format!("{own}[[limits]]\noperations = '*'\nmax = 9\nper = '1d'"));
    setup.call("post", "").assert_ok();
    reload(&setup, &manifest(own));
    refund(&setup, &setup.token, 1).assert_ok();
}
