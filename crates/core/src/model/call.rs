//! What a door hands to the pipeline.

use std::net::SocketAddr;

use serde::{Deserialize, Serialize, Serializer};

/// A request to run one operation. Nothing in it has been checked.
#[derive(Clone, Copy)]
pub struct Call<'a> {
    pub operation: &'a str,
    /// A JSON object, or nothing.
    pub arguments: &'a [u8],
    pub idempotency_key: Option<&'a str>,
    /// It comes by MCP. If the very same call is waiting for an approval, this one is taken for a
    /// retry of it. And a number or a list may come as its text.
    pub is_tool_call: bool,
}

/// One request and where it came from.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct RequestContext {
    pub id: RequestId,
    #[serde(flatten)]
    pub peer: Peer,
}

impl RequestContext {
    /// For what this process does by itself.
    pub fn local() -> Self {
        Self::new(Peer::Local { uid: crate::sys::process::uid(), pid: std::process::id() })
    }

    pub fn new(peer: Peer) -> Self {
        let mut id = [0; 16];
        const_hex::encode_to_slice(fastrand::u64(..).to_ne_bytes(), &mut id)
            .expect("8 bytes are 16 hex digits");
        Self { id: RequestId(id), peer }
    }
}

/// The other end of a connection, as the kernel reports it.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(tag = "via", rename_all = "snake_case")]
pub enum Peer {
    Socket {
        uid: u32,
        pid: Option<i32>,
    },
    Tcp {
        address: SocketAddr,
    },
    /// The operator's socket.
    Admin {
        uid: u32,
        pid: Option<i32>,
    },
    /// The CLI when no daemon runs, or the daemon of its own accord.
    Local {
        uid: u32,
        pid: u32,
    },
}

/// Ties a reply to its audit records. It is no secret, and grants nothing.
#[derive(Clone, Copy, Debug)]
pub struct RequestId([u8; 16]);

impl RequestId {
    pub fn as_str(&self) -> &str {
        str::from_utf8(&self.0).expect("hex digits are ASCII")
    }
}

impl Serialize for RequestId {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.as_str())
    }
}
