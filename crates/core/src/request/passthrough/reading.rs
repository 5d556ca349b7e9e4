//! A finished request, as another operation reads it.

use std::borrow::Cow;

use http::HeaderMap;
use http::header::CONTENT_TYPE;
use serde_json::{Map, Value, json};

use super::findings::{Findings, fixed_by_operator};
use super::format::{Format, check_multipart};
use super::pairs::Pairs;
use super::{headers, refuse, text};
use crate::manifest::{
    Encoding, Field, Header, Home, Listen, Operation, Param, Schema, Template, is_routine,
};
use crate::model::Refusal;
use crate::request::arguments::Arguments;
use crate::request::route::PathArguments;
use crate::request::{Draft, invalid, unread_body};

/// What the API would get, with the names of secrets in place of their values.
pub struct Finished<'r> {
    sender: &'r Operation,
    query: &'r str,
    headers: HeaderMap,
    /// `None` if it has yet to arrive.
    body: Option<Cow<'r, [u8]>>,
    limits: &'r Listen,
}

pub struct Reading<'a> {
    pub operation: &'a Operation,
    /// Without defaults. They may be out of bounds.
    pub arguments: Arguments<'a>,
    /// A field that has another value than the operation fixes.
    contradicted: Option<&'a Field>,
    /// The operation's fixed values that the request does not have.
    lacking: Vec<&'a Field>,
    has_other_headers: bool,
    has_other_encoding: bool,
}

impl<'r> Finished<'r> {
    pub fn of(draft: &'r Draft, query: &'r str, limits: &'r Listen) -> Self {
        let (sender, mut headers) = (draft.operation(), draft.all_headers());
        let mut body = draft.body_with_names();
        if sender.tool.is_some() {
            body = body.map(|params| [b"{\"params\":", &*params, b"}"].concat().into());
            headers.insert(CONTENT_TYPE, http::HeaderValue::from_static(Encoding::Json.label()));
        }
        Self { sender, query, headers, body, limits }
    }

    pub fn read<'a>(
        &self,
        operation: &'a Operation,
        in_path: &PathArguments,
    ) -> Result<Reading<'a>, Refusal> {
        let mut findings = Findings::new(operation.fields());
        Pairs::search(self.query.as_bytes(), Home::Query, &mut findings)?;
        let format = self.search_body(operation, &mut findings)?;

        let mut given = Map::new();
        for (index, text) in in_path.iter().chain(&headers::arguments(operation, &self.headers)?) {
            text::add_exact(&mut given, &operation.params[*index], text)?;
        }
        let contradicted = findings.read(&mut given, operation, self.limits)?;
        let arguments = Arguments::found(&operation.params, given);
        let mut lacking =
            [Home::Query, Home::Body].map(|home| findings.missing(home, &arguments)).concat();
        lacking.retain(|field| !field.template.has_secret());
        let is_other = |(name, header): &(_, Header)| match header {
            Header::Fixed(value) => !is_routine(name) && self.headers.get(name) != Some(value),
            _ => false,
        };
        Ok(Reading {
            has_other_headers: operation.headers.iter().any(is_other),
            has_other_encoding: has_body_fields(operation)
                && format.is_some_and(|format| format != operation.encoding),
            operation,
            arguments,
            contradicted,
            lacking,
        })
    }

    /// Returns the body's encoding, if there is a body that concerns the operation.
    fn search_body<'f>(
        &'f self,
        operation: &Operation,
        findings: &mut Findings<'_, 'f>,
    ) -> Result<Option<Encoding>, Refusal> {
        let is_empty = self.body.as_ref().is_some_and(|body| body.is_empty());
        if is_empty || operation.encoding == Encoding::Raw || operation.fields().is_empty() {
            return Ok(None);
        }
        if self.sender.encoding != Encoding::Raw {
            check_multipart(&self.headers)?;
        }
        // Many servers take a body's fields for the query's. A raw body is a file to all but a form's reader.
        let is_read = |format: &Format| match has_body_fields(operation) {
            true => !matches!(format, Format::FreeJson),
            false => self.sender.encoding != Encoding::Raw || matches!(format, Format::Form),
        };
        match Format::of_label(&self.headers)?.filter(is_read) {
            Some(format) => {
                let body = self.body.as_ref().ok_or_else(unread_body)?;
                super::search(&format, body, has_body_fields(operation), findings)?;
                Ok(Some(format.encoding()))
            }
            None if self.sender.encoding == Encoding::Raw || !has_body_fields(operation) => {
                Ok(Some(Encoding::Raw))
            }
            None => Err(wrong_encoding(operation)),
        }
    }
}

impl<'a> Reading<'a> {
    /// Whether the request has every value that the operation fixes.
    pub fn has_fixed_values(&self) -> bool {
        self.contradicted.is_none()
            && !self.has_other_headers
            && !self.lacking.iter().any(|field| field.is_fixed())
    }

