//! The presets: the files of `config/presets`, built into the binary.

mod flags;
mod recover;
mod revisions;
mod template;
mod update;

use std::collections::BTreeMap;
use std::io::{self, IsTerminal, Write};
use std::sync::LazyLock;

use anyhow::{Context as _, bail, ensure};
use include_dir::{Dir, File, include_dir};
use regex::Regex;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Credential, Network, Plan};
use crate::cli::output::{Format, Misuse, emit_json, emit_table, joined, say};
use crate::model::OperationName;
pub use revisions::outdated;
use template::Answer;

/// A preset, and the answers that were given as flags.
pub struct Chosen {
    name: String,
    given: BTreeMap<String, String>,
    pub is_update: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Preset {
    title: String,
    docs: String,
    probe: Option<OperationName>,
    manifest: String,
    #[serde(default)]
    asks: Vec<Ask>,
    #[serde(default)]
    secrets: Vec<Credential>,
}

/// A question whose answer narrows the grant. Its name is its flag too.
#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
struct Ask {
    name: String,
    prompt: String,
    pattern: String,
    default: Option<String>,
    /// Its flag needs no value. A no is the empty answer.
    #[serde(default)]
    switch: bool,
}

type Answers<'a> = BTreeMap<&'a str, Answer>;

static PRESETS: LazyLock<BTreeMap<String, Preset>> = LazyLock::new(|| {
    static FOLDER: Dir = include_dir!("$CARGO_MANIFEST_DIR/config/presets");
    let read = |file: &File| {
        let name = file.path().to_str()?.strip_suffix(".toml")?;
        let preset = toml::from_slice(file.contents()).expect("a test reads every preset");
        Some((name.to_owned(), preset))
    };
    FOLDER.files().filter_map(read).collect()
});

pub fn list(format: Format) -> anyhow::Result<()> {
    if format.json {
        let describe = |(name, Preset { title, docs, probe, asks, secrets, .. }): (_, &Preset)| {
            json!({
                "name": name,
                "title": title,
                "docs": docs,
                "probe": probe,
                "asks": asks,
                "secrets": secrets,
            })
        };
        return emit_json(&PRESETS.iter().map(describe).collect::<Vec<_>>());
    }
    let row = |(name, preset): (&String, &Preset)| {
        let flags: Vec<_> = preset.asks.iter().map(|ask| format!("--{}", ask.name)).collect();
        let secrets: Vec<_> = preset.secrets.iter().map(|secret| &secret.name).collect();
        [name.clone(), preset.title.clone(), flags.join(" "), joined(&secrets)]
    };
    emit_table(["PRESET", "SERVICE", "ASKS FOR", "SECRETS"], PRESETS.iter().map(row))?;
    say!(
        "\nRun `enigmagent connect PRESET`, or for another API `enigmagent connect --openapi FILE`."
    );
    Ok(())
}

impl Chosen {
    pub(super) fn plan(self, network: &Network) -> anyhow::Result<Plan> {
        let Self { name, given, .. } = self;
        let preset = &PRESETS[&name];
        let mut answers = BTreeMap::new();
        for ask in &preset.asks {
            answers.insert(ask.name.as_str(), ask.answer(given.get(&ask.name))?);
        }
        Ok(Plan {
            manifest: preset.text(&name, revisions::current(&name), &answers, &network.lines())?,
            name,
            secrets: preset.secrets.clone(),
            secrets_can_wait: false,
            has_foreign_url: false,
            probe: preset.probe.clone(),
        })
    }
}

impl Preset {
    fn text(
        &self,
        name: &str,
        revision: usize,
        answers: &Answers,
        network: &str,
    ) -> anyhow::Result<String> {
        let filled = template::fill(&self.manifest, answers, network)?;
        Ok(revisions::header(name, &self.docs, revision) + &filled)
    }
}

impl Ask {
    fn answer(&self, given: Option<&String>) -> anyhow::Result<Answer> {
        let Self { name, prompt, default, .. } = self;
        if given.is_none() && io::stdin().is_terminal() {
            return self.converse();
        }
        let Some(text) = given.or(default.as_ref()) else {
            bail!(Misuse(format!("there is no terminal to ask in, so give --{name}: {prompt}")));
        };
        self.accept(text).map_err(|why| Misuse(format!("--{name} ({prompt}): {why}")).into())
    }

    /// An empty one is explained by the prompt.
    fn shown_default(&self) -> Option<&str> {
        self.default.as_deref().filter(|text| !text.is_empty())
    }

    fn converse(&self) -> anyhow::Result<Answer> {
        let offer = self.shown_default().map(|text| format!(" [{text}]")).unwrap_or_default();
        loop {
            write!(io::stderr(), "{}{offer}: ", self.prompt)?;
            let typed = io::stdin().lines().next().context("there was no answer")??;
            let default = self.default.as_ref().filter(|_| typed.trim().is_empty());
            match self.accept(default.unwrap_or(&typed)) {
                Ok(answer) => return Ok(answer),
                Err(why) => say!("Try again: {why}"),
            }
        }
    }

    /// The error does not repeat the text, which may be a key pasted one prompt too early.
    fn accept(&self, text: &str) -> anyhow::Result<Answer> {
        let (text, whole) = (text.trim(), Regex::new(&format!("^(?:{})$", self.pattern))?);
        ensure!(whole.is_match(text), "it must match {}", self.pattern);
        let is_no = self.switch && text.starts_with(['n', 'N']);
        Ok(if is_no { "" } else { text }.parse()?)
    }
}
