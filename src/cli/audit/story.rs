//! A story in words, for the terminal and the console.

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;

use crate::audit::{Ending, Record, Story};
use crate::cli::literal::literal;
use crate::cli::output::counted;
use crate::model::Id;

/// All of its text has been through [`literal`].
pub struct Told {
    /// Of its first record.
    pub seq: u64,
    pub time: Timestamp,
    pub ending: Ending,
    pub agent: String,
    /// The operation, or else the request that no operation took.
    pub subject: String,
    pub arguments: Option<String>,
    pub id: Option<String>,
    pub approval: Option<String>,
    pub steps: Vec<Step>,
}

pub struct Step {
    pub time: Timestamp,
    pub verb: String,
    /// The rest of its sentence.
    pub text: String,
}

impl Told {
    pub fn of(story: &Story) -> Self {
        let (mut records, none) = (Vec::from_iter(story.records()), Record::default());
        // The decision has said the same.
        records.dedup_by(|it, earlier| {
            it.event == "refused" && (earlier.event == "lapsed" || is_action(earlier, "deny"))
        });
        let first = records.first().unwrap_or(&none);
        let asked = (first.event == "held").then(|| (first.time, ("asked".into(), origin(first))));
        let others =
            records.iter().map(|record| (record.time, step(record, record.seq == first.seq)));
        let (ending, last) = story.end();
        let cut_off = match (last.event, ending) {
            ("held", Ending::Refused) => Some(("lapsed", "(the daemon stopped or was locked)")),
            ("call", Ending::Failed) => Some(("interrupted:", "it may have reached the API")),
            ("operator", Ending::Failed) => Some(("interrupted:", "nothing was sent")),
            _ => None,
        };
        let cut_off = cut_off.map(|(verb, text)| (last.time, (verb.into(), text.into())));
        let steps = asked.into_iter().chain(others).chain(cut_off);
        Self {
            seq: first.seq,
            time: first.time,
            ending,
            agent: literal(first.agent.as_deref().unwrap_or_default()),
            subject: literal(&first.operation.clone().unwrap_or_else(|| request(first))),
            arguments: first.details.get("arguments").map(|all| literal(&arguments(all))),
            id: first.id.as_deref().map(literal),
            approval: first.text("approval").map(literal),
            steps: steps
                .map(|(time, (verb, text))| Step {
                    time,
                    verb: literal(&verb),
                    text: literal(&text),
                })
                .collect(),
        }
    }
}

/// Each keeps its quotes, so that it cannot pass for another part of the line.
pub fn arguments(all: &Value) -> String {
    /// An agent's own object passes for this only if it has nothing else to show.
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Digested {
        length: u64,
        #[serde(rename = "digest")]
        _digest: Id<8>,
    }
    let one = |(name, value): (&String, &Value)| match Digested::deserialize(value) {
        Ok(Digested { length, .. }) if value.is_object() => {
            format!("{name}=<{}>", counted(length, "byte"))
        }
        _ => format!("{name}={value}"),
    };
    Vec::from_iter(all.as_object().into_iter().flatten().map(one)).join(", ")
}

/// What a refused passthrough request asked for.
pub fn request(record: &Record) -> String {
    let [method, host, path] = ["method", "host", "path"].map(|key| text(record, key));
    format!("{method} {host}{path}").trim().to_owned()
}

/// Why a request was refused.
pub fn cause(record: &Record) -> String {
    // The reason names both, if there is one.
    let names = [("rule", "by"), ("parameter", "for the argument")]
        .map(|(key, lead)| record.text(key).map(|name| format!("{lead} `{name}`")));
    let names = Vec::from_iter(names.into_iter().flatten()).join(" ");
    sentence([text(record, "error"), record.text("reason").unwrap_or(&names)], ": ")
}

