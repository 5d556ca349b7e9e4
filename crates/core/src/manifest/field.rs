//! The names in a request that the operator has spoken for, with a parameter or with a value.

use super::{Spelling, Template};

pub struct Field {
    pub home: Home,
    /// From the top of the query or body, as the manifest has them.
    pub keys: Vec<String>,
    pub spelling: Spelling,
    /// Never a table.
    pub template: Template,
}

/// Where the API is known to look for a field.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Home {
    Query,
    Body,
    PathOrHeader,
}

impl Field {
    pub(super) fn new(home: Home, keys: Vec<String>, template: Template) -> Self {
        Self { home, spelling: Spelling::of(&keys), keys, template }
    }

    /// Those of a query and a body. A body that is no table has none.
    pub(super) fn all(query: &[(String, Template)], body: Option<&Template>) -> Vec<Self> {
        let mut fields = Vec::new();
        flatten(query, Home::Query, &[], &mut fields);
        flatten(
            body.and_then(Template::entries_if_table).unwrap_or_default(),
            Home::Body,
            &[],
            &mut fields,
        );
        fields
    }

    /// As a form would name it.
    pub fn name(&self) -> String {
        let nested = self.keys[1..].iter().map(|key| format!("[{key}]"));
        std::iter::once(self.keys[0].clone()).chain(nested).collect()
    }

    /// Whether its value is the same in every request, and no secret.
    pub fn is_fixed(&self) -> bool {
        !self.template.has_argument() && !self.template.has_secret()
    }

    /// An argument inside a list cannot be found again in a finished request.
    pub(super) fn hides_argument(&self) -> bool {
        matches!(self.template, Template::List(_)) && self.template.has_argument()
    }
}

fn flatten(entries: &[(String, Template)], home: Home, above: &[String], out: &mut Vec<Field>) {
    for (key, template) in entries {
        let keys = [above, std::slice::from_ref(key)].concat();
        match template {
            Template::Table(inner) => flatten(inner, home, &keys, out),
            _ => out.push(Field::new(home, keys, template.clone())),
        }
    }
}
