//! Who is calling, and what they were granted.

mod agent;
mod bearer;
mod caller;
mod children;
mod delegation;
mod grant;
mod granted;
mod token;
mod tokens;

pub use agent::{Agent, DepositGrant, Pass, TemporaryGrant};
pub use bearer::Bearer;
pub use caller::{Caller, OwnedCaller, StoredCaller};
pub use children::{Child, Children, HOME_TASK};
pub use delegation::ChildTokenRequest;
pub use grant::Grant;
pub use granted::Granted;
pub use token::{Token, TokenDigest};
pub use tokens::TokenTable;
