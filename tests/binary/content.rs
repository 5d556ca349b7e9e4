//! Lists, nulls, files and charsets in a call by name.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;

use crate::support::{Api, KEY, Setup, assert_has, operation, respond};

#[test]
fn a_list_is_written_in_its_style_and_no_item_can_be_two() {
    let styles = ["repeated", "indexed", "comma", "space", "pipe", "json"];
    let list = |style| {
        let param =
            format!("params.a = {{ type = 'array', items.type = 'string', style = '{style}' }}");
        operation(style, "GET /", &param)
    };
    let setup = Setup::new(Api::ok(), &styles.map(list).concat());
    let sent = styles.map(|style| {
        setup.call(style, r#"{"a":["x","y"]}"#).assert_ok();
        percent_encoding::percent_decode_str(&setup.api.last().target)
            .decode_utf8_lossy()
            .to_string()
    });
    let expected =
        ["/?a=x&a=y", "/?a[0]=x&a[1]=y", "/?a=x,y", "/?a=x y", "/?a=x|y", r#"/?a=["x","y"]"#];
    assert_eq!(sent, expected);
    assert_has(setup.call("comma", r#"{"a":["x,y"]}"#).refused(400, "invalid_arguments"), "joined");
}

#[test]
fn a_null_leaves_its_key_out_of_a_query_unless_that_is_required() {
    let params = "params.tag = { type = ['string', 'null', 'array'] }\n\
                  params.limit = { type = ['integer', 'null'], optional = true }";
    let setup = Setup::new(Api::ok(), &operation("purge", "DELETE /", params));
    setup.call("purge", r#"{"tag":"a","limit":null}"#).assert_ok();
    assert_eq!(setup.api.last().target, "/?tag=a");
    for all in [r#"{"tag":null}"#, r#"{"tag":[]}"#] {
        assert_has(setup.call("purge", all).refused(400, "invalid_arguments"), "null or empty");
    }
}

#[test]
fn a_refusal_has_the_parameters_own_message_or_plain_words() {
    let params = "params.key = { type = 'string', pattern = '^A-', message = 'must begin with A-' }\n\
                  params.more = { type = 'object', properties.id = false, optional = true }";
    let setup = Setup::new(Api::ok(), &operation("go", "POST /", params));
    for (arguments, message) in [
        (r#"{"key":"B"}"#, "`key` must begin with A-"),
        (r#"{"key":1}"#, "`key` must be of type \"string\""),
        (r#"{"key":"A-","more":{"id":1}}"#, "`more` at /id is not allowed; leave it out"),
    ] {
        assert_eq!(setup.call("go", arguments).refused(400, "invalid_arguments"), message);
    }
}

const FILES: &str = r#"
[operations.upload]
service = "api"
request = "POST /files"
encoding = "multipart"
refuse = ["email"]
body.purpose = "notes"
params.meta = { type = "object", optional = true }
params.file = { type = "file" }

[operations.put]
service = "api"
request = "PUT /file"
encoding = "raw"
headers.Content-Type = "image/png"
params.file = { type = "file" }
body = "{file}"
"#;

#[test]
fn a_file_is_sent_as_a_part_or_as_the_whole_body() {
    let setup = Setup::new(Api::ok(), FILES);
    setup.call("put", r#"{"file":{"base64":"AP8K"}}"#).assert_ok();
    let sent = setup.api.last();
    assert_eq!((&*sent.bytes, sent.header("content-type")), (&[0, 255, 10][..], Some("image/png")));

    let file = json!({ "name": "a.txt", "type": "text/plain", "text": "one\r\n--two" });
    setup.call("upload", &json!({ "file": file, "meta": { "a": 1 } }).to_string()).assert_ok();
    let sent = setup.api.last();
    let boundary = sent.header("content-type").unwrap().split_once("boundary=").unwrap().1;
    let start = "--B\r\nContent-Disposition: form-data; name=";
    assert_eq!(
        sent.body.replace(boundary, "B"),
        format!(
            "{start}\"purpose\"\r\n\r\nnotes\r\n\
             {start}\"meta\"\r\nContent-Type: application/json\r\n\r\n{{\"a\":1}}\r\n\
             {start}\"file\"; filename=\"a.txt\"\r\nContent-Type: text/plain\r\n\r\none\r\n--two\r\n--B--\r\n"
        )
    );
}

#[test]
fn a_file_can_add_no_part_and_is_checked_once_it_is_decoded() {
    let setup = Setup::new(Api::ok(), FILES);
    for file in [
        json!({ "name": "a\"; name=\"purpose", "text": "" }),
        json!({ "name": "../a", "text": "" }),
        json!({ "type": "a/b\r\nX: y", "text": "" }),
        json!({ "text": "", "base64": "" }),
        json!({ "base64": "?" }),
        json!({ "base64": BASE64_STANDARD.encode("write to eve@example.com") }),
        json!({ "base64": BASE64_STANDARD.encode(const_hex::encode(KEY)) }),
    ] {
        let reply = setup.call("upload", &json!({ "file": file }).to_string());
        assert!(reply.json["error"].is_string(), "{file}");
    }
    assert!(setup.api.received().is_empty());
}

#[test]
fn an_answer_is_decoded_by_its_label_and_scrubbed_under_a_true_or_a_false_one() {
    let api = Api::new(|request, out| {
        let wide = |text: String| text.encode_utf16().flat_map(u16::to_le_bytes).collect();
        let (label, body): (_, Vec<u8>) = match &*request.target {
            "/latin" => ("ISO-8859-1", b"caf\xe9".into()),
            "/wide" => ("utf-16le", wide(format!("é {KEY}"))),
            "/zip" => ("ISO-8859-1", b"\x1f\x8b\x08".into()),
            "/plain" => ("utf-16le", b"ab@example.com".into()),
            _ => ("utf-16le", format!("{KEY} a\0").into()),
        };
        respond(out, 200, &format!("Content-Type: text/plain; charset={label}\r\n"), body)
    });
    let get = |name| operation(name, &format!("GET /{name}"), "returns = 'text'");
    let setup = Setup::new(api, &["latin", "wide", "zip", "plain", "false"].map(get).concat());
    let stars = "*".repeat(KEY.len());
    assert_eq!(setup.call("latin", "").data(), "café");
    assert_eq!(setup.call("wide", "").data(), &json!(format!("é {stars}")));
    let text = setup.call("false", "").data().as_str().unwrap().to_owned();
    let back = Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes));
    assert_eq!(String::from_utf8_lossy(&back), stars + " a\0");
    assert_eq!(setup.call("plain", "").data(), "ab@example.com");
    setup.call("zip", "").failed(502, "operation_failed");
}
