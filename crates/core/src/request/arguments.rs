//! Arguments that have been checked against their operation's parameters.

use std::borrow::Cow;

use serde_json::{Map, Value};

use super::invalid;
use crate::manifest::{Param, Style};
use crate::model::{Refusal, closest};

pub struct Arguments<'a> {
    params: &'a [Param],
    /// One for each parameter.
    values: Vec<Option<Cow<'a, Value>>>,
}

impl<'a> Arguments<'a> {
    /// Names every faulty argument at once, so that a model needs only one more try.
    pub fn check(params: &'a [Param], mut given: Map<String, Value>) -> Result<Self, Refusal> {
        let mut faults = Vec::new();
        let mut take = |param: &'a Param| match given.swap_remove(&param.name) {
            Some(value) => {
                if let Err(fault) = param.check(&value) {
                    faults.push((&*param.name, format!("`{}`{fault}", param.name)));
                }
                Some(Cow::Owned(if param.schema.wants_integers() { whole(value) } else { value }))
            }
            None => {
                if param.is_required() {
                    faults.push((&*param.name, format!("`{}` is required", param.name)));
                }
                param.default.as_ref().map(Cow::Borrowed)
            }
        };
        let values = params.iter().map(&mut take).collect();
        faults.extend(given.keys().next().map(|name| (&**name, undeclared(name, params))));
        let (names, faults): (Vec<_>, Vec<_>) = faults.into_iter().unzip();
        match names.first() {
            None => Ok(Self { params, values }),
            Some(name) => Err(invalid(faults.join("; ")).about(name)),
        }
    }

    /// What another operation's request gives for these parameters, whether or not it is valid.
    pub fn found(params: &'a [Param], mut given: Map<String, Value>) -> Self {
        let value = |param: &Param| {
            let value = given.swap_remove(&param.name)?;
            Some(Cow::Owned(if param.schema.wants_integers() { whole(value) } else { value }))
        };
        Self { params, values: params.iter().map(value).collect() }
    }

    pub fn fill_defaults(&mut self) {
        for (param, value) in
            self.params.iter().zip(&mut self.values).filter(|(_, value)| value.is_none())
        {
            *value = param.default.as_ref().map(Cow::Borrowed);
        }
    }

    pub fn get(&self, index: usize) -> Option<&Value> {
        self.values[index].as_deref()
    }

    pub fn param(&self, index: usize) -> &'a Param {
        &self.params[index]
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Param, &Value)> + Clone {
        let pairs = self.params.iter().zip(&self.values);
        pairs.filter_map(|(param, value)| Some((param, value.as_deref()?)))
    }

    /// About how many bytes they take in memory, which can be 60 times their text.
    pub fn weight(&self) -> usize {
        self.iter().map(|(_, value)| weight(value)).sum()
    }

    /// The argument as text for `place`, which has no room for structure.
    pub fn text(&self, index: usize, place: &str) -> Result<Option<Cow<'_, str>>, Refusal> {
        let is_given = |value: &&Value| !(value.is_null() && self.params[index].may_be_absent());
        let Some(value) = self.get(index).filter(is_given) else { return Ok(None) };
        if let Some(text) = self.styled(index)? {
            return Ok(Some(text.into()));
        }
        let why = || format!("goes into {place}, so it must be a string, a number or a boolean");
        scalar_text(value).map(Some).ok_or_else(|| self.refuse(index, &why()))
    }

    /// A list or an object as one text, if its parameter's style makes one of it.
    pub fn styled(&self, index: usize) -> Result<Option<String>, Refusal> {
        match (self.get(index), self.params[index].style) {
            (Some(value @ (Value::Array(_) | Value::Object(_))), Some(Style::Json)) => {
                Ok(Some(value.to_string()))
            }
            (Some(Value::Array(items)), Some(Style::Joined(separator))) if !items.is_empty() => {
                // An item with the separator would be two, of which the schema has seen neither.
                let text = |item| scalar_text(item).filter(|text| !text.contains(separator));
                let texts = items.iter().map(text).collect::<Option<Vec<_>>>();
                let why = || {
                    format!(
                        "is joined by {separator:?}, so each item must be a plain value without that"
                    )
                };
                let texts = texts.ok_or_else(|| self.refuse(index, &why()))?;
                Ok(Some(texts.join(&separator.to_string())))
            }
            _ => Ok(None),
        }
    }

    pub fn refuse(&self, index: usize, why: &str) -> Refusal {
        let name = &self.params[index].name;
        invalid(format!("`{name}` {why}")).about(name)
    }
}

pub fn scalar_text(value: &Value) -> Option<Cow<'_, str>> {
    match value {
        Value::String(text) => Some(text.into()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string().into()),
        Value::Null | Value::Array(_) | Value::Object(_) => None,
    }
}

pub(super) fn weight(value: &Value) -> usize {
    size_of::<Value>()
        + match value {
            Value::String(text) => text.len(),
            Value::Array(items) => 4 * size_of::<Value>() + items.iter().map(weight).sum::<usize>(),
            Value::Object(members) => {
                members.iter().fold(400, |sum, (key, member)| sum + 64 + key.len() + weight(member))
            }
            _ => 0,
        }
}

/// JSON Schema counts `7.0` as an integer. Most APIs do not, so it goes out as `7`.
fn whole(value: Value) -> Value {
    value
        .as_f64()
        .filter(|number| value.is_f64() && number.fract() == 0.0)
        .map_or(value, |number| (number as i64).into())
}

fn undeclared(name: &str, params: &[Param]) -> String {
    let names = || params.iter().map(|param| param.name.as_str());
    let shown = super::for_message(name);
    let advice = match closest(name, names()) {
        Some(declared) => format!("did you mean `{declared}`?"),
        None if params.is_empty() => "this operation takes none".to_owned(),
        None => format!("the parameters are {}", names().collect::<Vec<_>>().join(", ")),
    };
    format!("`{shown}` is not a parameter ({advice})")
}
