//! A description, and how to find things in it.

use std::path::Path;

use anyhow::{Context as _, bail};
use serde_json::Value;

use super::bundle::{self, Read};
use super::text;
use crate::convert::{Converted, cannot, lookup};

pub struct Document {
    pub root: Value,
    /// Swagger 2, and not OpenAPI 3.
    pub is_swagger: bool,
}

const LONGEST_CHAIN: usize = 16;

impl Document {
    /// `read` gives the files that it refers to.
    pub fn parse(bytes: &[u8], path: &Path, read: Read) -> anyhow::Result<Self> {
        let unreadable = || format!("cannot read {}", path.display());
        let mut root = text::parse(bytes, path).with_context(unreadable)?;
        // Without quotes, YAML makes a number of 2.0 or 3.1.
        let major =
            |key: &str| root[key].to_string().trim_matches('"').split('.').next()?.parse().ok();
        let is_swagger = match (major("openapi"), major("swagger")) {
            (Some(3_u8), _) => false,
            (None, Some(2)) => true,
            _ => bail!("{} is neither OpenAPI 3 nor Swagger 2", path.display()),
        };
        let name = Path::new(path.file_name().unwrap_or_default());
        bundle::gather(&mut root, name, read).with_context(unreadable)?;
        Ok(Self { root, is_swagger })
    }

    /// The same as [`Self::follow`], with null for what cannot be found.
    pub fn or_null<'a>(&'a self, object: &'a Value) -> &'a Value {
        self.follow(object).unwrap_or(&Value::Null)
    }

    /// Those of a parameter, or of a body in one media type.
    pub fn examples<'a>(&'a self, holder: &'a Value) -> Vec<&'a Value> {
        let named = self.or_null(&holder["examples"]).entries().take(256);
        let named = named.filter_map(|(_, example)| self.or_null(example).get("value"));
        holder.get("example").into_iter().chain(named).map(|it| self.or_null(it)).collect()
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
