//! Reading an agent's JSON so that it can mean only one thing.
//!
//! `serde_json` does the parsing. This visitor adds what its `Value` lacks: a settable depth, and
//! a refusal of repeated keys and of integers that would be rounded. A fraction is a 64-bit float.

use std::cell::Cell;
use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

use crate::manifest::{Listen, Operation};
use crate::model::{Code, Refusal, without_bom};

/// `Value` takes an object with such a key for something else, so it could not be read back.
const RESERVED: &str = "$serde_json::private::";

/// An object of arguments. No input at all stands for the empty object.
pub fn parse(input: &[u8], limits: &Listen) -> Result<Map<String, Value>, Refusal> {
    if input.len() > limits.max_request {
        return Err(Refusal::too_large(limits.max_request));
    }
    let input = without_bom(input);
    if input.trim_ascii().is_empty() {
        return Ok(Map::new());
    }
    match parse_value(input, limits)? {
        Value::Object(arguments) => Ok(arguments),
        _ => Err(Code::InvalidArguments.because("the arguments must be a JSON object")),
    }
}

pub fn parse_value(input: &[u8], limits: &Listen) -> Result<Value, Refusal> {
    Reader::new(limits).parse(input)
}

/// For the parts of one request, which share one allowance of values.
pub struct Reader<'a> {
    limits: &'a Listen,
    values_left: Cell<usize>,
    rounds_inner_numbers: bool,
}

impl<'a> Reader<'a> {
    fn new(limits: &'a Listen) -> Self {
        // A value in memory takes many times its text. None within `max_request` has this many.
        let values_left = Cell::new(limits.max_request / 2 + 1);
        Self { limits, values_left, rounds_inner_numbers: false }
    }

    /// For members of a body whose own text goes on. A conversation with a model comes again with
    /// each turn, so one large number in it would end it for good.
    pub fn for_body(operation: &Operation, limits: &'a Listen) -> Self {
        Self { rounds_inner_numbers: operation.service.meter.is_some(), ..Self::new(limits) }
    }

    pub fn parse(&self, input: &[u8]) -> Result<Value, Refusal> {
        let (limits, fault) = (self.limits, Cell::new(None));
        let strict = Strict { levels_left: limits.max_depth, reader: self, fault: &fault };
        let mut parser = serde_json::Deserializer::from_slice(input);
        let parsed = strict.deserialize(&mut parser);
        match (parsed.and_then(|value| parser.end().map(|()| value)), fault.get()) {
            (Ok(value), _) => Ok(value),
            (Err(_), Some(Fault::Count)) => {
                Err(Code::RequestTooLarge.because("a parameter has too many values to be checked"))
            }
            (Err(_), Some(Fault::Depth)) => Err(Code::InvalidArguments.because(format!(
                "the arguments may be nested at most {} levels deep",
                limits.max_depth
            ))),
            (Err(_), Some(Fault::Precision)) => Err(Code::InvalidArguments
                .because("a number is too large to be carried exactly; send it as a string")),
            (Err(_), Some(Fault::ReservedKey)) => {
                Err(Code::InvalidArguments.because(format!("no key may begin with {RESERVED}")))
            }
            (Err(error), fault) => {
                let what = if fault.is_some() { "has a key twice" } else { "is not valid JSON" };
                Err(Code::InvalidJson.because(format!(
                "the body {what} (line {}, column {}); send an object such as {{\"name\":\"value\"}}",
                error.line(),
                error.column()
            )))
            }
        }
    }
}

#[derive(Clone, Copy)]
struct Strict<'a> {
    levels_left: usize,
    reader: &'a Reader<'a>,
    fault: &'a Cell<Option<Fault>>,
}

#[derive(Clone, Copy)]
enum Fault {
    Depth,
    Count,
    RepeatedKey,
    ReservedKey,
    Precision,
}

impl Strict<'_> {
    fn fail<T, E: Error>(self, fault: Fault) -> Result<T, E> {
        self.fault.set(Some(fault));
        Err(E::custom("refused"))
    }

    fn deeper<E: Error>(self) -> Result<Self, E> {
        match self.levels_left.checked_sub(1) {
            Some(levels_left) => Ok(Self { levels_left, ..self }),
            None => self.fail(Fault::Depth),
        }
    }
}

impl<'de> DeserializeSeed<'de> for Strict<'_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, parser: D) -> Result<Value, D::Error> {
        let Some(left) = self.reader.values_left.get().checked_sub(1) else {
            return self.fail(Fault::Count);
        };
        self.reader.values_left.set(left);
        parser.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Strict<'_> {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_i64<E>(self, value: i64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_u64<E>(self, value: u64) -> Result<Value, E> {
        Ok(value.into())
    }

    /// Integers beyond 64 bits arrive here too, already rounded.
    fn visit_f64<E: Error>(self, value: f64) -> Result<Value, E> {
        let is_inner = self.levels_left < self.reader.limits.max_depth;
        let may_round = is_inner && self.reader.rounds_inner_numbers;
        if may_round || value.abs() < 2f64.powi(53) {
            Ok(value.into())
        } else {
            self.fail(Fault::Precision)
        }
    }

    fn visit_str<E>(self, value: &str) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        let inner = self.deeper()?;
        std::iter::from_fn(|| items.next_element_seed(inner).transpose()).collect()
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Value, A::Error> {
        let inner = self.deeper()?;
        let mut object = Map::new();
        while let Some(key) = entries.next_key::<String>()? {
            if key.starts_with(RESERVED) {
                return self.fail(Fault::ReservedKey);
            }
            if object.insert(key, entries.next_value_seed(inner)?).is_some() {
                return self.fail(Fault::RepeatedKey);
            }
        }
        Ok(object.into())
    }
}
