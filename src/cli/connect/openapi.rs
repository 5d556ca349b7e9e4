//! `enigmagent connect --openapi`

use std::path::{Path, PathBuf};

use anyhow::{Context as _, bail};
use enigmagent_import::openapi::routes::{self, Pick, Route};
use enigmagent_import::openapi::{Choices, Document, Imported, convert};
use heck::ToSnakeCase;
use serde_json::{Value, json};

use super::{Network, Plan};
use crate::cli::import;
use crate::cli::output::{Format, Misuse, counted, emit_json, emit_table, say};
use crate::sys::Layout;

const LARGEST_FILE: u64 = 64 << 20;

#[derive(clap::Args)]
#[group(requires = "source")]
#[command(next_help_heading = "Importing a description")]
pub struct Import {
    /// An OpenAPI 3 or Swagger 2 file, in JSON or YAML. With nothing picked, list its operations
    #[arg(long, value_name = "FILE", group = "source")]
    pub openapi: Option<PathBuf>,
    /// The service's name, which begins those of its operations and secrets [default: the file's or host's]
    #[arg(long, value_parser = service_name)]
    pub(super) name: Option<String>,
    /// Where the API is. With no path, the description's is added [default: the description's]
    #[arg(long)]
    url: Option<String>,
    /// The description's security schemes, with commas; or bearer, basic, header:NAME, query:NAME, cookie:NAME or none
    #[arg(long, value_name = "SCHEME")]
    pub(super) auth: Option<String>,
    /// Where the daemon mints the tokens of an OAuth 2 scheme [default: you store a token yourself]
    #[arg(long, value_name = "URL")]
    token_url: Option<String>,
    /// What agents get back: status, ok, body, or fields such as id,user.login [default: status, or a tool's result]
    #[arg(long, value_name = "WHAT", value_delimiter = ',')]
    returns: Vec<String>,
    #[command(flatten)]
    pub(super) pick: Pick,
}

pub fn list(file: &Path, format: Format) -> anyhow::Result<()> {
    let document = read(file)?;
    let routes = routes::all(&document, &tell)?;
    if format.json {
        return emit_json(&routes);
    }
    let row = |route: &Route| [route.id.clone(), route.tags.join(","), route.request()];
    emit_table(["ID", "TAGS", "REQUEST"], routes.iter().map(row))?;
    tell("\nNothing was imported. Pick operations with --id, --tag, --method or --all.");
    Ok(())
}

impl Import {
    pub fn picks_nothing(&self) -> bool {
        self.pick.is_empty()
    }

    pub(super) fn plan(
        &self,
        file: &Path,
        network: &Network,
        layout: &Layout,
    ) -> anyhow::Result<Plan> {
        let name = self.name.clone().map_or_else(|| named_after(file), Ok)?;
        let choices = Choices {
            name: &name,
            url: self.url.as_deref(),
            auth: self.auth.as_deref(),
            token_url: self.token_url.as_deref(),
            returns: self.returns().unwrap_or(json!("status")),
            pick: &self.pick,
            network: network.lines(),
        };
        let Imported { manifest, secrets, counts: (usable, picked) } =
            convert(&read(file)?, choices, layout, &tell)?;
        say!("Converted {usable} of {}.", counted(picked, "operation"));
        Ok(Plan {
            manifest,
            name,
            secrets,
            secrets_can_wait: true,
            has_foreign_url: self.url.is_none(),
            probe: None,
        })
    }

    pub(super) fn returns(&self) -> Option<Value> {
        match &self.returns[..] {
            [] => None,
            [word] if ["status", "ok", "body"].contains(&word.as_str()) => Some(json!(word)),
            fields => Some(json!(fields)),
        }
    }
}

fn read(file: &Path) -> anyhow::Result<Document> {
    let folder = std::path::absolute(file)?.parent().and_then(|it| it.canonicalize().ok());
    let beneath = |relative: &Path| {
        let inside = |folder: &PathBuf| {
            folder
                .join(relative)
                .canonicalize()
                .ok()
                .filter(|it| it.starts_with(folder) && it.is_file())
        };
        let path = folder.as_ref().and_then(inside);
        path.map(|path| Ok(import::read(&path, LARGEST_FILE)?.to_vec())).transpose()
    };
    Document::parse(&import::read(file, LARGEST_FILE)?, file, &beneath)
}

fn tell(text: &str) {
    say!("{text}");
}

/// Never after the description's title, or the description would choose which secret it gets.
fn named_after(file: &Path) -> anyhow::Result<String> {
    let stem = file.file_stem().unwrap_or_default().to_string_lossy().to_snake_case();
    service_name(&stem).context(Misuse("the file's name will not do, so give --name".into()))
}

pub fn service_name(text: &str) -> anyhow::Result<String> {
    let fits = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '_' || c == '-';
    if text.len() > 24 || !text.starts_with(char::is_lowercase) || !text.chars().all(fits) {
        bail!("a name is a small letter, then up to 23 small letters, digits, _ or -");
    }
    Ok(text.to_owned())
}
