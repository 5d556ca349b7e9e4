//! Some MCP clients send 5 as "5", and a list as its JSON text.

use serde_json::Value;

use super::json;
use crate::manifest::{Listen, Operation, Schema};

/// The arguments as they were meant, if that differs. A text stands for another value only where the
/// schema takes no text.
pub fn unquoted(operation: &Operation, arguments: &[u8], limits: &Listen) -> Option<Vec<u8>> {
    let mut params =
        operation.params.iter().filter(|it| it.schema.json()["type"] != "string").peekable();
    params.peek()?;
    let (mut given, mut differs) = (json::parse(arguments, limits).ok()?, false);
    for param in params {
        if let Some(value) = given.get_mut(&param.name)
            && let Value::String(text) = value
            && !Schema::takes_text(param.schema.json(), text)
            && let Ok(meant) = json::parse_value(text.as_bytes(), limits)
            && !meant.is_string()
            && param.schema.check(value).is_err()
        {
            (*value, differs) = (meant, true);
        }
    }
    differs.then(|| Value::from(given).to_string().into_bytes())
}
