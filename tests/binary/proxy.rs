//! The HTTPS proxy of `enigmagent run`.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::Arc;

use http_body_util::{BodyExt, Full};
use hyper_util::rt::{TokioExecutor, TokioIo};
use serde_json::json;
use tokio_tungstenite::tungstenite;

use crate::support::{
    Api, Home, KEY, Pki, Program, SERVICE, Setup, SocketApi, assert_has, exchange, operation,
    respond,
};

/// An API over TLS that repeats the key, and the start of a manifest with the service `api`.
/// `rest` continues that table.
pub fn setup(rest: &str) -> Setup {
    let pki = Pki::for_names(&["127.0.0.1"]);
    let api = Api::on(
        TcpListener::bind("127.0.0.1:0").unwrap(),
        Some(pki.server("http/1.1")),
        Arc::new(|request, out| match request.target.strip_prefix("/go?to=") {
            Some(place) => respond(out, 302, &format!("Location: {place}?k={KEY}\r\n"), ""),
            None => respond(
                out,
                200,
                "",
                json!([request.header("authorization"), request.body]).to_string(),
            ),
        }),
    );
    let (home, token) = Home::ready("");
    home.write("ca.pem", &pki.ca);
    home.manifest(format!("{SERVICE}ca_file = 'ca.pem'\n{rest}").replace("URL", &api.url()));
    Setup { daemon: home.serve(), home, api, token }
}

fn passthrough(name: &str, request: &str, rest: &str) -> String {
    operation(name, request, &format!("passthrough = true\n{rest}"))
}

fn start(rest: &str) -> (Setup, Program, String) {
    let setup = setup(rest);
    let (program, url) = (setup.home.program(&setup.token, ""), setup.api.url());
    (setup, program, url)
}

#[test]
fn a_request_to_the_real_url_gets_the_key_and_not_the_clients_own() {
    let (setup, program, url) =
        start(&passthrough("user", "GET /user", "forward_query = ['page']"));
    let ours = format!("Authorization: token {}\r\n", program.token());
    let elsewhere = format!("X-Vendor-Key: {}\r\n", program.token());
    for headers in
        ["", &ours, &elsewhere, "Authorization: Bearer a-strangers-key\r\nCookie: a=b\r\n"]
    {
        let reply = program.fetch(&format!("GET {url}/user"), headers, "");
        assert_eq!(reply.json[0], format!("Bearer {}", "*".repeat(KEY.len())), "{}", reply.text);
        let names = Vec::from_iter(setup.api.last().headers.into_iter().map(|(name, _)| name));
        assert_eq!(names, ["authorization", "user-agent", "accept", "host"]);
    }
    assert_eq!(program.get(&format!("{url}/user?key={}&page=2", program.token())).status, 200);
    assert_eq!(setup.api.last().target, "/user?page=2");
    program.get(&format!("{url}/user?page=x{}", program.token())).refused(400, "invalid_arguments");
    assert_eq!(setup.home.records("call").len(), 5);
    assert!(!setup.home.run("audit tail --json").ok().contains(program.token()));
}

#[test]
fn nobody_gets_through_the_proxy_without_the_runs_token() {
    let plain = Api::ok();
    let service = format!(
        "[services.plain]\nurl = '{}'\nallow_networks = ['127.0.0.1/32']\nopen = 'read'\n",
        plain.url()
    );
    let (setup, program, _) = start(&(passthrough("user", "GET /user", "") + &service));
    let parents = format!("Proxy-Authorization: Bearer {}\r\n", setup.token);
    for login in ["", "Proxy-Authorization: Basic YTpi\r\n", &parents] {
        assert_eq!(program.tunnel(&setup.api.address.to_string(), login).0, 407);
        let request =
            format!("GET {}/ HTTP/1.1\r\nHost: {}\r\n{login}\r\n", plain.url(), plain.address);
        program.send(&request).refused(407, "unauthorized");
    }
    let wider = format!("Authorization: Bearer {}\r\n", setup.token);
    program.fetch(&format!("GET {}/", plain.url()), &wider, "").refused(407, "unauthorized");
    assert!(plain.received().is_empty() && setup.api.received().is_empty());
    assert_eq!(program.get(&format!("{}/", plain.url())).status, 200);
    assert_eq!(plain.last().header("proxy-authorization"), None);
}

