//! `enigmagent call`

use std::io;
use std::path::{Path, PathBuf};

use anyhow::Context as _;
use http::{HeaderValue, Method};
use serde_json::{Map, Value};

use super::client::{Request, Response};
use super::context::Context;
use super::link;
use super::output::{Format, Misuse, Reported, emit, emit_json, emit_table, say};
use crate::daemon;
use crate::manifest::Schema;
use crate::model::{OperationName, printable};
use crate::sys;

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
    /// If the call needs an approval, print its id and fail, and do not wait
    #[arg(long)]
    no_wait: bool,
    /// A retry with the same key gets the first result, and sends nothing
    #[arg(long, value_name = "KEY")]
    idempotency_key: Option<HeaderValue>,
    #[command(flatten)]
    link: link::Options,
    #[command(flatten)]
    format: Format,
}

impl Call {
    pub fn run(self, context: &Context) -> anyhow::Result<()> {
        let link = self.link.link(context)?;
        let Some(operation) = &self.operation else {
            return self.list(link.request(Method::GET, "/operations", Vec::new())?.parse()?);
        };
        let path = format!("/operations/{operation}");
        let body = match &self.input {
            Some(file) => {
                read_input(file).with_context(|| format!("cannot read {}", file.display()))?
            }
            None if self.arguments.is_empty() => Vec::new(),
            None => {
                let path = format!("/describe/{operation}");
                let response = link.request(Method::GET, &path, Vec::new())?;
                if !response.status.is_success() {
                    return report(&response);
                }
                let described: Value = response.parse()?;
                to_json(&self.arguments, &described["input_schema"]["properties"])?.into_bytes()
            }
        };
        let query = if self.dry_run { "?dry_run=true" } else { "" };
        let mut request = Request::new(Method::POST, &format!("{path}{query}"), &link.token, body)?;
        self.idempotency_key
            .iter()
            .for_each(|key| request.set_header("idempotency-key", key.clone()));
        let mut response = link.connect()?.0.request(request)?;
        if let Some(id) = response.approval().filter(|_| !self.no_wait) {
            say!("Waiting for the operator to run: enigmagent approvals approve {id}");
            while response.approval().is_some() {
                let request = Request::new(
                    Method::GET,
                    &format!("/approvals/{id}?wait=60"),
                    &link.token,
                    Vec::new(),
                )?;
                let asking = async { link.connect_patiently().await?.exchange(request).await };
                response = daemon::runtime()?.block_on(asking)?;
            }
        }

        report(&response)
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
        let is_callable = |operation: &&Value| operation["passthrough_only"] != true;
        emit_table(
            ["OPERATION", "PARAMETERS", "DESCRIPTION"],
            operations.as_array().into_iter().flatten().filter(is_callable).map(row),
        )
    }
}

/// A refusal is printed too, since a script needs its code and `sent`.
fn report(response: &Response) -> anyhow::Result<()> {
    emit(String::from_utf8_lossy(&response.body).replace(['\t', '\r'], " ").trim_end())?;
    if response.is_ok()? && response.approval().is_none() { Ok(()) } else { Err(Reported.into()) }
}

fn read_input(file: &Path) -> io::Result<Vec<u8>> {
    const LIMIT: u64 = 256 << 20;
    if file == Path::new("-") {
        return sys::read_limited(io::stdin(), LIMIT);
    }
    sys::read_file_limited(std::fs::File::open(file)?, LIMIT)
}

/// JSON values are passed on as typed, so that the daemon sees each number's own digits.
fn to_json(arguments: &[String], schemas: &Value) -> Result<String, Misuse> {
    let member = |argument: &String| {
        let (name, text) = argument
            .split_once('=')
            .ok_or_else(|| Misuse("write each argument as NAME=VALUE".into()))?;
        let is_json = crate::scan::is_json(text);
        let (name, as_json) = match name.strip_suffix(':') {
            Some(name) if !is_json => {
                return Err(Misuse(format!("what follows `{}:=` is not JSON", printable(name))));
            }
            Some(name) => (name, true),
            None => (name, is_json && !Schema::takes_text(&schemas[name], text)),
        };
        let value = if as_json { text.to_owned() } else { Value::from(text).to_string() };
        Ok(format!("{}:{value}", Value::from(name)))
    };
    Ok(format!("{{{}}}", arguments.iter().map(member).collect::<Result<Vec<_>, _>>()?.join(",")))
}
