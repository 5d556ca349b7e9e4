//! A passthrough JSON body. Only the objects that hold the operator's names are taken apart; every
//! other value is checked for syntax and passed on as its own text.

use std::collections::HashSet;
use std::fmt;

use serde::de::{Deserializer, IgnoredAny, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::findings::{self, Findings, Member};
use super::refuse;
use crate::manifest::{Operation, Template};
use crate::model::{Code, Refusal, without_bom};
use crate::request::Wire;
use crate::request::arguments::Arguments;
use crate::request::body::{is_present, write_json};

type Members<'r> = Vec<(String, &'r RawValue)>;

pub fn search<'r>(
    json: &'r [u8],
    must_be_object: bool,
    findings: &mut Findings<'_, 'r>,
) -> Result<(), Refusal> {
    let json = without_bom(json);
    if must_be_object || json.trim_ascii_start().starts_with(b"{") {
        return search_object(json, &mut Vec::new(), findings);
    }
    serde_json::from_slice(json).map(|IgnoredAny| ()).map_err(|error| not_json(&error))
}

/// Looks only at the keys at the top. A server finds none in what is not a JSON object either.
pub fn search_keys(json: &[u8], findings: &mut Findings) -> Result<(), Refusal> {
    let Ok(members) =
        serde_json::Deserializer::from_slice(without_bom(json)).deserialize_map(Listing)
    else {
        return Ok(());
    };
    members.ok_or_else(findings::too_many)?.iter().try_for_each(|(key, _)| findings.hidden_key(key))
}

fn search_object<'r>(
    json: &'r [u8],
    keys: &mut Vec<String>,
    findings: &mut Findings<'_, 'r>,
) -> Result<(), Refusal> {
    let mut seen = HashSet::new();
    for (key, value) in members(json)? {
        if !seen.insert(key.to_lowercase()) {
            return Err(refuse(&key, "is given twice"));
        }
        keys.push(key);
        if let Member::Above = findings.member(keys, value)? {
            if !value.get().starts_with('{') {
                return Err(refuse(&keys.join("."), "must be an object"));
            }
            search_object(value.get().as_bytes(), keys, findings)?;
        }
        keys.pop();
    }
    Ok(())
}

/// Writes a body that has been searched, with whatever it lacks of the operation's own.
pub fn write<'m>(
    json: &[u8],
    operation: &'m Operation,
    arguments: &Arguments,
    out: &mut Wire<'m>,
) -> Result<(), Refusal> {
    let entries = operation.body.as_ref().and_then(Template::entries_if_table).unwrap_or_default();
    join(without_bom(json), entries, arguments, out)
}

fn join<'m>(
    json: &[u8],
    entries: &'m [(String, Template)],
    arguments: &Arguments,
    out: &mut Wire<'m>,
) -> Result<(), Refusal> {
    let given = members(json)?;
    let mut separator = "";
    let mut begin = |key: &String, out: &mut Wire| {
        out.raw(std::mem::replace(&mut separator, ","));
        out.json(key);
        out.raw(":");
    };
    out.raw("{");
    for (key, value) in &given {
        begin(key, out);
        match entries.iter().find(|(name, _)| name == key).map(|(_, template)| template) {
            Some(Template::Table(inner)) => join(value.get().as_bytes(), inner, arguments, out)?,
            Some(template) if template.has_secret() => write_json(template, arguments, out),
            _ => out.raw(value.get()),
        }
    }
    for (key, template) in
        entries.iter().filter(|(key, _)| given.iter().all(|(name, _)| name != key))
    {
        if has_content(template, arguments) {
            begin(key, out);
            write_json(template, arguments, out);
        }
    }
    out.raw("}");
    Ok(())
}

fn has_content(template: &Template, arguments: &Arguments) -> bool {
    match template.entries_if_table() {
        Some(entries) => entries.iter().any(|(_, inner)| has_content(inner, arguments)),
        None => is_present(template, arguments),
    }
}

pub fn members(json: &[u8]) -> Result<Members<'_>, Refusal> {
    let mut parser = serde_json::Deserializer::from_slice(json);
    let members =
        parser.deserialize_map(Listing).and_then(|members| parser.end().map(|()| members));
    members.map_err(|error| not_json(&error))?.ok_or_else(findings::too_many)
}

/// Keeps repeated keys, which a map would not. It gives `None` if there are too many.
struct Listing;

impl<'r> Visitor<'r> for Listing {
    type Value = Option<Members<'r>>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'r>>(self, mut entries: A) -> Result<Self::Value, A::Error> {
        let mut members = Vec::new();
        while findings::has_room(members.len()) {
            let Some(member) = entries.next_entry()? else { return Ok(Some(members)) };
            members.push(member);
        }
        while entries.next_entry::<IgnoredAny, IgnoredAny>()?.is_some() {}
        Ok(None)
    }
}

fn not_json(error: &serde_json::Error) -> Refusal {
    let (line, column) = (error.line(), error.column());
    Code::InvalidJson
        .because(format!("the body must be one JSON object (line {line}, column {column})"))
}
