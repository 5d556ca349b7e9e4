//! `type = "file"`, which stands for an object with a file's name and content.

use std::sync::LazyLock;

use serde_json::{Value, json};

static PROPERTIES: LazyLock<Value> = LazyLock::new(|| {
    let text = |what| json!({ "type": "string", "description": what });
    json!({
        "name": { "type": "string", "pattern": r#"^[^\x00-\x1f"/\\]+$"#, "maxLength": 255, "description": "The file's name" },
        "type": { "type": "string", "pattern": "^[a-z]+/[a-z0-9.+-]+$", "description": "Its media type" },
        "text": text("Its content, if that is text"),
        "base64": text("Or else its content in base64"),
    })
});

pub fn schema(description: Option<&str>) -> Value {
    json!({
        "type": "object",
        "description": description.unwrap_or("A file"),
        "properties": *PROPERTIES,
        "additionalProperties": false,
    })
}

pub fn is_one(schema: &Value) -> bool {
    schema["properties"] == *PROPERTIES
}
