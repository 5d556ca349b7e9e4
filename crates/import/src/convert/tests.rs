//! The conversions, held against the loader and against a standard validator.

use std::path::Path;
use std::sync::Arc;

use proptest::prelude::*;
use proptest::sample::{select, subsequence};
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use super::{Converter, Source, writer, written};
use crate::manifest::{Loaded, Schema};
use crate::model::is_deceptive;
use crate::sys::Layout;

fn values() -> impl Strategy<Value = Value> {
    let leaves = json!([null, true, 0, 3, 2.5, "", "a", "abc", [], {}]);
    select(leaves.as_array().unwrap().clone()).prop_recursive(2, 8, 2, |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..3).prop_map(Value::from),
            prop::collection::btree_map("[abc]", inner, 0..3).prop_map(|all| json!(all)),
        ]
    })
}

fn schemas() -> impl Strategy<Value = Value> {
    let limits = json!([
        { "type": "string" }, { "type": "object" }, { "type": ["integer", "array"] },
        { "maxLength": 1 }, { "pattern": "^a" }, { "pattern": "^(?!a)" }, { "minimum": 1 },
        { "enum": ["a", 3, null] }, { "const": null }, { "required": ["a"] }, { "maxItems": 1 },
        { "if": { "type": "string" }, "then": false }, { "additionalProperties": true },
        { "format": "date" }, { "type": ["string", "null"] }, { "minLength": 2 }, { "maximum": 2.5 },
    ]);
    let together = |parts: Vec<Value>| -> Value {
        parts.iter().flat_map(|part| part.as_object().unwrap().clone()).collect()
    };
    let leaves = subsequence(limits.as_array().unwrap().clone(), 0..3).prop_map(together);
    leaves.clone().prop_recursive(3, 12, 2, move |inner| {
        (leaves.clone(), inner.clone(), inner, 0..8_usize).prop_map(move |(own, a, b, kind)| {
            let nested = json!([
                { "properties": { "a": a, "b": b } },
                { "properties": { "b": a }, "additionalProperties": b },
                { "properties": { "c": a }, "allOf": [b] },
                { "items": a }, { "not": a },
                { "allOf": [a, b] }, { "anyOf": [a, b] }, { "oneOf": [a, b] },
            ]);
            together(vec![own, nested[kind].clone()])
        })
    })
}

/// With its notes. `None` if it cannot be converted.
fn imported(original: &Value, examples: &[&Value]) -> Option<(Arc<Schema>, String)> {
    let mut converter = Converter::new(original, 1);
    let schema = converter.convert("x", Source { examples, ..Source::of(original) }).ok()?;
    let text = format!(
        "services.s.url = 'https://example.com'\n\
         [operations.o]\nservice = 's'\nrequest = 'POST /'\n{}",
        writer::line(&["params", "x"], &written(schema))
    );
    let loaded = Loaded::from_text(&text, &Layout::home(Path::new("/nonexistent")));
    let Some(manifest) = loaded.manifest else { panic!("{text}{}", loaded.problems) };
    Some((
        manifest.operations["o"].params[0].schema.clone(),
        converter.finish().into_iter().collect(),
    ))
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2000,
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_converted_schema_loads_and_is_never_silently_wider(
        original in schemas(),
        values in prop::collection::vec(values(), 40),
    ) {
        let converted = imported(&original, &[]).filter(|(_, notes)| notes.is_empty());
        let Some((ours, _)) = converted else { return Ok(()) };
        let any_of = serde_json::from_str(&original.to_string().replace("oneOf", "anyOf")).unwrap();
        let standard = jsonschema::draft202012::new(&any_of).unwrap();
        for value in values.iter().filter(|value| ours.check(value).is_ok()) {
            prop_assert!(standard.is_valid(value), "{} passes {}", value, ours.json());
        }
    }

    #[test]
    fn each_valid_example_passes(
        original in schemas(),
        values in prop::collection::vec(values(), 20),
    ) {
        let standard = jsonschema::draft202012::new(&original).unwrap();
        let examples = Vec::from_iter(values.iter().filter(|value| standard.is_valid(value)));
        let converted = imported(&original, &examples);
        // Once alternatives are one object, a property that only one of them lists has that one's schema.
        if converted.as_ref().is_some_and(|(_, notes)| notes.contains("may mix")) {
            return Ok(());
        }
        for example in examples {
            let ours = converted.as_ref().map(|(ours, _)| ours);
            prop_assert!(ours.is_some_and(|it| it.check(example).is_ok()), "{} fails {:?}", example, ours.map(|it| it.json()));
        }
    }

    #[test]
    fn written_text_reads_back_the_same_from_one_visible_line(
        key in any::<String>(),
        text in r#"(?s)(.|["'\\\n\x00\x1b\x7f\u{9b}\u{202e}\u{e0041}])*"#,
        number in prop::num::f64::NORMAL,
    ) {
        let value = json!({ &text: [text, number, i64::MIN, {}] });
        let line = writer::line(&[&key], &value);
        prop_assert!(!line.trim_end().contains(is_deceptive));
        let file = writer::comment(&text) + &line;
        prop_assert_eq!(toml::from_str::<Value>(&file).unwrap(), json!({ key: value }));
    }
}
