//! A request to a model: the most that it can use, and how to make that less.

use std::borrow::Cow;

use http::Method;
use serde_json::{Map, Value, json};

use crate::manifest::{OPAQUE, Provider, Spelling};
use crate::model::{Code, Refusal};

/// What a provider adds to each prompt, and to one with tools.
const FRAMING: u64 = 256;
const TOOL_FRAMING: u64 = 4096;
/// A shorter answer would not be worth its prompt.
const SHORTEST_ANSWER: u64 = 256;
const LONGEST_NAME: usize = 128;
/// With one of these keys, a prompt's bytes do not show how many tokens it has. They are in lower
/// case, with no underscore.
const MEDIA: [&str; 9] = [
    "audio",
    "audiourl",
    "filedata",
    "fileid",
    "fileurl",
    "imageurl",
    "inlinedata",
    "inputaudio",
    "videourl",
];
/// Nor do they with one of these at the top, which bring in what the provider has stored or fetches.
const STORED: [&str; 8] = [
    "cachedcontent",
    "continuationtoken",
    "conversation",
    "mcpservers",
    "previousresponseid",
    "prompt",
    "resumption",
    "thread",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    /// It runs no model.
    Free,
    /// Nobody can tell what it costs.
    Unknown,
    Model(Api),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Api {
    Messages,
    Chat,
    Responses,
    Embeddings,
    Generate,
}

/// The members at the top of a body.
pub type Body<'a> = [(String, Cow<'a, Value>)];

#[derive(Clone, Debug, PartialEq)]
pub struct Prompt {
    pub api: Api,
    pub model: String,
    /// No token is shorter than a byte.
    pub most_tokens: u64,
    pub has_media: bool,
    pub is_cached_long: bool,
    /// For each of `answers`.
    pub max_output: Option<u64>,
    pub answers: u64,
    thinking: u64,
    /// Those that it asks for, such as `priority`.
    pub tiers: Vec<String>,
    /// Its answer will be a stream that reports no usage.
    pub lacks_usage: bool,
    /// The member that has the maximum or the stream's options, as it came.
    settings: Option<(String, Map<String, Value>)>,
    /// The names under which it gives a maximum.
    max_names: Vec<String>,
}

impl Route {
    pub fn of(provider: Provider, method: &Method, path: &str) -> Self {
        let routes: &[_] = match provider {
            Provider::Anthropic => {
                &[("/messages", Self::Model(Api::Messages)), ("/messages/count_tokens", Self::Free)]
            }
            Provider::OpenAi => &[
                ("/chat/completions", Self::Model(Api::Chat)),
                ("/responses", Self::Model(Api::Responses)),
                ("/embeddings", Self::Model(Api::Embeddings)),
                ("/responses/input_tokens", Self::Free),
            ],
            Provider::Gemini => &[
                (":generateContent", Self::Model(Api::Generate)),
                (":streamGenerateContent", Self::Model(Api::Generate)),
                (":countTokens", Self::Free),
            ],
        };
        match *method {
            Method::GET | Method::HEAD | Method::DELETE => Self::Free,
            _ => {
                routes.iter().find(|(end, _)| path.ends_with(end)).map_or(Self::Unknown, |it| it.1)
            }
        }
    }
}

