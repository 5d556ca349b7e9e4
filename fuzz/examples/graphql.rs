//! Whatever is read as a query changes nothing, alone or in a batch.
#![no_main]

use enigmagent_core::manifest::Selected;
use enigmagent_core::request::protocol::graphql::{Graphql, Kind};
use serde_json::json;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let vouched = Selected::parse("{ a(b: 1) { id c { id } } }").unwrap();
    let request = json!({ "query": text });
    let Ok(found) = Graphql::read(&request, &vouched) else { return };
    assert!(found.fields.iter().all(|name| found.mentioned.contains(name) && text.contains(name)));
    assert!(if found.kind == Kind::Query {
        found.mutations.is_empty()
    } else {
        found.mutations == found.fields
    });
    // A second operation must be noticed, whatever stands before it.
    assert!(
        Graphql::read(&json!({ "query": format!("{text}\nmutation {{ drop }}") }), &[]).is_err()
    );
    if let Ok(batch) = Graphql::read(&json!([request, { "query": "mutation { drop }" }]), &[]) {
        assert_eq!(
            (batch.kind, batch.mutations.last().map(String::as_str)),
            (Kind::Mutation, Some("drop"))
        );
    }
});
