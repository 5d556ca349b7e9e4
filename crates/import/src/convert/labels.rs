//! Guessing which parameters say where a call goes. An import vouches for nothing, and calls
//! nothing `contained`.

use heck::ToSnakeCase;
use serde_json::{Value, json};

use super::{Keywords, is_among};

const PLACES: &str = "url urls uri uris href link links webhook callback endpoint host domain";
const RECIPIENTS: &str = "to recipient recipients channel channel_id";
const PROSE: &str = "body text subject title message content description comment note summary";

/// One parameter, by its name in the API.
pub struct Labelled<'a> {
    pub name: &'a str,
    pub schema: &'a mut Keywords,
    pub is_required: bool,
}

/// A read goes where its URLs say. A write is labelled only if it must name a recipient. Then each
/// other value that is not prose is a target too, since it may be one under a name that we do not know.
pub fn guess_targets(params: Vec<Labelled>, is_read: bool) {
    let has_recipient = params.iter().any(Labelled::is_recipient);
    for param in params {
        let target = match is_read {
            _ if param.has("type", "boolean") || param.schema.contains_key("enum") => continue,
            true if param.is_named(PLACES) || param.has("format", "uri") => json!(true),
            false if has_recipient && param.is_named(PROSE) && param.has("type", "string") => {
                json!("links")
            }
            false if has_recipient => json!(true),
            _ => continue,
        };
        param.schema.insert("target".into(), target);
    }
}

impl Labelled<'_> {
    /// A choice or a default would count as the operator's, and so as known.
    fn is_recipient(&self) -> bool {
        let is_free =
            ["enum", "const", "default"].iter().all(|key| !self.schema.contains_key(*key));
        self.is_required && is_free && is_among(RECIPIENTS, &self.name.to_snake_case())
    }

    fn is_named(&self, words: &str) -> bool {
        is_among(words, self.name.to_snake_case().rsplit('_').next().unwrap_or_default())
    }

    fn has(&self, keyword: &str, value: &str) -> bool {
        self.schema.get(keyword).and_then(Value::as_str) == Some(value)
    }
}
