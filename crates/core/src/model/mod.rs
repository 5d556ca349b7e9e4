//! The vocabulary that every other module shares. No I/O.

mod address;
pub mod aws_chunked;
mod body;
mod built_in;
mod call;
mod changes;
mod compression;
mod git;
mod host;
mod id;
mod names;
mod reference;
mod refusal;
mod text;
mod usage;

pub use address::{Blocked, Reach};
pub use body::json_object;
pub use built_in::BuiltIn;
pub use call::{Call, Peer, RequestContext, RequestId};
pub use changes::{Changes, Report};
pub use compression::{Compression, UnknownCompression};
pub use git::RefAction;
pub use host::Host;
pub use id::{ApprovalId, ChildId, HostId, Id, MessageId, RunId};
pub use names::{AgentName, Invalid, OperationName, SecretName};
pub use reference::Reference;
pub use refusal::{Code, Refusal};
pub use text::{
    closest, duration, is_deceptive, length_of_time, printable, quotable, visible, without_bom,
};
pub use usage::{Reported, Tokens, Usage};