fn step(record: &Record, is_first: bool) -> (String, String) {
    let get = |key| text(record, key);
    let (verb, rest) = match (&*record.event, record.action.as_deref().unwrap_or_default()) {
        ("call", _) if is_first => ("sent", sentence([&origin(record), &protocol(record)], ": ")),
        ("call", _) => ("sent", String::new()),
        ("outcome", _) => outcome(record),
        ("held", _) => {
            let rule = format!("by `{}`", get("rule"));
            ("held", sentence([&rule, get("reason"), &protocol(record)], ": "))
        }
        ("operator", "approve") if record.detail("remember") == true => {
            ("approved", decider(record) + ", with its targets remembered")
        }
        ("operator", "approve") => ("approved", decider(record)),
        ("operator", "deny") => ("denied", sentence([&decider(record), get("reason")], ": ")),
        ("lapsed", _) => ("lapsed", format!("({})", get("message"))),
        ("refused", _) => {
            let verb =
                if record.detail("dry_run") == true { "dry run: refused" } else { "refused" };
            let request = record.operation.as_ref().map(|_| request(record)).unwrap_or_default();
            (verb, sentence([&request, &format!("with {}", cause(record))], " "))
        }
        ("dry_run", _) => match record.text("rule") {
            Some(rule) => ("dry run:", format!("it would be held by `{rule}`")),
            None => ("dry run:", "nothing was sent".into()),
        },
        ("replay", _) => ("replayed", format!("the result of {}", get("first"))),
        ("tainted", _) => ("tainted", "by this call's answer".into()),
        ("flagged", _) => {
            ("flagged", format!("for {}", Vec::from_iter(record.list("signs")).join(", ")))
        }
        ("suspended", _) => ("suspended", format!("for {}", get("cause"))),
        ("alarm", _) => {
            ("alarm:", sentence([&get("cause").replace('_', " "), get("secret")], ", "))
        }
        ("suppressed", _) => {
            let count = record.detail("count");
            ("not recorded:", format!("{count} refusals and dry runs, which were too many"))
        }
        ("operator" | "deposit", action) => {
            let rest = sentence([&action.replace('_', " "), &names(record)], " ");
            return (format!("{}:", record.event), rest);
        }
        (event, _) => return (event.replace('_', " "), names(record)),
    };
    (verb.to_owned(), rest)
}

fn outcome(record: &Record) -> (&'static str, String) {
    let (took, message) = (format!("{} ms", record.detail("ms")), text(record, "message"));
    let Some(error) = record.text("error") else {
        let status = record.detail("status").as_u64().map(|it| it.to_string()).unwrap_or_default();
        return ("answered", sentence([&sentence([&status, "in", &took], " "), message], ": "));
    };
    let fate = if record.detail("sent") == true { "may have reached" } else { "did not reach" };
    ("failed", format!("after {took}, and {fate} the API: {}", sentence([error, message], ": ")))
}

fn origin(record: &Record) -> String {
    let peer = match (record.text("address"), record.detail("pid").as_u64()) {
        (Some(address), _) => address.to_owned(),
        (None, Some(pid)) => format!("uid {}, pid {pid}", record.detail("uid")),
        (None, None) => format!("uid {}", record.detail("uid")),
    };
    let child = record.text("child").map(|id| format!("child token {id}")).unwrap_or_default();
    format!("from {}", sentence([&peer, &child], ", "))
}

fn decider(record: &Record) -> String {
    let place = if record.detail("console") == true { " in the console" } else { "" };
    match (record.text("by"), record.detail("uid")) {
        (Some(name), uid) => format!("by {name} (uid {uid}){place}"),
        (None, uid) => format!("by uid {uid}"),
    }
}

/// The refs of a push, or the fields of a GraphQL request.
fn protocol(record: &Record) -> String {
    let word = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let each = |key, list| record.detail(key)[list].as_array().into_iter().flatten();
    let refs =
        each("git", "refs").map(|it| format!("{} {}", word(&it["action"]), word(&it["name"])));
    Vec::from_iter(refs.chain(each("graphql", "fields").map(word))).join(", ")
}

/// What any other event is about.
fn names(record: &Record) -> String {
    let single = ["secret", "name", "to", "child", "cause"].map(|key| record.text(key));
    let listed = ["secrets", "changes"].into_iter().flat_map(|key| record.list(key));
    Vec::from_iter(single.into_iter().flatten().chain(listed)).join(", ")
}

fn is_action(record: &Record, action: &str) -> bool {
    record.action.as_deref() == Some(action)
}

fn text<'a>(record: &'a Record, key: &str) -> &'a str {
    record.text(key).unwrap_or_default()
}

fn sentence<const N: usize>(parts: [&str; N], between: &str) -> String {
    Vec::from_iter(parts.into_iter().filter(|part| !part.is_empty())).join(between)
}
