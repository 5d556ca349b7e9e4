//! An answer's data is JSON with no key in it, and a field list picks what a plain tree walk does.
//! The quick check of its syntax agrees with a parser.
#![no_main]

use std::sync::LazyLock;

use enigmagent_core::custody::filter::scrub::Scrubber;
use enigmagent_core::custody::filter::{Body, data};
use enigmagent_core::manifest::{Fields, Returns};
use enigmagent_fuzz::strings;
use serde_json::Value;
use serde_json::value::RawValue;

/// One could be a number, and one could reach from a string into the punctuation.
const KEYS: [&str; 3] = ["s3cr/et", "12345", "n\",\"u"];
static SCRUBBER: LazyLock<Scrubber> = LazyLock::new(|| Scrubber::new(KEYS));

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut fields = Fields::default();
    assert!(["a", "b.c", "b.d.e"].into_iter().all(|name| fields.add(name)));
    let (is_success, is_labelled_json, is_unframed) = (false, true, false);
    let body = || Body { bytes: bytes.to_vec(), is_success, is_labelled_json, is_unframed };
    for returns in [Returns::Body, Returns::Fields(fields.clone())] {
        let Ok(out) = data(body(), &returns, &SCRUBBER) else { continue };
        let text = serde_json::from_slice::<&RawValue>(&out).unwrap().get();
        assert!(!text.contains(KEYS[0]) && !text.contains(KEYS[1]), "{text}");
        let Ok(value) = serde_json::from_str::<Value>(text) else { continue };
        assert!(strings(&value).iter().all(|text| KEYS.iter().all(|key| !text.contains(key))));
    }
    if let Ok(text) = str::from_utf8(bytes) {
        assert_eq!(enigmagent_scan::is_json(text), serde_json::from_str::<&RawValue>(text).is_ok());
    }
    if let Ok(whole) = serde_json::from_slice::<Value>(bytes) {
        let out = data(body(), &Returns::Fields(fields.clone()), &Scrubber::new([])).ok().unwrap();
        assert_eq!(serde_json::from_slice::<Value>(&out).unwrap(), pick(&whole, &fields));
    }
});

fn pick(value: &Value, fields: &Fields) -> Value {
    match value {
        _ if fields.is_whole() => value.clone(),
        Value::Array(items) => items.iter().map(|item| pick(item, fields)).collect(),
        Value::Object(all) => (all.iter())
            .filter_map(|(key, value)| Some((key, pick(value, fields.get(key)?.1))))
            .collect(),
        _ => Value::Null,
    }
}
