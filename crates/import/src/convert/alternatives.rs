//! An `anyOf` beside other keywords. In a manifest each schema refuses the properties that only
//! another lists, so the two cannot stay apart.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::Converted;
use super::expand::merged;
use super::keywords::{Keywords, listed};
use super::notes::Notes;
use super::room::{Room, size};

/// Whether it is one object with several sets of further properties.
pub fn share_properties(schema: &Keywords) -> bool {
    let is_object = |it: &Value| {
        it.get("type")
            .is_none_or(|kinds| listed(kinds).iter().all(|kind| kind == "object" || kind == "null"))
    };
    schema.contains_key("properties")
        && schema.get("anyOf").is_some_and(|all| listed(all).iter().all(is_object))
}

/// Each alternative, with all else that the schema demands. None has alternatives itself.
pub fn spread(mut schema: Value, room: &mut Room, notes: &mut Notes) -> Converted<Vec<Value>> {
    let Some(branches) = schema.as_object_mut().and_then(|it| it.shift_remove("anyOf")) else {
        return Ok(vec![schema]);
    };
    room.spend(size(&schema) * listed(&branches).len())?;
    let mut both = merged(json!({ "anyOf": [schema] }), json!({ "anyOf": branches }), room, notes)?;
    let mut all = Vec::new();
    for branch in both["anyOf"].as_array_mut().map(std::mem::take).unwrap_or_default() {
        all.extend(spread(branch, room, notes)?);
    }
    Ok(all)
}

/// Makes it one object, with the properties of all its alternatives.
pub fn unite(schema: &mut Keywords, room: &mut Room, notes: &mut Notes) -> Converted<()> {
    let Some(branches) = schema.shift_remove("anyOf") else { return Ok(()) };
    let mut branches = spread(json!({ "anyOf": branches }), room, notes)?;
    branches.retain(|it| it["type"] != "null");
    notes.here("may mix its alternatives");

    let mut variants = BTreeMap::<&String, Vec<&Value>>::new();
    for (name, variant) in branches.iter().filter_map(|it| it["properties"].as_object()).flatten() {
        variants.entry(name).or_default().push(variant);
    }
    let mut properties = Keywords::new();
    for (name, mut all) in variants {
        let is_in_all = all.len() == branches.len();
        all.sort_by_cached_key(ToString::to_string);
        all.dedup();
        // Where an alternative is silent, the shared schema alone applies.
        if !is_in_all && schema.get("properties").is_some_and(|own| own.get(name).is_some()) {
            all.retain(|it| it.get("properties").is_some());
            all.push(&Value::Bool(true));
        }
        let variant = if let [only] = all[..] { only.clone() } else { json!({ "anyOf": all }) };
        properties.insert(name.clone(), variant);
    }
    let required = |branch| Vec::from_iter(Value::get(branch, "required").map_or(&[][..], listed));
    let mut shared = branches.first().map(required).unwrap_or_default();
    branches.iter().map(required).for_each(|own| shared.retain(|name| own.contains(name)));
    let examples = branches.iter().filter_map(|it| it["examples"].as_array()).flatten();

    let mut united = json!({ "required": shared, "examples": Vec::from_iter(examples) });
    if !properties.is_empty() {
        united["properties"] = properties.into();
    }
    if branches.iter().any(|it| it.get("additionalProperties").is_some_and(|rest| rest != false)) {
        united["additionalProperties"] = true.into();
    }
    if let Value::Object(both) = merged(std::mem::take(schema).into(), united, room, notes)? {
        *schema = both;
    }
    Ok(())
}
