//! A passthrough query or form.

use std::borrow::Cow;

use percent_encoding::percent_decode;

use super::findings::Findings;
use super::refuse;
use crate::manifest::{Field, Home};
use crate::model::Refusal;
use crate::request::Wire;
use crate::request::arguments::Arguments;
use crate::request::form::{self, Place};
use crate::request::traversal::has_only_escapes;

pub struct Pairs<'r> {
    /// As they came, less those that a secret replaces.
    kept: Vec<&'r [u8]>,
    /// Those that are not the operator's, with their values as they came.
    others: Vec<(String, &'r [u8])>,
}

impl<'r> Pairs<'r> {
    pub fn search(text: &'r [u8], place: Home, findings: &mut Findings) -> Result<Self, Refusal> {
        let mut pairs = Self { kept: Vec::new(), others: Vec::new() };
        for raw in each(text) {
            let (key, value) = split(raw);
            let key = String::from_utf8_lossy(&decode(key)).into_owned();
            // Some servers split at a semicolon too.
            if raw.contains(&b';') {
                if place == Home::Query {
                    return Err(refuse(&key, "has a `;`, which must be written as %3B"));
                }
                for piece in raw.split(|byte| *byte == b';') {
                    findings.hidden_key(&String::from_utf8_lossy(&decode(split(piece).0)))?;
                }
            }
            let field = findings.pair(place, &key, || exact_text(value))?;
            if !field.is_some_and(|field| field.template.has_secret()) {
                pairs.kept.push(raw);
            }
            pairs.others.extend(field.is_none().then_some((key, value)));
        }
        Ok(pairs)
    }

    pub fn others(&self) -> impl Iterator<Item = (&str, &[u8])> {
        self.others.iter().map(|(key, value)| (key.as_str(), *value))
    }

    /// The operator's fields go first, since some servers stop reading after so many.
    pub fn write<'m>(
        &self,
        missing: &[&'m Field],
        arguments: &Arguments,
        place: Place,
        out: &mut Wire<'m>,
    ) -> Result<(), Refusal> {
        let fields = missing.iter().map(|field| (field.name(), &field.template));
        let mut separator = form::write(fields, arguments, place, out)?;
        for raw in &self.kept {
            out.raw(std::mem::replace(&mut separator, "&"));
            out.raw(raw);
        }
        Ok(())
    }
}

pub fn keys(text: &[u8]) -> impl Iterator<Item = String> {
    each(text).map(|raw| String::from_utf8_lossy(&decode(split(raw).0)).into_owned())
}

fn each(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split(|byte| *byte == b'&').filter(|raw| !raw.is_empty())
}

fn split(raw: &[u8]) -> (&[u8], &[u8]) {
    memchr::memchr(b'=', raw).map_or((raw, &[]), |at| (&raw[..at], &raw[at + 1..]))
}

fn decode(raw: &[u8]) -> Vec<u8> {
    let spaced: Cow<[u8]> =
        raw.iter().map(|byte| if *byte == b'+' { b' ' } else { *byte }).collect();
    percent_decode(&spaced).collect()
}

fn exact_text(raw: &[u8]) -> Option<String> {
    has_only_escapes(raw).then(|| String::from_utf8(decode(raw)).ok())?
}
