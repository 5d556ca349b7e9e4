//! Whatever JSON passes stays JSON, has what was checked, and is otherwise as the SDK wrote it.
#![no_main]

use std::sync::LazyLock;

use enigmagent_core::manifest::Manifest;
use enigmagent_fuzz::{assert_checked, payment, post};
use serde_json::{Map, Value};

static MANIFEST: LazyLock<Manifest> = LazyLock::new(|| payment("json"));

libfuzzer_sys::fuzz_target!(|body: &[u8]| {
    let Some(sent) = post(&MANIFEST, b"/pay", "application/json", body) else { return };
    let read = |json: &[u8]| {
        let json = json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json);
        serde_json::from_slice::<&serde_json::value::RawValue>(json).unwrap();
        // Valid JSON can be too deep for a tree, or have a number that is too large.
        serde_json::from_slice::<Map<String, Value>>(json).ok()
    };
    let (Some(mut given), Some(arrived)) = (read(body), read(&sent.body)) else { return };
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    let fields: Vec<_> = arrived.iter().map(|(key, value)| (key.clone(), text(value))).collect();
    assert_checked(&sent, &fields);
    given.entry("currency").or_insert("eur".into());
    assert_eq!(arrived, given);
});
