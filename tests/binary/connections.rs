//! Agents' connections: slow ones, many of them, and the daemon's end.

use std::io::{Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::process::Command;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use nix::sys::signal::Signal;
use parking_lot::RwLock;

use crate::support::{Api, Daemon, Home, PING, SERVICE, Setup, eventually, read_reply, respond};

/// An API that answers a write only while nobody holds the returned lock.
pub fn held_api() -> (Api, Arc<RwLock<()>>) {
    let hold = Arc::<RwLock<()>>::default();
    let waiting = hold.clone();
    let api = Api::new(move |request, out| {
        let _turn = (request.method == "POST").then(|| waiting.read());
        respond(out, 200, "", "")
    });
    (api, hold)
}

fn with_listen(api: Api, settings: &str) -> Setup {
    Setup::with_manifest(api, &format!("[listen]\n{settings}{SERVICE}{PING}"))
}

#[test]
fn slow_and_idle_clients_are_timed_out_and_a_slow_api_is_not() {
    let (api, hold) = held_api();
    let setup = with_listen(api, "client_timeout = '2s'\nidle_timeout = '3s'");
    let request = Daemon::message("POST", "/operations/write", &setup.token, "{}");
    let open = |text: &str| {
        let mut stream = setup.daemon.connect();
        stream.write_all(text.as_bytes()).unwrap();
        stream
    };
    let held = hold.write();
    let waiting = open(&request);
    let idle = open(&Daemon::message("GET", "/status", &setup.token, ""));
    let (silent, half_a_head, half_a_body) =
        (open(""), open(&request[..20]), open(&request[..request.len() - 1]));
    read_reply(half_a_body).refused(408, "request_timeout");
    for mut stream in [idle, silent, half_a_head] {
        stream.read_to_end(&mut Vec::new()).unwrap();
    }
    drop(held);
    read_reply(waiting).assert_ok();
}

#[test]
fn a_client_that_half_closes_still_gets_its_answer() {
    let setup = Setup::new(Api::ok(), PING);
    let mut stream = setup.daemon.connect();
    stream
        .write_all(Daemon::message("POST", "/operations/ping", &setup.token, "").as_bytes())
        .unwrap();
    stream.shutdown(Shutdown::Write).unwrap();
    read_reply(stream).assert_ok();
}

fn serve_with_64_descriptors(home: &Home) -> Daemon {
    let (serve, mut limited) = (home.command("serve"), Command::new("/bin/sh"));
    limited.args(["-c", "ulimit -n 64 && exec \"$@\"", "sh"]).arg(serve.get_program());
    limited.args(serve.get_args()).current_dir(serve.get_current_dir().unwrap()).env_clear();
    home.start(limited.envs(serve.get_envs().filter_map(|(name, value)| Some((name, value?)))))
}

#[test]
fn under_a_low_descriptor_limit_one_agents_calls_leave_room_for_another() {
    let (api, hold) = held_api();
    let (home, token) = Home::ready(&(SERVICE.replace("URL", &api.url()) + PING));
    let (other, daemon) =
        (home.token("agent add other --allow *"), serve_with_64_descriptors(&home));
    let _held = hold.write();
    let call = |_| {
        let mut stream = daemon.connect();
        let _ =
            stream.write_all(Daemon::message("POST", "/operations/write", &token, "").as_bytes());
        stream
    };
    let _greedy: Vec<_> = (0..40).map(call).collect();
    daemon.call(&other, "ping", "").assert_ok();
}

#[test]
fn clients_that_pile_up_under_a_low_descriptor_limit_lock_nobody_out() {
    let api = Api::ok();
    let (home, token) = Home::ready(&format!(
        "[listen]\nclient_timeout = '10m'{}{PING}",
        SERVICE.replace("URL", &api.url())
    ));
    let daemon = serve_with_64_descriptors(&home);

    let request = Daemon::message("POST", "/operations/ping", &token, "");
    let mut regular = daemon.connect();
    regular.write_all(request.as_bytes()).unwrap();
    read_reply(&regular).assert_ok();

    let pile: Vec<_> = (0..120)
        .map(|number| {
            let mut stream = daemon.connect();
            let _ = stream.write_all(b"POST /operations/ping HTTP/1.1\r\nHost:");
            if number % 2 == 0 {
                let _ = stream.shutdown(Shutdown::Write);
            }
            stream
        })
        .collect();
    daemon.call(&token, "ping", "").assert_ok();
    regular.write_all(request.as_bytes()).unwrap();
    read_reply(&regular).assert_ok();
    home.pipe("secret set OTHER", "value").ok();
    drop(pile);
}

#[test]
fn no_agent_can_take_every_place_for_calls_in_flight() {
    let (api, hold) = held_api();
    let setup = with_listen(api, "max_calls = 3");
    let other = setup.home.token("agent add other --allow *");
    thread::scope(|scope| {
        let _held = hold.write();
        let start = |token, in_flight| {
            let daemon = &setup.daemon;
            scope.spawn(move || daemon.call(token, "write", "").assert_ok());
            eventually("the call is in flight", || setup.api.received().len() == in_flight);
        };
        start(&setup.token, 1);
        start(&setup.token, 2);
        let busy = setup.call("ping", "");
        busy.refused(503, "broker_busy");
        assert_eq!(busy.header("retry-after"), Some("1"));
        start(&other, 3);
        setup.daemon.call(&other, "ping", "").refused(503, "broker_busy");
    });
    setup.call("ping", "").assert_ok();
}

#[test]
fn sigterm_lets_a_call_in_flight_finish_and_does_not_wait_for_idle_clients() {
    let (api, hold) = held_api();
    let mut setup = with_listen(api, "client_timeout = '10m'\nidle_timeout = '10m'");
    let (silent, mut slow) = (setup.daemon.connect(), setup.daemon.connect());
    slow.write_all(b"GET /sta").unwrap();
    thread::scope(|scope| {
        let _held = hold.write();
        scope.spawn(|| setup.call("write", "").assert_ok());
        eventually("the call is in flight", || setup.api.received().len() == 1);
        setup.daemon.signal(Signal::SIGTERM);
        eventually("the socket is gone", || !setup.home.path("agent.sock").exists());
    });
    assert!(setup.daemon.wait().success());
    assert_eq!((setup.home.records("outcome").len(), setup.home.records("stop").len()), (1, 1));
    drop(silent);
}

#[test]
fn a_socket_has_the_manifests_mode() {
    let home = Home::new();
    home.manifest("[listen]\nsocket_mode = '0640'");
    let _daemon = home.serve();
    assert_eq!(["agent.sock", "admin.sock"].map(|name| home.mode(name)), [0o640, 0o600]);
}

#[test]
fn more_commands_than_the_operators_socket_has_places_take_turns() {
    let home = Home::new();
    let _daemon = home.serve();
    let streams: Vec<_> =
        (0..60).map(|_| UnixStream::connect(home.path("admin.sock")).unwrap()).collect();
    thread::sleep(Duration::from_millis(200));
    for mut stream in streams {
        stream.write_all(Daemon::message("POST", "/command", "eop_wrong", "").as_bytes()).unwrap();
        read_reply(stream).refused(401, "unauthorized");
    }
}
