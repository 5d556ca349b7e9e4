//! Queries and form bodies. Nested values get bracketed keys, such as `metadata[order]=7`.

use std::fmt::Write;

use serde_json::Value;

use super::arguments::{Arguments, scalar_text};
use super::body::is_present;
use super::{Escape, Wire};
use crate::manifest::{Style, Template};
use crate::model::Refusal;

/// It decides how a list is written, unless its parameter has a style, and what becomes of a null.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Place {
    /// `tag=a&tag=b`. A null is left out.
    Query,
    /// `tag[0]=a&tag[1]=b`. A null is an empty value, with which such APIs clear a field.
    Body,
}

/// Writes the pairs. Returns what goes before another.
pub fn write<'a>(
    fields: impl Iterator<Item = (impl AsRef<str>, &'a Template)>,
    arguments: &Arguments,
    place: Place,
    out: &mut Wire<'a>,
) -> Result<&'static str, Refusal> {
    let separator = if place == Place::Query { "?" } else { "" };
    let mut form = Form { arguments, place, separator, key: String::new(), out };
    for (key, template) in fields {
        form.key.replace_range(.., key.as_ref());
        form.template(template)?;
    }
    Ok(form.separator)
}

struct Form<'f, 'a> {
    arguments: &'f Arguments<'f>,
    place: Place,
    separator: &'static str,
    /// The key of the value being written, not yet encoded.
    key: String,
    out: &'f mut Wire<'a>,
}

impl<'a> Form<'_, 'a> {
    fn template(&mut self, template: &'a Template) -> Result<(), Refusal> {
        let arguments = self.arguments;
        match template {
            Template::Fixed(Value::Null) => {
                self.write_key();
                Ok(())
            }
            Template::Fixed(value) => self.pair(value),
            Template::Text(text) => {
                self.begin_pair();
                self.out.text(text, Escape::Percent);
                Ok(())
            }
            Template::Argument(index) => self.whole_argument(*index),
            Template::List(items) => {
                let is_flat =
                    !items.iter().any(|i| matches!(i, Template::List(_) | Template::Table(_)));
                let items = items.iter().filter(|item| is_present(item, arguments));
                self.list(items, is_flat && self.place == Place::Query, Self::template)
            }
            Template::Table(entries) => (entries.iter())
                .try_for_each(|(key, value)| self.under(key, |form| form.template(value))),
        }
    }

    fn whole_argument(&mut self, index: usize) -> Result<(), Refusal> {
        let Some(value) = self.arguments.get(index) else { return Ok(()) };
        let before = self.out.len();
        match self.arguments.styled(index)? {
            Some(text) => self.pair(&text.into())?,
            None => self.argument(value, index)?,
        }
        // Without its filter, a request can be about everything.
        let is_needed = self.place == Place::Query && !self.arguments.param(index).may_be_absent();
        if is_needed && self.out.len() == before {
            return Err(self
                .arguments
                .refuse(index, "must be in the query, so it cannot be null or empty"));
        }
        Ok(())
    }

    fn argument(&mut self, value: &Value, index: usize) -> Result<(), Refusal> {
        match value {
            Value::Array(items) => {
                let is_flat = !items.iter().any(|item| item.is_array() || item.is_object());
                let style = self.arguments.param(index).style;
                let repeats = style.map_or(self.place == Place::Query, |it| it == Style::Repeated);
                self.list(items.iter(), is_flat && repeats, |form, item| form.argument(item, index))
            }
            Value::Object(entries) => entries.iter().try_for_each(|(key, value)| {
                // With a bracket of its own, a key could name a field that the schema never saw.
                if key.is_empty() || key.contains(['[', ']']) {
                    let why =
                        "is sent as a form, so none of its keys can be empty or hold a bracket";
                    return Err(self.arguments.refuse(index, why));
                }
                self.under(key, |form| form.argument(value, index))
            }),
            Value::Null if self.place == Place::Query => Ok(()),
            _ => self.pair(value),
        }
    }

    fn list<T>(
        &mut self,
        items: impl Iterator<Item = T>,
        repeats_key: bool,
        write: impl Fn(&mut Self, T) -> Result<(), Refusal>,
    ) -> Result<(), Refusal> {
        for (position, item) in items.enumerate() {
            if repeats_key {
                write(self, item)?;
            } else {
                self.under(position, |form| write(form, item))?;
            }
        }
        Ok(())
    }

    fn under(
        &mut self,
        name: impl std::fmt::Display,
        write: impl FnOnce(&mut Self) -> Result<(), Refusal>,
    ) -> Result<(), Refusal> {
        let outer = self.key.len();
        let _ = write!(self.key, "[{name}]");
        write(self)?;
        self.key.truncate(outer);
        Ok(())
    }

    fn pair(&mut self, value: &Value) -> Result<(), Refusal> {
        self.begin_pair();
        self.out.escaped(&scalar_text(value).unwrap_or_default(), Escape::Percent);
        self.out.check_size()
    }

    fn begin_pair(&mut self) {
        self.write_key();
        self.out.raw("=");
    }

    fn write_key(&mut self) {
        self.out.raw(std::mem::replace(&mut self.separator, "&"));
        self.out.escaped(&self.key, Escape::Percent);
    }
}
