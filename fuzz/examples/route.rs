//! An SDK's path goes on as what it was checked as, and a broad route is no way round a narrow one.
#![no_main]

use std::sync::LazyLock;

use enigmagent_core::manifest::Manifest;
use enigmagent_fuzz::{manifest, pairs, post};

static MANIFEST: LazyLock<Manifest> = LazyLock::new(|| {
    manifest(
        "[operations.broad]
        service = 'api'
        request = 'POST /v1/{rest*}'
        passthrough = true
        params.rest = { type = 'string' }
        forward_query = ['page']

        [operations.narrow]
        service = 'api'
        request = 'POST /v1/pay/{to}'
        passthrough = true
        params.to = { enum = ['ann'] }",
    )
});

libfuzzer_sys::fuzz_target!(|target: &[u8]| {
    let Some(sent) = post(&MANIFEST, target, "application/json", b"") else { return };
    let (segments, mut query) = (sent.segments(), pairs(sent.query.replace(';', "&").as_bytes()));
    // The query may repeat an argument of the path, with the value that was checked.
    query.retain(|(key, value)| sent.arguments.get(key).is_none_or(|checked| checked != value));
    if sent.operation == "narrow" {
        return assert_eq!((&*sent.path, query), ("/v1/pay/ann", Vec::new()));
    }
    assert_eq!(segments.join("/"), format!("v1/{}", sent.arguments["rest"].as_str().unwrap()));
    assert!(query.iter().all(|(key, _)| key == "page" || key.starts_with("page[")), "{query:?}");

    // As a server reads it that ignores letter case, empty segments and `;a=b`.
    let stems = segments.iter().map(|segment| segment.split(';').next().unwrap());
    let stems: Vec<_> = stems.filter(|stem| !stem.is_empty()).collect();
    assert!(!matches!(stems[..], [_, pay, _] if pay.eq_ignore_ascii_case("pay")), "{}", sent.path);
});
