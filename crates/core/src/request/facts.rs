//! What the audit log is told of a draft.

use serde_json::{Value, json};

use super::Draft;
use super::protocol::git::Push;
use crate::audit::{self, Auditable, CallFacts, Digest, Digests};
use crate::manifest::{Audit, Param};
use crate::model::SecretName;

const LOGGED_REFS: usize = 50;

/// An option can hold a CI variable's value.
fn for_log(Push { refs, options, .. }: &Push, digests: &Digests) -> Value {
    let options = options.iter().map(|option| json!(digests.conceal(&json!(option))));
    let first = &refs[..refs.len().min(LOGGED_REFS)];
    json!({ "refs": first, "count": refs.len(), "options": Vec::from_iter(options) })
}

impl Auditable for Draft<'_> {
    fn facts<'a>(
        &'a self,
        digests: &Digests,
        secrets: &'a [(&'a SecretName, Digest)],
    ) -> CallFacts<'a> {
        let show = |(param, value): (&'a Param, &'a Value)| {
            let is_whole = match param.audit {
                Audit::Full => true,
                Audit::Scalars => matches!(value, Value::Number(_) | Value::Bool(_) | Value::Null),
                Audit::Digest => false,
            };
            (
                &*param.name,
                if is_whole { audit::Shown::Whole(value) } else { digests.conceal(value) },
            )
        };
        CallFacts {
            who: self.caller().who(),
            operation: &self.operation().name,
            approval: None,
            arguments: self.arguments.iter().map(show).collect(),
            git: self.push.as_ref().map(|push| for_log(push, digests)),
            graphql: self.graphql.as_ref().map(|graphql| json!(graphql)),
            secrets,
        }
    }
}
