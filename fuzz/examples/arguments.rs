//! An argument is refused, or arrives unchanged in its own place and touches no other.
#![no_main]

use std::sync::LazyLock;

use enigmagent_core::manifest::Manifest;
use enigmagent_fuzz::{KEY, call, manifest, pairs, values_of};
use serde_json::{Value, json};

static MANIFEST: LazyLock<Manifest> = LazyLock::new(|| {
    let operation = |encoding| {
        format!(
            "[operations.{encoding}]
            service = 'api'
            request = 'POST /one/{{p}}/two/.{{m}}/{{r*}}'
            encoding = '{encoding}'
            params.p = {{ type = 'string' }}
            params.m = {{ type = 'string' }}
            params.r = {{ type = 'string' }}
            params.q = {{ type = 'string', in = 'query' }}
            params.h = {{ type = 'string', in = 'header' }}
            params.b = {{ type = ['object', 'array', 'string'] }}
            body.key = '{{{{KEY}}}}'\n"
        )
    };
    manifest(&(operation("json") + &operation("form")))
});

libfuzzer_sys::fuzz_target!(|input: &str| {
    for encoding in ["json", "form"] {
        let Some(sent) = call(&MANIFEST, encoding, input.as_bytes()) else { continue };
        let given: Value = serde_json::from_str(input.trim_start_matches('\u{feff}')).unwrap();
        assert_eq!(Value::from(sent.arguments.clone()), given);
        let [p, m, r, q, h] = ["p", "m", "r", "q", "h"].map(|name| given[name].as_str().unwrap());

        let mixed = format!(".{m}");
        let path: Vec<_> = ["one", p, "two", &mixed].into_iter().chain(r.split('/')).collect();
        assert_eq!(sent.segments(), path);
        assert_eq!(pairs(sent.query.as_bytes()), [("q".to_owned(), q.to_owned())]);
        assert_eq!((sent.headers.len(), sent.headers["h"].as_bytes()), (1, h.as_bytes()));
        if encoding == "json" {
            let body: Value = serde_json::from_slice(&sent.body).unwrap();
            assert_eq!(body, json!({ "key": KEY, "b": given["b"] }));
        } else {
            let fields = pairs(&sent.body);
            assert_eq!(values_of("key", &fields), [KEY]);
            assert_eq!(values_of("b", &fields).len(), leaves(&given["b"]));
            assert_eq!(fields.len(), 1 + leaves(&given["b"]));
        }
    }
});

fn leaves(value: &Value) -> usize {
    match value {
        Value::Array(items) => items.iter().map(leaves).sum(),
        Value::Object(all) => all.values().map(leaves).sum(),
        _ => 1,
    }
}
