//! `enigmagent vault import-operations`: the Node edition's JSON, written as a manifest.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::path::PathBuf;

use anyhow::{Context as _, anyhow, ensure};
use enigmagent_import::convert::fitted;
use serde::Deserialize;

use super::read;
use crate::cli::context::Context;
use crate::cli::output::{emit, say};
use crate::manifest::{Endpoint, Loaded, Severity};
use crate::model::{SecretName, printable, without_bom};

#[derive(clap::Args)]
pub struct ImportOperations {
    file: PathBuf,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Old {
    name: String,
    url: String,
    secret: String,
    method: Option<String>,
    header: Option<String>,
    prefix: Option<String>,
}

impl ImportOperations {
    pub fn run(self, context: &Context) -> anyhow::Result<()> {
        let all: Vec<Old> = serde_json::from_slice(without_bom(&read(&self.file, 8 << 20)?)).map_err(|error| {
            anyhow!(
                "line {} of the file does not fit: it must be a JSON array of objects with name, url and secret, and \
                 optionally method, header and prefix",
                error.line()
            )
        })?;
        let manifest = convert(&all)?;
        let problems = Loaded::from_text(&manifest, &context.layout).problems;
        for problem in problems.iter() {
            say!(
                "line {}: {}\n  hint: {}",
                problem.at.line.unwrap_or(1),
                printable(&problem.message),
                printable(&problem.hint)
            );
        }
        emit(manifest.trim_end())?;
        ensure!(problems.count(Severity::Invalid) == 0, "the manifest needs the corrections above");
        say!(
            "Save this in {}, and run `enigmagent check`.",
            context.layout.manifest_parts().display()
        );
        Ok(())
    }
}

fn convert(all: &[Old]) -> anyhow::Result<String> {
    let (mut services, mut names) = (BTreeMap::new(), BTreeSet::new());
    let mut text = String::from(
        "# Each operation returns only its status, as before. `returns` lets it give data back.\n",
    );
    for old in all {
        let described = || format!("the operation {}", printable(&old.name));
        let url = old.url.trim().split('#').next().unwrap_or_default();
        let (place, query) =
            url.split_once('?').map_or((url, None), |(place, query)| (place, Some(query)));
        let (endpoint, _) = Endpoint::parse(place)
            .map_err(|why| anyhow!("its url is not valid: {why}"))
            .with_context(described)?;
        let origin =
            format!("{}://{}", if endpoint.tls { "https" } else { "http" }, endpoint.authority);
        if !services.contains_key(&origin) {
            let service = fitted(endpoint.authority.as_str(), "-", 64, |name| {
                services.values().all(|taken| taken != name)
            });
            write!(text, "\n[services.{service}]\nurl = {}\n", string(&origin))?;
            services.insert(origin.clone(), service);
        }

        let lead = if old.name.starts_with(|first: char| first.is_ascii_alphabetic()) {
            ""
        } else {
            "op_"
        };
        let name =
            fitted(&format!("{lead}{}", old.name), "_-", 64, |name| names.insert(name.to_owned()));
        if name != old.name {
            say!("{} is now {name}.", described());
        }
        let written = old.secret.trim().trim_start_matches("{{").trim_end_matches("}}");
        let secret = SecretName::from_reference(written)
            .context("its secret's name is not valid")
            .with_context(described)?;
        let path = place.splitn(4, '/').nth(3).unwrap_or_default();
        let target = format!(
            "/{}{}",
            encoded(path),
            query.map(|query| format!("?{}", literal_query(query))).unwrap_or_default()
        );
        let prefix = old.prefix.as_deref().unwrap_or("Bearer ").replace("{{", "{{{{");
        write!(
            text,
            "\n[operations.{name}]\nservice = {}\nrequest = {}\nheaders = {{ {} = {} }}\n",
            string(&services[&origin]),
            string(&format!(
                "{} {target}",
                old.method.as_deref().unwrap_or("GET").trim().to_uppercase()
            )),
            string(old.header.as_deref().unwrap_or("Authorization")),
            string(&format!("{prefix}{{{{{secret}}}}}")),
        )?;
    }
    Ok(text)
}

/// In the old file a brace was only a brace.
fn encoded(text: &str) -> String {
    text.replace('{', "%7B").replace('}', "%7D").replace(' ', "%20")
}

/// A query is decoded before references are looked for, so there a pair of braces is doubled.
fn literal_query(query: &str) -> String {
    encoded(query).replace("%7b", "%7B").replace("%7B%7B", "%7B%7B%7B%7B")
}

/// A TOML string. JSON's escapes are TOML's too, but TOML must escape DEL as well.
fn string(text: &str) -> String {
    serde_json::Value::from(text).to_string().replace('\u{7f}', "\\u007f")
}
