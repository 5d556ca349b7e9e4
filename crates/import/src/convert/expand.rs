//! The first step: a schema in any dialect, as a standard one with no `$ref`, `allOf` or `oneOf`.

use std::collections::HashMap;

use serde_json::{Value, json};

use super::keywords::{self, Keywords, UNUSABLE, is_among, listed};
use super::notes::Notes;
use super::room::{Room, size};
use super::{Converted, brief, lookup, validator, writer};
use crate::manifest::intersect;

/// For how many levels of properties a schema is kept.
#[derive(Clone, Copy)]
pub struct Detail {
    pub checked: usize,
    pub described: usize,
}

pub struct Expander<'e, 'a> {
    root: &'a Value,
    detail: Detail,
    room: &'e mut Room,
    notes: &'e mut Notes,
    patterns: &'e mut HashMap<&'a str, bool>,
    /// The schemas that enclose the current one.
    enclosing: Vec<&'a Value>,
    /// How many properties and items those go through.
    level: usize,
    /// The result's `examples` are positions in this, since a large one may be met many times.
    pub examples: Vec<&'a Value>,
}

const MOST_ENCLOSING: usize = 96;
/// Compiling one takes far longer than copying it.
const COST_OF_PATTERN: usize = 32 << 10;

impl<'e, 'a> Expander<'e, 'a> {
    pub fn new(
        root: &'a Value,
        detail: Detail,
        room: &'e mut Room,
        notes: &'e mut Notes,
        patterns: &'e mut HashMap<&'a str, bool>,
    ) -> Self {
        let (enclosing, examples) = Default::default();
        Self { root, detail, room, notes, patterns, enclosing, level: 0, examples }
    }

    pub fn schema(&mut self, source: &'a Value) -> Converted<Value> {
        self.room.spend(0)?;
        let Value::Object(keywords) = source else { return Ok((source != false).into()) };
        let is_again = self.enclosing.iter().any(|outer| std::ptr::eq(*outer, source));
        if is_again || self.enclosing.len() == MOST_ENCLOSING {
            self.notes.here("may hold anything: its schema contains itself");
            return Ok(keywords::type_alone(source).into());
        }
        self.enclosing.push(source);
        let mut schema = self.own(keywords)?.into();
        for part in self.parts(source)? {
            schema = merged(schema, part, self.room, self.notes)?;
        }
        self.enclosing.pop();
        if let Value::Object(schema) = &mut schema {
            keywords::allow_null(source, schema);
        }
        Ok(schema)
    }

    /// The other schemas that a value must fit.
    fn parts(&mut self, source: &'a Value) -> Converted<Vec<Value>> {
        let mut parts = Vec::new();
        if let Some(reference) = source.get("$ref") {
            parts.push(match lookup(self.root, reference) {
                Ok(target) => self.schema(target)?,
                Err(why) => json!({ UNUSABLE: why.to_string() }),
            });
        }
        for keyword in ["allOf", "anyOf", "oneOf"] {
            let each = source.get(keyword).map_or(&[][..], listed).iter();
            let all = each.map(|it| self.schema(it)).collect::<Converted<Vec<_>>>()?;
            match keyword == "allOf" || all.len() < 2 {
                true => parts.extend(all),
                false => parts.push(json!({ "anyOf": all })),
            }
        }
        Ok(parts)
    }

    fn own(&mut self, source: &'a Keywords) -> Converted<Keywords> {
        let mut schema = Keywords::new();
        let kinds = source.get("type").and_then(keywords::types);
        for (keyword, value) in source {
            self.room.work(8 * keyword.len())?;
            if keywords::applies(keyword, kinds.as_ref())
                && let Some(value) = self.keyword(keyword, value, source)?
            {
                self.room.spend(keyword.len())?;
                schema.insert(keyword.clone(), value);
            }
        }
        keywords::modernize(source, &mut schema);
        self.add_examples(source, &mut schema);
        // A property that only the API sets is required only in its answers.
        if let Some(Value::Array(mut required)) = schema.shift_remove("required") {
            let property = |name: &Value| schema.get("properties")?.get(name.as_str()?);
            required.retain(|name| property(name).is_none_or(|it| it["readOnly"] != true));
            schema.insert("required".into(), required.into());
        }
        Ok(schema)
    }

