//! A manifest loads or says why not, whatever its line ends, and sends no secret unchecked.
#![no_main]

use enigmagent_core::manifest::Severity;
use enigmagent_fuzz::{call, load};

libfuzzer_sys::fuzz_target!(|text: &str| {
    // It would name a file on this machine.
    if text.contains("_file") {
        return;
    }
    let loaded = load(text);
    assert_eq!(loaded.manifest.is_some(), loaded.problems.count(Severity::Invalid) == 0);
    for problem in loaded.problems.iter() {
        assert!(!problem.message.is_empty());
        assert!(problem.at.line.is_none_or(|line| line <= text.split(['\n', '\r']).count()));
    }
    let Some(manifest) = loaded.manifest else { return };
    assert!(text.contains('\r') || load(&text.replace('\n', "\r\n")).manifest.is_some());
    for name in manifest.operation_names() {
        call(&manifest, name, b"");
        call(&manifest, name, br#"{"a":"x"}"#);
    }
});
