//! The proof that a caller may call an operation.

use std::sync::Arc;

use super::Caller;
use crate::manifest::{Manifest, Operation};
use crate::model::{Code, Refusal};

/// An operation that the caller may call.
pub struct Granted<'a> {
    caller: &'a Caller<'a>,
    operation: &'a Arc<Operation>,
}

impl<'a> Granted<'a> {
    /// An unknown operation and an ungranted one are refused alike.
    pub fn find(caller: &'a Caller, manifest: &'a Manifest, name: &str) -> Result<Self, Refusal> {
        let is_allowed = name.len() <= 64 && caller.may_call(name);
        match is_allowed.then(|| manifest.operations.get(name)).flatten() {
            Some(operation) => Ok(Self { caller, operation }),
            None if caller.agent.launcher && caller.child.is_none() => Err(Code::OperationNotAllowed.because(
                "a launcher calls nothing itself; use a child token, from `enigmagent run` or POST /tokens",
            )),
            None => Err(Code::OperationNotAllowed
                .because("you have no operation of this name; GET /operations lists yours")),
        }
    }

    /// All of the caller's operations, by name.
    pub fn all(caller: &Caller, manifest: &Manifest) -> Vec<Arc<Operation>> {
        let allowed = |operation: &&Arc<Operation>| caller.may_call(operation.name.as_str());
        let mut all: Vec<_> = manifest.operations.values().filter(allowed).cloned().collect();
        all.sort_by(|one, other| one.name.cmp(&other.name));
        all
    }

    pub fn caller(&self) -> &'a Caller<'a> {
        self.caller
    }

    pub fn operation(&self) -> &'a Arc<Operation> {
        self.operation
    }
}
