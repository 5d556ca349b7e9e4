//! The text of a GraphQL request.

use std::collections::{BTreeSet, HashMap, HashSet};

use apollo_parser::Parser;
use apollo_parser::cst::{self, CstNode, Definition, Selection};

use crate::model::{Code, Refusal};

const DEEPEST: usize = 100;
const LONGEST_NAME: usize = 128;

#[derive(Default)]
pub struct Document {
    operations: Vec<cst::OperationDefinition>,
    fragments: HashMap<String, cst::FragmentDefinition>,
    /// The name of every field, at any depth.
    pub mentioned: BTreeSet<String>,
}

impl Document {
    pub fn parse(text: &str) -> Result<Self, Refusal> {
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
        let aliases = root.syntax().descendants().filter_map(cst::Alias::cast);
        let aliases = aliases.map(|alias| text_of(alias.name()).len());
        let longest = aliases.chain(document.mentioned.iter().map(String::len)).max();
        ensure(longest <= Some(LONGEST_NAME), "a name is too long")?;
        Ok(document)
    }

    pub fn choose(&self, wanted: Option<&str>) -> Result<&cst::OperationDefinition, Refusal> {
        let is_wanted =
            |it: &&cst::OperationDefinition| wanted.is_none_or(|name| text_of(it.name()) == name);
        let mut fitting = self.operations.iter().filter(is_wanted);
        match (fitting.next(), fitting.next()) {
            (Some(operation), None) => Ok(operation),
            _ => Err(unreadable("`operationName` must pick exactly one of its operations")),
        }
    }

    /// The fields of these sets and of their fragments. One counts whatever `@skip` or a type's
    /// condition says of it. Each selection takes one of `steps`.
    pub fn fields(
        &self,
        mut sets: Vec<cst::SelectionSet>,
        steps: &mut usize,
    ) -> Result<Vec<cst::Field>, Refusal> {
        let (mut fields, mut spread) = (Vec::new(), HashSet::new());
        while let Some(set) = sets.pop() {
            for selection in set.selections() {
                *steps = steps.checked_sub(1).ok_or_else(|| unreadable("it is too long"))?;
                match selection {
                    Selection::Field(field) => fields.push(field),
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
        Ok(fields)
    }
}

pub fn text_of(name: Option<cst::Name>) -> String {
    name.map(|name| name.text().to_string()).unwrap_or_default()
}

pub fn ensure(holds: bool, otherwise: &str) -> Result<(), Refusal> {
    if holds { Ok(()) } else { Err(unreadable(otherwise)) }
}

pub fn unreadable(why: &str) -> Refusal {
    Code::InvalidArguments.because(format!("this GraphQL request cannot be read: {why}"))
}
