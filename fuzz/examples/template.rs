//! The operator's text reads the same in a query, a form and JSON, and adds no field to any.
#![no_main]

use enigmagent_fuzz::{KEY, call, pairs, try_manifest};
use serde_json::{Value, json};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let escaped: String = text.chars().map(|c| format!("\\U{:08x}", u32::from(c))).collect();
    let operation = |encoding| {
        format!(
            "[operations.{encoding}]\nservice = 'api'\nrequest = 'POST /'\nencoding = '{encoding}'
            query.q = \"{escaped}\"\nbody.b = \"{escaped}\"\n"
        )
    };
    let Some(manifest) = try_manifest(&(operation("json") + &operation("form"))) else {
        return assert!(text.contains(['{', '}', '$']), "plain text was refused");
    };
    let [json, form] = ["json", "form"].map(|name| call(&manifest, name, b"").unwrap());
    let [(_, read)] = &pairs(json.query.as_bytes())[..] else { panic!("{}", json.query) };
    assert_eq!(serde_json::from_slice::<Value>(&json.body).unwrap(), json!({ "b": read }));
    assert_eq!(pairs(&form.body), [("b".to_owned(), read.clone())]);
    if manifest.operation("json").unwrap().secrets.is_empty() {
        assert_eq!(*read, text.replace("{{{{", "{{"));
    } else {
        assert!(read.contains(KEY));
    }
});
