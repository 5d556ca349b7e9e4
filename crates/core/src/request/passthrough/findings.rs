//! What a passthrough request says under the names that the operator has spoken for.

use std::collections::HashMap;

use serde_json::value::RawValue;
use serde_json::{Map, Value};

use super::refuse;
use super::text::{self, Tree};
use crate::manifest::{Field, Home, Listen, Operation, Spelling, Template};
use crate::model::{Code, Refusal};
use crate::request::arguments::Arguments;
use crate::request::body::is_present;
use crate::request::json;

/// For the names in a query, and in each object or form that is searched.
const MOST_NAMES: usize = 10_000;
const LONGEST_NAME: usize = 1024;

pub struct Findings<'m, 'r> {
    fields: &'m [Field],
    /// For each field, where the request has it, and as what.
    found: Vec<Option<(Home, Given<'r>)>>,
    /// Every name at the top of the query or body, in lower case: where, and as written.
    names: HashMap<String, (Home, String)>,
    count: usize,
    has_others: bool,
}

enum Given<'r> {
    Json(&'r RawValue),
    Text(Tree),
}

/// What a key of a JSON object leads to.
pub enum Member {
    Field,
    /// An object with fields inside.
    Above,
    Other,
}

impl<'m, 'r> Findings<'m, 'r> {
    pub fn new(fields: &'m [Field]) -> Self {
        Self {
            fields,
            found: fields.iter().map(|_| None).collect(),
            names: HashMap::new(),
            count: 0,
            has_others: false,
        }
    }

    /// Notes a pair from a query or a form, and returns its field if it has one. `value` is asked
    /// only then, and gives `None` if it cannot be read in one way alone.
    pub fn pair(
        &mut self,
        place: Home,
        key: &str,
        value: impl FnOnce() -> Option<String>,
    ) -> Result<Option<&'m Field>, Refusal> {
        let spelling = self.admit(place, &[key])?;
        let Some(index) =
            self.exactly(place, |field| spelling.pieces.starts_with(&field.spelling.pieces))
        else {
            return self.admit_other(key, &spelling).map(|()| None);
        };
        let field = &self.fields[index];
        let value =
            value().ok_or_else(|| refuse(key, "must be plain UTF-8 text, properly encoded"))?;
        let inside = &spelling.pieces[field.spelling.pieces.len()..];
        match self.found[index].get_or_insert((place, Given::Text(Tree::default()))) {
            (earlier, Given::Text(tree)) if *earlier == place => tree.insert(inside, value),
            _ => None,
        }
        .ok_or_else(|| refuse(key, "is given twice, or is nested too deeply"))?;
        Ok(Some(field))
    }

    /// Refuses a key that only some servers would see, unless it is harmless.
    pub fn hidden_key(&mut self, key: &str) -> Result<(), Refusal> {
        self.count_name(key)?;
        self.admit_other(key, &Spelling::of(&[key]))
    }

    /// Notes a member of the body's JSON, reached by `keys`.
    pub fn member(&mut self, keys: &[String], value: &'r RawValue) -> Result<Member, Refusal> {
        let spelling = self.admit(Home::Body, keys)?;
        if let Some(index) = self.exactly(Home::Body, |field| field.keys == keys) {
            return match self.found[index].replace((Home::Body, Given::Json(value))) {
                None => Ok(Member::Field),
                Some(_) => Err(refuse(&keys.join("."), "is given twice")),
            };
        }
        if self.fields.iter().any(|field| field.keys.starts_with(keys)) {
            return Ok(Member::Above);
        }
        self.admit_other(&keys.join("."), &spelling).map(|()| Member::Other)
    }

    /// Whether the request has a name that is no field's.
    pub fn has_others(&self) -> bool {
        self.has_others
    }

    /// Adds what was found for each parameter, and holds the rest against the operator's values.
    pub fn add_arguments(
        &self,
        given: &mut Map<String, Value>,
        operation: &Operation,
        limits: &Listen,
    ) -> Result<(), Refusal> {
        self.read(given, operation, limits)?.map_or(Ok(()), |field| Err(fixed_by_operator(field)))
    }