#[test]
fn an_open_tunnel_ends_with_its_token_and_takes_a_narrower_one() {
    let (setup, program, url) =
        start(&(passthrough("one", "GET /one", "") + &passthrough("two", "GET /two", "")));
    let narrower = setup.daemon.request("POST", "/tokens", program.token(), r#"{"allow":["one"]}"#);
    let key = format!("X-Api-Key: {}\r\n", narrower.json["token"].as_str().unwrap());
    assert_eq!(program.fetch(&format!("GET {url}/one"), &key, "").status, 200);
    program.fetch(&format!("GET {url}/two"), &key, "").refused(403, "operation_not_allowed");

    let address = setup.api.address.to_string();
    let (mut tunnel, request) =
        (program.secure(&address), format!("GET /two HTTP/1.1\r\nHost: {address}\r\n\r\n"));
    assert_eq!(exchange(&mut tunnel, &request).status, 200);
    setup.home.run("agent rotate bot").ok();
    exchange(&mut tunnel, &request).refused(401, "unauthorized");
}

#[test]
fn another_host_is_refused_with_a_reason_and_no_tunnel_is_blind() {
    let (stranger, (setup, program, url)) =
        (Api::ok(), start(&passthrough("user", "GET /user", "")));
    for url in
        [stranger.url(), format!("https://{}", stranger.address), "https://nowhere.invalid".into()]
    {
        let reply = program.get(&format!("{url}/x"));
        assert_has(
            reply.refused(403, "operation_not_allowed"),
            &format!("{url} is not among the hosts"),
        );
        assert_has(reply.header(":reason").unwrap(), "is not among the hosts");
    }
    assert_has(
        program.get(&format!("{url}/admin")).refused(403, "operation_not_allowed"),
        "this method and path",
    );
    // The same port without TLS is another origin, and the daemon's own routes are not in a tunnel.
    program
        .get(&format!("http://{}/user", setup.api.address))
        .refused(403, "operation_not_allowed");
    program.get(&format!("{url}/operations")).refused(403, "operation_not_allowed");

    for address in [stranger.address, setup.api.address] {
        let (_, mut tunnel) = program.tunnel(&address.to_string(), &program.login());
        tunnel.write_all(b"SSH-2.0-client\r\n").unwrap();
        assert_has(&BufReader::new(tunnel).lines().next().unwrap().unwrap(), "400");
    }
    assert!(stranger.received().is_empty() && setup.api.received().is_empty());
}

#[test]
fn the_host_header_the_server_name_and_the_connect_target_must_agree() {
    let (setup, program, _) = start(&passthrough("user", "GET /user", ""));
    let address = setup.api.address.to_string();
    for head in [
        "GET /user HTTP/1.1\r\nHost: other.invalid".to_owned(),
        "GET /user HTTP/1.1\r\nHost: 127.0.0.1:1".to_owned(),
        "GET /user HTTP/1.1".to_owned(),
        format!("GET /user HTTP/1.1\r\nHost: {address}\r\nHost: other.invalid"),
        format!("GET https://other.invalid/user HTTP/1.1\r\nHost: {address}"),
    ] {
        exchange(program.secure(&address), &format!("{head}\r\n\r\n")).refused(403, "invalid_host");
    }
    // No client accepts the certificate for another name, so this is said as `run` would say it.
    let mut relay = setup.daemon.connect();
    let terms = json!({ "origin": setup.api.url(), "server_name": "other.invalid" }).to_string();
    let confine = crate::support::Daemon::message("POST", "/confine", program.token(), &terms);
    assert_eq!(exchange(&mut relay, &confine).status, 200);
    exchange(relay, &format!("GET /user HTTP/1.1\r\nHost: {address}\r\n\r\n"))
        .refused(403, "invalid_host");
    assert!(setup.api.received().is_empty());
}

#[test]
fn a_redirect_goes_back_scrubbed_and_its_target_is_checked_like_any_request() {
    let (setup, program, url) = start(&passthrough("go", "GET /go", "forward_query = ['to']"));
    let reply = program.get(&format!("{url}/go?to=https://nowhere.invalid/x"));
    let location = format!("https://nowhere.invalid/x?k={}", "*".repeat(KEY.len()));
    assert_eq!((reply.status, reply.header("location")), (302, Some(&*location)));
    program.get(&location).refused(403, "operation_not_allowed");
    setup.proxy("GET /go?to=/x", "", "").failed(502, "redirect_not_allowed");
}

#[tokio::test]
async fn http2_carries_many_requests_and_large_bodies_at_once() {
    let (setup, program, url) = start(&passthrough("put", "PUT /put", "encoding = 'raw'"));
    let (_, stream) = program.tunnel(&setup.api.address.to_string(), &program.login());
    stream.set_nonblocking(true).unwrap();
    let connector = tokio_rustls::TlsConnector::from(program.tls("h2"));
    let secured = connector
        .connect("127.0.0.1".try_into().unwrap(), tokio::net::TcpStream::from_std(stream).unwrap());
    let handshake = hyper::client::conn::http2::handshake(
        TokioExecutor::new(),
        TokioIo::new(secured.await.unwrap()),
    );
    let (sender, driver) = handshake.await.unwrap();
    tokio::spawn(driver);
    let send = async |url: String, body: String| {
        let request = http::Request::put(url).body(Full::new(bytes::Bytes::from(body))).unwrap();
        let (head, body) = sender.clone().send_request(request).await.unwrap().into_parts();
        let json: serde_json::Value =
            serde_json::from_slice(&body.collect().await.unwrap().to_bytes()).unwrap();
        (head.status.as_u16(), json)
    };
    let bodies =
        Vec::from_iter((0..80).map(|n| format!("{n} ").repeat(if n == 7 { 1 << 20 } else { 9 })));
    let answers = bodies.iter().map(|body| send(format!("{url}/put"), body.clone()));
    for (body, (status, json)) in bodies.iter().zip(futures_util::future::join_all(answers).await) {
        assert!(status == 200 && json[1] == **body, "{status} {}", json["message"]);
    }
    assert_eq!(
        send("https://other.invalid/put".into(), "x".into()).await.1["error"],
        "invalid_host"
    );
}

#[test]
fn a_websocket_passes_a_tunnel_and_a_try_on_a_plain_route_is_told_to_do_without() {
    let api = SocketApi::new();
    let routes =
        passthrough("talk", "GET /talk", "websocket = true") + &passthrough("ask", "POST /ask", "");
    let (home, token) = Home::ready(&(SERVICE.replace("URL", &api.url) + &routes));
    let (_daemon, program) = (home.serve(), home.program(&token, ""));
    let open = |path: &str| {
        let (_, tunnel) = program.tunnel(&api.url["http://".len()..], &program.login());
        tungstenite::client(api.url.replace("http", "ws") + path, tunnel)
            .map_err(|error| error.to_string())
    };
    let (mut socket, _) = open("/talk").unwrap();
    socket.send("hello".into()).unwrap();
    assert_eq!((socket.read().unwrap(), api.received()), ("ok".into(), vec!["hello".into()]));
    assert_has(&open("/ask").map(drop).unwrap_err(), "426");
}

#[test]
fn services_on_one_origin_are_told_apart_by_their_paths_and_never_guessed() {
    let service = |name: &str, path: &str, key: &str| {
        format!(
            "[services.{name}]\nurl = 'URL{path}'\nallow_networks = ['127.0.0.1/32']\nca_file = 'ca.pem'\n{key}\n\
             [operations.{name}_get]\nservice = '{name}'\nrequest = 'GET /thing'\npassthrough = true\n"
        )
    };
    let other = "headers.Authorization = '{{OTHER}}'";
    let services =
        [service("v2", "/v2", other), service("live", "", other), service("public", "", "")];
    let setup = setup(&(passthrough("test_get", "GET /thing", "") + &services.concat()));
    setup.home.pipe("secret set OTHER --domain 127.0.0.1", "the-other-accounts-key").ok();
    let get = |allow: &str, path: &str| {
        setup.home.program(&setup.token, allow).get(&(setup.api.url() + path))
    };
    assert_has(get("", "/thing").refused(400, "invalid_arguments"), "both take this URL");
    for (allow, path, key) in [
        ("", "/v2/thing", Some("the-other-accounts-key")),
        ("--allow public_get,live_get", "/thing", Some("the-other-accounts-key")),
        ("--allow public_get", "/thing", None),
    ] {
        assert_eq!(get(allow, path).status, 200);
        assert_eq!(
            (&*setup.api.last().target, setup.api.last().header("authorization")),
            (path, key)
        );
    }
}

#[test]
fn run_tells_of_a_held_call_at_once_and_sums_up_the_refusals_at_its_end() {
    let rule = "[[rules]]\noperations = 'pay'\nverdict = 'ask'\n";
    let (setup, mut program, url) = start(&(passthrough("pay", "POST /pay", "") + rule));
    let mut said = BufReader::new(program.run.stderr.take().unwrap());
    std::thread::scope(|scope| {
        let paying = scope.spawn(|| program.fetch(&format!("POST {url}/pay"), "", "").status);
        let line = (&mut said).lines().next().unwrap().unwrap();
        assert_has(&line, "pay waits for approval");
        let id = line.trim_end_matches('`').rsplit(' ').next().unwrap();
        setup.home.run(&format!("approvals approve {id}")).ok();
        assert_eq!(paying.join().unwrap(), 200);
    });
    for path in ["/a", "/b", "/c"] {
        program.get(&format!("https://nowhere.invalid{path}"));
    }
    program.run.stderr = Some(said.into_inner());
    let summary = program.finish();
    assert_has(
        &summary,
        "refused 3 requests:\n  GET nowhere.invalid/a and 2 more: https://nowhere.invalid is not",
    );
    assert_eq!(setup.home.program(&setup.token, "").finish(), "");
}

#[test]
fn probing_for_hosts_and_routes_suspends_nobody() {
    let burst = "[suspend]\ndenials = 3\nwithin = '1h'\n";
    let (setup, program, url) = start(&(passthrough("user", "GET /user", "") + burst));
    for _ in 0..5 {
        program.get("https://telemetry.invalid/").refused(403, "operation_not_allowed");
        program
            .fetch(&format!("POST {url}/events"), "", "{}")
            .refused(403, "operation_not_allowed");
        setup.proxy("GET /models", "", "").refused(403, "operation_not_allowed");
    }
    assert_eq!(program.get(&format!("{url}/user")).status, 200);
}
