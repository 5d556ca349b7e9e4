//! A GraphQL request over HTTP: which operation will run, and its root fields by their real names.
//!
//! What servers could read in two ways is refused.

use std::collections::{BTreeSet, HashMap, HashSet};

use apollo_parser::Parser;
use apollo_parser::cst::{self, CstNode, Definition, Selection};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use sha2::{Digest, Sha256};

use crate::manifest::GraphqlFields;
use crate::model::{Code, Refusal, quotable};

/// For all the documents of a request together.
const LONGEST_TEXT: usize = 256 << 10;
const MOST_FIELDS: usize = 200;
const DEEPEST: usize = 100;
const LONGEST_NAME: usize = 128;
/// The members of a request, in its body or its URL.
const MEMBERS: [&str; 4] = ["query", "operationName", "variables", "extensions"];

/// It is `graphql` in a rule. A batch is a mutation if any of its requests is.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Graphql {
    #[serde(rename = "type")]
    pub kind: Kind,
    pub fields: Vec<String>,
    /// Those of `fields` that change something.
    #[serde(skip)]
    pub mutations: Vec<String>,
    /// The name of every field in the text, at any depth.
    #[serde(skip)]
    pub mentioned: BTreeSet<String>,
    #[serde(skip)]
    pub length: usize,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    #[default]
    Query,
    Mutation,
}

impl Graphql {
    /// `requests` is one object, or a list of them.
    pub fn read(requests: &Value) -> Result<Self, Refusal> {
        let batch = requests.as_array().map_or(std::slice::from_ref(requests), Vec::as_slice);
        let mut all = Self::default();
        ensure(!batch.is_empty(), "the batch is empty")?;
        for request in batch {
            all.add(request.as_object().ok_or_else(|| unreadable("it is not an object"))?)?;
        }
        Ok(all)
    }

    /// The most that an operation takes, for `selftest`.
    pub fn taken_by(allowed: &GraphqlFields) -> Self {
        let mutations = Vec::from_iter(allowed.mutations.iter().cloned());
        let kind = if mutations.is_empty() { Kind::Query } else { Kind::Mutation };
        Self { kind, fields: mutations.clone(), mutations, ..Self::default() }
    }

    /// Without what only the checks need.
    pub fn facts(&self) -> Self {
        Self { kind: self.kind, fields: self.fields.clone(), ..Self::default() }
    }

    pub fn has_query(&self) -> bool {
        self.kind == Kind::Query || self.fields.len() > self.mutations.len()
    }

    fn add(&mut self, request: &Map<String, Value>) -> Result<(), Refusal> {
        let text = request.get("query").and_then(Value::as_str).filter(|text| !text.is_empty());
        let text = text.ok_or_else(|| {
            unreadable("it has no `query`; a persisted one must come with its text")
        })?;
        if let Some(key) = request.keys().find(|key| !MEMBERS.contains(&key.as_str())) {
            return Err(unreadable(&format!("`{}` could select another query", quotable(key))));
        }
        check_extensions(request.get("extensions").unwrap_or(&Value::Null), text)?;
        let wanted = match request.get("operationName").unwrap_or(&Value::Null) {
            Value::Null => None,
            Value::String(name) => Some(name.as_str()).filter(|name| !name.is_empty()),
            _ => return Err(unreadable("its `operationName` is not a string")),
        };
        self.length += text.len();
        ensure(
            self.length <= LONGEST_TEXT,
            "its text is over 256 KiB; put long values in `variables`",
        )?;
        let document = Document::parse(text)?;
        let operation = document.choose(wanted)?;
        let kind = operation.operation_type();
        ensure(
            kind.as_ref().is_none_or(|it| it.subscription_token().is_none()),
            "it is a subscription",
        )?;
        let fields = document.root_fields(operation)?;
        if kind.is_some_and(|it| it.mutation_token().is_some()) {
            self.kind = Kind::Mutation;
            self.mutations.extend(fields.iter().cloned());
        }
        self.fields.extend(fields);
        self.mentioned.extend(document.mentioned);
        ensure(self.fields.len() <= MOST_FIELDS, "it has over 200 root fields")
    }
}

/// A server may run the query that it has stored under the hash, whatever the text.
fn check_extensions(extensions: &Value, text: &str) -> Result<(), Refusal> {
    ensure(extensions.is_null() || extensions.is_object(), "its `extensions` is not an object")?;
    let is_of_text =
        |stored: &Value| stored["sha256Hash"] == const_hex::encode(Sha256::digest(text));
    ensure(
        extensions.get("persistedQuery").is_none_or(is_of_text),
        "its hash is not that of its text",
    )
}

#[derive(Default)]
struct Document {
    operations: Vec<cst::OperationDefinition>,
    fragments: HashMap<String, cst::FragmentDefinition>,
    mentioned: BTreeSet<String>,
}

