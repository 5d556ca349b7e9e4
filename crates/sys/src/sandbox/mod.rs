//! The system calls of `run`'s sandbox that bubblewrap does not make for us.

mod filter;
mod mounts;
mod spawn;

pub use filter::{NamespaceRequests, restrict};
pub use mounts::{MountNamespace, bind, open_without_links};
pub use spawn::{inherited_socket, pass_only, set_signal_mask, start_session};
