//! A GraphQL request over HTTP: which operation will run, and its root fields by their real names.
//!
//! What servers could read in two ways is refused.

mod arguments;
mod document;
mod vouched;

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use sha2::{Digest, Sha256};

pub use document::unreadable;

use crate::manifest::{Fields, GraphqlFields, Selected};
use crate::model::{Refusal, quotable};
use arguments::{MOST_ADDED, Variables};
use document::{Document, ensure, text_of};

/// For all the documents of a request together.
const LONGEST_TEXT: usize = 256 << 10;
const MOST_FIELDS: usize = 200;
const MOST_IDS: usize = 1000;
const MOST_VALUES: usize = 100_000;
/// The members of a request, in its body or its URL.
const MEMBERS: [&str; 4] = ["query", "operationName", "variables", "extensions"];

/// It is `graphql` in a rule. A batch has only queries, or only mutations.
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
    /// The node ids that its mutations are given, each with the name of its argument.
    #[serde(skip)]
    pub ids: Vec<(String, String)>,
    /// The values that it gives to its mutations, and to the fields that are vouched for.
    #[serde(skip)]
    pub values: Vec<String>,
    /// Those of each mutation, until they have been checked.
    #[serde(skip)]
    pub arguments: Vec<Value>,
    /// Where its answer has what the operator vouches for.
    #[serde(skip)]
    pub vouched: Option<Fields>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    #[default]
    Query,
    Mutation,
}

impl Graphql {
    /// `requests` is one object, or a list of them. The answer to a list vouches for nothing.
    pub fn read(requests: &Value, vouched: &[Selected]) -> Result<Self, Refusal> {
        let batch = requests.as_array().map_or(std::slice::from_ref(requests), Vec::as_slice);
        let mut all = Self::default();
        ensure(!batch.is_empty(), "the batch is empty")?;
        for request in batch {
            let request = request.as_object().ok_or_else(|| unreadable("it is not an object"))?;
            all.add(
                request,
                if requests.is_array() { &[] } else { vouched },
                MOST_ADDED / batch.len(),
            )?;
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

    /// About how many bytes it takes in memory.
    pub fn weight(&self) -> usize {
        let vouched = self.vouched.as_ref().map_or(0, Fields::count);
        self.values.iter().map(|value| 48 + value.len()).sum::<usize>() + 512 * vouched
    }

    fn add(
        &mut self,
        request: &Map<String, Value>,
        vouched: &[Selected],
        share: usize,
    ) -> Result<(), Refusal> {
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
        let mut fields =
            document.fields(Vec::from_iter(operation.selection_set()), &mut text.len())?;
        fields.retain(|field| text_of(field.name()) != "__typename");
        self.fields.extend(fields.iter().map(|field| text_of(field.name())));
        ensure(self.fields.len() <= MOST_FIELDS, "it has over 200 root fields")?;
        let variables = || Variables::of(operation, request.get("variables"), share);
        // No one operation's checks would cover both kinds.
        let is_mutation = kind.is_some_and(|it| it.mutation_token().is_some());
        ensure(
            self.length == text.len() || is_mutation == (self.kind == Kind::Mutation),
            "the batch has both queries and mutations; send them apart",
        )?;
        if is_mutation {
            ensure(!fields.is_empty(), "its mutation has no field")?;
            self.kind = Kind::Mutation;
            let mut variables = variables()?;
            for field in &fields {
                self.mutations.push(text_of(field.name()));
                let given = variables.given_to(field)?.into();
                arguments::collect(&given, None, &mut |name, text| {
                    let name = name.filter(|_| self.ids.len() <= MOST_IDS);
                    self.ids.extend(name.map(|name| (name.to_owned(), text.clone())));
                    self.values.extend((self.values.len() <= MOST_VALUES).then_some(text));
                });
                self.arguments.push(given);
            }
            ensure(self.ids.len() <= MOST_IDS, "it has over 1,000 ids")?;
            ensure(self.values.len() <= MOST_VALUES, "its mutations have over 100,000 values")?;
        }
        if !vouched.is_empty()
            && let Ok(variables) = variables()
            && let Some((fields, values)) = vouched::find(&document, variables, fields, vouched)
        {
            self.vouched = Some(fields);
            self.values.extend(values);
        }
        self.mentioned.extend(document.mentioned);
        Ok(())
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
            let read = |name| Graphql::read(&json!({ "query": query, "operationName": name }), &[]);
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
