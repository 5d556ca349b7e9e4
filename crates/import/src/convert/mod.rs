//! From outside text to a manifest, whatever format that text came in.
//!
//! The loader looks for `{{SECRET}}` in a URL, a request line, and the values of `headers`, `query`,
//! `body` and `auth`. Outside text goes into keys, descriptions and schemas, where it does not look.

mod alternatives;
mod expand;
mod keywords;
mod labels;
mod notes;
mod room;
mod schema;
mod strict;
#[cfg(test)]
mod tests;
pub mod writer;

use jsonschema::{PatternOptions, Validator};
use percent_encoding::percent_decode_str;
use serde_json::Value;

pub use keywords::{Keywords, is_among, listed, written};
pub use labels::{Labelled, guess_targets};
pub use room::size;
pub use schema::{Converter, Source};

use crate::model::visible;

/// Why a part of a description has no equivalent in a manifest.
#[derive(Debug, thiserror::Error)]
pub enum Inexpressible {
    /// An optional part can be left out for this.
    #[error("{0}")]
    Because(String),
    /// This ends the whole operation.
    #[error("it is too large once its references are written out")]
    TooLarge,
}

pub type Converted<T> = Result<T, Inexpressible>;

pub fn cannot<T>(reason: impl Into<String>) -> Converted<T> {
    Err(Inexpressible::Because(reason.into()))
}

/// What a `$ref` names within `root`, which holds all the files that could be read.
pub fn lookup<'a>(root: &'a Value, reference: &Value) -> Converted<&'a Value> {
    let written = reference.as_str().filter(|text| text.len() <= 1024).unwrap_or_default();
    let Some(pointer) = written.strip_prefix('#') else {
        return cannot(format!(
            "it refers to {}, which is no JSON or YAML file beneath the description's folder",
            brief(written)
        ));
    };
    match root.pointer(&percent_decode_str(pointer).decode_utf8_lossy()) {
        Some(target) => Ok(target),
        None => cannot(format!("it refers to {}, which does not exist", brief(written))),
    }
}

/// A valid name for the parameter that goes under `key`.
pub fn param_name(key: &str, is_free: impl FnMut(&str) -> bool) -> String {
    let key = key.trim_matches(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    let lead = if key.starts_with(|c: char| !c.is_ascii_digit()) { "" } else { "_" };
    fitted(&format!("{lead}{key}"), "_.-", 64, is_free)
}

/// The name with what it cannot hold replaced, and a number added if `is_free` needs one.
pub fn fitted(
    name: &str,
    punctuation: &str,
    longest: usize,
    mut is_free: impl FnMut(&str) -> bool,
) -> String {
    let fit = |c: char| if c.is_ascii_alphanumeric() || punctuation.contains(c) { c } else { '_' };
    let whole: String = name.chars().take(longest).map(fit).collect();
    let numbered =
        (2..).map(|number| format!("{}_{number}", &whole[..whole.len().min(longest - 8)]));
    std::iter::once(whole.clone()).chain(numbered).find(|name| is_free(name)).unwrap_or_default()
}

/// Outside text as one short line, with nothing in it that a person could not see.
pub fn brief(text: &str) -> String {
    within(text, 300)
}

/// The same, with a limit of `longest` bytes.
pub fn within(text: &str, longest: usize) -> String {
    let start = &text[..text.floor_char_boundary(8 * longest)];
    let mut line = visible(start).split_whitespace().collect::<Vec<_>>().join(" ");
    if line.len() > longest {
        line.truncate(line.floor_char_boundary(longest));
        line.push('…');
    }
    line
}

/// With the manifest's draft and patterns, which match in linear time.
fn validator(schema: &Value) -> Option<Validator> {
    let options = jsonschema::draft202012::options();
    options.with_pattern_options(PatternOptions::regex()).build(schema).ok()
}
