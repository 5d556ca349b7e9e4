//! A domain covers no name across a public suffix. Nothing here is sent: `check` and dry runs ask
//! the same question as a call.

use std::io::Write;
use std::os::unix::net::UnixStream;

use serde_json::json;

use crate::support::{Daemon, Home, assert_has, read_reply};

fn service(host: &str, secret: &str) -> String {
    format!(
        "[services.api]\nurl = 'https://{host}'\nheaders.X-Key = '{{{{{secret}}}}}'\n\
         [operations.ping]\nservice = 'api'\nrequest = 'GET /'\n"
    )
}

#[test]
fn a_secret_goes_to_no_host_across_a_public_suffix() {
    let home = Home::new();
    home.pipe("secret set A", "value").ok();
    for (domain, host, is_covered) in [
        ("github.io", "stranger.github.io", false),
        ("co.uk", "shop.co.uk", false),
        ("amazonaws.com", "stranger.s3.amazonaws.com", false),
        ("s3.us-east-1.amazonaws.com", "stranger.s3.us-east-1.amazonaws.com", false),
        ("s3.us-east-1.amazonaws.com", "s3.us-east-1.amazonaws.com", true),
        ("sts.us-east-1.amazonaws.com", "sts.us-east-1.amazonaws.com", true),
        ("mine.github.io", "docs.mine.github.io", true),
        ("example.co.uk", "api.example.co.uk", true),
    ] {
        home.run(&format!("secret bind A --domain {domain}")).ok();
        home.manifest(service(host, "A"));
        if is_covered {
            home.run("check").ok();
        } else {
            let said = home.run("check").fails("stops at the public suffix");
            assert_has(&said, &format!("secret bind A --domain {host}"));
        }
    }
}

#[test]
fn neither_a_deposit_nor_the_resolver_reaches_across_a_public_suffix() {
    let home = Home::new();
    home.manifest(format!("[resolve]\nenabled = true\n{}", service("stranger.github.io", "CI_A")));
    let (token, daemon) =
        (home.token("agent add bot --allow * --deposit CI_=github.io"), home.serve());
    let deposit = r#"{"name":"CI_A","value":"a deposited value"}"#;
    assert_eq!(daemon.request("POST", "/secrets", &token, deposit).status, 200);
    let rehearsed = daemon.call(&token, "ping?dry_run=true", "");
    assert_has(rehearsed.refused(503, "domain_mismatch"), "public suffix");

    let backend = home.token("agent add backend --resolve CI_A");
    let resolve = |path, origin| {
        let body = json!({ "placeholder": "CI_A", "origin": origin }).to_string();
        let mut socket = UnixStream::connect(home.path("resolve.sock")).unwrap();
        socket.write_all(Daemon::message("POST", path, &backend, &body).as_bytes()).unwrap();
        read_reply(socket)
    };
    resolve("/resolve", "https://stranger.github.io").refused(403, "domain_mismatch");
    resolve("/resolve?dry_run=true", "https://github.io").refused(400, "invalid_arguments");
    assert_eq!(resolve("/resolve", "https://github.io").json["value"], "a deposited value");
}

#[test]
fn whoever_names_a_domain_that_covers_less_than_it_seems_to_is_told() {
    let home = Home::new();
    let set = |domain| home.pipe(&format!("secret set A --domain {domain}"), "value").err;
    assert_has(&set("github.io"), "github.io covers only that very host");
    assert_has(&set("amazonaws.com"), "does not cover s3.amazonaws.com");
    assert_has(&set("windows.net"), "does not cover blob.core.windows.net");
    assert!(!set("example.com,mine.github.io,localhost,127.0.0.1,::1").contains("warning"));

    home.write("values.env", "B=value\n");
    let capture = "capture = { field = 'key', secret = 'C', domain = 'github.io' }";
    home.manifest(service("example.com", "A") + capture);
    for command in [
        "check",
        "secret bind A --domain github.io",
        "secret import values.env --domain github.io",
        "agent add bot --deposit CI_=github.io",
    ] {
        assert_has(&home.run(command).err, "warning: github.io covers only");
    }
}
