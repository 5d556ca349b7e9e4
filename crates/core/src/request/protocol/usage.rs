//! The usage that a model's answer reports, whole or as a stream of events.
//!
//! A model can be made to write a lookalike into a tool's arguments, so only the provider's own place
//! for it counts.

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, StatusCode};
use memchr::memmem::Finder;
use serde::Deserialize;
use serde_json::Value;

use super::prompt::Api;
use crate::model::{Reported, Tokens};

/// Of a whole answer, so much of the end is kept. Providers put the usage there.
const TAIL: usize = 256 << 10;
/// After a longer one, the usage is unknown.
const LONGEST_EVENT: usize = 16 << 20;

pub struct UsageReader {
    api: Api,
    is_events: bool,
    is_error: bool,
    /// The daemon has asked for the event with the usage, which the client may not expect.
    hides_usage: bool,
    key: Finder<'static>,
    /// The unfinished line of a stream, or the end of a whole answer.
    kept: Vec<u8>,
    usage: Value,
    tier: Option<String>,
    /// The provider has said that no more will be used.
    is_final: bool,
    is_lost: bool,
    /// The provider has ended its answer, if only with an error.
    has_ended: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Event {
    #[serde(rename = "type")]
    kind: Option<String>,
    #[serde(alias = "usageMetadata")]
    usage: Value,
    service_tier: Option<String>,
    #[serde(alias = "response")]
    message: Option<Box<Event>>,
    choices: Option<Vec<serde::de::IgnoredAny>>,
}

impl UsageReader {
    pub fn new(api: Api, hides_usage: bool) -> Self {
        let key = if api == Api::Generate { "\"usageMetadata\"" } else { "\"usage\"" };
        Self {
            api,
            is_events: false,
            is_error: false,
            hides_usage,
            key: Finder::new(key),
            kept: Vec::new(),
            usage: Value::Null,
            tier: None,
            is_final: false,
            is_lost: false,
            has_ended: false,
        }
    }

    /// Comes before the answer's first piece.
    pub fn begin(&mut self, status: StatusCode, headers: &HeaderMap) {
        let label = headers.get(CONTENT_TYPE).map(|label| label.as_bytes().to_ascii_lowercase());
        self.is_events = label.is_some_and(|label| label.starts_with(b"text/event-stream"));
        self.is_error = status.is_client_error() || status.is_server_error();
        self.hides_usage &= self.is_events;
    }

    /// Whether the client gets fewer bytes than come.
    pub fn shortens(&self) -> bool {
        self.hides_usage
    }

    /// Takes the next piece, and returns what the client gets.
    pub fn push(&mut self, piece: Bytes) -> Bytes {
        if !self.is_events {
            self.keep_tail(&piece);
            return piece;
        }
        let Some(end) = memchr::memrchr(b'\n', &piece) else {
            self.kept.extend_from_slice(&piece);
            let cut = (self.kept.len() > LONGEST_EVENT).then(|| std::mem::take(&mut self.kept));
            // The rest of that line could begin with `data:` too.
            self.is_lost |= cut.is_some();
            return if self.hides_usage { cut.unwrap_or_default().into() } else { piece };
        };
        let lines = match self.kept.is_empty() {
            true => piece.slice(..=end),
            false => [&self.kept[..], &piece[..=end]].concat().into(),
        };
        self.kept = piece[end + 1..].to_vec();
        let shown = self.read_lines(lines);
        if self.hides_usage { shown } else { piece }
    }

    /// For an answer that has come whole. Returns the rest of what the client gets.
    pub fn finish(&mut self) -> Bytes {
        let kept = Bytes::from(std::mem::take(&mut self.kept));
        let rest = if self.is_events { self.read_lines(kept) } else { self.read_tail(&kept) };
        self.has_ended = true;
        // Anthropic's first event has the prompt's tokens alone.
        self.is_final |= self.is_error || !(self.is_events && self.api == Api::Messages);
        if self.hides_usage { rest } else { Bytes::new() }
    }