impl Prompt {
    /// `length` is that of the body's text.
    pub fn read(api: Api, path: &str, body: &Body, length: usize) -> Result<Self, Refusal> {
        let top = Object { api, members: body.iter().map(|(key, it)| (&**key, &**it)).collect() };
        let settings_name =
            if api == Api::Generate { "generationConfig" } else { "stream_options" };
        let (found, settings) = (top.find(settings_name)?, top.inner(settings_name)?);
        let (limits, thinking) = match api {
            Api::Generate => (&settings, settings.inner("thinkingConfig")?.count("thinkingBudget")),
            Api::Chat => (&top, top.inner("reasoning")?.count("max_tokens")),
            _ => (&top, top.inner("thinking")?.count("budget_tokens")),
        };
        let (mut max_output, mut max_names) = (None, Vec::new());
        for name in api.max_names() {
            // Only Anthropic takes 0 for no output. Others may take it for no limit.
            let given = limits.count(name)?.filter(|count| *count > 0 || api == Api::Messages);
            max_output = max_output.max(given);
            // OpenAI refuses a request that has a number under both of its names.
            let is_used = |(_, value): &(_, &Value)| !value.is_null() || api != Api::Chat;
            max_names.extend(limits.find(name)?.filter(is_used).map(|(key, _)| key.to_owned()));
        }
        let model = match api {
            Api::Generate => path.rsplit_once("/models/").and_then(|(_, it)| it.split(':').next()),
            _ => top.text("model")?,
        };
        let tiers: &[_] = match api {
            Api::Generate => &["serviceTier"],
            _ => &["service_tier", "speed", "inference_geo"],
        };
        let tiers = tiers.iter().filter_map(|name| top.text(name).transpose());
        let is_on = |object: &Object, name| Ok::<_, Refusal>(object.flag(name)? == Some(true));
        let mut marks = Marks::default();
        let for_model = top.members.iter().filter(|(key, _)| *key != "metadata");
        for_model.for_each(|(key, value)| marks.note(key, value));
        let is_stored = |(key, value): &(&str, &Value)| {
            !value.is_null() && STORED.contains(&&*Spelling::fold(key))
        };
        marks.has_media |= top.members.iter().any(is_stored);
        let framing = if marks.has_tools { TOOL_FRAMING } else { FRAMING };
        Ok(Self {
            api,
            model: name("model", model.unwrap_or_default())?,
            most_tokens: length as u64 + framing,
            has_media: marks.has_media,
            is_cached_long: marks.is_cached_long,
            max_output,
            answers: limits
                .count(if api == Api::Generate { "candidateCount" } else { "n" })?
                .map_or(1, |count| count.max(1)),
            // Gemini's -1 leaves it to the model.
            thinking: thinking.ok().flatten().unwrap_or(0),
            tiers: tiers.map(|tier| name("tier", tier?)).collect::<Result<_, _>>()?,
            lacks_usage: api == Api::Chat
                && is_on(&top, "stream")?
                && !is_on(&settings, "include_usage")?,
            settings: found.and_then(|(key, it)| Some((key.to_owned(), it.as_object()?.clone()))),
            max_names,
        })
    }

    /// For an API that may ignore the name under which the request gives its maximum.
    pub fn bound_also(&mut self, name: &str) {
        if self.max_names.iter().all(|given| given != name) {
            self.max_names.push(name.into());
        }
    }

    /// The values that it keeps for [`Self::edits`].
    pub fn settings(&self) -> impl Iterator<Item = &Value> {
        self.settings.iter().flat_map(|(_, members)| members.values())
    }

    /// What a bill needs, for as long as the call lasts.
    pub fn without_settings(&self) -> Self {
        let (model, tiers) = (self.model.clone(), self.tiers.clone());
        Self { model, tiers, settings: None, max_names: Vec::new(), ..*self }
    }

    /// How far a maximum of `asked` may be lowered.
    pub fn least_output(&self, asked: u64) -> u64 {
        asked.min(self.thinking.saturating_add(SHORTEST_ANSWER))
    }

    /// The members to put in its body, for it to keep to `max_output` and report its usage.
    pub fn edits(&self, max_output: u64) -> Vec<(String, Value)> {
        let usual = self.api.max_names().iter().take(self.max_names.is_empty().into());
        let names = self.max_names.iter().map(String::as_str).chain(usual.copied());
        let is_bounded = self.max_output == Some(max_output) && self.max_names.len() == 1;
        let mut edits =
            Vec::from_iter(names.filter(|_| !is_bounded).map(|it| (it.into(), json!(max_output))));
        let within = |usual: &str, more: Vec<(String, Value)>| {
            let (key, mut members) = self.settings.clone().unwrap_or((usual.into(), Map::new()));
            members.extend(more);
            (key, Value::Object(members))
        };
        if self.api == Api::Generate && !edits.is_empty() {
            edits = vec![within("generationConfig", edits)];
        }
        let usage = vec![("include_usage".into(), json!(true))];
        edits.extend(self.lacks_usage.then(|| within("stream_options", usage)));
        edits
    }
}

impl Api {
    /// The usual one comes first.
    fn max_names(self) -> &'static [&'static str] {
        match self {
            Self::Messages => &["max_tokens"],
            Self::Chat => &["max_completion_tokens", "max_tokens"],
            Self::Responses => &["max_output_tokens"],
            Self::Embeddings => &[],
            Self::Generate => &["maxOutputTokens"],
        }
    }
}

struct Object<'a> {
    api: Api,
    members: Vec<(&'a str, &'a Value)>,
}

impl<'a> Object<'a> {
    /// Google reads a name in snake case too. Any other lookalike may count or not, and is refused.
    fn find(&self, name: &str) -> Result<Option<(&'a str, &'a Value)>, Refusal> {
        let folded = Spelling::fold(name);
        let mut alike = self.members.iter().filter(|(key, _)| Spelling::fold(key) == folded);
        let is_it = |key: &str| {
            key == name || self.api == Api::Generate && key == heck::AsSnakeCase(name).to_string()
        };
        match (alike.next(), alike.next()) {
            (None, _) => Ok(None),
            (Some(found), None) if is_it(found.0) => Ok(Some(*found)),
            _ => Err(unreadable(name, "must be written exactly so, and once")),
        }
    }