    pub fn missing(&self) -> impl Iterator<Item = &'a Param> {
        let params = self.operation.params.iter().enumerate();
        params.filter(|(index, _)| self.arguments.get(*index).is_none()).map(|(_, param)| param)
    }

    /// Each argument that is out of bounds.
    pub fn faults(&self) -> impl Iterator<Item = Fault<'a>> {
        let operation = self.operation;
        operation.params.iter().enumerate().filter_map(move |(index, param)| {
            let why = param.check(self.arguments.get(index)?).err()?;
            Some(Fault { operation, index, refusal: invalid(format!("`{}`{why}", param.name)) })
        })
    }

    /// Whether its path has an argument that is out of bounds only as it is spelt, as in `07`,
    /// `7.json` or `PROD`.
    pub fn is_misspelt(&self) -> bool {
        self.faults_in_path().any(|(param, text)| {
            let text = text.split(';').next().unwrap_or_default().trim();
            let fits = |text: &str| {
                let whole = text.parse::<f64>().ok().filter(|number| number.fract() == 0.0);
                let readings = [text.parse::<i64>().ok(), whole.map(|number| number as i64)];
                let readings = readings.into_iter().flatten().map(Value::from).chain([text.into()]);
                readings.into_iter().any(|value| param.schema.check(&value).is_ok())
                    || Schema::choices(param.schema.json())
                        .filter_map(Value::as_str)
                        .any(|it| it.eq_ignore_ascii_case(text))
            };
            fits(text) || text.rsplit_once('.').is_some_and(|(stem, _)| fits(stem))
        })
    }

    /// Whether a word stands where the path takes any integer, as in `/issues/comments`.
    pub fn is_other_route(&self) -> bool {
        self.faults_in_path().any(|(param, text)| {
            let mut keywords = param.schema.json().as_object().into_iter().flatten();
            let is_unbounded = |(keyword, value): (&String, &Value)| {
                keyword == "description" || keyword == "type" && value == "integer"
            };
            keywords.all(is_unbounded) && !text.contains(char::is_numeric)
        })
    }

    fn faults_in_path(&self) -> impl Iterator<Item = (&'a Param, &str)> {
        self.faults().filter(Fault::is_in_path).filter_map(|fault| {
            Some((&self.operation.params[fault.index], self.arguments.get(fault.index)?.as_str()?))
        })
    }

    /// Why the operation itself would not send this request.
    pub fn objection(&self) -> Option<Refusal> {
        // Only a passthrough operation holds other requests to its fixed values and defaults.
        let added = self.operation.passthrough.as_ref().and_then(|_| {
            let defaulted = self.missing().find(|param| param.default.is_some());
            self.lacking
                .first()
                .map(|field| field.name())
                .or(defaulted.map(|param| param.name.clone()))
        });
        let required =
            self.missing().find(|param| param.is_required()).map(|param| param.name.clone());
        (self.has_other_encoding.then(|| wrong_encoding(self.operation)))
            .or_else(|| self.contradicted.map(fixed_by_operator))
            .or_else(|| self.faults().next().map(|fault| fault.refusal))
            .or_else(|| required.or(added).map(|name| refuse(&name, "is required")))
    }
}

pub struct Fault<'a> {
    operation: &'a Operation,
    index: usize,
    pub refusal: Refusal,
}

impl Fault<'_> {
    pub fn is_in_path(&self) -> bool {
        self.operation.path.iter().any(|segment| segment.has_argument(self.index))
    }

    /// Whether its parameter lists or forbids values, which tells operations apart as a fixed value does.
    pub fn is_choice(&self) -> bool {
        let schema = self.operation.params[self.index].schema.json();
        schema.get("enum").or(schema.get("const")).is_some() || schema["not"] == json!({})
    }

    /// Whether `other` has a parameter or a value of its own in the same place.
    pub fn is_governed_by(&self, other: &Operation) -> bool {
        let is_it = |field: &&Field| matches!(field.template, Template::Argument(index) if index == self.index);
        match self.operation.fields().iter().find(is_it) {
            Some(field) => mentions(other, field),
            None => self.operation.headers.iter().any(|(name, header)| {
                matches!(header, Header::Argument(index) if *index == self.index)
                    && other.headers.iter().any(|(set, _)| set == name)
            }),
        }
    }
}

pub fn mentions(operation: &Operation, field: &Field) -> bool {
    operation.fields().iter().any(|own| own.spelling.is_alike(&field.spelling))
}

fn has_body_fields(operation: &Operation) -> bool {
    operation.fields().iter().any(|field| field.home == Home::Body)
}

fn wrong_encoding(operation: &Operation) -> Refusal {
    invalid(format!("its Content-Type must be {}", operation.encoding.label()))
}
