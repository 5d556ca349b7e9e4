//! What comes back to the agent for a given answer of the API.

use std::io::{self, Write};
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::Compression;
use flate2::write::{DeflateEncoder, GzEncoder, ZlibEncoder};
use parking_lot::Mutex;
use serde_json::json;

use crate::support::{Api, KEY, Reply, Setup, respond};

const OPERATIONS: &str = r#"
max_response = "1MiB"
[operations.status]
service = "api"
request = "GET /"
[operations.ok]
service = "api"
request = "GET /"
returns = "ok"
[operations.fields]
service = "api"
request = "GET /"
returns = ["echo"]
[operations.body]
service = "api"
request = "GET /"
returns = "body"
[operations.store]
service = "api"
request = "POST /"
body = { pin = "{{PIN}}" }
"#;

/// An API that sends whichever bytes it was last given, and then hangs up.
struct Scripted {
    setup: Setup,
    next: Arc<Mutex<Vec<u8>>>,
}

impl Scripted {
    fn new() -> Self {
        let next = Arc::<Mutex<Vec<u8>>>::default();
        let script = next.clone();
        let api = Api::new(move |_, out| {
            out.write_all(&script.lock().clone()).and(Err(io::ErrorKind::Other.into()))
        });
        Self { setup: Setup::new(api, OPERATIONS), next }
    }

    fn raw(&self, operation: &str, response: impl Into<Vec<u8>>) -> Reply {
        *self.next.lock() = response.into();
        self.setup.call(operation, "")
    }

    fn answer(&self, operation: &str, status: u16, headers: &str, body: impl AsRef<[u8]>) -> Reply {
        let mut response = Vec::new();
        respond(&mut response, status, &format!("Connection: close\r\n{headers}"), body).unwrap();
        self.raw(operation, response)
    }
}

fn stars(length: usize) -> String {
    "*".repeat(length)
}

