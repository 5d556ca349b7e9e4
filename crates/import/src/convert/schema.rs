//! JSON Schema, in any dialect, as the stricter kind that a manifest takes.
//!
//! The result may refuse more than the original. If it may admit more, a note says so.

use std::collections::BTreeSet;

use jsonschema::PatternOptions;
use serde_json::{Value, json};

use super::keywords::{self, Keywords, is_among};
use super::{Converted, Inexpressible, brief, cannot, lookup, writer};

/// Converts the schemas of one document, an operation at a time.
pub struct Converter<'a> {
    root: &'a Value,
    /// Roughly the bytes that this operation and the whole document may still grow by. A few
    /// references that each name the next twice would otherwise fill any memory.
    room: usize,
    room_in_all: usize,
    /// The schemas that enclose the current one.
    enclosing: Vec<&'a Value>,
    /// The parameter and the properties that lead to the current one.
    trail: Vec<String>,
    /// Inside `not`, where refusing more would admit more.
    is_negated: bool,
    /// How often a schema has become stricter than its original.
    narrowings: usize,
    notes: BTreeSet<String>,
}

const ROOM_PER_OPERATION: usize = 512 << 10;
const ROOM_IN_ALL: usize = 32 << 20;
/// Each level is up to two of TOML's, whose parser has a limit of its own.
const DEEPEST: usize = 32;

impl<'a> Converter<'a> {
    /// References are looked up in `root`.
    pub fn new(root: &'a Value) -> Self {
        Self {
            root,
            room: ROOM_PER_OPERATION,
            room_in_all: ROOM_IN_ALL,
            enclosing: Vec::new(),
            trail: Vec::new(),
            is_negated: false,
            narrowings: 0,
            notes: BTreeSet::new(),
        }
    }

    /// The schema of the parameter `name`.
    pub fn convert(&mut self, name: &str, source: &'a Value) -> Converted<Keywords> {
        match self.under(name, source)? {
            Value::Object(schema) => Ok(schema),
            Value::Bool(true) => Ok(Keywords::new()),
            _ => cannot("its schema admits no value"),
        }
    }

    /// Records a difference from the original that the operator should know of.
    pub fn note(&mut self, name: &str, difference: &str) {
        self.notes.insert(format!("`{}` {difference}", brief(name)));
    }

    /// Ends an operation, and returns its notes.
    pub fn finish(&mut self) -> BTreeSet<String> {
        self.room = ROOM_PER_OPERATION;
        std::mem::take(&mut self.notes)
    }

    pub fn spend(&mut self, bytes: usize) -> Converted<()> {
        let cost = bytes + 8;
        let fits = cost <= self.room.min(self.room_in_all);
        self.room = self.room.saturating_sub(cost);
        self.room_in_all = self.room_in_all.saturating_sub(cost);
        if fits { Ok(()) } else { Err(Inexpressible::TooLarge) }
    }

    fn under(&mut self, name: &str, source: &'a Value) -> Converted<Value> {
        self.spend(name.len())?;
        self.trail.push(brief(name));
        let converted = self.schema(source);
        self.trail.pop();
        converted
    }

    fn note_here(&mut self, difference: &str) -> Converted<()> {
        let place = self.trail.join(".");
        self.note(&place, difference);
        self.spend(place.len() + difference.len())
    }

    fn schema(&mut self, source: &'a Value) -> Converted<Value> {
        self.spend(0)?;
        let keywords = match source {
            Value::Object(keywords) => keywords,
            Value::Bool(_) => return Ok(source.clone()),
            _ => return cannot("its schema is missing, or is not a schema"),
        };
        if self.enclosing.iter().any(|outer| std::ptr::eq(*outer, source)) {
            return cannot("its schema contains itself");
        }
        if self.enclosing.len() == DEEPEST {
            return cannot("its schema is nested too deeply");
        }
        self.enclosing.push(source);
        let converted = self.keywords(keywords);
        self.enclosing.pop();
        converted.map(Value::Object)
    }

