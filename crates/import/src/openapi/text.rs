//! From one file's bytes to its tree, within bounds.

use std::fmt;
use std::path::Path;

use anyhow::{anyhow, ensure};
use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};
use serde_saphyr::{DuplicateKeyPolicy, NonFiniteFloatPolicy};

use crate::convert::brief;

/// No error quotes a line, in case the file was a key and not a description.
pub fn parse(bytes: &[u8], path: &Path) -> anyhow::Result<Value> {
    // A byte order mark can say that it is UTF-16, as Windows PowerShell saves a download.
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    ensure!(!is_malformed, "it is not UTF-8 text; save it as UTF-8");
    let not_json = match serde_json::from_str(&text) {
        Ok(root) => return Ok(root),
        Err(error) => error,
    };
    // The budget counts what aliases expand to, and so stops a file that is made to explode.
    let options = serde_saphyr::options! {
        budget: serde_saphyr::budget! { max_events: 8_000_000, max_nodes: 4_000_000, enforce_alias_anchor_ratio: false },
        duplicate_keys: DuplicateKeyPolicy::PassThrough,
        non_finite_float_policy: NonFiniteFloatPolicy::AsString,
        strict_booleans: true,
        with_snippet: false,
    };
    let is_named_json = path.extension().is_some_and(|it| it.eq_ignore_ascii_case("json"));
    match serde_saphyr::from_str_with_options(&text, options) {
        Ok(Yaml(root)) => Ok(root),
        Err(_) if is_named_json || text.trim_start().starts_with('{') => {
            Err(anyhow!("it is not valid JSON: {not_json}"))
        }
        Err(why) => {
            Err(anyhow!("it is not valid YAML, or is too large: {}", brief(&why.to_string())))
        }
    }
}

/// It is read as JSON would be: an integer beyond 64 bits is rounded, and of two equal keys the last counts.
#[derive(Default)]
struct Yaml(Value);

impl<'de> Deserialize<'de> for Yaml {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self::default())
    }
}

macro_rules! scalars {
    ($($method:ident($kind:ty) as $into:ty),*) => {
        $(fn $method<E>(self, value: $kind) -> Result<Self, E> {
            Ok(Self((value as $into).into()))
        })*
    };
}

impl<'de> Visitor<'de> for Yaml {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a value that JSON has")
    }

    scalars! {
        visit_bool(bool) as bool, visit_str(&str) as &str, visit_f64(f64) as f64,
        visit_i64(i64) as i64, visit_u64(u64) as u64, visit_i128(i128) as f64, visit_u128(u128) as f64
    }

    fn visit_unit<E>(self) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_none<E>(self) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Self, A::Error> {
        let mut items = Vec::new();
        while let Some(Self(item)) = list.next_element()? {
            items.push(item);
        }
        Ok(Self(items.into()))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self, A::Error> {
        let mut entries = Map::new();
        while let Some((key, Self(value))) = map.next_entry()? {
            entries.insert(key, value);
        }
        Ok(Self(entries.into()))
    }
}
