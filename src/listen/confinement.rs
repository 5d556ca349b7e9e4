//! What `enigmagent run` says of a connection before it lends it to a program.

use serde::{Deserialize, Serialize};

use crate::manifest::Endpoint;
use crate::model::{ChildId, Code, Host, Refusal, json_object};

/// What the holder of a tether accepts, to be told of refused and held calls.
pub const JSON_LINES: &str = "application/x-ndjson";

/// The body of `POST /confine`.
#[derive(Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ConfineRequest {
    /// The relay's own port on 127.0.0.1.
    pub port: Option<u16>,
    /// What the client asked the relay to connect it to.
    pub origin: Option<String>,
    /// The name in the client's TLS handshake.
    pub server_name: Option<String>,
}

#[derive(Clone, Copy)]
pub struct Confinement {
    /// Only this token and those made from it are good on the connection.
    pub token: ChildId,
    pub port: Option<u16>,
}

/// A connection on which every request is for one origin.
pub struct Tunnel {
    pub endpoint: Endpoint,
    /// It stands in for each request that has none of its own, and is checked each time.
    pub token: Vec<u8>,
    /// The client's handshake named another host.
    pub is_misnamed: bool,
}

impl ConfineRequest {
    pub fn parse(body: &[u8]) -> Result<Self, Refusal> {
        match body {
            [] => Ok(Self::default()),
            _ => json_object(body, "the body may have `port`, `origin` and `server_name`"),
        }
    }

    pub fn tunnel(&self, token: &[u8]) -> Result<Option<Tunnel>, Refusal> {
        let Some(origin) = &self.origin else { return Ok(None) };
        let endpoint = endpoint_of(origin)?;
        let is_other = |name: &String| name.parse::<Host>().ok().as_ref() != Some(&endpoint.host);
        let is_misnamed = self.server_name.as_ref().is_some_and(is_other);
        Ok(Some(Tunnel { endpoint, token: token.to_vec(), is_misnamed }))
    }
}

pub fn endpoint_of(origin: &str) -> Result<Endpoint, Refusal> {
    match Endpoint::parse(origin) {
        Ok((endpoint, "")) => Ok(endpoint),
        Ok(_) => Err("it has a path"),
        Err(why) => Err(why),
    }
    .map_err(|why| {
        Code::InvalidHost.because(format!("this is no host that a service could have: {why}"))
    })
}
