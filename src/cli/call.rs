//! `enigmagent call`, and how an agent's command finds the daemon.

use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, anyhow, bail};
use http::Method;
use serde_json::{Map, Value};

use super::client::Client;
use super::context::{Context, own_layout};
use super::input::{self, Hidden};
use super::output::{Format, Misuse, Reported, emit, emit_json, emit_table};
use super::service;
use crate::model::{OperationName, printable};
use crate::sys::{self, Layout, process};

#[derive(clap::Args)]
pub struct Call {
    /// The operation to call. Without one, your operations are listed
    operation: Option<OperationName>,
    /// Each value is read as the type that its parameter has; NAME:=JSON gives it as JSON
    #[arg(value_name = "NAME=VALUE")]
    arguments: Vec<String>,
    /// Read all the arguments as one JSON object from this file, or from standard input with -
    #[arg(long, value_name = "FILE", conflicts_with = "arguments")]
    input: Option<PathBuf>,
    /// Decide, and send nothing
    #[arg(long)]
    dry_run: bool,
    /// The agents' socket [default: the system's, then your own]
    #[arg(long, value_name = "PATH", env = "ENIGMAGENT_SOCKET")]
    socket: Option<PathBuf>,
    #[command(flatten)]
    format: Format,
}

impl Call {
    pub fn run(self, context: &Context) -> anyhow::Result<()> {
        let token = token_if_any()?.ok_or_else(|| {
            anyhow!("set ENIGMAGENT_API_TOKEN to the token that `enigmagent agent add` printed")
        })?;
        let request = |method, path: &str, body| {
            connect(context, self.socket.as_deref())?.request(method, path, &token, body)
        };
        let Some(operation) = &self.operation else {
            return self.list(request(Method::GET, "/operations", Vec::new())?.parse()?);
        };
        let path = format!("/operations/{operation}");
        let body = match &self.input {
            Some(file) => {
                read_input(file).with_context(|| format!("cannot read {}", file.display()))?
            }
            None if self.arguments.is_empty() => Vec::new(),
            None => {
                let described: Value = request(Method::GET, &path, Vec::new())?.parse()?;
                to_json(&self.arguments, &described["input_schema"]["properties"])?.into_bytes()
            }
        };
        let query = if self.dry_run { "?dry_run=true" } else { "" };
        let response = request(Method::POST, &format!("{path}{query}"), body)?;

        // A refusal is printed too, since a script needs its code and `sent`.
        emit(String::from_utf8_lossy(&response.body).replace(['\t', '\r'], " ").trim_end())?;
        #[derive(serde::Deserialize)]
        struct Summary {
            ok: Option<bool>,
        }
        match response.parse()? {
            Summary { ok: Some(false) } => Err(Reported.into()),
            Summary { .. } => Ok(()),
        }
    }

    fn list(&self, mut listing: Value) -> anyhow::Result<()> {
        let operations = listing["operations"].take();
        if self.format.json {
            return emit_json(&operations);
        }
        let row = |operation: &Value| {
            let text = |key| printable(operation[key].as_str().unwrap_or_default());
            let names =
                operation["input_schema"]["properties"].as_object().into_iter().flat_map(Map::keys);
            [text("name"), names.cloned().collect::<Vec<_>>().join(" "), text("description")]
        };
        emit_table(
            ["OPERATION", "PARAMETERS", "DESCRIPTION"],
            operations.as_array().into_iter().flatten().map(row),
        )
    }
}

pub fn token_if_any() -> anyhow::Result<Option<Hidden>> {
    let Some(token) = std::env::var_os("ENIGMAGENT_API_TOKEN") else { return Ok(None) };
    let token = input::from_bytes(token.as_encoded_bytes().trim_ascii());
    Ok(Some(token.context("cannot read ENIGMAGENT_API_TOKEN")?).filter(|token| !token.is_empty()))
}

/// Connects to the socket named, or else to the system's daemon, or else to the user's own.
pub fn connect(context: &Context, socket: Option<&Path>) -> anyhow::Result<Client> {
    let sockets: Vec<PathBuf> = match socket {
        Some(socket) => vec![socket.to_owned()],
        None if context.is_chosen => vec![context.layout.agent_socket()],
        None => [Some(Layout::system()), own_layout()]
            .iter()
            .flatten()
            .map(Layout::agent_socket)
            .collect(),
    };
    let mut denied = None;
    for socket in &sockets {
        match Client::connect(socket) {
            Ok(Some(client)) => return Ok(client),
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
    let tried: Vec<_> = sockets.iter().map(|socket| socket.to_string_lossy()).collect();
    bail!("no daemon answers at {}; start it with `enigmagent serve`", tried.join(" or "))
}

fn read_input(file: &Path) -> io::Result<Vec<u8>> {
    const LIMIT: u64 = 256 << 20;
    if file == Path::new("-") {
        return sys::read_limited(io::stdin(), LIMIT);
    }
    sys::read_limited(std::fs::File::open(file)?, LIMIT)
}

/// JSON values are passed on as typed, so that the daemon sees each number's own digits.
fn to_json(arguments: &[String], schemas: &Value) -> Result<String, Misuse> {
    let member = |argument: &String| {
        let (name, text) = argument
            .split_once('=')
            .ok_or_else(|| Misuse("write each argument as NAME=VALUE".into()))?;
        let is_json = serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok();
        let (name, as_json) = match name.strip_suffix(':') {
            Some(name) if !is_json => {
                return Err(Misuse(format!("what follows `{}:=` is not JSON", printable(name))));
            }
            Some(name) => (name, true),
            None => (name, is_json && !takes_text(&schemas[name], text)),
        };
        let value = if as_json { text.to_owned() } else { Value::from(text).to_string() };
        Ok(format!("{}:{value}", Value::from(name)))
    };
    Ok(format!("{{{}}}", arguments.iter().map(member).collect::<Result<Vec<_>, _>>()?.join(",")))
}

/// Whether the schema wants this as a string, so that `title=42` stays one.
fn takes_text(schema: &Value, text: &str) -> bool {
    let each = |key| schema[key].as_array().into_iter().flatten();
    schema["type"] == "string"
        || schema["const"] == text
        || each("type").any(|kind| kind == "string")
        || each("enum").any(|choice| choice == text)
        || each("anyOf").chain(each("oneOf")).any(|branch| takes_text(branch, text))
}
