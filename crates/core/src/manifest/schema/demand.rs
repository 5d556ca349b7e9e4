//! What a schema wants of a value that it has refused, in words that a model can act on.

use jsonschema::ValidationError;
use jsonschema::error::ValidationErrorKind;
use serde_json::{Value, json};

/// The rest of a sentence that begins with the value's name.
pub fn of(error: &ValidationError, schema: &Value, message: Option<&str>) -> String {
    let pointer = error.schema_path().as_str();
    let (rule, keyword) = (schema.pointer(pointer).unwrap_or(schema), error.kind().keyword());
    if let ValidationErrorKind::Required { property } = error.kind() {
        return format!("must have {property}");
    }
    let or_else = |usual: &str| message.unwrap_or(usual).to_owned();
    match keyword {
        "type" if rule == "null" => or_else("is not allowed; leave it out"),
        "type" => format!("must be of type {rule}"),
        "enum" => or_else(&format!("must be one of {rule}")),
        "const" => or_else(&format!("must be {rule}")),
        "minimum" => format!("must be at least {rule}"),
        "maximum" => format!("must be at most {rule}"),
        "exclusiveMinimum" => format!("must be more than {rule}"),
        "exclusiveMaximum" => format!("must be less than {rule}"),
        "multipleOf" => format!("must be a multiple of {rule}"),
        "minLength" => format!("must have at least {rule} characters"),
        "maxLength" => format!("must have at most {rule} characters"),
        "minItems" | "minProperties" => format!("must have at least {rule} entries"),
        "maxItems" | "maxProperties" => format!("must have at most {rule} entries"),
        "uniqueItems" => "must have no entry twice".into(),
        "format" => or_else(&format!("must have the format {rule}")),
        "pattern" => or_else(&format!("must match the pattern {rule}")),
        "additionalProperties" | "unevaluatedProperties" | "falseSchema"
            if pointer.ends_with("Properties") =>
        {
            or_else("has a property that its schema does not declare")
        }
        "falseSchema" => or_else("is not allowed; leave it out"),
        "not" if *rule == json!({}) => or_else("is not allowed; leave it out"),
        "not" => or_else("has a form that is not allowed"),
        "anyOf" | "oneOf" => or_else("must fit one of the alternatives in its schema"),
        _ => or_else(&format!("does not meet the `{keyword}` in its schema")),
    }
}
