//! A passthrough JSON body. Only the objects that hold the operator's names are taken apart; every
//! other value is checked for syntax and passed on as its own text.

use std::collections::HashSet;
use std::fmt;
use std::io::{BufReader, Read};
use std::marker::PhantomData;

use serde::de::{Deserialize, Deserializer, IgnoredAny, MapAccess, Visitor};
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

/// Looks only at the keys at the top. A server finds none in what does not begin as an object.
pub fn search_keys(json: &[u8], findings: &mut Findings) -> Result<(), Refusal> {
    match without_bom(json).trim_ascii_start() {
        json @ [b'{', ..] => keys(&mut serde_json::Deserializer::from_slice(json), findings),
        _ => Ok(()),
    }
}

pub fn search_keys_in(json: impl Read, findings: &mut Findings) -> Result<(), Refusal> {
    let is_before = |byte: &u8| byte.is_ascii_whitespace() || "\u{feff}".as_bytes().contains(byte);
    let mut json = BufReader::new(json);
    match json.by_ref().bytes().map_while(Result::ok).find(|byte| !is_before(byte)) {
        Some(b'{') => keys(&mut serde_json::Deserializer::from_reader(b"{".chain(json)), findings),
        _ => Ok(()),
    }
}

/// What follows the object is not read, since some APIs take one on each line.
fn keys<'de>(
    parser: impl Deserializer<'de, Error = serde_json::Error>,
    findings: &mut Findings,
) -> Result<(), Refusal> {
    let listing = Listing::<IgnoredAny>(PhantomData);
    let members = parser.deserialize_map(listing).map_err(|error| not_json(&error))?;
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
    let members = parser
        .deserialize_map(Listing(PhantomData))
        .and_then(|members| parser.end().map(|()| members));
    members.map_err(|error| not_json(&error))?.ok_or_else(findings::too_many)
}

/// Keeps repeated keys, which a map would not. It gives `None` if there are too many.
struct Listing<V>(PhantomData<V>);

impl<'r, V: Deserialize<'r>> Visitor<'r> for Listing<V> {
    type Value = Option<Vec<(String, V)>>;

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
