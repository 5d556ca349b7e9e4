//! The second step: a standard schema, as one that a manifest takes and that some value satisfies.

use std::collections::BTreeSet;

use jsonschema::Validator;
use serde_json::{Value, json};

use super::keywords::{self, Keywords, UNUSABLE, listed};
use super::notes::Notes;
use super::room::{Room, size};
use super::{Converted, Inexpressible, alternatives, brief, cannot, validator};

pub struct Strict<'s, 'a> {
    pub room: &'s mut Room,
    pub notes: &'s mut Notes,
    /// Those that a schema's `examples` point to.
    pub examples: &'s [&'a Value],
}

const BOUNDS: [(&str, &str); 4] = [
    ("minimum", "maximum"),
    ("minLength", "maxLength"),
    ("minItems", "maxItems"),
    ("minProperties", "maxProperties"),
];
const CONTRADICTS: &str = "has limits that contradict each other, which are not checked";

impl<'a> Strict<'_, 'a> {
    /// `shown` has what the examples of the enclosing schemas give for this value.
    pub fn schema(&mut self, schema: Value, mut shown: Vec<&'a Value>) -> Converted<Keywords> {
        let mut schema = match schema {
            Value::Object(schema) => schema,
            Value::Bool(true) => Keywords::new(),
            _ => return cannot("its schema admits no value"),
        };
        if let Some(why) = schema.get(UNUSABLE).and_then(Value::as_str) {
            return cannot(why);
        }
        if alternatives::share_properties(&schema) {
            alternatives::unite(&mut schema, self.room, self.notes)?;
        }
        let own = schema.shift_remove("examples").unwrap_or_default();
        shown.extend(listed(&own).iter().filter_map(|at| self.examples.get(at.as_u64()? as usize)));
        self.room.work(8 * shown.len())?;
        schema.shift_remove("readOnly");
        let description = schema.shift_remove("description").filter(|text| text != "");

        let mut schema = if schema.contains_key("anyOf") {
            self.any_of(schema, &shown)?
        } else if keywords::has_choices(&mut schema) {
            self.choices(schema)?
        } else {
            self.plain(schema, &shown)?
        };
        schema.extend(description.map(|text| ("description".into(), text)));
        Ok(schema)
    }

    fn any_of(&mut self, schema: Keywords, shown: &[&'a Value]) -> Converted<Keywords> {
        let branches = alternatives::spread(schema.into(), self.room, self.notes)?;
        let shares = self.shares(&branches, shown)?;
        let (mut kept, mut seen, mut last) = (Vec::new(), BTreeSet::new(), None);
        for (branch, shown) in branches.into_iter().zip(shares) {
            match self.schema(branch, shown) {
                Ok(branch) if seen.insert(json!(branch).to_string()) => kept.push(branch),
                Ok(_) => {}
                Err(Inexpressible::Because(why)) => {
                    self.notes.here(&format!("has an alternative that is left out: {why}"));
                    last = Some(why);
                }
                Err(error) => return Err(error),
            }
        }
        match kept.len() {
            0 => cannot(last.unwrap_or_default()),
            1 => Ok(kept.remove(0)),
            _ => Ok(Keywords::from_iter([("anyOf".into(), json!(kept))])),
        }
    }

    /// Gives each example to the alternative that takes it and lists the most of its properties.
    fn shares(&mut self, all: &[Value], shown: &[&'a Value]) -> Converted<Vec<Vec<&'a Value>>> {
        let mut shares = vec![Vec::new(); all.len()];
        if shown.is_empty() {
            return Ok(shares);
        }
        let validators = all.iter().map(|it| self.validator(it)).collect::<Converted<Vec<_>>>()?;
        for example in shown {
            self.room.work(size(example) * all.len())?;
            let fits = |at: &usize| validators[*at].as_ref().is_some_and(|it| it.is_valid(example));
            let keys = || example.as_object().into_iter().flat_map(Keywords::keys);
            let known =
                |at: &usize| keys().filter_map(|key| all[*at]["properties"].get(key)).count();
            if let Some(best) = (0..all.len()).rev().filter(fits).max_by_key(known) {
                shares[best].push(*example);
            }
        }
        Ok(shares)
    }

    /// Those that meet the other keywords, which are then of no more use. TOML has no null.
    fn choices(&mut self, mut schema: Keywords) -> Converted<Keywords> {
        let all = schema.shift_remove("enum").unwrap_or_default();
        let validator = self.validator(&json!(schema))?;
        let fits = |choice: &&Value| validator.as_ref().is_none_or(|it| it.is_valid(choice));
        let mut choices = Vec::from_iter(listed(&all).iter().filter(fits));
        if choices.iter().all(|it| it.is_null()) && choices.len() < listed(&all).len() {
            self.notes.here(CONTRADICTS);
            choices = listed(&all).iter().collect();
        }
        let (nulls, choices): (Vec<_>, Vec<_>) = choices.into_iter().partition(|it| it.is_null());
        let kinds = keywords::one_or_list(choices.iter().map(|it| keywords::type_of(it)));
        let (some, none) = (json!({ "type": kinds, "enum": choices }), json!({ "type": "null" }));
        let schema = match (choices.is_empty(), nulls.is_empty()) {
            (true, _) => none,
            (false, true) => some,
            (false, false) => json!({ "anyOf": [some, none] }),
        };
        Ok(schema.as_object().cloned().unwrap_or_default())
    }

    fn plain(&mut self, mut schema: Keywords, shown: &[&'a Value]) -> Converted<Keywords> {
        keywords::state_type(&mut schema, shown.iter().map(|it| keywords::type_of(it)));
        let kinds = schema.get("type").cloned();
        schema.retain(|keyword, _| keywords::applies(keyword, kinds.as_ref()));
        for (least, most) in BOUNDS {
            let [low, high] = [least, most].map(|key| schema.get(key).and_then(Value::as_f64));
            if high.is_some() && low > high {
                self.notes.here(CONTRADICTS);
                schema.retain(|keyword, _| keyword != least && keyword != most);
            }
        }
        if let Some(items) = schema.get_mut("items") {
            let shown = shown.iter().filter_map(|it| it.as_array()).flatten().collect();
            *items = self.schema(items.take(), shown)?.into();
        }
        self.object(&mut schema, shown)?;
        Ok(schema)
    }

    fn object(&mut self, schema: &mut Keywords, shown: &[&'a Value]) -> Converted<()> {
        let members = || shown.iter().filter_map(|it| it.as_object()).flatten();
        let required = schema.shift_remove("required").unwrap_or_default();
        let mut required = BTreeSet::from_iter(listed(&required).iter().filter_map(Value::as_str));
        let rest = schema.get("additionalProperties");
        let is_listing = schema.contains_key("properties") || rest.is_some_and(|it| it == false);
        let is_closed = is_listing && rest.is_none_or(|it| it == false);

        if is_closed {
            self.list(schema, required.iter().copied(), members().map(|(name, _)| name.as_str()))?;
        }
        let omits = is_closed && !schema.contains_key("patternProperties");
        if let Some(Value::Object(all)) = schema.get_mut("properties") {
            for (name, property) in std::mem::take(all) {
                let given = Vec::from_iter(shown.iter().filter_map(|it| it.get(&name)));
                // A reference to another object may need its id, which is otherwise the API's to set.
                let is_wanted =
                    property["readOnly"] != true || required.remove(&*name) || !given.is_empty();
                let converted = match is_wanted {
                    true => self.property(&name, property, given, required.contains(&*name))?,
                    false => false.into(),
                };
                all.extend((converted != false || !omits).then_some((name, converted)));
            }
        }
        let others = || Vec::from_iter(members().map(|(_, value)| value));
        let by_pattern = schema.get_mut("patternProperties").and_then(Value::as_object_mut);
        for (pattern, property) in by_pattern.into_iter().flatten() {
            *property = self.property(pattern, property.take(), others(), false)?;
        }
        if let Some(rest) = schema.get_mut("additionalProperties").filter(|it| it.is_object()) {
            *rest = self.property("*", rest.take(), others(), false)?;
        }
        if !required.is_empty() {
            schema.insert("required".into(), json!(required));
        }
        Ok(())
    }

    /// Adds the properties that the description itself demands or uses.
    fn list<'n>(
        &mut self,
        schema: &mut Keywords,
        required: impl Iterator<Item = &'n str>,
        used: impl Iterator<Item = &'n str>,
    ) -> Converted<()> {
        let is_implied = !schema.contains_key("additionalProperties");
        let least = schema.get("minProperties").and_then(Value::as_u64).unwrap_or(0);
        let properties = schema.entry("properties").or_insert(json!({}));
        for name in required.chain(used.filter(|_| is_implied)) {
            if properties.get(name).is_none() {
                self.room.spend(name.len())?;
                properties[name] = true.into();
                if !is_implied {
                    self.notes.here(CONTRADICTS);
                }
            }
        }
        if properties.as_object().map_or(0, Keywords::len) < least as usize {
            self.notes.here(CONTRADICTS);
            schema.shift_remove("minProperties");
        }
        Ok(())
    }

    /// One that cannot be expressed is forbidden, unless it is required.
    fn property(
        &mut self,
        name: &str,
        schema: Value,
        shown: Vec<&'a Value>,
        is_required: bool,
    ) -> Converted<Value> {
        let is_forbidden = schema == false;
        self.notes.trail.push(brief(name));
        let converted = match self.schema(schema, shown) {
            Err(Inexpressible::Because(why)) if !is_required => {
                if !is_forbidden {
                    self.notes.here(&format!("is left out: {why}"));
                }
                Ok(false.into())
            }
            converted => converted.map(Value::Object),
        };
        self.notes.trail.pop();
        converted
    }

    fn validator(&mut self, schema: &Value) -> Converted<Option<Validator>> {
        self.room.work(4 * size(schema))?;
        Ok(validator(schema))
    }
}
