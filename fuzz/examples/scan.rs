//! Findings lie within the text, no text before it hides an address, and JSON keeps its shape.
#![no_main]

use enigmagent_scan::Checks;
use serde_json::Value;

const ADDRESS: &str = "planted.name@mail.example.org";

libfuzzer_sys::fuzz_target!(|input: &str| {
    let text = format!("{input} and so {ADDRESS} said");
    let scanned = Checks::ALL.text(&text);
    assert!(scanned.findings.iter().all(|found| text.get(found.start..found.end).is_some()));
    assert!(!scanned.text().ends_with(&format!("{ADDRESS} said")));
    assert!(!scanned.text().contains(['\u{202e}', '\u{e0041}']));
    assert_eq!(Checks::default().text(&text).text(), text);

    // A stream's pieces are scanned whether or not they are whole JSON.
    Checks::ALL.json_or_text(input);
    let quoted = Value::from(input).to_string();
    for json in [input, &quoted] {
        let Ok(before) = serde_json::from_str::<Value>(json) else { continue };
        let after: Value = serde_json::from_str(&Checks::ALL.json(json).text()).unwrap();
        assert!(keeps_shape(&before, &after), "{after}");
    }
});

/// Repeated keys can come apart, so an object may gain members.
fn keeps_shape(before: &Value, after: &Value) -> bool {
    match (before, after) {
        (Value::Array(old), Value::Array(new)) => {
            old.len() == new.len() && old.iter().zip(new).all(|(old, new)| keeps_shape(old, new))
        }
        (Value::Object(old), Value::Object(new)) => old.len() <= new.len(),
        (Value::String(_) | Value::Number(_), Value::String(_)) => true,
        _ => before == after,
    }
}
