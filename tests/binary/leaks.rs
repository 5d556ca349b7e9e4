//! The vault's values pass through no call, whichever service it is for and however it is framed.

use std::io::{self, Write};
use std::net::TcpListener;
use std::sync::mpsc;

use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::Compression;
use flate2::write::GzEncoder;
use parking_lot::Mutex;
use serde_json::json;
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::protocol::CloseFrame;

use crate::support::{
    Api, Arriving, Door, Home, KEY, SERVICE, Setup, SocketApi, assert_has, operation, respond,
};

const OTHER: &str = "sk_live_another-service-0123456789";
const PEM: &str = "-----BEGIN KEY-----\nfirst-line-of-the-key\nsecond-line\n-----END KEY-----";

/// An API whose `POST /read` answers with this text as `file`.
fn serving(file: String, rest: &str) -> Setup {
    let api = Api::new(move |_, out| respond(out, 200, "", json!({ "file": file }).to_string()));
    let read = operation("read", "POST /read", "passthrough = true");
    Setup::new(api, &format!("{read}{rest}[listen]\ntcp = '127.0.0.1:0'"))
}

fn stars(text: &str) -> String {
    "*".repeat(text.len())
}

#[test]
fn every_long_value_in_the_vault_is_scrubbed_from_every_answer_through_every_door() {
    let (previous, short, hex) =
        ("the-value-before-0123456789", "fifteen-letters", const_hex::encode(OTHER));
    let setup = serving(format!("{OTHER} {previous} {short} {hex}"), "");
    for (name, value) in [("OTHER", previous), ("OTHER", OTHER), ("SHORT", short)] {
        setup.home.pipe(&format!("secret set {name} --domain example.com"), value).ok();
    }
    let expected = format!("{} {} {short} {}", stars(OTHER), stars(previous), stars(&hex));
    for door in Door::ALL {
        let result = door.call(&setup, &setup.token, "read", json!({}));
        assert_eq!(
            (&result["data"]["file"], &result["masked"]),
            (&json!(expected), &json!(3)),
            "{door:?}"
        );
    }
    let outcomes = setup.home.records("outcome");
    assert!(
        outcomes.len() == Door::ALL.len() && outcomes.iter().all(|outcome| outcome["masked"] == 3)
    );
}

#[test]
fn a_decoy_is_never_masked_and_a_deposit_only_for_those_who_use_it() {
    let home = Home::new();
    let decoy = home.token("secret decoy");
    let phrase = "a common phrase in many files";
    let file = format!("{decoy} {phrase}");
    let api = Api::new(move |_, out| respond(out, 200, "", &file));
    home.pipe("secret set KEY --domain 127.0.0.1", KEY).ok();
    home.manifest(
        SERVICE.replace("URL", &api.url()) + &operation("read", "GET /", "returns = 'body'"),
    );
    let [depositor, other] = ["ci --deposit CI_=127.0.0.1", "other"]
        .map(|agent| home.token(&format!("agent add {agent} --allow read")));
    let daemon = home.serve();
    let deposit = json!({ "name": "CI_PHRASE", "value": phrase }).to_string();
    assert!(daemon.request("POST", "/secrets", &depositor, &deposit).status < 300);
    assert_eq!(daemon.call(&other, "read", "").data(), &format!("{decoy} {phrase}"));
    assert_eq!(daemon.call(&depositor, "read", "").data(), &format!("{decoy} {}", stars(phrase)));
}

