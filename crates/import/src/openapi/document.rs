//! Reading a description, within bounds.

use std::path::Path;

use anyhow::{Context as _, anyhow, bail};
use serde_json::Value;

use crate::convert::{Converted, brief, cannot, lookup};

pub struct Document {
    pub root: Value,
    /// Swagger 2, and not OpenAPI 3.
    pub is_swagger: bool,
}

const LONGEST_CHAIN: usize = 16;

impl Document {
    /// `path` is for messages.
    pub fn parse(bytes: &[u8], path: &Path) -> anyhow::Result<Self> {
        let is_named_json = path.extension().is_some_and(|it| it.eq_ignore_ascii_case("json"));
        let root = parse(&decode(bytes)?, is_named_json)
            .with_context(|| format!("cannot read {}", path.display()))?;
        // Without quotes, YAML makes a number of 2.0 or 3.1.
        let major =
            |key: &str| root[key].to_string().trim_matches('"').split('.').next()?.parse().ok();
        let is_swagger = match (major("openapi"), major("swagger")) {
            (Some(3_u8), _) => false,
            (None, Some(2)) => true,
            _ => bail!("{} is neither OpenAPI 3 nor Swagger 2", path.display()),
        };
        Ok(Self { root, is_swagger })
    }

    /// The object itself, where a `$ref` may stand in for it.
    pub fn follow<'a>(&'a self, mut object: &'a Value) -> Converted<&'a Value> {
        for _ in 0..LONGEST_CHAIN {
            match object.get("$ref") {
                Some(reference) => object = lookup(&self.root, reference)?,
                None => return Ok(object),
            }
        }
        cannot("its references go round in a circle")
    }
}

/// A description's lists, objects and strings. One of another type counts as empty.
pub trait Lenient {
    fn items(&self) -> &[Value];
    fn entries(&self) -> impl Iterator<Item = (&str, &Value)>;
    fn text(&self) -> &str;
}

impl Lenient for Value {
    fn items(&self) -> &[Value] {
        self.as_array().map_or(&[], Vec::as_slice)
    }

    fn entries(&self) -> impl Iterator<Item = (&str, &Value)> {
        self.as_object().into_iter().flatten().map(|(key, value)| (key.as_str(), value))
    }

    fn text(&self) -> &str {
        self.as_str().unwrap_or_default()
    }
}

/// Windows PowerShell saves a download as UTF-16.
fn decode(bytes: &[u8]) -> anyhow::Result<String> {
    let wide = |rest: &[u8], unit: fn([u8; 2]) -> u16| {
        String::from_utf16(&Vec::from_iter(rest.as_chunks().0.iter().copied().map(unit))).ok()
    };
    let text = match bytes {
        [0xff, 0xfe, rest @ ..] => wide(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => wide(rest, u16::from_be_bytes),
        _ => String::from_utf8(crate::model::without_bom(bytes).to_vec()).ok(),
    };
    text.context("the description is not UTF-8 text; save it as UTF-8")
}

/// No error quotes a line, in case the file was a key and not a description.
fn parse(text: &str, is_named_json: bool) -> anyhow::Result<Value> {
    let not_json = match serde_json::from_str(text) {
        Ok(root) => return Ok(root),
        Err(error) => error,
    };
    // The budget counts what aliases expand to, and so stops a file that is made to explode.
    let options = serde_saphyr::options! {
        budget: serde_saphyr::budget! { max_events: 8_000_000, max_nodes: 4_000_000, enforce_alias_anchor_ratio: false },
        strict_booleans: true,
        with_snippet: false,
    };
    serde_saphyr::from_str_with_options(text, options).map_err(|not_yaml| {
        if is_named_json || text.trim_start().starts_with('{') {
            anyhow!("it is not valid JSON: {not_json}")
        } else {
            anyhow!("it is not valid YAML, or is too large: {}", brief(&not_yaml.to_string()))
        }
    })
}
