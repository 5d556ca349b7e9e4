//! Where the answer to a request will have the fields that the operator vouches for.

use std::collections::BTreeMap;

use apollo_parser::cst;
use serde_json::Value;

use super::arguments::{Variables, collect};
use super::document::{Document, text_of};
use crate::manifest::{Fields, Selected};

/// Fragments multiply. A request with more selections on the way vouches for nothing.
const MOST_STEPS: usize = 10_000;

struct Search<'d> {
    document: &'d Document,
    variables: Variables,
    /// The keys from the top of the answer to here.
    keys: Vec<String>,
    found: Fields,
    values: Vec<String>,
    steps: usize,
}

/// Also returns the values that the request gives to the fields on the way.
pub fn find(
    document: &Document,
    variables: Variables,
    root: Vec<cst::Field>,
    vouched: &[Selected],
) -> Option<(Fields, Vec<String>)> {
    let (keys, found) = (vec!["data".to_owned()], Fields::default());
    let mut search =
        Search { document, variables, keys, found, values: Vec::new(), steps: MOST_STEPS };
    search.descend(root, vouched)?;
    (!search.found.is_whole()).then_some((search.found, search.values))
}

impl Search<'_> {
    /// Under different type conditions, one key can stand for several fields. All of them must fit.
    fn descend(&mut self, fields: Vec<cst::Field>, vouched: &[Selected]) -> Option<()> {
        let mut by_key = BTreeMap::<_, Vec<_>>::new();
        for field in fields {
            let key = field.alias().and_then(|alias| alias.name()).or(field.name());
            by_key.entry(text_of(key)).or_default().push(field);
        }
        for (key, fields) in by_key {
            let fitting = vouched.iter().find(|it| fields.iter().all(|field| self.fits(field, it)));
            let Some(Selected { inner, .. }) = fitting else { continue };
            let sets = Vec::from_iter(fields.iter().filter_map(cst::Field::selection_set));
            self.keys.push(key);
            match (inner.is_empty(), sets.is_empty()) {
                (true, true) => self.found.insert(&self.keys),
                (false, false) => {
                    let fields = self.document.fields(sets, &mut self.steps).ok()?;
                    self.descend(fields, inner)?
                }
                _ => {}
            }
            self.keys.pop();
        }
        Some(())
    }

    fn fits(&mut self, field: &cst::Field, selected: &Selected) -> bool {
        let mut directives = field.directives().into_iter().flat_map(|all| all.directives());
        text_of(field.name()) == selected.name
            && directives.all(|it| matches!(&*text_of(it.name()), "include" | "skip"))
            && self.variables.given_to(field).is_ok_and(|given| {
                // A further argument could choose another object than the operator meant.
                let has_more =
                    !selected.arguments.is_empty() && given.len() > selected.arguments.len();
                let given = Value::from(given);
                collect(&given, None, &mut |_, text| self.values.push(text));
                !has_more && selected.arguments.iter().all(|(name, value)| given[name] == *value)
            })
    }
}
