//! The format of one record, and how it is linked to the one before.
//!
//! A line ends in `,"mac":"…"}`: an HMAC over the previous link and all of the line before that
//! field. While the vault is locked there is no key, so the field is `hash`, a plain SHA-256 of
//! the same. The next keyed record covers that hash, and thereby seals it.

use jiff::Timestamp;
use jiff::fmt::temporal::DateTimePrinter;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::sys::{Key, Keyed};

const FORMAT: u32 = 1;
const LAST_SEQ: u64 = 999_999_999_999_999;

/// The events that can occur while the vault is locked.
const UNKEYED_EVENTS: &[&str] = &[
    "start",
    "stop",
    "refused",
    "suppressed",
    "repaired",
    "reload",
    "reload_failed",
    "clock_step",
];

/// The number and link of the latest record. Before the first record, both are zero.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Head {
    pub seq: u64,
    #[serde(with = "const_hex::serde::no_prefix")]
    pub link: [u8; 32],
}

/// A line of the log, taken apart.
pub(super) struct RecordLine<'a> {
    pub head: Head,
    event: &'a str,
    pub is_keyed: bool,
    names_agent: bool,
    action: Option<&'a str>,
    body: &'a [u8],
}

pub(super) struct ChainKey(Keyed);

impl ChainKey {
    pub fn new(audit_key: &Key) -> Self {
        Self(Keyed::new(audit_key, "audit chain"))
    }

    /// For a checkpoint. In the input for a record, a brace follows the link.
    pub fn vouch_for(&self, head: &Head) -> [u8; 32] {
        self.0.of(&[&head.link, b"checkpoint", &head.seq.to_be_bytes()])
    }
}

impl Head {
    /// The number and link of the record on this line.
    pub fn of_line(line: &[u8]) -> Option<Self> {
        RecordLine::parse(line).map(|line| line.head)
    }

    pub(super) fn is_possible(&self) -> bool {
        self.seq < LAST_SEQ
    }

    /// Writes the next record to `out`, and moves on to it. `state` is a generation of `state.db`.
    pub(super) fn append(
        &mut self,
        event: &impl Serialize,
        state: Option<u64>,
        key: Option<&ChainKey>,
        out: &mut Vec<u8>,
    ) {
        self.seq += 1;
        let start = out.len();
        for (before, number) in [(r#"{"v":"#, FORMAT.into()), (r#","seq":"#, self.seq)] {
            out.extend_from_slice(before.as_bytes());
            serde_json::to_writer(&mut *out, &number).expect("a number is JSON");
        }
        out.extend_from_slice(br#","time":""#);
        DateTimePrinter::new()
            .print_timestamp(&Timestamp::now(), &mut *out)
            .expect("a vector has room");
        out.push(b'"');
        if let Some(generation) = state {
            out.extend_from_slice(br#","state":"#);
            serde_json::to_writer(&mut *out, &generation).expect("a number is JSON");
        }
        // The event's members join these, so it loses its braces.
        let brace = out.len();
        serde_json::to_writer(&mut *out, event).expect("events are plain data");
        out[brace] = b',';
        out.pop();
        self.link = link(&self.link, &out[start..], key);
        out.extend_from_slice(link_field(key.is_some()));
        out.extend_from_slice(const_hex::Buffer::<32>::new().format(&self.link).as_bytes());
        out.extend_from_slice(b"\"}\n");
    }
}

impl<'a> RecordLine<'a> {
    /// Reads a line without its line end.
    pub fn parse(line: &'a [u8]) -> Option<Self> {
        #[derive(Deserialize)]
        struct Record<'a> {
            v: u32,
            seq: u64,
            event: &'a str,
            action: Option<&'a str>,
            agent: Option<serde::de::IgnoredAny>,
        }

        let Record { v: FORMAT, seq: seq @ 1..LAST_SEQ, event, action, agent } =
            serde_json::from_slice(line).ok()?
        else {
            return None;
        };
        let (rest, hex) = line.strip_suffix(b"\"}")?.split_last_chunk::<64>()?;
        let is_keyed = rest.ends_with(link_field(true));
        let body = rest.strip_suffix(link_field(is_keyed))?;
        let link = const_hex::decode_to_array(hex).ok()?;
        let is_as_written = !hex.iter().any(u8::is_ascii_uppercase);
        is_as_written.then_some(Self {
            head: Head { seq, link },
            event,
            is_keyed,
            names_agent: agent.is_some(),
            action,
            body,
        })
    }

    /// Anyone can compute a plain hash, so one counts only for what a locked daemon can write.
    pub fn lacks_its_key(&self) -> bool {
        !self.is_keyed
            && (!UNKEYED_EVENTS.contains(&self.event)
                || self.event == "refused" && self.names_agent)
    }

    /// Whether a log can begin with this.
    pub fn is_beginning(&self) -> bool {
        self.is_keyed && matches!(self.action, Some("init" | "move_in"))
    }

    pub fn is_unanchored(&self) -> bool {
        self.event == "unanchored"
    }

    /// Whether this is the record after `previous`, with nothing but its number changed.
    pub fn is_renumbered(&self, previous: &Head, key: &ChainKey) -> bool {
        let [found, expected] =
            [self.head.seq, previous.seq + 1].map(|seq| format!("\"seq\":{seq}"));
        let body = String::from_utf8_lossy(self.body).replacen(&found, &expected, 1);
        RecordLine { body: body.as_bytes(), ..*self }.follows(previous, key)
    }

    /// Whether this line was written, as it stands, straight after `previous`.
    pub fn follows(&self, previous: &Head, key: &ChainKey) -> bool {
        let expected = link(&previous.link, self.body, self.is_keyed.then_some(key));
        subtle::ConstantTimeEq::ct_eq(&expected[..], &self.head.link[..]).into()
    }
}

fn link(previous: &[u8; 32], body: &[u8], key: Option<&ChainKey>) -> [u8; 32] {
    match key {
        Some(key) => key.0.of(&[previous, body]),
        None => Sha256::new().chain_update(previous).chain_update(body).finalize().into(),
    }
}

fn link_field(is_keyed: bool) -> &'static [u8] {
    if is_keyed { b",\"mac\":\"" } else { b",\"hash\":\"" }
}
