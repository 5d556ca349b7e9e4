//! Audit records as a collector wants them.

use serde_json::{Map, Value, json};

use crate::manifest::MirrorFormat;

/// Either way, each record's own line arrives byte for byte, so the copy can be verified too.
pub fn encode(lines: &[Vec<u8>], format: MirrorFormat) -> Vec<u8> {
    match format {
        MirrorFormat::Json => [b"[\n", &lines.join(&b",\n"[..])[..], b"\n]\n"].concat(),
        MirrorFormat::Otlp => otlp(lines).to_string().into_bytes(),
    }
}

/// An `ExportLogsServiceRequest` in OTLP's JSON encoding, which writes 64-bit integers as strings.
fn otlp(lines: &[Vec<u8>]) -> Value {
    let records: Vec<Value> = lines.iter().map(|line| log_record(line)).collect();
    json!({ "resourceLogs": [{
        "resource": { "attributes": [{ "key": "service.name", "value": { "stringValue": "enigmagent" } }] },
        "scopeLogs": [{ "scope": { "name": "enigmagent.audit", "version": crate::VERSION }, "logRecords": records }],
    }] })
}

fn log_record(line: &[u8]) -> Value {
    let fields: Map<String, Value> = serde_json::from_slice(line).unwrap_or_default();
    let time = fields
        .get("time")
        .and_then(|time| time.as_str()?.parse::<jiff::Timestamp>().ok())
        .unwrap_or_default();
    let attribute = |(key, value): (&String, &Value)| {
        let value = match value {
            Value::String(text) => json!({ "stringValue": text }),
            Value::Bool(flag) => json!({ "boolValue": flag }),
            other => json!({ "intValue": other.as_i64()?.to_string() }),
        };
        Some(json!({ "key": format!("enigmagent.{key}"), "value": value }))
    };
    let (number, text) = if fields.contains_key("error") { (13, "WARN") } else { (9, "INFO") };
    json!({
        "timeUnixNano": time.as_nanosecond().to_string(),
        "severityNumber": number,
        "severityText": text,
        "body": { "stringValue": String::from_utf8_lossy(line) },
        "attributes": fields.iter().filter_map(attribute).collect::<Vec<_>>(),
    })
}