    fn get<T>(
        &self,
        name: &str,
        kind: &str,
        read: impl FnOnce(&'a Value) -> Option<T>,
    ) -> Result<Option<T>, Refusal> {
        let value = self.find(name)?.map(|(_, value)| value).filter(|value| !value.is_null());
        value
            .map(|it| read(it).ok_or_else(|| unreadable(name, &format!("must be {kind}"))))
            .transpose()
    }

    fn count(&self, name: &str) -> Result<Option<u64>, Refusal> {
        self.get(name, "a whole number", |value| value.as_u64().filter(|count| *count < 1 << 31))
    }

    fn text(&self, name: &str) -> Result<Option<&'a str>, Refusal> {
        self.get(name, "a string", Value::as_str)
    }

    fn flag(&self, name: &str) -> Result<Option<bool>, Refusal> {
        self.get(name, "true or false", Value::as_bool)
    }

    fn inner(&self, name: &str) -> Result<Self, Refusal> {
        let members = self.get(name, "an object", Value::as_object)?.into_iter().flatten();
        Ok(Self { api: self.api, members: members.map(|(key, it)| (&**key, it)).collect() })
    }
}

/// What is found anywhere in a body.
#[derive(Default)]
struct Marks {
    has_media: bool,
    has_tools: bool,
    is_cached_long: bool,
}

impl Marks {
    fn note(&mut self, key: &str, value: &Value) {
        match (Spelling::fold(key).as_str(), value) {
            (_, Value::Null) => return,
            (key, _) if OPAQUE.contains(&key) => return,
            (key, _) if MEDIA.contains(&key) => self.has_media = true,
            ("tools" | "functions", _) => self.has_tools = true,
            ("ttl", kept) => self.is_cached_long |= kept != "5m" && kept != "30m",
            ("type", Value::String(kind)) => {
                self.has_media |= matches!(&**kind, "base64" | "url" | "item_reference")
            }
            _ => {}
        }
        self.look_into(value);
    }

    fn look_into(&mut self, value: &Value) {
        match value {
            Value::Array(items) => items.iter().for_each(|item| self.look_into(item)),
            Value::Object(members) => {
                let kind = members.get("type").and_then(Value::as_str);
                let has = |key| members.get(key).is_some_and(|it| !it.is_null());
                // OpenAI then takes the item's text from its own store.
                self.has_media |= matches!(kind, Some("reasoning" | "compaction"))
                    && has("id")
                    && !has("encrypted_content");
                let is_tool_call = kind == Some("tool_use");
                let read = members.iter().filter(|(key, _)| !(is_tool_call && *key == "input"));
                read.for_each(|(key, member)| self.note(key, member));
            }
            _ => {}
        }
    }
}

/// It goes into the log, and into messages.
fn name(what: &str, text: &str) -> Result<String, Refusal> {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"._:/@~+-".contains(&byte);
    let is_name = (1..=LONGEST_NAME).contains(&text.len()) && text.bytes().all(is_plain);
    is_name.then(|| text.to_owned()).ok_or_else(|| unreadable(what, "must be a plain name"))
}

fn unreadable(name: &str, why: &str) -> Refusal {
    Code::InvalidArguments.because(format!("this call is metered, so its `{name}` {why}"))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn read(api: Api, body: &Map<String, Value>) -> Result<Prompt, Refusal> {
        let members = Vec::from_iter(body.iter().map(|(key, it)| (key.clone(), Cow::Borrowed(it))));
        Prompt::read(api, "/v1/models/m:generateContent", &members, 0)
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 2000, ..crate::seeded() })]

        #[test]
        fn once_it_is_edited_no_spelling_asks_for_more_and_it_reports_its_usage(
            api in prop::sample::select(vec![Api::Messages, Api::Chat, Api::Responses, Api::Generate]),
            given in prop::collection::vec(
                ("max_(completion_|output_)?tokens|maxOutputTokens|Max_Tokens|stream", 0..5usize),
                0..4,
            ),
            config in "generationConfig|generation_config",
        ) {
            let values = [json!(9000), json!(0), json!(null), json!("9000"), json!(true)];
            let mut body = Map::from_iter(given.into_iter().map(|(key, at)| (key, values[at].clone())));
            if api == Api::Generate {
                body = Map::from_iter([(config, body.into())]);
            }
            body.insert("model".into(), json!("m"));
            let Ok(prompt) = read(api, &body) else { return Ok(()) };
            body.extend(prompt.edits(500));
            let edited = read(api, &body).unwrap();
            prop_assert_eq!((edited.max_output, edited.lacks_usage), (Some(500), false));
        }
    }
}
