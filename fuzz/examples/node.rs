//! A changed Node vault is refused, or holds no value that it did not hold before.
#![no_main]

use std::sync::LazyLock;

use enigmagent_core::custody::vault::node::{self, Opened};
use enigmagent_sys::Key;
use serde_json::{Value, json};

const FILES: [(&str, &[u8]); 2] = [
    ("v1-basic.json", include_bytes!("../../tests/frozen/node/v1-basic.json")),
    ("v2-basic.json", include_bytes!("../../tests/frozen/node/v2-basic.json")),
];

/// Each file's user, key and entries. Deriving a key for every input would take all the time.
static KNOWN: LazyLock<[(String, Key, Vec<Value>); 2]> = LazyLock::new(|| {
    let logins = include_str!("../../tests/frozen/node/expected.json");
    let logins: Value = serde_json::from_str(logins).unwrap();
    FILES.map(|(name, bytes)| {
        let [user, password] = ["username", "password"].map(|k| logins[name][k].as_str().unwrap());
        let mut key = None;
        let opened = node::open_with(bytes, user, |salt| {
            key = node::derive(password.as_bytes(), salt);
            key.clone()
        });
        (user.to_owned(), key.unwrap(), entries(opened.unwrap()))
    })
});

/// Version 1 authenticates only the values.
fn entries(Opened { entries, is_authenticated }: Opened) -> Vec<Value> {
    let vouched = |entry: node::Entry| match is_authenticated {
        true => json!([entry.name, entry.domain, entry.value]),
        false => json!(entry.value),
    };
    entries.into_iter().map(vouched).collect()
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    for (user, key, known) in &*KNOWN {
        let Ok(opened) = node::open_with(bytes, user, |_| Some(key.clone())) else { continue };
        let (is_whole, found) = (opened.is_authenticated, entries(opened));
        assert!(found.iter().all(|entry| known.contains(entry)));
        assert!(!is_whole || found == *known);
    }
});