    fn keywords(&mut self, source: &'a Keywords) -> Converted<Keywords> {
        let mut schema = Keywords::new();
        for (keyword, value) in source {
            self.spend(keyword.len())?;
            if keywords::applies(keyword, source.get("type")) || keyword == "format" {
                let converted = self.keyword(keyword, value, source)?;
                schema.extend(converted.map(|value| (keyword.clone(), value)));
            }
        }
        keywords::modernize(source, &mut schema);
        if !self.is_negated {
            self.tighten(&mut schema);
        }
        if let Some(reference) = source.get("$ref") {
            keywords::combine(&mut schema, self.schema(lookup(self.root, reference)?)?);
        }
        for part in source.get("allOf").map_or(Ok(Vec::new()), |parts| self.each(parts))? {
            self.spend(
                schema.get("properties").and_then(Value::as_object).map_or(0, Keywords::len),
            )?;
            keywords::combine(&mut schema, part);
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
        Ok(Some(match (keyword, value) {
            ("$ref" | "allOf" | "nullable", _) => return Ok(None),
            ("exclusiveMinimum" | "exclusiveMaximum", Value::Bool(_)) => return Ok(None),
            // Without it the object takes anything, as was meant. With it, it would take nothing.
            ("properties", Value::Object(all)) if all.is_empty() => return Ok(None),
            ("description", _) => self.copy(&brief(value.as_str().unwrap_or_default()).into())?,
            ("format", _) => return self.format(value.as_str().unwrap_or_default(), source),
            ("pattern", _) => self.pattern(value)?,
            ("type", _) if value == "file" => return cannot("it is a file"),
            ("enum", Value::Array(choices)) => self.choices(choices)?,
            ("required", Value::Array(names)) => {
                self.spend(names.len())?;
                // A property that only the API sets is required only in its answers.
                let property = |name: &Value| source.get("properties")?.get(name.as_str()?);
                let sent = names.iter().filter(|name| !property(name).is_some_and(is_read_only));
                self.copy(&sent.cloned().collect())?
            }
            ("required", _) if source.contains_key("in") => return Ok(None),
            ("required", _) => return cannot("its `required` is not a list"),
            ("properties" | "patternProperties", Value::Object(all)) => {
                self.properties(all, source)?
            }
            ("items" | "contains" | "propertyNames", _)
            | ("additionalProperties" | "unevaluatedProperties", _) => self.schema(value)?,
            ("anyOf" | "prefixItems", _) => self.each(value)?.into(),
            ("oneOf", _) => self.one_of(value)?,
            ("not", _) => {
                let outside = std::mem::replace(&mut self.is_negated, true);
                let converted = self.schema(value);
                self.is_negated = outside;
                converted?
            }
            ("type" | "const", _) => self.copy(value)?,
            _ if keywords::limited_type(keyword).is_some() => self.copy(value)?,
            _ if keywords::is_remark(keyword) => return Ok(None),
            _ if keyword == "enum" || is_among(keywords::UNSUPPORTED, keyword) => {
                return cannot(format!("a manifest cannot express its `{keyword}`"));
            }
            _ => {
                self.note_here(&format!(
                    "has an unknown keyword, `{}`, which is not checked",
                    brief(keyword)
                ))?;
                return Ok(None);
            }
        }))
    }

    /// In a manifest a limit needs its type, and listed properties are the only ones.
    fn tighten(&mut self, schema: &mut Keywords) {
        let limited: BTreeSet<_> =
            schema.keys().filter_map(|k| keywords::limited_type(k)).collect();
        if !schema.contains_key("type") && !limited.is_empty() {
            let kinds = Vec::from_iter(limited);
            let kinds = if let [kind] = kinds[..] { json!(kind) } else { json!(kinds) };
            schema.shift_insert(0, "type".into(), kinds);
            self.narrowings += 1;
        }
        if schema.contains_key("properties") && !schema.contains_key("additionalProperties") {
            self.narrowings += 1;
        }
    }

    /// One that cannot be expressed is forbidden. Were it only dropped, it could have any value.
    fn properties(&mut self, all: &'a Keywords, source: &Keywords) -> Converted<Value> {
        let required = source.get("required").and_then(Value::as_array);
        let mut converted = Keywords::new();
        for (name, property) in all {
            let is_required = || required.is_some_and(|names| names.iter().any(|n| n == name));
            let schema = match self.under(name, property) {
                Err(Inexpressible::TooLarge) => return Err(Inexpressible::TooLarge),
                outcome if self.is_negated => outcome?,
                _ if is_read_only(property) => false.into(),
                Err(why) if !is_required() => {
                    self.trail.push(brief(name));
                    let noted = self.note_here(&format!("is left out: {why}"));
                    self.trail.pop();
                    noted.map(|()| false.into())?
                }
                outcome => outcome?,
            };
            self.narrowings += usize::from(schema == false);
            converted.insert(name.clone(), schema);
        }
        Ok(converted.into())
    }

    /// A value that fitted two alternatives, and so was refused, may fit one of two stricter ones.
    fn one_of(&mut self, source: &'a Value) -> Converted<Value> {
        let before = self.narrowings;
        let branches = self.each(source)?;
        let states_types = |all: &Vec<Value>| all.iter().all(|one| one.get("type").is_some());
        let is_clear =
            source.as_array().is_some_and(states_types) && keywords::are_disjoint(&branches);
        if self.narrowings > before && !is_clear {
            self.note_here("may admit a value that fits more than one alternative of its `oneOf`")?;
        }
        Ok(branches.into())
    }

    fn each(&mut self, list: &'a Value) -> Converted<Vec<Value>> {
        match list.as_array() {
            Some(schemas) => schemas.iter().map(|schema| self.schema(schema)).collect(),
            None => cannot("its schema has something else where a list of schemas belongs"),
        }
    }

    fn choices(&mut self, choices: &[Value]) -> Converted<Value> {
        let is_kept = |choice: &&Value| self.is_negated || !choice.is_null();
        let kept: Vec<Value> = choices.iter().filter(is_kept).cloned().collect();
        if kept.len() < choices.len() {
            self.narrowings += 1;
            self.spend(choices.len())?;
            self.note_here("cannot be null, which TOML has no word for")?;
        }
        self.copy(&kept.into())
    }

    fn format(&mut self, format: &str, source: &Keywords) -> Converted<Option<Value>> {
        let is_text = keywords::applies("format", source.get("type"));
        if is_text && is_among(keywords::CHECKED_FORMATS, format) {
            return Ok(Some(format.into()));
        }
        if format != "int32" && !is_among(keywords::STORAGE_FORMATS, format) {
            self.note_here(&format!("has the format `{}`, which is not checked", brief(format)))?;
        }
        Ok(None)
    }

    fn pattern(&mut self, pattern: &Value) -> Converted<Value> {
        // Compiling one takes far longer than copying it.
        self.spend(1024)?;
        let pattern = self.copy(pattern)?;
        let linear = jsonschema::options().with_pattern_options(PatternOptions::regex());
        match linear.build(&json!({ "pattern": pattern })) {
            Ok(_) => Ok(pattern),
            Err(_) => cannot("its pattern is not valid, or needs lookaround or a backreference"),
        }
    }

    fn copy(&mut self, value: &Value) -> Converted<Value> {
        self.spend(value.to_string().len())?;
        if !writer::can_hold(value) {
            return cannot("its schema has a null or a number that TOML cannot hold");
        }
        Ok(value.clone())
    }
}

fn is_read_only(property: &Value) -> bool {
    property["readOnly"] == true
}
