//! The arguments of a field, with its operation's variables filled in.

use apollo_parser::cst::{self, CstNode};
use serde_json::{Map, Value};

use super::document::{ensure, text_of};
use crate::model::Refusal;

/// Each use of a variable or a fragment is a copy. They may add so many bytes to the request's own.
pub const MOST_ADDED: usize = 1 << 20;

pub struct Variables {
    values: Map<String, Value>,
    /// How many more bytes may be copied.
    room: usize,
}

impl Variables {
    /// `given` is the request's `variables`, and `share` its part of `MOST_ADDED`.
    pub fn of(
        operation: &cst::OperationDefinition,
        given: Option<&Value>,
        share: usize,
    ) -> Result<Self, Refusal> {
        let given = given.filter(|given| !given.is_null());
        ensure(given.is_none_or(Value::is_object), "its `variables` is not an object")?;
        let room = share + given.map_or(0, |given| given.to_string().len());
        let mut all = Self { values: Map::new(), room };
        let definitions = operation.variable_definitions();
        for definition in definitions.iter().flat_map(|all| all.variable_definitions()) {
            let name = text_of(definition.variable().and_then(|it| it.name()));
            let value = match given.and_then(|given| given.get(&name)) {
                Some(value) => value.clone(),
                None => all.read(definition.default_value().and_then(|it| it.value()))?,
            };
            ensure(all.values.insert(name, value).is_none(), "two variables have one name")?;
        }
        // A lax server would take one that is not defined.
        for (name, value) in given.and_then(Value::as_object).into_iter().flatten() {
            all.values.entry(name).or_insert_with(|| value.clone());
        }
        Ok(all)
    }

    pub fn given_to(&mut self, field: &cst::Field) -> Result<Map<String, Value>, Refusal> {
        let all = field.arguments().into_iter().flat_map(|all| all.arguments());
        self.members(all.map(|it| (it.name(), it.value())))
    }

    fn take_room(&mut self, bytes: usize) -> Result<(), Refusal> {
        let has_room = bytes < self.room;
        self.room = self.room.saturating_sub(bytes);
        ensure(has_room, "it grows by over 1 MiB once its variables are filled in")
    }

    fn members(
        &mut self,
        all: impl Iterator<Item = (Option<cst::Name>, Option<cst::Value>)>,
    ) -> Result<Map<String, Value>, Refusal> {
        let mut members = Map::new();
        for (name, value) in all {
            let earlier = members.insert(text_of(name), self.read(value)?);
            ensure(earlier.is_none(), "it gives an argument twice")?;
        }
        Ok(members)
    }

    fn read(&mut self, written: Option<cst::Value>) -> Result<Value, Refusal> {
        let Some(written) = written else { return Ok(Value::Null) };
        self.take_room(written.syntax().text_range().len().into())?;
        Ok(match written {
            cst::Value::Variable(variable) => {
                let value = self.values.get(&text_of(variable.name())).cloned().unwrap_or_default();
                self.take_room(value.to_string().len()).map(|()| value)?
            }
            cst::Value::ListValue(list) => {
                list.values().map(|item| self.read(Some(item))).collect::<Result<_, _>>()?
            }
            cst::Value::ObjectValue(object) => {
                self.members(object.object_fields().map(|it| (it.name(), it.value())))?.into()
            }
            // What JSON writes differently stays as it is, and so matches no other value.
            scalar => {
                let text =
                    scalar.syntax().first_token().map(|it| it.to_string()).unwrap_or_default();
                serde_json::from_str(&text).unwrap_or(text.into())
            }
        })
    }
}

/// Gives each string and number. One that is a node id comes with the name that says so.
pub fn collect(value: &Value, id_name: Option<&str>, add: &mut impl FnMut(Option<&str>, String)) {
    match value {
        Value::Null | Value::Bool(_) => {}
        Value::String(text) => add(id_name, text.clone()),
        Value::Number(number) => add(id_name, number.to_string()),
        Value::Array(items) => items.iter().for_each(|item| collect(item, id_name, add)),
        Value::Object(members) => members.iter().for_each(|(key, member)| {
            collect(member, Some(key.as_str()).filter(|key| names_id(key)).or(id_name), add)
        }),
    }
}

/// Relay's `clientMutationId` is only the client's label for its request.
fn names_id(key: &str) -> bool {
    let one = key.strip_suffix('s').unwrap_or(key);
    let is_id = one == "id" || ["Id", "ID", "_id"].iter().any(|end| one.ends_with(end));
    is_id && key != "clientMutationId" && key.len() <= 128
}
