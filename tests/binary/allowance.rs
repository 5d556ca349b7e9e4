//! No agent can fill the audit log by acts that its limits do not count.

use std::net::TcpListener;

use crate::support::{Api, Home, PING, SERVICE, Setup};

const SMALL: &str = "[audit]\nallowance = '8KiB'\n";
const LIMIT: &str = "[[limits]]\noperations = '*'\nmax = 5\nper = '1d'\n";

#[test]
fn a_flood_of_dry_runs_refusals_and_replays_is_counted_and_pushes_out_no_history() {
    let rest = format!("{PING}{LIMIT}[audit]\nmax_size = '128KiB'\n");
    let mut setup = Setup::new(Api::ok(), &rest);
    let once = || {
        setup.daemon.request_with(
            "POST",
            "/operations/write",
            &setup.token,
            "Idempotency-Key: k\r\n",
            "",
        )
    };
    once().assert_ok();
    for _ in 0..400 {
        assert_eq!(setup.call("ping?dry_run=true", "").json["verdict"], "allow");
        setup.call("absent", "").refused(403, "operation_not_allowed");
        once().assert_ok();
    }
    setup.daemon.stop();
    let recorded: usize =
        ["dry_run", "refused", "replay"].iter().map(|event| setup.home.records(event).len()).sum();
    let counted: u64 = setup
        .home
        .records("suppressed")
        .iter()
        .map(|record| record["count"].as_u64().unwrap())
        .sum();
    assert!(recorded < 30 && recorded + counted as usize == 1200, "{recorded} {counted}");
    assert_eq!((setup.home.records("call").len(), setup.home.records("pruned").len()), (1, 0));
}

#[test]
fn an_act_that_needs_its_record_waits_once_the_agents_allowance_is_used_up() {
    let setup = Setup::new(Api::ok(), &format!("{PING}{SMALL}"));
    let acts =
        [("/tokens", r#"{"allow":["ping"]}"#), ("/messages/sign", r#"{"to":"bot","text":"hi"}"#)];
    for (number, (path, body)) in acts.into_iter().enumerate() {
        let token = setup.home.token(&format!("agent add agent{number} --allow *"));
        let act = || setup.daemon.request("POST", path, &token, body);
        let made = (0..100).take_while(|_| act().status < 300).count();
        assert!((15..50).contains(&made), "{path} {made}");
        let refused = act();
        refused.refused(429, "limit_exceeded");
        assert!(refused.header("retry-after").is_some());
        // Real calls are not held up, and they earn more.
        setup.daemon.call(&token, "ping", "").assert_ok();
        assert!(act().status < 300);
    }
}

#[test]
fn calls_that_never_leave_and_so_use_no_limit_are_slowed_too() {
    let closed = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let service = SERVICE.replace("URL", &format!("http://{closed}"));
    let (home, token) = Home::ready(&format!("{service}{PING}{LIMIT}{SMALL}"));
    let daemon = home.serve();
    let failed = (0..100).take_while(|_| daemon.call(&token, "ping", "").status == 502).count();
    assert!((6..30).contains(&failed), "{failed}");
    daemon.call(&token, "ping", "").refused(429, "limit_exceeded");
}
