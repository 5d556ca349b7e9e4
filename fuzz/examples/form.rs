//! Whatever query and form pass, a strict server and a lenient one read what was checked.
#![no_main]

use std::sync::LazyLock;

use enigmagent_core::manifest::Manifest;
use enigmagent_fuzz::{assert_checked, pairs, payment, post};

static MANIFEST: LazyLock<Manifest> = LazyLock::new(|| payment("form"));

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let mut lines = input.splitn(2, |byte| *byte == b'\n');
    let target = [b"/pay?", lines.next().unwrap()].concat();
    let (label, body) = ("application/x-www-form-urlencoded", lines.next().unwrap_or_default());
    let Some(sent) = post(&MANIFEST, &target, label, body) else { return };
    let both = [sent.query.as_bytes(), b"&", &sent.body].concat();
    assert_checked(&sent, &pairs(&both));
    let split: Vec<_> = both.iter().map(|byte| if *byte == b';' { b'&' } else { *byte }).collect();
    assert_checked(&sent, &pairs(&split));
});
