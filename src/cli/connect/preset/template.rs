//! Putting answers into a preset's manifest. An answer stays text, inside the string it was put in.

use std::collections::BTreeMap;
use std::str::FromStr;

use anyhow::{Context as _, bail};
use enigmagent_import::convert::writer;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::model::{Invalid, is_deceptive};

/// Text that cannot become a `{{SECRET}}` or an `{argument}`, whatever a preset's pattern admits.
#[derive(Clone)]
pub struct Answer(String);

/// Replaces each `<<name>>`, `<<name|filter>>` and `<<network>>`. What it puts in is not read again.
///
/// A line that begins with `<<if name>>` is left out if that answer is empty, and one that begins
/// with `<<unless name>>` if it is not.
pub fn fill(
    template: &str,
    answers: &BTreeMap<&str, Answer>,
    network: &str,
) -> anyhow::Result<String> {
    let answer = |name| answers.get(name).with_context(|| format!("the preset has no {name}"));
    let mut filled = String::new();
    for mut line in template.lines() {
        if line == "<<network>>" {
            filled += network;
            continue;
        }
        if let Some((name, wants_empty, rest)) = condition(line) {
            if answer(name)?.0.is_empty() != wants_empty {
                continue;
            }
            line = rest;
        }
        while let Some((before, rest)) = line.split_once("<<") {
            let (hole, after) = rest.split_once(">>").context("the preset has an open <<")?;
            let (name, filters) = hole.split_once('|').unwrap_or((hole, ""));
            let text = filters.split('|').try_fold(answer(name)?.0.clone(), through)?;
            filled.extend([before, &writer::escaped(&text)]);
            line = after;
        }
        filled.extend([line, "\n"]);
    }
    Ok(filled)
}

/// The answer that a line depends on, whether that must be empty, and the rest of the line.
pub fn condition(line: &str) -> Option<(&str, bool, &str)> {
    let (test, rest) = line.strip_prefix("<<")?.split_once(">>")?;
    match test.split_once(' ')? {
        ("if", name) => Some((name, false, rest)),
        ("unless", name) => Some((name, true, rest)),
        _ => None,
    }
}

impl FromStr for Answer {
    type Err = Invalid;

    /// Encoding a brace would not do: the loader decodes a query before it looks for secrets.
    fn from_str(text: &str) -> Result<Self, Invalid> {
        let lower = text.to_ascii_lowercase();
        if ["{", "}", "%7b", "%7d"].iter().any(|brace| lower.contains(brace)) {
            return Err(Invalid("it cannot have a brace, which marks a secret or an argument"));
        }
        if text.contains(is_deceptive) {
            return Err(Invalid("it cannot have a control character or an invisible one"));
        }
        Ok(Self(text.to_owned()))
    }
}

impl Answer {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

fn through(text: String, filter: &str) -> anyhow::Result<String> {
    const SEGMENT: &AsciiSet =
        &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
    const PATH: &AsciiSet = &SEGMENT.remove(b'/');
    Ok(match filter {
        "" => text,
        "path" => utf8_percent_encode(&text, PATH).to_string(),
        "segment" => utf8_percent_encode(&text, SEGMENT).to_string(),
        "regex" => text.chars().map(literal_in_pattern).collect(),
        "owner" => text.split_once('/').unwrap_or_default().0.to_owned(),
        "name" => text.split_once('/').unwrap_or_default().1.to_owned(),
        "globs" => text.split(',').map(glob_as_pattern).collect::<Vec<_>>().join("|"),
        _ => bail!("the preset has an unknown filter, {filter}"),
    })
}

/// It has no backslash and no quote, so it can stand in a CEL string.
fn glob_as_pattern(glob: &str) -> String {
    let piece = |c: char| match c {
        '*' => ".*".to_owned(),
        '.' | '+' => format!("[{c}]"),
        _ if c.is_alphanumeric() || "/_-@".contains(c) => c.into(),
        _ => String::new(),
    };
    glob.chars().map(piece).collect()
}

/// Agents' clients read patterns too, and JavaScript refuses an escape that is not needed.
fn literal_in_pattern(c: char) -> String {
    if r"\^$.|?*+()[]".contains(c) { format!("\\{c}") } else { c.into() }
}

#[cfg(test)]
mod tests {
    use percent_encoding::percent_decode_str;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const TEMPLATE: &str = "a = \"<<x>>\"\n<<network>>\nb = \"<<x|path>>\"\nc = \"<<x|segment>>\"\nd = \"^<<x|regex>>$\"";

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(7),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn an_answer_comes_out_as_it_went_in(text in r#"(<<x>>|[ -z|~é"'\\]){0,12}"#) {
            let Ok(answer) = text.parse() else { return Ok(()) };
            let filled = fill(TEMPLATE, &[("x", answer)].into(), "").unwrap();
            let read: BTreeMap<String, String> = toml::from_str(&filled).unwrap();
            prop_assert_eq!((read.len(), &read["a"]), (4, &text));
            for key in ["b", "c"] {
                prop_assert_eq!(percent_decode_str(&read[key]).decode_utf8().unwrap(), &*text);
                prop_assert!(!read[key].contains(['?', '#', '&', ' ']));
            }
            prop_assert!(!read["c"].contains('/'));
            let pattern = regex::Regex::new(&read["d"]).unwrap();
            prop_assert!(pattern.is_match(&text) && !pattern.is_match(&(text + "x")));
        }
    }

    #[test]
    fn a_line_can_depend_on_whether_an_answer_is_empty() {
        let filled = |text: &str| {
            let answers = [("x", text.parse().unwrap())].into();
            fill("<<if x>>only <<x>>\n<<unless x>>any\nalways", &answers, "").unwrap()
        };
        assert_eq!([filled("a"), filled("")], ["only a\nalways\n", "any\nalways\n"]);
    }

    #[test]
    fn an_answer_has_no_brace_in_any_spelling() {
        for text in ["{{KEY}}", "{name}", "%7b%7BKEY%7d%7D", "a\nb", "\u{202e}"] {
            assert!(text.parse::<Answer>().is_err(), "{text}");
        }
    }
}