#[test]
fn a_key_of_several_lines_delays_only_a_stream_that_has_its_first_line() {
    let (events, pulled) = mpsc::channel::<String>();
    let pulled = Mutex::new(pulled);
    let api = Api::new(move |_, out| {
        out.write_all(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n")?;
        pulled.lock().iter().try_for_each(|text| write!(out, "{:x}\r\n{text}\r\n", text.len()))
    });
    let setup = Setup::new(api, &operation("feed", "GET /feed", "passthrough = true"));
    let mut stream = setup.daemon.proxy(&setup.token, "GET /api/feed", "", "");
    // It is stored while the stream is open.
    setup.home.pipe("secret set PEM --domain example.com", PEM).ok();
    events.send("data: 1\n\n".into()).unwrap();
    assert_eq!(stream.text(9), "data: 1\n\n");
    let (first, rest) = PEM.split_at(PEM.find("second").unwrap());
    events.send(format!("before\n{first}")).unwrap();
    assert_eq!(stream.text(7), "before\n");
    events.send(format!("{rest}\n")).unwrap();
    assert_eq!(stream.text(PEM.len() + 1), stars(PEM) + "\n");
}

/// Sends a chunked `PUT`, of which the daemon may refuse the rest.
fn upload(daemon: &crate::support::Daemon, token: &str, chunks: &[&[u8]]) -> Arriving {
    let mut stream = daemon.connect();
    let head = "PUT /proxy/api/file HTTP/1.1\r\nHost: localhost\r\nTransfer-Encoding: chunked";
    write!(stream, "{head}\r\nAuthorization: Bearer {token}\r\n\r\n").unwrap();
    let send = |chunk: &&[u8]| {
        stream.write_all(&[format!("{:x}\r\n", chunk.len()).as_bytes(), chunk, b"\r\n"].concat())
    };
    let _ = chunks.iter().chain([&&b""[..]]).try_for_each(send);
    Arriving::on(stream)
}

#[test]
fn an_upload_is_cut_before_any_byte_of_a_secret_leaves() {
    let (listener, (report, arrived)) =
        (TcpListener::bind("127.0.0.1:0").unwrap(), mpsc::channel());
    let url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let mut bytes = Vec::new();
            let _ = io::copy(&mut stream, &mut bytes);
            report.send(String::from_utf8(bytes).unwrap()).unwrap();
        }
    });
    let put = operation("put", "PUT /file", "passthrough = true\nencoding = 'raw'");
    let (home, token) = Home::ready(&(SERVICE.replace("URL", &url) + &put));
    home.pipe("secret set OTHER --domain example.com", OTHER).ok();
    let (daemon, filler, (first, rest)) =
        (home.serve(), vec![b'.'; 300_000], OTHER.as_bytes().split_at(9));

    upload(&daemon, &token, &[first, rest]).whole().refused(403, "sensitive_argument");
    let encoded = BASE64_STANDARD.encode(OTHER);
    let replies = [
        upload(&daemon, &token, &[&filler, first, rest, &filler]),
        upload(&daemon, &token, &[&filler, encoded.as_bytes()]),
        daemon.proxy(&token, "PUT /api/file", "", [&filler, OTHER.as_bytes()].concat()),
    ];
    for reply in replies {
        assert_eq!(reply.whole().json["error"], "sensitive_argument");
    }
    let all: Vec<String> =
        std::iter::once(arrived.recv().unwrap()).chain(arrived.try_iter()).collect();
    for bytes in all {
        assert!(
            !bytes.contains("sk_live")
                && !bytes.contains(&encoded[..8])
                && !bytes.ends_with("0\r\n\r\n")
        );
    }
    assert_eq!(home.records("alarm").iter().filter(|alarm| alarm["secret"] == "OTHER").count(), 4);
}

#[test]
fn a_key_is_found_with_other_line_ends_indented_or_in_utf16() {
    let setup = Setup::new(Api::ok(), &operation("put", "PUT /file", "passthrough = true"));
    let lines = [1, 2, 3].map(|n| {
        BASE64_STANDARD.encode(format!("line {n} of a key that is made up for this one test"))
    });
    let pem =
        format!("-----BEGIN {0}-----\n{1}\n-----END {0}-----\n", "PRIVATE KEY", lines.join("\n"));
    setup.home.pipe("secret set PEM --domain example.com", &pem).ok();
    setup.home.pipe("secret set OTHER --domain example.com", OTHER).ok();
    let wide = OTHER.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for body in
        [pem.replace('\n', "\r\n").into_bytes(), pem.replace('\n', "\n  ").into_bytes(), wide]
    {
        setup.proxy("PUT /file", "", body).refused(403, "sensitive_argument");
    }
}

#[test]
fn a_compressed_upload_is_searched_as_the_api_will_read_it() {
    let put = operation("put", "PUT /file", "passthrough = true\nencoding = 'raw'");
    let setup = Setup::new(Api::ok(), &format!("{put}[listen]\nmax_checked_body = '1MiB'"));
    setup.home.pipe("secret set OTHER --domain example.com", OTHER).ok();
    let send = |before: usize, text: &str| {
        let mut gzip = GzEncoder::new(Vec::new(), Compression::fast());
        gzip.write_all((" ".repeat(before) + text).as_bytes()).unwrap();
        setup.proxy("PUT /file", "Content-Encoding: GZIP\r\n", gzip.finish().unwrap())
    };
    for before in [0, (2 << 20) - 5] {
        send(before, OTHER).refused(403, "sensitive_argument");
        assert_eq!(send(before, "harmless").status, 200);
    }
    send(9 << 20, "").refused(413, "request_too_large");
    let twice = "Content-Encoding: gzip\r\nContent-Encoding: gzip\r\n";
    setup.proxy("PUT /file", twice, "x").refused(400, "invalid_arguments");
    let mut raw = flate2::write::DeflateEncoder::new(Vec::new(), Compression::best());
    raw.write_all(OTHER.repeat(9).as_bytes()).unwrap();
    let reply =
        setup.proxy("PUT /file", "Content-Encoding: identity, deflate\r\n", raw.finish().unwrap());
    reply.refused(403, "sensitive_argument");
}

