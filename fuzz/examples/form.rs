//! Whatever query and form pass, a strict server and a lenient one read what was checked.
#![no_main]

use std::sync::LazyLock;

use enigmagent_core::manifest::Manifest;
use enigmagent_fuzz::{assert_checked, pairs, payment, post, values_of};

static MANIFEST: LazyLock<Manifest> = LazyLock::new(|| payment("form"));

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let mut lines = input.splitn(2, |byte| *byte == b'\n');
    let target = [b"/pay?", lines.next().unwrap()].concat();
    let (label, body) = ("application/x-www-form-urlencoded", lines.next().unwrap_or_default());
    let Some(sent) = post(&MANIFEST, &target, label, body) else { return };
    for separator in [b'&', b';'] {
        let fields = |text: &[u8]| {
            pairs(&Vec::from_iter(text.iter().map(|it| if *it == separator { b'&' } else { *it })))
        };
        // An amount that came in the query is added to the body, so each place may have it once.
        let (query, body) = (fields(sent.query.as_bytes()), fields(&sent.body));
        assert_checked(&sent, &body);
        assert_eq!(values_of("_method", &query), [""; 0]);
        for name in ["amount", "currency"] {
            let (in_query, in_body) = (values_of(name, &query), values_of(name, &body));
            let number = |text: &str| text.parse::<f64>().ok();
            let is_same = |text: &&str| {
                *text == in_body[0] || number(text).is_some_and(|it| Some(it) == number(in_body[0]))
            };
            assert!(in_query.len() <= 1 && in_query.iter().all(is_same), "{}", sent.query);
        }
    }
});
