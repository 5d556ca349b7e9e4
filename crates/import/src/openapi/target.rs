//! An operation's path, with the query or the fragment that some descriptions write after it.

use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};
use serde_json::json;

use super::input::{Input, Place};
use crate::convert::{Converted, cannot};
use crate::manifest::alike;

const UNSAFE: &AsciiSet = &CONTROLS.add(b' ').add(b'{').add(b'}');

pub struct Target {
    start: String,
    /// Each argument's key, whether it may span segments, and the text after it.
    arguments: Vec<(String, bool, String)>,
    /// The pairs that are fixed.
    query: Vec<String>,
}

impl Target {
    /// Leaves `inputs` with one for each argument that `written` has, and none for what it fixes.
    pub fn read(written: &str, inputs: &mut Vec<Input>) -> Converted<Self> {
        // A fragment only tells two operations on one path apart. `{?a,b}` repeats the parameters.
        let written = written.split('#').next().unwrap_or_default().trim();
        let written = written.split("{?").next().unwrap_or_default();
        let (path, query) = written.split_once('?').unwrap_or((written, ""));
        let path = with_braces(path, inputs);
        let mut pieces = path.split('{');
        let literal = |text| utf8_percent_encode(text, UNSAFE).to_string();
        let start = literal(pieces.next().unwrap_or_default());
        let mut arguments = Vec::new();
        for piece in pieces {
            let Some((name, after)) = piece.split_once('}') else {
                return cannot("its path has a brace that begins no parameter");
            };
            let (bare, is_last) =
                (name.trim_matches(['+', '*']), path.ends_with(&format!("/{{{name}}}")));
            let key = if find(inputs, Place::Path, name).is_some() { name } else { bare };
            declare(inputs, Place::Path, key);
            arguments.push((key.to_owned(), is_last && bare != name, literal(after)));
        }
        let mut fixed = Vec::new();
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            fixed.extend(read_pair(pair, inputs)?);
        }
        // Some descriptions give every path the parameters of its siblings.
        inputs.retain(|it| {
            it.place != Place::Path || arguments.iter().any(|(key, ..)| *key == it.key)
        });
        Ok(Self { start, arguments, query: fixed })
    }

    /// The only braces that come out are those put here, each pair around a parameter's own name.
    pub fn text<'n>(&self, name_of: impl Fn(&str) -> &'n str) -> String {
        let mut text = self.start.clone();
        for (key, spans, after) in &self.arguments {
            text += &format!("{{{}{}}}{after}", name_of(key), if *spans { "*" } else { "" });
        }
        if self.query.is_empty() { text } else { format!("{text}?{}", self.query.join("&")) }
    }
}

/// `/pets/:id` is another way to write `/pets/{id}`.
fn with_braces(path: &str, inputs: &[Input]) -> String {
    let segment = |text: &str| match text.strip_prefix(':') {
        Some(key) if find(inputs, Place::Path, key).is_some() => format!("/{{{key}}}"),
        _ => format!("/{text}"),
    };
    path.strip_prefix('/').unwrap_or(path).split('/').map(segment).collect()
}

/// Returns the pair if it is fixed.
fn read_pair(pair: &str, inputs: &mut Vec<Input>) -> Converted<Option<String>> {
    let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
    let key = percent_decode_str(key).decode_utf8_lossy();
    if let Some(name) = value.strip_prefix('{').and_then(|it| it.strip_suffix('}')) {
        let own = find(inputs, Place::Query, name).or(find(inputs, Place::Path, name));
        if let Some(at) = own.filter(|_| find(inputs, Place::Query, &key).is_none()) {
            let Input { schema, is_required, .. } = &inputs[at];
            let (schema, is_required) = (schema.clone(), *is_required);
            inputs.retain(|it| it.place != Place::Query || it.key != name);
            inputs.push(Input { place: Place::Query, key: key.to_string(), schema, is_required });
        }
        declare(inputs, Place::Query, &key);
        return Ok(None);
    }
    if percent_decode_str(pair).any(|byte| b"{}".contains(&byte)) {
        return cannot("the query in its path has a brace that begins no parameter");
    }
    if alike(&key, "_method") {
        return cannot("the query in its path changes the method");
    }
    let declared = find(inputs, Place::Query, &key);
    if declared.is_some() && value.is_empty() {
        return Ok(None);
    }
    declared.map(|at| inputs.remove(at));
    Ok(Some(utf8_percent_encode(pair, UNSAFE).to_string()))
}

fn find(inputs: &[Input], place: Place, key: &str) -> Option<usize> {
    inputs.iter().position(|it| it.place == place && it.key == key)
}

/// One that the description forgets to declare is text.
fn declare(inputs: &mut Vec<Input>, place: Place, key: &str) {
    if find(inputs, place, key).is_none() {
        let schema = [("type".into(), json!("string"))].into_iter().collect();
        inputs.push(Input { place, key: key.into(), schema, is_required: true });
    }
}
