//! An argument in a path stays inside its segment.

use std::cell::Cell;

use percent_encoding::percent_decode_str;
use proptest::prelude::*;
use serde_json::json;

use crate::support::{Api, Setup, seeded};

const OPERATIONS: &str = r#"
[operations.one]
service = "api"
request = "GET /files/{name}/meta"
params.name = {}

[operations.dotted]
service = "api"
request = "GET /files/.{name}/meta"
params.name = { type = "string" }

[operations.rest]
service = "api"
request = "GET /files/{name*}"
params.name = { type = "string" }
"#;

/// The path that the API saw, or `None` if the call was refused.
fn sent(setup: &Setup, operation: &str, name: impl serde::Serialize) -> Option<String> {
    let before = setup.api.received().len();
    let reply = setup.call(operation, &json!({ "name": name }).to_string());
    if reply.status == 200 {
        return Some(setup.api.last().target);
    }
    reply.refused(400, "invalid_arguments");
    assert_eq!(setup.api.received().len(), before);
    None
}

#[test]
fn an_argument_is_one_encoded_segment() {
    let setup = Setup::new(Api::ok(), OPERATIONS);
    for (name, segment) in [
        ("a/b.gz", "a%2Fb.gz"),
        ("a?x=1", "a%3Fx%3D1"),
        ("a#b c", "a%23b%20c"),
        ("job:cancel", "job%3Acancel"),
        ("100%", "100%25"),
        ("v1..v2", "v1..v2"),
        ("é", "%C3%A9"),
    ] {
        assert_eq!(sent(&setup, "one", name), Some(format!("/files/{segment}/meta")));
    }
    assert_eq!(sent(&setup, "one", 42).unwrap(), "/files/42/meta");
    assert_eq!(sent(&setup, "rest", "src/a b.rs").unwrap(), "/files/src/a%20b.rs");
}

#[test]
fn an_argument_that_any_server_could_read_as_a_step_out_is_refused() {
    let setup = Setup::new(Api::ok(), OPERATIONS);
    let steps = [
        "",
        " ",
        ".",
        "..",
        "%2e%2e",
        "%252E%252E",
        ".%2e",
        "a/../b",
        "..\\a",
        "..;x",
        "a%2f..",
        ".. ",
        "a\n",
    ];
    for (operation, name) in
        ["one", "rest"].into_iter().flat_map(|operation| steps.map(|name| (operation, name)))
    {
        assert_eq!(sent(&setup, operation, name), None, "{operation} {name:?}");
    }
    for name in ["a//b", "/a", "a/"] {
        assert_eq!(sent(&setup, "rest", name), None, "{name}");
    }
    assert_eq!(sent(&setup, "dotted", ";x"), None);
    assert_eq!(sent(&setup, "one", json!(["a"])), None);
    assert_eq!(sent(&setup, "one", ()), None);
}

#[test]
fn any_text_is_refused_or_arrives_unchanged_inside_its_place() {
    let setup = Setup::new(Api::ok(), OPERATIONS);
    let tricky = vec![
        ".", "..", "/", "\\", ";", "%", "%2e", "%2F", "25", "?", "#", " ", "{", "}", "a", "b1", "é",
    ];
    let piece = prop_oneof![4 => prop::sample::select(tricky).prop_map(String::from), 1 => any::<char>().prop_map(String::from)];
    let accepted = Cell::new(0);
    let decode = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let check = |(pieces, is_rest): (Vec<String>, bool)| {
        let name = pieces.concat();
        let Some(path) = sent(&setup, if is_rest { "rest" } else { "one" }, &name) else {
            return Ok(());
        };
        accepted.set(accepted.get() + 1);
        let place = path.strip_prefix("/files/").unwrap();
        let place = if is_rest { place } else { place.strip_suffix("/meta").unwrap() };
        prop_assert_eq!(decode(place), &*name);
        let is_safe =
            |c: char| c.is_ascii_alphanumeric() || "-._~%".contains(c) || (is_rest && c == '/');
        prop_assert!(place.chars().all(is_safe));
        // A server that decodes twice before it splits still finds no dot segment.
        prop_assert!(
            decode(&decode(&path))
                .split(['/', '\\', ';'])
                .all(|piece| piece != "." && piece != "..")
        );
        Ok(())
    };
    seeded(600).run(&(prop::collection::vec(piece, 0..6), any::<bool>()), check).unwrap();
    assert!(accepted.get() > 200, "only {} cases were accepted", accepted.get());
}