#[test]
fn a_compressed_upload_is_searched_inside_the_chunks_of_an_aws_sdk() {
    let put = operation("put", "PUT /file", "passthrough = true\nencoding = 'raw'");
    let setup = Setup::new(Api::ok(), &put);
    setup.home.pipe("secret set OTHER --domain example.com", OTHER).ok();
    let zipped = |text: &str| {
        let mut gzip = GzEncoder::new(Vec::new(), Compression::best());
        gzip.write_all(text.repeat(9).as_bytes()).unwrap();
        gzip.finish().unwrap()
    };
    let framed = |content: Vec<u8>| {
        let frame = |it: &[u8]| [format!("{:x}\r\n", it.len()).as_bytes(), it, b"\r\n"].concat();
        let end = b"0\r\nx-amz-checksum-crc32:AAAAAA==\r\n\r\n";
        Vec::from_iter(content.chunks(11).flat_map(frame).chain(*end))
    };
    for label in ["gzip,aws-chunked", "AWS-Chunked, gzip", "gzip\r\nContent-Encoding: aws-chunked"]
    {
        let send = |body| setup.proxy("PUT /file", &format!("Content-Encoding: {label}\r\n"), body);
        send(framed(zipped(OTHER))).refused(403, "sensitive_argument");
        assert_has(send(zipped(OTHER)).refused(400, "invalid_arguments"), "aws-chunked");
        send(framed(zipped("harmless"))).assert_status(200);
        assert_eq!(setup.api.last().bytes, framed(zipped("harmless")));
    }
    let label = "Content-Encoding: gzip, not-aws-chunked\r\n";
    setup.proxy("PUT /file", label, zipped(OTHER)).refused(400, "invalid_arguments");
}

#[test]
fn an_upload_arrives_whole_and_one_with_a_decoy_suspends_its_agent() {
    let setup = Setup::new(Api::ok(), &operation("put", "PUT /file", "passthrough = true"));
    let content: Vec<u8> = (0..700_000u32).map(|n| (n % 251) as u8).collect();
    let chunks: Vec<_> = content.chunks(7001).collect();
    assert_eq!(upload(&setup.daemon, &setup.token, &chunks).whole().status, 200);
    assert!(setup.api.last().bytes == content);

    let decoy = setup.home.token("secret decoy");
    let reply = upload(&setup.daemon, &setup.token, &[&content, decoy.as_bytes()]).whole();
    assert_eq!(reply.json["error"], "agent_suspended");
    assert_eq!(setup.api.received().len(), 1);
}

#[test]
fn a_minted_token_is_masked_in_another_services_answer_and_refused_in_a_request() {
    const MINTED: &str = "minted-access-token-0123456789";
    let api = Api::new(|_, out| {
        respond(out, 200, "", json!({ "access_token": MINTED, "token_type": "bearer" }).to_string())
    });
    let minting = "[services.minting]\nurl = 'URL'\nallow_networks = ['127.0.0.1/32']\n\
        auth = { type = 'oauth2', token_url = 'URL/token', client_id = 'id', client_secret = '{{KEY}}' }\n\
        [operations.mint]\nservice = 'minting'\nrequest = 'GET /'\n\
        [services.other]\nurl = 'OTHER'\nallow_networks = ['127.0.0.1/32']\n\
        [operations.read]\nservice = 'other'\nrequest = 'GET /file'\nreturns = ['access_token']\n";
    let minting = minting.replace("OTHER", &api.url().replace("127.0.0.1", "localhost"));
    let setup = Setup::new(api, &(operation("put", "PUT /file", "passthrough = true") + &minting));
    setup.call("mint", "").assert_ok();
    assert_eq!(setup.call("read", "").data()["access_token"], stars(MINTED));
    upload(&setup.daemon, &setup.token, &[MINTED.as_bytes()])
        .whole()
        .refused(403, "sensitive_argument");
}

#[test]
fn a_websocket_must_be_asked_for_and_each_of_its_messages_is_checked() {
    let api = SocketApi::new();
    let operations = operation("plain", "GET /plain", "passthrough = true")
        + &operation("feed", "GET /feed", "passthrough = true\nwebsocket = true\nrefuse = 'card'");
    let (home, token) = Home::ready(&(SERVICE.replace("URL", &api.url) + &operations));
    let (decoy, daemon) = (home.token("secret decoy"), home.serve());
    assert!(daemon.socket(&token, "/plain").is_none());

    let farewell = Message::Close(Some(CloseFrame { code: 4000.into(), reason: KEY.into() }));
    let refused =
        ["4242 4242 4242 4242".into(), KEY.into(), Message::binary(KEY), farewell, decoy.into()];
    for message in refused {
        let mut socket = daemon.socket(&token, "/feed").unwrap();
        assert!(socket.carries("hello") && !socket.carries(message));
    }
    assert_eq!(api.received(), vec![Message::from("hello"); 5]);
    assert!(daemon.socket(&token, "/feed").is_none());
    assert_eq!(home.records("suspended").len(), 1);
}
