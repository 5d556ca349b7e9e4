//! Picking the listed fields out of a JSON document, in one pass and without building a tree.
//!
//! A listed field is copied as the API wrote it, so no number is ever rounded.

use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

use crate::manifest::Fields;

pub fn select(json: &str, fields: &Fields) -> serde_json::Result<Vec<u8>> {
    let mut out = Vec::new();
    let mut parser = serde_json::Deserializer::from_str(json);
    Selection { fields, out: &mut out }.deserialize(&mut parser)?;
    parser.end().map(|()| out)
}

struct Selection<'a> {
    fields: &'a Fields,
    out: &'a mut Vec<u8>,
}

impl Selection<'_> {
    /// A plain value stands where fields were expected. It was not listed, so it is withheld.
    fn withhold<E>(self) -> Result<(), E> {
        self.out.extend_from_slice(b"null");
        Ok(())
    }

    /// Ends an object or array, each of whose members was followed by a comma.
    fn close<E>(self, bracket: u8) -> Result<(), E> {
        self.out.pop_if(|last| *last == b',');
        self.out.push(bracket);
        Ok(())
    }
}

impl<'de> DeserializeSeed<'de> for Selection<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, parser: D) -> Result<(), D::Error> {
        if !self.fields.is_whole() {
            return parser.deserialize_any(self);
        }
        let raw: &RawValue = serde::Deserialize::deserialize(parser)?;
        self.out.extend_from_slice(raw.get().as_bytes());
        Ok(())
    }
}

impl<'de> Visitor<'de> for Selection<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<(), A::Error> {
        self.out.push(b'{');
        while let Some(listed) = entries.next_key_seed(Lookup(self.fields))? {
            let Some((name, fields)) = listed else {
                entries.next_value::<IgnoredAny>()?;
                continue;
            };
            serde_json::to_writer(&mut *self.out, name).map_err(serde::de::Error::custom)?;
            self.out.push(b':');
            entries.next_value_seed(Selection { fields, out: self.out })?;
            self.out.push(b',');
        }
        self.close(b'}')
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        self.out.push(b'[');
        while items.next_element_seed(Selection { fields: self.fields, out: self.out })?.is_some() {
            self.out.push(b',');
        }
        self.close(b']')
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        self.withhold()
    }

    fn visit_bool<E>(self, _: bool) -> Result<(), E> {
        self.withhold()
    }

    fn visit_i64<E>(self, _: i64) -> Result<(), E> {
        self.withhold()
    }

    fn visit_u64<E>(self, _: u64) -> Result<(), E> {
        self.withhold()
    }

    fn visit_f64<E>(self, _: f64) -> Result<(), E> {
        self.withhold()
    }

    fn visit_str<E>(self, _: &str) -> Result<(), E> {
        self.withhold()
    }
}

/// Looks a key up in the list without copying it.
struct Lookup<'a>(&'a Fields);

impl<'de, 'a> DeserializeSeed<'de> for Lookup<'a> {
    type Value = Option<(&'a str, &'a Fields)>;

    fn deserialize<D: Deserializer<'de>>(self, parser: D) -> Result<Self::Value, D::Error> {
        parser.deserialize_str(self)
    }
}

impl<'a> Visitor<'_> for Lookup<'a> {
    type Value = Option<(&'a str, &'a Fields)>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a key")
    }

    fn visit_str<E>(self, key: &str) -> Result<Self::Value, E> {
        Ok(self.0.get(key))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pick(json: &str, names: &[&str]) -> String {
        let mut fields = Fields::default();
        names.iter().for_each(|name| assert!(fields.add(name)));
        String::from_utf8(select(json, &fields).unwrap()).unwrap()
    }

    #[test]
    fn fields_reach_through_arrays_and_keep_the_shape() {
        let json = r#"[{"n":1,"x":2,"tags":[{"name":"a","id":7},{"id":8}]},{"tags":[]}]"#;
        assert_eq!(
            pick(json, &["n", "tags.name"]),
            r#"[{"n":1,"tags":[{"name":"a"},{}]},{"tags":[]}]"#
        );
    }

    #[test]
    fn a_plain_value_where_fields_were_expected_is_withheld() {
        assert_eq!(pick(r#"{"user":"private"}"#, &["user.login"]), r#"{"user":null}"#);
        assert_eq!(pick(r#"["private",1,true]"#, &["id"]), "[null,null,null]");
    }

    #[test]
    fn numbers_are_copied_digit_for_digit() {
        let json = r#"{"id":123456789012345678901234567890,"price":1.10}"#;
        assert_eq!(pick(json, &["id", "price"]), json);
    }

    #[test]
    fn a_whole_field_includes_its_parts_in_either_order() {
        let json = r#"{"a":{"b":1,"c":2}}"#;
        assert_eq!(pick(json, &["a", "a.b"]), json);
        assert_eq!(pick(json, &["a.b", "a"]), json);
    }

    #[test]
    fn keys_may_be_escaped_or_hold_a_dot() {
        assert_eq!(pick(r#"{"\u0061":1,"x.y":2,"x":3}"#, &["a", r"x\.y"]), r#"{"a":1,"x.y":2}"#);
    }
}
