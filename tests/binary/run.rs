//! `enigmagent run`

use std::os::unix::process::ExitStatusExt;
use std::process::Command;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::support::{Api, Daemon, PASSPHRASE, PING, Program, SERVICE, Setup, eventually};

const OPERATIONS: &str = r#"
[operations.fetch]
service = "api"
request = "GET /acme/{repo}/info/refs"
params.repo = { type = "string" }
passthrough = true

[services.openai]
url = "URL"
allow_networks = ["127.0.0.1/32"]

[operations.models]
service = "openai"
request = "GET /v1/models"
passthrough = true

[services.custom]
url = "URL"
allow_networks = ["127.0.0.1/32"]
env = { THING_HOST = "{url}/x", THING_SECRET = "{token}" }
files.THING_SETTINGS = '{"at":"{real_url}","key":"{token}"}'

[operations.thing]
service = "custom"
request = "GET /x/thing"
passthrough = true

[resolve]
enabled = true
"#;

fn setup() -> Setup {
    Setup::with_manifest(Api::ok(), &format!("{SERVICE}{PING}{OPERATIONS}"))
}

fn command(setup: &Setup, options: &str, script: &str) -> Command {
    setup.home.under_run(&setup.token, options, script)
}

fn signal(program: &Program, signal: Signal) {
    kill(Pid::from_raw(program.run.id() as i32), signal).unwrap();
}

#[test]
fn the_program_gets_base_urls_and_a_narrower_token_and_nothing_of_its_parents() {
    let setup = setup();
    let mut run = command(&setup, "--allow fetch,models,thing", Program::SCRIPT);
    run.env("COPY", format!("Bearer {}", setup.token))
        .env("PHRASE", PASSPHRASE)
        .env("KEPT", "yes")
        .env("NO_PROXY", "corp, 127.0.0.0/8,*");
    let mut program = Program::start(&mut run);
    let (env, url) = (&program.env, &program.env["ENIGMAGENT_URL"]);
    assert!(
        env.values().all(|value| !value.contains(&setup.token) && !value.contains(PASSPHRASE)),
        "{env:?}"
    );
    assert_eq!([&env["KEPT"], &env["no_proxy"]], ["yes", "corp,localhost,::1"]);
    assert_eq!(
        [&env["API_BASE_URL"], &env["OPENAI_BASE_URL"], &env["THING_HOST"]],
        ["api", "openai/v1", "custom/x"].map(|path| format!("{url}/proxy/{path}")).each_ref()
    );
    assert_eq!([&env["OPENAI_API_KEY"], &env["THING_SECRET"]], [program.token(); 2]);
    assert_eq!(
        [&env["GIT_CONFIG_KEY_0"], &env["GIT_CONFIG_VALUE_0"]],
        [&format!("url.{}/.insteadOf", setup.api.url()), "git@127.0.0.1:"]
    );
    let settings = env["THING_SETTINGS"].clone();
    let expected = format!(r#"{{"at":"{}","key":"{}"}}"#, setup.api.url(), program.token());
    assert_eq!(std::fs::read_to_string(&settings).unwrap(), expected);

    let models = |token| Daemon::message("GET", "/proxy/openai/v1/models", token, "");
    assert_eq!(program.send(&models(program.token())).status, 200);
    setup.daemon.call(program.token(), "write", "").refused(403, "operation_not_allowed");
    // The port lends our user's place on the socket to no other token, and to no web page.
    program.send(&models(&setup.token)).refused(401, "unauthorized");
    program
        .send(&models(program.token()).replace("localhost", "evil.example"))
        .refused(403, "invalid_host");

    program.run.wait().unwrap();
    assert!(!std::fs::exists(settings).unwrap());
    setup.daemon.call(program.token(), "models", "").refused(401, "unauthorized");
}

#[test]
fn the_token_outlives_a_restart_of_the_daemon_and_not_a_kill_of_run() {
    let mut setup = setup();
    let mut program = Program::start(&mut command(&setup, "", Program::SCRIPT));
    setup.daemon.stop();
    setup.daemon = setup.home.serve();
    program.send(&Daemon::message("POST", "/operations/ping", program.token(), "")).assert_ok();
    signal(&program, Signal::SIGKILL);
    eventually("the token has ended", || {
        std::thread::sleep(std::time::Duration::from_millis(100));
        setup.daemon.request("GET", "/status", program.token(), "").status == 401
    });
    program.run.wait().unwrap();
}

#[test]
fn signals_and_the_exit_status_are_passed_on() {
    let setup = setup();
    for (sent, expected) in
        [(Signal::SIGUSR1, (Some(42), None)), (Signal::SIGTERM, (None, Some(15)))]
    {
        let mut program = Program::start(&mut command(&setup, "", Program::SCRIPT));
        let _input = program.run.stdin.take();
        signal(&program, sent);
        let status = program.run.wait().unwrap();
        assert_eq!((status.code(), status.signal()), expected);
    }
    assert_eq!(command(&setup, "", "exit 7").status().unwrap().code(), Some(7));
    assert_eq!(
        setup
            .home
            .run_with("run --no-sandbox -- /no/such", "ENIGMAGENT_API_TOKEN", &setup.token)
            .code,
        Some(127)
    );
    setup
        .home
        .run_with("run --no-sandbox --allow typo -- /bin/sh", "ENIGMAGENT_API_TOKEN", &setup.token)
        .fails("`typo` matches none");
    assert_eq!(setup.home.records("revoke").len(), 4);
}

#[test]
fn a_real_value_takes_a_token_for_raw_values_which_the_program_does_not_get() {
    let setup = setup();
    setup.home.pipe("secret set DB --domain db.example.com", "hunter 2").ok();
    let raw = setup.home.token("agent add backend --resolve DB");
    for variable in ["ENIGMAGENT_API_TOKEN", "ENIGMAGENT_RESOLVE_TOKEN"] {
        let mut program = Program::start(
            command(&setup, "--env DB --env PGPASSWORD=db", Program::SCRIPT).env(variable, &raw),
        );
        assert_eq!([&program.env["DB"], &program.env["PGPASSWORD"]], ["hunter 2"; 2]);
        assert_eq!(
            program.env.contains_key("ENIGMAGENT_API_TOKEN"),
            variable == "ENIGMAGENT_RESOLVE_TOKEN"
        );
        assert!(program.env.values().all(|value| !value.contains(&raw)));
        program.run.wait().unwrap();
    }
    assert_eq!(setup.home.records("disclose").len(), 4);
    setup
        .home
        .run_with("run --no-sandbox --env DB -- /bin/sh", "ENIGMAGENT_API_TOKEN", &setup.token)
        .fails("--resolve SECRET");
    setup
        .home
        .run_with("run --no-sandbox --env KEY -- /bin/sh", "ENIGMAGENT_API_TOKEN", &raw)
        .fails("granted no such secret");
}