    /// `None` if the keyword is not carried over.
    fn keyword(
        &mut self,
        keyword: &str,
        value: &'a Value,
        source: &'a Keywords,
    ) -> Converted<Option<Value>> {
        let is_inner = is_among("properties patternProperties additionalProperties items", keyword);
        let is_cut = self.level >= self.detail.checked;
        let kept = match (keyword, value) {
            _ if keywords::is_remark(keyword) => return Ok(None),
            // Without it the object takes anything, as was meant. With it, it would take nothing.
            ("properties", Value::Object(all)) if all.is_empty() => return Ok(None),
            ("required" | "exclusiveMinimum" | "exclusiveMaximum", Value::Bool(_)) => {
                return Ok(None);
            }
            ("description", _) if self.level > self.detail.described => return Ok(None),
            _ if is_inner && is_cut => {
                self.notes.here("may hold anything: the whole schema would be too large");
                return Ok(None);
            }
            ("properties", Value::Object(all)) => return self.properties(all).map(Some),
            ("patternProperties", Value::Object(all)) if self.are_linear(all)? => {
                return self.properties(all).map(Some);
            }
            ("additionalProperties", _) if source.contains_key("patternProperties") => None,
            ("items", _) if value.is_array() || source.contains_key("prefixItems") => None,
            ("items" | "additionalProperties", _) => return self.inner(value).map(Some),
            ("description", _) => Some(brief(value.as_str().unwrap_or_default()).into()),
            ("type", _) => keywords::types(value),
            ("pattern", Value::String(pattern)) => {
                let pattern = keywords::without_slashes(pattern);
                self.is_linear(pattern)?.then(|| pattern.into())
            }
            ("enum", Value::Array(all)) if all.is_empty() => return Ok(None),
            ("enum" | "const", _) => {
                let is_held = |it: &Value| it.is_null() || writer::can_hold(it);
                let is_list = value.is_array() || keyword == "const";
                (is_list && listed(value).iter().all(is_held)).then(|| value.clone())
            }
            _ => keywords::is_well_formed(keyword, value).then(|| value.clone()),
        };
        match &kept {
            Some(value) => self.room.spend(size(value))?,
            None => self.notes.here(&format!("has a `{}` that is not checked", brief(keyword))),
        }
        Ok(kept)
    }

    fn properties(&mut self, all: &'a Keywords) -> Converted<Value> {
        let mut converted = Keywords::new();
        for (name, property) in all {
            self.room.spend(name.len())?;
            self.notes.trail.push(brief(name));
            let schema = if property["readOnly"] == true {
                let mut schema = keywords::type_alone(property);
                schema.insert("readOnly".into(), true.into());
                schema.into()
            } else {
                self.inner(property)?
            };
            self.notes.trail.pop();
            converted.insert(name.clone(), schema);
        }
        Ok(converted.into())
    }

    fn inner(&mut self, source: &'a Value) -> Converted<Value> {
        self.level += 1;
        let schema = self.schema(source);
        self.level -= 1;
        schema
    }

    fn add_examples(&mut self, source: &'a Keywords, schema: &mut Keywords) {
        let first = self.examples.len();
        let several = source.get("examples").and_then(Value::as_array).into_iter().flatten();
        let meant = |example: &'a Value| match example.get("$ref").map(|to| lookup(self.root, to)) {
            Some(Ok(named)) => named.get("value").unwrap_or(named),
            _ => example,
        };
        self.examples.extend(source.get("example").into_iter().chain(several.take(64)).map(meant));
        if self.examples.len() > first {
            schema.insert("examples".into(), (first..self.examples.len()).collect());
        }
    }

    fn are_linear(&mut self, by_pattern: &'a Keywords) -> Converted<bool> {
        by_pattern.keys().try_fold(true, |all, pattern| Ok(all && self.is_linear(pattern)?))
    }

    fn is_linear(&mut self, pattern: &'a str) -> Converted<bool> {
        if let Some(known) = self.patterns.get(pattern) {
            return Ok(*known);
        }
        self.room.work(COST_OF_PATTERN)?;
        let is_linear = validator(&json!({ "pattern": pattern })).is_some();
        Ok(*self.patterns.entry(pattern).or_insert(is_linear))
    }
}

/// One schema that demands what both do.
pub fn merged(one: Value, other: Value, room: &mut Room, notes: &mut Notes) -> Converted<Value> {
    if one.as_object().is_some_and(Keywords::is_empty) {
        return Ok(other);
    }
    let (before, mut is_wider) = (size(&one) + size(&other), false);
    room.work(before / 8)?;
    let both = intersect(one, other, &mut is_wider);
    room.spend(size(&both).saturating_sub(before))?;
    if is_wider {
        notes.here("has parts that do not merge exactly, and is checked less strictly");
    }
    Ok(both)
}
