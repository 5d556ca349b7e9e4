//! A server's list of tools, a page at a time.

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::answer::failed;
use super::client::Client;
use super::link::Link;
use crate::custody::filter::scrub::Scrubber;
use crate::manifest::{Pin, Tool};
use crate::model::{Refusal, visible};

/// An operation's own limit is about what agents get.
const LARGEST_LIST: usize = 16 << 20;
const MOST_PAGES: usize = 200;
const MOST_TOOLS: usize = 10_000;
/// A definition is made into a tree, which takes many times its text.
const LARGEST_DEFINITION: usize = 1 << 20;
/// A list that changes between two pages can have a tool on both.
const MOST_LISTINGS: usize = 2;
const ASKED_FOR: &str = "its tools";

/// It has been scrubbed, and is otherwise in the server's words.
#[derive(Serialize, Deserialize)]
pub struct Listing {
    pub revision: String,
    pub instructions: Option<String>,
    pub tools: Vec<Listed>,
}

#[derive(Serialize, Deserialize)]
pub struct Listed {
    /// Of the definition before it was scrubbed, so it does not depend on what the vault holds.
    pub pins: [Pin; 2],
    pub definition: Box<RawValue>,
}

/// What a server lists under a tool's name.
pub enum Found {
    /// Only what the pin covers, so a call holds nothing whose size the operator has not accepted.
    Pinned(Value),
    Other(Pin),
    Nothing,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Page<T> {
    tools: Vec<T>,
    next_cursor: Option<String>,
}

struct Pages<'a> {
    client: Client<'a>,
    link: &'a Link,
    /// `None` after the last page.
    params: Option<Value>,
    pages: usize,
    tools: usize,
    bytes: usize,
}

pub async fn whole(client: Client<'_>) -> Result<Listing, Refusal> {
    let (link, instructions) = Link::open(client).await?;
    let (mut pages, mut all) = (Pages::new(client, &link), Vec::new());
    while let Some(tools) = pages.next().await? {
        all.extend(tools);
    }
    link.close(client).await;
    let scrubber = client.authenticated.scrubber();
    let scrubbed = |text: String| String::from_utf8_lossy(&scrubber.scrub(text.as_bytes())).into();
    Ok(Listing {
        revision: link.revision.unwrap_or_default().to_owned(),
        instructions: instructions.map(scrubbed),
        tools: all.iter().map(|tool| Listed::new(tool, &scrubber)).collect::<Result<_, _>>()?,
    })
}

/// Every definition of the name must be the pinned one.
pub async fn find(client: Client<'_>, link: &Link, tool: &Tool) -> Result<Found, Refusal> {
    #[derive(Deserialize)]
    struct Named {
        name: String,
    }

    let is_it = |listed: &&RawValue| {
        serde_json::from_str(listed.get()).is_ok_and(|listed: Named| listed.name == tool.name)
    };
    let (mut pages, mut found, mut listings) = (Pages::new(client, link), Found::Nothing, 0);
    while let Some(tools) = pages.next().await? {
        for listed in tools.iter().map(Box::as_ref).filter(is_it) {
            let covered = Pin::covered(&tree(listed)?);
            let pins = Pin::all_of(&covered);
            listings += 1;
            if !tool.is_pinned_to(&pins) {
                return Ok(Found::Other(pins[0]));
            } else if listings > MOST_LISTINGS {
                return Err(failed("listed this tool more than twice", ASKED_FOR));
            }
            found = Found::Pinned(covered);
        }
    }
    Ok(found)
}

impl Listed {
    fn new(tool: &RawValue, scrubber: &Scrubber) -> Result<Self, Refusal> {
        let definition = tree(tool)?;
        let mut covered = Pin::covered(&definition);
        scrub_as_seen(&mut covered, scrubber);
        let scrubbed = scrubber.scrub_json(covered.to_string().into_bytes());
        let shown = serde_json::from_slice(&scrubbed).map_err(|_| malformed())?;
        Ok(Self { pins: Pin::all_of(&definition), definition: shown })
    }
}

impl<'a> Pages<'a> {
    fn new(client: Client<'a>, link: &'a Link) -> Self {
        Self { client, link, params: Some(json!({})), pages: 0, tools: 0, bytes: 0 }
    }

    async fn next(&mut self) -> Result<Option<Vec<Box<RawValue>>>, Refusal> {
        let Some(params) = self.params.take() else { return Ok(None) };
        let answer = self.client.ask(self.link, "tools/list", &params, LARGEST_LIST).await?;
        let result = answer.into_result(ASKED_FOR)?;
        // They are counted before any takes up memory.
        let counted: Page<IgnoredAny> =
            serde_json::from_str(result.get()).map_err(|_| malformed())?;
        self.pages += 1;
        self.tools += counted.tools.len();
        self.bytes += result.get().len();
        if self.pages > MOST_PAGES || self.tools > MOST_TOOLS || self.bytes > LARGEST_LIST {
            return Err(failed("sent over 200 pages, 10,000 tools or 16 MiB", ASKED_FOR));
        }
        let Page { tools, next_cursor } =
            serde_json::from_str(result.get()).map_err(|_| malformed())?;
        self.params = next_cursor
            .filter(|cursor| !cursor.is_empty())
            .map(|cursor| json!({ "cursor": cursor }));
        Ok(Some(tools))
    }
}

/// An import removes invisible characters, which could join the parts of a secret.
fn scrub_as_seen(value: &mut Value, scrubber: &Scrubber) {
    match value {
        Value::String(text) => {
            let seen = visible(text);
            let scrubbed = scrubber.scrub(seen.as_bytes());
            if scrubbed != seen.as_bytes() {
                *text = String::from_utf8_lossy(&scrubbed).into_owned();
            }
        }
        Value::Array(items) => items.iter_mut().for_each(|item| scrub_as_seen(item, scrubber)),
        Value::Object(all) => all.values_mut().for_each(|item| scrub_as_seen(item, scrubber)),
        _ => {}
    }
}

fn tree(definition: &RawValue) -> Result<Value, Refusal> {
    if definition.get().len() > LARGEST_DEFINITION {
        return Err(failed("sent a definition of over 1 MiB", ASKED_FOR));
    }
    serde_json::from_str(definition.get()).map_err(|_| malformed())
}

fn malformed() -> Refusal {
    failed("sent something else", ASKED_FOR)
}
