//! `GET /openapi.json`: the caller's operations, as OpenAPI 3.1.

use std::sync::Arc;

use serde::{Serialize, Serializer};
use serde_json::{Map, Value, json};

use crate::manifest::{Operation, Returns};

#[derive(Serialize)]
struct Document<'a> {
    openapi: &'static str,
    info: Value,
    security: Value,
    #[serde(serialize_with = "paths")]
    paths: &'a [Arc<Operation>],
    components: Value,
}

pub fn document(operations: &[Arc<Operation>]) -> impl Serialize {
    Document {
        openapi: "3.1.0",
        info: json!({
            "title": "enigmagent",
            "version": crate::VERSION,
            "description": "The operations that this token may call.",
        }),
        security: json!([{ "token": [] }]),
        paths: operations,
        components: json!({
            "securitySchemes": { "token": { "type": "http", "scheme": "bearer" } },
            "responses": { "Refusal": refusal() },
        }),
    }
}

/// One at a time, since each takes many times its text while it is a `Value`.
fn paths<S: Serializer>(operations: &[Arc<Operation>], into: S) -> Result<S::Ok, S::Error> {
    let path = |operation: &Arc<Operation>| {
        let methods = Map::from_iter([("post".to_owned(), describe(operation))]);
        (format!("/operations/{}", operation.name), methods)
    };
    into.collect_map(operations.iter().filter(|one| one.is_called_by_name()).map(path))
}

fn describe(operation: &Operation) -> Value {
    let refusal = json!({ "$ref": "#/components/responses/Refusal" });
    let mut described = json!({
        "operationId": operation.name,
        "summary": operation.description.lines().next().unwrap_or(operation.name.as_str()),
        "description": operation.description,
        "tags": [operation.service.name],
        "x-effect": operation.effect,
        "responses": { "200": result(operation), "4XX": refusal, "5XX": refusal },
    });
    if operation.may_ask() {
        let schema = json!({ "type": "object", "properties": { "approval": { "type": "string" } }, "required": ["approval"] });
        let description =
            "The call waits for a person. GET /approvals/ID?wait=SECONDS gives its result";
        described["responses"]["202"] =
            json!({ "description": description, "content": content(schema) });
    }
    if !operation.params.is_empty() {
        described["requestBody"] = json!({
            "required": operation.params.iter().any(|param| param.is_required()),
            "content": content(operation.input_schema()),
        });
    }
    described
}

fn result(operation: &Operation) -> Value {
    let mut properties = json!({
        "operation": { "const": operation.name },
        "ok": { "type": "boolean", "description": "Whether the API reported success" },
    });
    if !matches!(operation.returns, Returns::Ok) {
        properties["status"] = json!({ "type": "integer", "description": "The API's status" });
    }
    if operation.returns.has_data() {
        properties["data"] =
            json!({ "description": "What the operator lets through of the API's answer" });
    }
    let required: Vec<String> =
        properties.as_object().into_iter().flat_map(Map::keys).cloned().collect();
    if !operation.failures.is_empty() {
        properties["failure"] =
            json!({ "type": "string", "description": "Why a 2xx status is not `ok`" });
    }
    if operation.returns.has_data() {
        properties["masked"] =
            json!({ "type": "integer", "description": "How many secrets were overwritten" });
    }
    if operation.guard.is_untrusted {
        properties["removed"] = json!({ "type": "integer", "description": "How many invisible characters were taken out" });
        properties["signs"] = json!({ "type": "array", "items": { "type": "string" }, "description": "Signs of prompt injection in the data" });
    }
    if !operation.guard.redact.is_empty() {
        properties["redacted"] = json!({ "type": "object", "description": "How many values of each kind were replaced" });
    }
    if !operation.captures.is_empty() {
        properties["captured"] = json!({ "type": "array", "items": { "type": "string" } });
    }
    let schema = json!({ "type": "object", "properties": properties, "required": required });
    json!({ "description": "The API answered", "content": content(schema) })
}

fn refusal() -> Value {
    let properties = json!({
        "error": { "type": "string" },
        "message": { "type": "string", "description": "What is wrong, and what would work" },
        "sent": { "type": "boolean", "description": "The request may have reached the API" },
        "status": { "type": "integer", "description": "The API's status, if one came" },
    });
    let schema =
        json!({ "type": "object", "properties": properties, "required": ["error", "message"] });
    json!({ "description": "The call was refused, or failed", "content": content(schema) })
}

fn content(schema: Value) -> Value {
    json!({ "application/json": { "schema": schema } })
}
