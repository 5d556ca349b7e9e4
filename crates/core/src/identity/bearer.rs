//! The proof that a request has shown a good token.

use super::TokenDigest;
use crate::model::{ChildId, RequestContext};

/// A request whose token was good when it arrived.
#[derive(Clone)]
pub struct Bearer {
    pub(super) digest: TokenDigest,
    pub(super) root: ChildId,
    pub(super) context: RequestContext,
}

impl Bearer {
    pub fn context(&self) -> &RequestContext {
        &self.context
    }

    /// The id of the agent's own token, which all its children share.
    pub fn root_id(&self) -> ChildId {
        self.root
    }

    pub fn token_id(&self) -> ChildId {
        self.digest.id()
    }
}
