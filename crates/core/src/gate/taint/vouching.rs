//! The values that an answer makes known.

use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};

use super::echo::{self, Arguments};
use crate::gate::agent_states::{AgentStates, MOST_KNOWN};
use crate::identity::Caller;
use crate::manifest::{Fields, Vouches};
use crate::model::without_bom;
use crate::request::Draft;
use crate::schedule::offload;

/// Each value is searched for in the arguments, so a call with more of those vouches for nothing.
const LONGEST_ARGUMENTS: usize = 64 << 10;

/// What is kept of a call until its answer has come.
pub struct Vouching {
    fields: Fields,
    arguments: Arguments,
    size: usize,
}

impl Vouching {
    /// `None` unless its operation vouches. An undeclared field, such as `select=email:notes`, could
    /// put other data in the vouched fields' place.
    pub fn of(draft: &Draft) -> Option<Box<Self>> {
        let fields = match draft.operation().labels.vouches.as_ref()? {
            Vouches::Fields(fields) => Some(fields).filter(|_| !draft.has_undeclared_fields())?,
            Vouches::Selection(_) => draft.graphql()?.vouched.as_ref()?,
        };
        let values = draft.values();
        let size = values.iter().map(|value| value.len() + 1).sum();
        (size <= LONGEST_ARGUMENTS && !draft.caller().is_daemon()).then(|| {
            Self { fields: fields.clone(), arguments: Arguments::of(&values), size }.into()
        })
    }

    /// Comes before the caller has the whole answer, which must be a successful one. A part of a
    /// document can look like another document.
    pub async fn learn(
        &self,
        status: Option<u16>,
        answer: &[u8],
        caller: &Caller<'_>,
        states: &AgentStates,
    ) {
        // A tainted agent may have planted a value through another host since the call began.
        if !matches!(status, Some(200..=203)) || states.catch_up().await.is_err() {
            return;
        }
        offload(answer.len() * (8 + self.size / 256)).await;
        let values = values(without_bom(answer), &self.fields);
        let has_written = states.has_written();
        let is_planted =
            |value: &str| has_written && echo::is_from(value, |it| states.was_written(it));
        let is_trusted = |value: &&String| !self.arguments.hold(value) && !is_planted(value);
        let trusted = values.iter().filter(is_trusted).map(String::as_str);
        let saved = states.learn(caller.agent(), caller.task(), trusted);
        // Should this fail, the values are unknown after a restart, which is safe.
        let _ = saved.wait().await;
    }
}

/// The first strings and whole numbers in these fields. None, unless the JSON is whole.
fn values(json: &[u8], fields: &Fields) -> Vec<String> {
    let (mut parser, mut found) = (serde_json::Deserializer::from_slice(json), Vec::new());
    let read =
        Values { fields, found: &mut found }.deserialize(&mut parser).and_then(|()| parser.end());
    read.map_or(Vec::new(), |()| found)
}

struct Values<'a> {
    fields: &'a Fields,
    found: &'a mut Vec<String>,
}

impl Values<'_> {
    fn add<E>(self, value: impl ToString) -> Result<(), E> {
        let is_wanted = self.fields.is_whole() && self.found.len() < MOST_KNOWN;
        self.found.extend(is_wanted.then(|| value.to_string()));
        Ok(())
    }
}

impl<'de> DeserializeSeed<'de> for Values<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, parser: D) -> Result<(), D::Error> {
        parser.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Values<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<(), A::Error> {
        while let Some(key) = entries.next_key::<String>()? {
            let listed = self.fields.get(&key).map(|(_, inner)| inner);
            match listed.or(Some(self.fields).filter(|fields| fields.is_whole())) {
                Some(fields) => entries.next_value_seed(Values { fields, found: self.found })?,
                None => _ = entries.next_value::<IgnoredAny>()?,
            }
        }
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        while items.next_element_seed(Values { fields: self.fields, found: self.found })?.is_some()
        {
        }
        Ok(())
    }

    fn visit_str<E>(self, text: &str) -> Result<(), E> {
        self.add(text)
    }

    fn visit_i64<E>(self, number: i64) -> Result<(), E> {
        self.add(number)
    }

    fn visit_u64<E>(self, number: u64) -> Result<(), E> {
        self.add(number)
    }

    /// It may have been rounded, and so stand for several numbers.
    fn visit_f64<E>(self, _: f64) -> Result<(), E> {
        Ok(())
    }

    fn visit_bool<E>(self, _: bool) -> Result<(), E> {
        Ok(())
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        Ok(())
    }
}
