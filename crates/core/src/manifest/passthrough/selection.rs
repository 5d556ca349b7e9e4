//! A GraphQL operation's `vouches`: a query that selects the fields to trust.

use apollo_parser::Parser;
use apollo_parser::cst::{self, CstNode, Definition, Selection};
use serde_json::{Map, Value};

use crate::manifest::node::Node;

/// One field, by its real name.
pub struct Selected {
    pub name: String,
    /// A request must give it these, and may give it others.
    pub arguments: Map<String, Value>,
    /// With none, its value is vouched for.
    pub inner: Vec<Selected>,
}

impl Selected {
    pub(in crate::manifest) fn read(node: &Node) -> Option<Vec<Self>> {
        node.value.as_str().and_then(Self::parse).or_else(|| {
            node.fail(
                "for GraphQL, `vouches` is a selection of fields, with no alias, fragment or variable",
                "for example: '{ repository(owner: \"acme\", name: \"widgets\") { id } }'",
            )
        })
    }

    pub fn parse(text: &str) -> Option<Vec<Self>> {
        let tree = Parser::new(text).recursion_limit(32).parse();
        match &Vec::from_iter(tree.document().definitions())[..] {
            [Definition::OperationDefinition(only)] if tree.errors().next().is_none() => {
                Self::all(&only.selection_set()?)
            }
            _ => None,
        }
    }

    pub(in crate::manifest) fn has_only_ids(&self) -> bool {
        if self.inner.is_empty() {
            self.name == "id"
        } else {
            self.inner.iter().all(Self::has_only_ids)
        }
    }

    fn all(set: &cst::SelectionSet) -> Option<Vec<Self>> {
        let one = |selection| match selection {
            Selection::Field(field) if field.alias().is_none() => Self::of(&field),
            _ => None,
        };
        set.selections().map(one).collect()
    }

    fn of(field: &cst::Field) -> Option<Self> {
        // A plain string or number is written as in JSON.
        let argument = |it: cst::Argument| {
            let value = serde_json::from_str(&it.value()?.syntax().first_token()?.to_string());
            Some((it.name()?.text().to_string(), value.ok()?))
        };
        let arguments = field.arguments().into_iter().flat_map(|all| all.arguments());
        Some(Self {
            name: field.name()?.text().to_string(),
            arguments: arguments.map(argument).collect::<Option<_>>()?,
            inner: field.selection_set().map_or(Some(Vec::new()), |set| Self::all(&set))?,
        })
    }
}
