//! Telling a failure that an API reports under a status of success.

use std::sync::Arc;

use http::HeaderMap;
use serde_json::Value;

use super::select;
use crate::manifest::{FailureTest, Fields, Symptom};
use crate::model::without_bom;

/// The message of the first test that holds.
pub fn in_headers(tests: &[FailureTest], headers: &HeaderMap) -> Option<Arc<str>> {
    let holds = |test: &&FailureTest| {
        let Symptom::Header(name) = &test.symptom else { return false };
        let lines = headers.get_all(name).into_iter().filter_map(|value| value.to_str().ok());
        lines.flat_map(|line| line.split(',')).any(|item| test.holds_for(&item.trim().into()))
    };
    tests.iter().find(holds).map(|test| test.message.clone())
}

/// The same for a body. One that is not JSON has no fields.
pub fn in_body(tests: &[FailureTest], body: &[u8]) -> Option<Arc<str>> {
    let holds = |test: &FailureTest| {
        let Symptom::Field(field) = &test.symptom else { return None };
        let selected = select(str::from_utf8(without_bom(body)).ok()?, field).ok()?;
        holds_within(test, &serde_json::from_slice(&selected).ok()?, field).then_some(())
    };
    tests.iter().find(|test| holds(test).is_some()).map(|test| test.message.clone())
}

fn holds_within(test: &FailureTest, value: &Value, field: &Fields) -> bool {
    match value {
        _ if field.is_whole() => test.holds_for(value),
        Value::Array(items) => items.iter().any(|item| holds_within(test, item, field)),
        Value::Object(members) => members.iter().any(|(key, member)| {
            field.get(key).is_some_and(|(_, inner)| holds_within(test, member, inner))
        }),
        _ => false,
    }
}
