//! Who is calling, and what they were granted.

mod agent;
mod caller;
mod children;
mod delegation;
mod grant;
mod token;
mod tokens;

pub use agent::{Agent, DepositGrant, Pass, TemporaryGrant};
pub use caller::{Caller, StoredCaller};
pub use children::{Child, Children};
pub use delegation::ChildTokenRequest;
pub use grant::{Grant, Granted};
pub use token::{Token, TokenDigest};
pub use tokens::{Bearer, TokenTable};