    /// `None` unless the answer has ended, or said all that it used. A whole answer with an error has used nothing.
    pub fn reported(&self) -> Option<Reported> {
        let has_prompt = self.has_ended && self.usage["input_tokens"].is_u64();
        let usage = Some(&self.usage).filter(|_| (self.is_final || has_prompt) && !self.is_lost)?;
        let mut reported = match self.api {
            _ if self.is_error => Some(Reported::default()),
            Api::Messages => anthropic(usage),
            Api::Chat | Api::Embeddings => openai(usage, ["prompt_tokens", "completion_tokens"]),
            Api::Responses => openai(usage, ["input_tokens", "output_tokens"]),
            Api::Generate => gemini(usage),
        }?;
        reported.tier.clone_from(&self.tier);
        reported.lacks_output = !self.is_final;
        Some(reported)
    }

    fn keep_tail(&mut self, piece: &[u8]) {
        if self.kept.len() > 2 * TAIL || piece.len() >= TAIL {
            self.kept
                .drain(..self.kept.len() - TAIL.saturating_sub(piece.len()).min(self.kept.len()));
        }
        self.kept.extend_from_slice(&piece[piece.len().saturating_sub(TAIL)..]);
    }

    /// Only from a key at the top can the rest of an answer be read as one object. Gemini may send
    /// a list of answers, of which the last counts.
    fn read_tail(&mut self, tail: &[u8]) -> Bytes {
        /// More of them are the agent's doing.
        const MOST_TRIES: usize = 64;
        let tail = tail.trim_ascii_end();
        let tail = tail.strip_suffix(b"]").unwrap_or(tail);
        let starts = Vec::from_iter(self.key.find_iter(tail));
        let from = |start: &usize| serde_json::from_slice(&[b"{", &tail[*start..]].concat()).ok();
        let whole = serde_json::from_slice(tail).ok();
        if let Some(event) = whole.or_else(|| starts.iter().rev().take(MOST_TRIES).find_map(from)) {
            self.note(event);
        }
        Bytes::new()
    }

    /// Returns them without an event that has nothing but the usage.
    fn read_lines(&mut self, lines: Bytes) -> Bytes {
        let (mut next, mut hidden) = (0, None);
        while let Some(at) = self.key.find(&lines[next..]).map(|found| next + found) {
            next = at + self.key.needle().len();
            // OpenAI has this in each event before the last.
            if lines[next..].starts_with(b":null") {
                continue;
            }
            let start = memchr::memrchr(b'\n', &lines[..at]).map_or(0, |before| before + 1);
            next = memchr::memchr(b'\n', &lines[at..]).map_or(lines.len(), |end| at + end + 1);
            let data = lines[start..next].strip_prefix(b"data:");
            let Some(event) = data.and_then(|it| serde_json::from_slice::<Event>(it).ok()) else {
                continue;
            };
            if event.usage.is_object() && event.choices.as_ref().is_some_and(Vec::is_empty) {
                hidden = Some(start..next);
            }
            self.note(event);
        }
        match hidden.filter(|_| self.hides_usage) {
            Some(line) => [&lines[..line.start], &lines[line.end..]].concat().into(),
            None => lines,
        }
    }

