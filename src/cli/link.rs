//! How an agent's command finds its token and the daemon.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context as _, anyhow, bail, ensure};
use http::Method;

use super::client::{Client, Request, Response};
use super::context::{Context, own_layout};
use super::input::{self, Hidden};
use super::service;
use crate::identity::Token;
use crate::sys::{self, Layout, process};

pub const TOKEN_VARIABLE: &str = "ENIGMAGENT_API_TOKEN";
/// How long a command that runs for long waits for a daemon that may be restarting.
const PATIENCE: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct Options {
    /// The agents' socket [default: the system's, then your own]
    #[arg(long, value_name = "PATH", env = "ENIGMAGENT_SOCKET")]
    pub socket: Option<PathBuf>,
    /// Read the agent's token from this file, and not from ENIGMAGENT_API_TOKEN
    #[arg(long, value_name = "FILE", env = "ENIGMAGENT_API_TOKEN_FILE")]
    pub token_file: Option<PathBuf>,
}

/// A token, and the sockets where a daemon may take it.
#[derive(Clone)]
pub struct Link {
    sockets: Vec<PathBuf>,
    pub token: Hidden,
}

impl Options {
    pub fn link(&self, context: &Context) -> anyhow::Result<Link> {
        let token = self.token()?.ok_or_else(|| {
            anyhow!("set {TOKEN_VARIABLE} to the token that `enigmagent agent add` printed, or give --token-file")
        })?;
        Ok(Link::new(context, self.socket.as_deref(), token))
    }

    pub fn token(&self) -> anyhow::Result<Option<Hidden>> {
        let variable = take_token(TOKEN_VARIABLE)?;
        let Some(path) = &self.token_file else { return Ok(variable) };
        let token = Hidden::from(input::from_file(path)?.trim().to_owned());
        ensure!(
            !token.is_empty(),
            "{} is empty; put in it the token that `enigmagent agent add` printed",
            path.display()
        );
        Ok(Some(token))
    }
}

/// The variable is wiped, so that no program that we start can read it.
pub fn take_token(variable: &str) -> anyhow::Result<Option<Hidden>> {
    let token = sys::take_variable(variable).map(|bytes| input::from_bytes(bytes.trim_ascii()));
    Ok(token
        .transpose()
        .with_context(|| format!("cannot read {variable}"))?
        .filter(|token| !token.is_empty()))
}

impl Link {
    /// To the socket named, or else to the system's daemon, or else to the user's own.
    pub fn new(context: &Context, socket: Option<&Path>, token: Hidden) -> Self {
        let mut sockets: Vec<PathBuf> = match socket {
            Some(socket) => vec![socket.to_owned()],
            None if context.is_chosen => vec![context.layout.agent_socket()],
            None => [Some(Layout::system()), own_layout()]
                .iter()
                .flatten()
                .map(Layout::agent_socket)
                .collect(),
        };
        if token.starts_with(Token::RESOLVER_PREFIX) {
            let usual = sockets.iter_mut().filter(|socket| socket.ends_with("agent.sock"));
            usual.for_each(|socket| socket.set_file_name("resolve.sock"));
        }
        Self { sockets, token }
    }

    /// The same daemon and no other, for another token.
    pub fn pinned(socket: &Path, token: Hidden) -> Self {
        Self { sockets: vec![socket.to_owned()], token }
    }

    pub fn resolves(&self) -> bool {
        self.token.starts_with(Token::RESOLVER_PREFIX)
    }

    pub fn request(&self, method: Method, path: &str, body: Vec<u8>) -> anyhow::Result<Response> {
        self.connect()?.0.request(Request::new(method, path, &self.token, body)?)
    }

    pub async fn connect_patiently(&self) -> anyhow::Result<Client> {
        let deadline = tokio::time::Instant::now() + PATIENCE;
        loop {
            match self.connect() {
                Err(_) if tokio::time::Instant::now() < deadline => {
                    tokio::time::sleep(Duration::from_millis(25)).await
                }
                result => return result.map(|(client, _)| client),
            }
        }
    }

    /// Also says which socket it was.
    pub fn connect(&self) -> anyhow::Result<(Client, &Path)> {
        let mut denied = None;
        for socket in &self.sockets {
            match Client::connect(socket) {
                Ok(Some(client)) => return Ok((client, socket)),
                Ok(None) => {}
                Err(error) => denied = denied.or(Some((socket, error))),
            }
        }
        if let Some((socket, error)) = denied {
            let join = service::join_command(&process::user_name(process::uid()));
            bail!(
                "cannot use {}: {error}; join the agents' group with `{join}`, and log in again",
                socket.display()
            );
        }
        let tried: Vec<_> = self.sockets.iter().map(|socket| socket.to_string_lossy()).collect();
        let also =
            if self.resolves() { ", with raw resolution turned on in the manifest" } else { "" };
        bail!("no daemon answers at {}; start it with `enigmagent serve`{also}", tried.join(" or "))
    }
}