    /// The same, but it stops at a field that has another value than the operator's, and returns that.
    pub fn read(
        &self,
        given: &mut Map<String, Value>,
        operation: &Operation,
        limits: &Listen,
    ) -> Result<Option<&'m Field>, Refusal> {
        let (params, reader) = (&operation.params, json::Reader::for_body(operation, limits));
        for (field, found) in self.fields.iter().zip(&self.found) {
            let Some((place, found)) = found else { continue };
            let Template::Argument(index) = field.template else {
                // An SDK puts a key of its own where the secret goes.
                let is_replaced = field.template.has_secret() && *place == field.home;
                if is_replaced || found.is(&field.template, limits) {
                    continue;
                }
                return Ok(Some(field));
            };
            let (param, schema) = (&params[index], params[index].schema.json());
            let value = match found {
                Given::Json(raw) => reader.parse(raw.get().as_bytes())?,
                Given::Text(tree) => tree.argument(param).ok_or_else(|| {
                    refuse(&field.name(), "is given twice, or in another shape than its schema's")
                })?,
            };
            // Its text goes on, and `100.000000000000000001` is 100 only once it is rounded.
            if value.is_f64()
                && param.schema.wants_integers()
                && !matches!(found, Given::Json(raw) if raw.get().ends_with(".0"))
            {
                return Err(refuse(&field.name(), "must be a whole number, in plain digits"));
            }
            if has_lookalike(&value, schema) {
                return Err(refuse(
                    &field.name(),
                    "has a key that could be taken for one that its schema declares",
                ));
            }
            text::add(given, param, value)?;
        }
        Ok(None)
    }

    /// The fields that must be added to `place`: the operator's values, defaults, and arguments
    /// that came elsewhere. The API then reads what was checked, wherever it looks.
    pub fn missing(&self, place: Home, arguments: &Arguments) -> Vec<&'m Field> {
        let is_missing = |(field, found): &(&Field, &Option<(Home, Given)>)| {
            let is_there =
                found.as_ref().is_some_and(|(at, _)| *at == place) && !field.template.has_secret();
            field.home == place && !is_there && is_present(&field.template, arguments)
        };
        self.fields.iter().zip(&self.found).filter(is_missing).map(|(field, _)| field).collect()
    }

    /// A field that belongs in `place` comes before another of its name.
    fn exactly(&self, place: Home, fits: impl Fn(&Field) -> bool) -> Option<usize> {
        let fitting = self.fields.iter().enumerate().filter(|(_, field)| fits(field));
        fitting.min_by_key(|(_, field)| field.home != place).map(|(index, _)| index)
    }

    /// The checks that hold for any name.
    fn admit(&mut self, place: Home, keys: &[impl AsRef<str>]) -> Result<Spelling, Refusal> {
        let key = keys[keys.len() - 1].as_ref();
        self.count_name(key)?;
        let spelling = Spelling::of(keys);
        if keys.len() == 1 {
            let name = &spelling.pieces[0];
            let seen =
                self.names.entry(name.to_lowercase()).or_insert_with(|| (place, name.clone()));
            let is_declared_in = |home| {
                self.fields.iter().any(|field| field.home == home && field.keys == [name.as_str()])
            };
            if seen.0 != place && !(is_declared_in(seen.0) && is_declared_in(place)) {
                return Err(refuse(name, "is in both the query and the body"));
            }
            if seen.1 != *name {
                return Err(refuse(name, "is given twice, in different letter case"));
            }
        }
        Ok(spelling)
    }

    fn count_name(&mut self, key: &str) -> Result<(), Refusal> {
        self.count += 1;
        if self.count > MOST_NAMES || key.len() > LONGEST_NAME {
            return Err(too_many());
        }
        Ok(())
    }

    /// For a name that is no field's.
    fn admit_other(&mut self, key: &str, spelling: &Spelling) -> Result<(), Refusal> {
        self.has_others = true;
        // Rails, Laravel and Symfony take it for the method. PHP reads `.method` as that too.
        if !key.starts_with(char::is_alphabetic) && spelling.is_alike(&Spelling::of(&["_method"])) {
            return Err(refuse(key, "would have the API act on another method than this one"));
        }
        match self.fields.iter().find(|field| field.spelling.is_alike(spelling)) {
            Some(field) => Err(refuse(
                key,
                &format!("could be taken for `{}`; write that exactly, and once", field.name()),
            )),
            None => Ok(()),
        }
    }
}

pub fn fixed_by_operator(field: &Field) -> Refusal {
    refuse(&field.name(), "is set by the operator; leave it out")
}

pub fn has_room(names: usize) -> bool {
    names < MOST_NAMES
}

pub fn too_many() -> Refusal {
    Code::RequestTooLarge
        .because("a checked request may have 10,000 fields, with names of up to 1,024 bytes")
}

impl Given<'_> {
    fn is(&self, fixed: &Template, limits: &Listen) -> bool {
        let Some(fixed) = fixed.constant() else { return false };
        match self {
            Self::Json(raw) => {
                json::parse_value(raw.get().as_bytes(), limits).is_ok_and(|value| value == fixed)
            }
            Self::Text(tree) if fixed.is_null() => tree.text() == Some(""),
            Self::Text(tree) => tree.spells(&fixed),
        }
    }
}

/// In an object that admits further properties, `Amount` would escape the schema of `amount`.
fn has_lookalike(value: &Value, schema: &Value) -> bool {
    let each = |key| schema[key].as_array().into_iter().flatten();
    let entries = |key| schema[key].as_object().into_iter().flatten();
    let is_here = match value {
        _ if !schema.is_object() => false,
        Value::Array(items) => items.iter().any(|item| {
            each("prefixItems")
                .chain([&schema["items"], &schema["contains"]])
                .any(|inner| has_lookalike(item, inner))
        }),
        Value::Object(members) => members.iter().any(|(key, member)| {
            let declared = schema["properties"].get(key);
            let others = [&schema["additionalProperties"], &schema["unevaluatedProperties"]];
            let mut inner =
                entries("patternProperties").map(|(_, inner)| inner).chain(others).chain(declared);
            declared.is_none()
                && entries("properties")
                    .any(|(name, _)| Spelling::fold(name) == Spelling::fold(key))
                || inner.any(|inner| has_lookalike(member, inner))
        }),
        _ => false,
    };
    is_here
        || each("allOf")
            .chain(each("anyOf"))
            .chain(each("oneOf"))
            .any(|branch| has_lookalike(value, branch))
}