    fn note(&mut self, mut event: Event) {
        let kind = event.kind.take();
        let Event { usage, service_tier, .. } = event.message.take().map_or(event, |inner| *inner);
        let Value::Object(usage) = usage else { return };
        let is_last =
            ["message_delta", "response.completed", "response.incomplete", "response.failed"];
        self.is_final |= kind.is_some_and(|kind| is_last.contains(&kind.as_str()));
        self.tier = service_tier.or(self.tier.take());
        // The counts are running totals, and an event may leave out those that have not changed.
        for (key, value) in usage.into_iter().filter(|(_, value)| !value.is_null()) {
            self.usage[key] = value;
        }
    }
}

fn count(value: &Value) -> u64 {
    value.as_u64().unwrap_or(0)
}

/// The cached tokens are apart from the input. With compaction, only `iterations` has every pass.
fn anthropic(usage: &Value) -> Option<Reported> {
    let of = |usage: &Value| Tokens {
        input: count(&usage["input_tokens"]),
        cache_read: count(&usage["cache_read_input_tokens"]),
        cache_write: count(&usage["cache_creation_input_tokens"]),
        output: count(&usage["output_tokens"]),
        reasoning: count(&usage["output_tokens_details"]["thinking_tokens"]),
    };
    usage["output_tokens"].as_u64()?;
    let (stated, mut passes) = (of(usage), Tokens::default());
    usage["iterations"].as_array().into_iter().flatten().for_each(|pass| passes.add(of(pass)));
    Some(Reported {
        tokens: if passes.total() > stated.total() { passes } else { stated },
        long_cache_write: count(&usage["cache_creation"]["ephemeral_1h_input_tokens"]),
        ..Reported::default()
    })
}

/// The cached tokens are a part of the input.
fn openai(usage: &Value, [input, output]: [&str; 2]) -> Option<Reported> {
    let detail = |of: &str, key: &str| count(&usage[format!("{of}_details")][key]);
    let (cache_read, cache_write) =
        (detail(input, "cached_tokens"), detail(input, "cache_write_tokens"));
    Some(Reported {
        tokens: Tokens {
            input: usage[input].as_u64()?.saturating_sub(cache_read).saturating_sub(cache_write),
            cache_read,
            cache_write,
            output: count(&usage[output]),
            reasoning: detail(output, "reasoning_tokens"),
        },
        audio: detail(input, "audio_tokens"),
        // With the operator's own key at the provider, OpenRouter states only its fee.
        cost: usage["cost"].as_f64().filter(|cost| *cost >= 0.0 && usage["is_byok"] != true),
        ..Reported::default()
    })
}

/// The cached tokens are a part of the prompt, and thoughts are apart from the answer.
fn gemini(usage: &Value) -> Option<Reported> {
    let (cache_read, reasoning) =
        (count(&usage["cachedContentTokenCount"]), count(&usage["thoughtsTokenCount"]));
    let prompt = usage["promptTokenCount"].as_u64()?.saturating_sub(cache_read);
    let kinds = usage["promptTokensDetails"].as_array().into_iter().flatten();
    Some(Reported {
        tokens: Tokens {
            input: prompt.saturating_add(count(&usage["toolUsePromptTokenCount"])),
            cache_read,
            cache_write: 0,
            output: count(&usage["candidatesTokenCount"]).saturating_add(reasoning),
            reasoning,
        },
        audio: kinds
            .filter(|it| it["modality"] == "AUDIO")
            .map(|it| count(&it["tokenCount"]))
            .max()
            .unwrap_or(0),
        ..Reported::default()
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    /// With what the client gets.
    fn read(label: &str, hides_usage: bool, answer: &str, step: usize) -> (Option<u64>, Vec<u8>) {
        let mut reader = UsageReader::new(Api::Chat, hides_usage);
        reader
            .begin(StatusCode::OK, &HeaderMap::from_iter([(CONTENT_TYPE, label.parse().unwrap())]));
        let pieces = answer.as_bytes().chunks(step).map(Bytes::copy_from_slice);
        let mut shown = Vec::from_iter(pieces.flat_map(|piece| reader.push(piece)));
        shown.extend(reader.finish());
        (reader.reported().map(|it| it.tokens.total()), shown)
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 64, ..crate::seeded() })]

        #[test]
        fn only_the_providers_own_usage_counts_however_the_answer_is_cut(
            step in 1..200usize,
            is_long: bool,
            line_end in "\r?\n",
        ) {
            let fake = json!({ "usage": { "prompt_tokens": 1 } });
            let (real, lookalike) = (json!({ "prompt_tokens": 70, "completion_tokens": 7 }), json!([fake, fake.to_string()]));
            let padding = "x".repeat(if is_long { 3 * TAIL } else { 0 });
            for (usage, expected) in [(real.clone(), Some(77)), (Value::Null, None)] {
                let whole = json!({ "id": padding, "choices": lookalike, "usage": usage, "metadata": fake }).to_string();
                let found = read("application/json", true, &whole, step * 50);
                prop_assert_eq!(found, (expected, whole.into_bytes()));
            }

            let event = |data: Value| format!("data: {data}{line_end}");
            let (first, last) = (event(json!({ "choices": lookalike, "usage": null })), event(json!({ "choices": [], "usage": real })));
            let stream = |last: &str| format!("{first}{line_end}{last}{line_end}data: [DONE]");
            for (hides, shown) in [(false, stream(&last)), (true, stream(""))] {
                let found = read("text/event-stream", hides, &stream(&last), step);
                prop_assert_eq!(found, (Some(77), shown.into_bytes()));
            }
            prop_assert_eq!(read("text/event-stream", false, &stream(""), step).0, None);
        }
    }
}
