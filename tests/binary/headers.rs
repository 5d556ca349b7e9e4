//! No header of an SDK's vanishes, unless it is known to change nothing.

use crate::support::{Api, Setup, assert_has, operation};

const USUAL: &str =
    "X-Stainless-Os: Linux\r\nSec-Fetch-Mode: cors\r\nTraceparent: 00-1\r\nAccept-Encoding: br\r\n";

fn payout(rest: &str) -> String {
    operation("payout", "POST /payouts", &format!("passthrough = true\n{rest}"))
}

#[test]
fn an_unknown_header_is_refused_with_the_line_that_would_allow_it() {
    let setup = Setup::new(Api::ok(), &payout(""));
    let send = |headers: &str| setup.proxy("POST /payouts", &format!("{USUAL}{headers}"), "");
    let refused = send("Stripe-Account: acct_1\r\n");
    let line = r#"forward_headers = ["stripe-account"]"#;
    assert_has(
        refused.refused(400, "invalid_arguments"),
        &format!("{line} to [operations.payout]"),
    );
    assert!(setup.api.received().is_empty());

    setup.reload(&payout(&format!("{line}\ndrop_headers = ['X-Mine-*']")));
    assert_eq!(send("Stripe-Account: acct_1\r\nX-Mine-Id: 7\r\n").status, 200);
    let sent = setup.api.last();
    assert_eq!(sent.header("stripe-account"), Some("acct_1"));
    for name in ["x-mine-id", "x-stainless-os", "sec-fetch-mode", "traceparent", "accept-encoding"]
    {
        assert_eq!(sent.header(name), None);
    }
}

#[test]
fn a_header_that_the_operator_set_is_not_silently_given_another_value() {
    let setup = Setup::new(
        Api::ok(),
        &payout("headers = { Stripe-Account = 'acct_1', Accept = 'text/csv' }"),
    );
    let send = |headers: &str| setup.proxy("POST /payouts", headers, "");
    assert_has(
        send("Stripe-Account: acct_2\r\n").refused(400, "invalid_arguments"),
        "set by the operator",
    );
    assert_eq!(send("Stripe-Account: acct_1\r\nAccept: */*\r\n").status, 200);
    assert_eq!(setup.api.last().header("accept"), Some("text/csv"));
}

#[test]
fn a_service_with_no_secret_gets_every_header_but_credentials() {
    let service = "[services.api]\nurl = 'URL'\nallow_networks = ['127.0.0.1/32']\n";
    let setup = Setup::with_manifest(Api::ok(), &format!("{service}{}", payout("")));
    let headers = format!(
        "{USUAL}Npm-Command: install\r\nCookie: a=b\r\nX-Api-Key: theirs\r\nX-Forwarded-For: 10.0.0.1\r\n"
    );
    assert_eq!(setup.proxy("POST /payouts", &headers, "").status, 200);
    let sent = setup.api.last();
    assert_eq!(
        (sent.header("npm-command"), sent.header("traceparent")),
        (Some("install"), Some("00-1"))
    );
    for name in ["authorization", "cookie", "x-api-key", "x-forwarded-for", "accept-encoding"] {
        assert_eq!(sent.header(name), None);
    }
}

#[test]
fn json_cannot_override_the_method_even_where_nothing_is_declared() {
    let setup = Setup::new(Api::ok(), &payout(""));
    let send =
        |body: &str| setup.proxy("POST /payouts", "Content-Type: application/json\r\n", body);
    let padded = format!(r#"{{"a":"{}","\u005fmethod":"DELETE"}}"#, "x".repeat(100_000));
    for body in [r#"{"_method":"DELETE"}"#, &padded] {
        assert_has(send(body).refused(400, "invalid_arguments"), "another method");
    }
    let (json, body) = ("Content-Type: application/json", br#"{"_method":"DELETE"}"#);
    let gzipped = |text: &[u8]| {
        let mut gzip = flate2::write::GzEncoder::new(Vec::new(), Default::default());
        std::io::Write::write_all(&mut gzip, text).and_then(|()| gzip.finish()).unwrap()
    };
    let as_gzip = format!("{json}\r\nContent-Encoding: gzip");
    for (label, body, saying) in [
        ("Content-Type: text/plain; x=+json", &body[..], "one media type"),
        ("Content-Type: application/jsonl", body, "another method"),
        (&format!("{json}; charset=utf-16"), body, "charset"),
        (&format!("{json}\r\nContent-Encoding: br"), body, "gzip or deflate"),
        (&as_gzip, &gzipped(body), "another method"),
        (json, br#"{"\ud800":1,"_method":"DELETE"}"#, "one JSON object"),
    ] {
        let reply = setup.proxy("POST /payouts", &format!("{label}\r\n"), body);
        assert_eq!(reply.status, 400, "{label}");
        assert_has(&reply.text, saying);
    }
    setup.proxy("POST /payouts", &format!("{as_gzip}\r\n"), gzipped(b"{}")).assert_status(200);
    for body in [r#"{"method":"a","inner":{"_method":"b"}}"#, "[1]", "{}\n{}\n", "not JSON"] {
        assert_eq!((send(body).status, &*setup.api.last().body), (200, body));
    }
}

#[test]
fn an_answer_with_no_body_may_name_any_encoding() {
    let head = "HTTP/1.1 200 OK\r\nContent-Encoding: br\r\nContent-Length: 0\r\n\r\n";
    let api = Api::new(move |_, out| out.write_all(head.as_bytes()));
    let setup = Setup::new(api, &operation("file", "GET /file", "passthrough = true"));
    setup.proxy("GET /file", "", "").assert_status(200);
}