fn gzip(plain: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(plain).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn each_mode_returns_only_what_it_allows_and_never_a_header() {
    let api = Scripted::new();
    let headers = format!("Set-Cookie: session=private\r\nX-Echo: {KEY}\r\n");
    for (operation, rest) in [
        ("status", json!({ "status": 404 })),
        ("ok", json!({})),
        ("fields", json!({ "status": 404, "data": { "echo": 1 } })),
        ("body", json!({ "status": 404, "data": { "echo": 1, "more": 2 } })),
    ] {
        let reply = api.answer(operation, 404, &headers, r#"{"echo":1,"more":2}"#);
        let mut expected = rest;
        (expected["operation"], expected["ok"]) = (operation.into(), false.into());
        assert_eq!((reply.status, &reply.json), (200, &expected));
        assert_eq!((reply.header("set-cookie"), reply.header("x-echo")), (None, None));
    }
}

#[test]
fn an_echoed_key_is_overwritten_in_every_form() {
    let api = Scripted::new();
    let each_byte = |spell: fn(u8) -> String| KEY.bytes().map(spell).collect::<String>();
    for form in [
        KEY.to_owned(),
        KEY.to_uppercase(),
        KEY.replace('s', r"\u0073").replace('/', r"\/"),
        KEY.replace('s', r"\\u0073"),
        KEY.replace('/', "%2f").replace('+', "%2B"),
        KEY.replace('/', "%252F"),
        KEY.replace('/', "&#x2F;").replace('>', "&gt;"),
        each_byte(|byte| format!("%{byte:02X}")),
        each_byte(|byte| format!("{byte:02x}")),
        BASE64_STANDARD.encode(KEY).trim_end_matches('=').replace('/', r"\/"),
    ] {
        for operation in ["fields", "body"] {
            let reply = api.answer(operation, 200, "", format!(r#"{{"echo":"<{form}>"}}"#));
            assert_eq!(reply.data()["echo"], format!("<{}>", stars(form.len())), "{form}");
        }
        let reply = api.answer("body", 401, "", format!("bad key {form}!"));
        assert_eq!(*reply.data(), format!("bad key {}!", stars(form.len())));
    }
    let as_name = api.answer("body", 200, "", json!({ KEY: 1 }).to_string());
    assert_eq!(*as_name.data(), json!({ stars(KEY.len()): 1 }));
}

#[test]
fn an_echoed_key_is_overwritten_wherever_the_chunks_are_split() {
    let api = Scripted::new();
    let body = format!(r#"{{"echo":"{KEY}"}}"#);
    for split in 1..body.len() {
        let chunks = <[&str; 2]>::from(body.split_at(split))
            .map(|part| format!("{:x}\r\n{part}\r\n", part.len()));
        let response = format!(
            "HTTP/1.1 200 X\r\nTransfer-Encoding: chunked\r\n\r\n{}0\r\n\r\n",
            chunks.concat()
        );
        assert_eq!(api.raw("fields", response).data()["echo"], stars(KEY.len()));
    }
}

#[test]
fn a_compressed_answer_is_unpacked_and_scrubbed_though_it_was_not_asked_for() {
    let api = Scripted::new();
    let plain = format!(r#"{{"echo":"{KEY}"}}"#).into_bytes();
    let mut zlib = ZlibEncoder::new(Vec::new(), Compression::fast());
    let mut bare = DeflateEncoder::new(Vec::new(), Compression::fast());
    zlib.write_all(&plain).and(bare.write_all(&plain)).unwrap();
    for (encoding, packed) in [
        ("gzip", gzip(&plain)),
        ("GZIP", [gzip(&plain[..15]), gzip(&plain[15..])].concat()),
        ("deflate", zlib.finish().unwrap()),
        ("deflate", bare.finish().unwrap()),
    ] {
        let reply = api.answer("body", 200, &format!("Content-Encoding: {encoding}\r\n"), packed);
        assert_eq!(reply.data()["echo"], stars(KEY.len()), "{encoding}");
    }
    for headers in ["Content-Encoding: br\r\n", "Content-Encoding: gzip, gzip\r\n", ""] {
        api.answer("body", 200, headers, gzip(&gzip(&plain))).failed(502, "operation_failed");
    }
}

#[test]
fn a_secret_that_another_operation_sent_is_scrubbed_and_json_stays_valid() {
    let api = Scripted::new();
    api.setup.home.pipe("secret set PIN --domain 127.0.0.1", "80417755").ok();
    let reply = api.answer("body", 200, "", r#"{"pin":80417755,"big":12345678901234567890123}"#);
    assert!(
        reply.text.contains(r#""data":{"pin":"********","big":12345678901234567890123}"#),
        "{}",
        reply.text
    );
}

#[test]
fn an_answer_that_is_not_json_is_text_for_body_and_nothing_for_fields() {
    let api = Scripted::new();
    assert_eq!(
        *api.answer("body", 502, "", "<h1>Bad\ngateway</h1>").data(),
        "<h1>Bad\ngateway</h1>"
    );
    assert_eq!(*api.answer("body", 200, "Content-Type: text/plain\r\n", "007").data(), "007");
    assert_eq!(
        *api.answer("body", 200, "Content-Type: application/json\r\n", "\u{feff}7").data(),
        7
    );
    for body in ["<h1>private</h1>", "\"private\"", "{\"echo\":1} private", ""] {
        assert_eq!(api.answer("fields", 200, "", body).json.get("data"), Some(&json!(null)));
    }
}

#[test]
fn one_byte_over_the_cap_is_an_error_except_where_no_body_is_returned() {
    let api = Scripted::new();
    let full = "a".repeat(1 << 20);
    assert_eq!(*api.answer("body", 200, "", &full).data(), full);

    let over = full + "a";
    let reply = api.answer("body", 200, "", &over);
    reply.failed(502, "operation_response_too_large");
    assert_eq!(reply.json["status"], 200);
    api.answer("body", 200, "Content-Encoding: gzip\r\n", gzip(over.as_bytes()))
        .failed(502, "operation_response_too_large");
    api.answer("status", 200, "", over.repeat(20)).assert_ok();
}

#[test]
fn an_answer_that_the_api_cuts_is_an_error_and_never_a_short_body() {
    let api = Scripted::new();
    let packed = gzip(b"[1,2,3]");
    for response in [
        b"HTTP/1.1 200 X\r\nContent-Length: 9\r\n\r\n[1,2]".to_vec(),
        b"HTTP/1.1 200 X\r\nTransfer-Encoding: chunked\r\n\r\n5\r\n[1,2]\r\n".to_vec(),
        b"HTTP/1.1 200 X\r\n\r\n[1,2".to_vec(),
        [b"HTTP/1.1 200 X\r\nContent-Encoding: gzip\r\n\r\n", &packed[..packed.len() - 4]].concat(),
    ] {
        api.raw("body", response.clone()).failed(502, "operation_failed");
        api.raw("fields", response).failed(502, "operation_failed");
    }
}

#[test]
fn a_redirect_to_a_host_that_is_not_listed_is_not_followed() {
    let (api, elsewhere) = (Scripted::new(), Api::ok());
    let location = format!("Location: {}/\r\n", elsewhere.url());
    for status in [301, 302, 303, 307, 308] {
        let reply = api.answer("body", status, &location, "");
        assert!(!reply.failed(502, "redirect_not_allowed").contains("127.0.0.1"));
        assert_eq!(reply.json["status"], status);
    }
    assert_eq!(api.answer("ok", 302, &location, "").json.get("status"), None);
    assert_eq!(api.answer("status", 304, "", "").json["status"], 304);
    assert!(elsewhere.received().is_empty());
}

#[test]
fn json_that_cannot_be_read_is_no_empty_success() {
    let (api, label) = (Scripted::new(), "Content-Type: application/json\r\n");
    for body in [&b"{\"echo\":7,\"name\":\"caf\xe9\"}"[..], b"{\"echo\":7,\"name\":\"ab"] {
        api.answer("fields", 200, label, body).failed(502, "operation_failed");
        api.answer("body", 200, label, body).failed(502, "operation_failed");
    }
}

#[test]
fn a_basic_credential_is_overwritten_even_when_it_is_encoded_once_more() {
    let api = Api::new(|request, out| {
        let token = request.header("authorization").unwrap().trim_start_matches("Basic ");
        respond(
            out,
            200,
            "",
            [token, &BASE64_STANDARD.encode(token), &const_hex::encode(token)].join(" "),
        )
    });
    let login = "auth = { type = 'basic', username = 'me', password = '{{KEY}}' }";
    let service = format!("[services.api]\nurl = 'URL'\nallow_networks = ['127.0.0.1']\n{login}\n");
    let reply = Setup::with_manifest(api, &(service + OPERATIONS)).call("body", "");
    assert_eq!(reply.data().as_str().unwrap().replace(['*', '='], ""), "  ");
}