impl Document {
    fn parse(text: &str) -> Result<Self, Refusal> {
        // Servers differ on whether these end a comment.
        let is_doubtful = |c: char| {
            c.is_control() && !matches!(c, '\t' | '\n') || matches!(c, '\u{2028}' | '\u{2029}')
        };
        let has_doubtful = text.split("\r\n").any(|line| line.contains(is_doubtful));
        ensure(!has_doubtful, "its text has a control character; put such values in `variables`")?;
        // And on where a block string ends, or a string whose last character is a backslash.
        let has_odd_string = text.contains(r#"""""#) || text.contains(r#"\\""#);
        ensure(
            !has_odd_string,
            "it has a block string, or a backslash at a string's end; put such values in `variables`",
        )?;
        let tree = Parser::new(text).recursion_limit(DEEPEST).parse();
        if let Some(error) = tree.errors().next() {
            let why =
                if error.is_limit() { "is nested too deeply" } else { "is not valid GraphQL" };
            return Err(unreadable(&format!("its text {why}, at byte {}", error.index())));
        }
        let (root, mut document) = (tree.document(), Self::default());
        for definition in root.definitions() {
            match definition {
                Definition::OperationDefinition(operation) => document.operations.push(operation),
                Definition::FragmentDefinition(fragment) => {
                    let name = text_of(fragment.fragment_name().and_then(|it| it.name()));
                    let earlier = document.fragments.insert(name, fragment);
                    ensure(earlier.is_none(), "two fragments have one name")?;
                }
                _ => return Err(unreadable("it defines a type")),
            }
        }
        let fields = root.syntax().descendants().filter_map(cst::Field::cast);
        document.mentioned = fields.map(|field| text_of(field.name())).collect();
        ensure(
            document.mentioned.iter().all(|name| name.len() <= LONGEST_NAME),
            "a name is too long",
        )?;
        Ok(document)
    }

    fn choose(&self, wanted: Option<&str>) -> Result<&cst::OperationDefinition, Refusal> {
        let is_wanted =
            |it: &&cst::OperationDefinition| wanted.is_none_or(|name| text_of(it.name()) == name);
        let mut fitting = self.operations.iter().filter(is_wanted);
        match (fitting.next(), fitting.next()) {
            (Some(operation), None) => Ok(operation),
            _ => Err(unreadable("`operationName` must pick exactly one of its operations")),
        }
    }

    /// A field counts whatever `@skip` or a type's condition says of it.
    fn root_fields(&self, operation: &cst::OperationDefinition) -> Result<Vec<String>, Refusal> {
        let (mut fields, mut spread) = (Vec::new(), HashSet::new());
        let mut sets = Vec::from_iter(operation.selection_set());
        while let Some(set) = sets.pop() {
            for selection in set.selections() {
                match selection {
                    Selection::Field(field) => fields.push(text_of(field.name())),
                    Selection::InlineFragment(fragment) => sets.extend(fragment.selection_set()),
                    Selection::FragmentSpread(named) => {
                        let name = text_of(named.fragment_name().and_then(|it| it.name()));
                        let fragment = self.fragments.get(&name);
                        let fragment =
                            fragment.ok_or_else(|| unreadable("a fragment is missing"))?;
                        sets.extend(fragment.selection_set().filter(|_| spread.insert(name)));
                    }
                }
            }
        }
        fields.retain(|name| name != "__typename");
        Ok(fields)
    }
}

fn text_of(name: Option<cst::Name>) -> String {
    name.map(|name| name.text().to_string()).unwrap_or_default()
}

fn ensure(holds: bool, otherwise: &str) -> Result<(), Refusal> {
    if holds { Ok(()) } else { Err(unreadable(otherwise)) }
}

pub fn unreadable(why: &str) -> Refusal {
    Code::InvalidArguments.because(format!("this GraphQL request cannot be read: {why}"))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_root_field_is_found_under_any_disguise(
            layers in prop::collection::vec(0..4u8, 0..6),
            gap in "( |,|\t|\r?\n|#[ -~]{0,9}\n){1,3}",
            has_stray_comma in prop::bool::weighted(0.2),
        ) {
            // apollo-parser takes no comma before an alias's colon or after `...`, so that is refused.
            let tight = if has_stray_comma { format!(",{gap}") } else { gap.replace(',', " ") };
            let mut selection = format!("safe{tight}:{gap}drop(a: \"}} #\", b: \" \\\" }} \") {{ inner }}");
            let mut rest = String::from("query Other { safe }");
            for (number, layer) in layers.iter().enumerate() {
                selection = match layer {
                    0 => format!("...{tight}{{ {selection} }}"),
                    1 => format!("... on Mutation @skip(if: true){gap}{{ {selection} }}"),
                    2 => format!("__typename{gap}{selection}"),
                    _ => {
                        rest += &format!("{gap}fragment f{number} on Mutation {{ {selection} ...f{number} }}");
                        format!("...{tight}f{number}")
                    }
                };
            }
            let query = format!("{rest}{gap}mutation{gap}Chosen {{ {selection} }}");
            let read = |name| Graphql::read(&json!({ "query": query, "operationName": name }));
            if has_stray_comma {
                prop_assert!(read("Chosen").is_err() && read("Other").is_err());
                return Ok(());
            }
            let (chosen, other) = (read("Chosen").unwrap(), read("Other").unwrap());
            prop_assert_eq!((chosen.kind, chosen.fields), (Kind::Mutation, vec!["drop".to_owned()]));
            prop_assert_eq!((other.kind, other.mutations.len()), (Kind::Query, 0));
            prop_assert!(read("").is_err() && read("chosen").is_err());
        }
    }
}
