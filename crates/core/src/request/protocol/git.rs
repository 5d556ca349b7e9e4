//! A git push over HTTP: the commands before its pack, and the server's report on them.
//!
//! The format is that of gitprotocol-pack(5). What servers could read in two ways is refused.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};

pub use crate::model::RefAction as Action;
use crate::model::{Code, Refusal};

/// The commands and options of a push must lie within so many bytes.
pub const LONGEST_HEAD: usize = 1 << 20;
const LONGEST_LINE: usize = 65_520;
const LONGEST_NAME: usize = 1024;
const MOST_REFS: usize = 2000;
const MOST_OPTIONS: usize = 64;
const LONGEST_REASON: usize = 500;
const FLUSH: &[u8] = b"0000";

/// It is `git` in a rule.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Push {
    pub refs: Vec<Ref>,
    /// From `git push -o`. A server may take one as an order to merge, or to skip CI.
    pub options: Vec<String>,
    #[serde(skip)]
    wants_report: bool,
    #[serde(skip)]
    has_side_band: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ref {
    pub name: String,
    pub action: Action,
    pub old: String,
    pub new: String,
    /// The agent created this branch, and `old` is where it left it.
    pub owned: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Unreadable {
    /// More bytes may mend it.
    Unfinished,
    Because(&'static str),
}

/// Lines in git's pkt-line framing.
struct Packets<'a>(&'a [u8]);

impl Push {
    /// `bytes` is the start of the body.
    pub fn parse(bytes: &[u8]) -> Result<Self, Unreadable> {
        let (mut packets, mut push) =
            (Packets(&bytes[..bytes.len().min(LONGEST_HEAD)]), Self::default());
        let (mut has_options, mut names) = (false, HashSet::new());
        while let Some(line) = packets.next_text()? {
            if let Some(id) = line.strip_prefix("shallow ").filter(|_| push.refs.is_empty()) {
                ensure(is_id(id), "a shallow line has no object id")?;
                continue;
            }
            ensure(!line.starts_with("push-cert"), "it is signed; push without --signed")?;
            let (command, capabilities) = line.split_once('\0').unwrap_or((line, ""));
            if push.refs.is_empty() {
                ensure(
                    capabilities.bytes().all(|it| matches!(it, b' '..=b'~')),
                    "its capabilities are not plain text",
                )?;
                let has =
                    |name| capabilities.split(' ').any(|it| it.split('=').next() == Some(name));
                push.wants_report = has("report-status") || has("report-status-v2");
                (push.has_side_band, has_options) = (has("side-band-64k"), has("push-options"));
            } else {
                ensure(
                    command.len() == line.len(),
                    "only its first command may have capabilities",
                )?;
            }
            ensure(push.refs.len() < MOST_REFS, "it has over 2,000 refs; push them in parts")?;
            let (name, new) = Ref::parse(command)?;
            ensure(names.insert(name), "it names a ref twice")?;
            push.refs.push(new);
        }
        while let Some(option) = has_options.then(|| packets.next_text()).transpose()?.flatten() {
            ensure(push.options.len() < MOST_OPTIONS, "it has too many options")?;
            let is_plain = option.len() <= LONGEST_NAME && !option.contains(char::is_control);
            ensure(is_plain, "an option is too long, or has a control character")?;
            push.options.push(option.to_owned());
        }
        Ok(push)
    }

    /// Whether it may move or delete what is not the agent's own. An option can order a merge.
    pub fn destroys(&self) -> bool {
        let is_foreign = |it: &Ref| it.action != Action::Create && !it.owned;
        !self.options.is_empty() || self.refs.iter().any(is_foreign)
    }

    pub fn deletes_foreign(&self) -> bool {
        self.refs.iter().any(|it| it.action == Action::Delete && !it.owned)
    }

    /// A push of refs that are not the agent's, for tests of a policy.
    pub fn of_refs<'a>(refs: impl IntoIterator<Item = (&'a str, Action)>) -> Self {
        let one = |(name, action): (&str, _)| {
            let id = |is_absent| if is_absent { "0" } else { "1" }.repeat(40);
            let (old, new) = (id(action == Action::Create), id(action == Action::Delete));
            Ref { name: name.to_owned(), action, old, new, owned: false }
        };
        Self { refs: refs.into_iter().map(one).collect(), ..Self::default() }
    }

    /// About how many bytes it takes in memory.
    pub fn weight(&self) -> usize {
        self.refs.iter().map(|it| 256 + it.name.len()).sum()
    }

    /// The refs that the server's `answer` says it has changed, each as it was asked to.
    pub fn accepted(&self, answer: &[u8]) -> Vec<&Ref> {
        let report = if self.has_side_band { &first_band(answer)[..] } else { answer };
        let (mut packets, mut accepted, mut latest) = (Packets(report), HashSet::new(), None);
        if packets.next_text() != Ok(Some("unpack ok")) {
            return Vec::new();
        }
        loop {
            match packets.next_text() {
                Ok(None) => break,
                Err(_) => return Vec::new(),
                // A hook has done something else in its place.
                Ok(Some(line)) if line.starts_with("option ") => {
                    _ = latest.map(|name| accepted.remove(name))
                }
                Ok(Some(line)) => {
                    latest = line.strip_prefix("ok ");
                    accepted.extend(latest);
                }
            }
        }
        self.refs.iter().filter(|it| accepted.contains(it.name.as_str())).collect()
    }

    /// The answer by which git shows each ref as rejected, unless the client has asked for none.
    pub fn rejection(&self, reason: &str) -> Option<Vec<u8>> {
        let reason =
            reason[..reason.floor_char_boundary(LONGEST_REASON)].replace(char::is_control, " ");
        let lines = self.refs.iter().map(|it| format!("ng {} {reason}\n", it.name));
        let lines = ["unpack ok\n".to_owned()].into_iter().chain(lines);
        let mut report =
            Vec::from_iter(lines.flat_map(|line| packet(&[line.as_bytes()])).chain(*b"0000"));
        if self.has_side_band {
            let bands = report.chunks(LONGEST_LINE - 5).flat_map(|chunk| packet(&[&[1], chunk]));
            report = bands.chain(*b"0000").collect();
        }
        self.wants_report.then_some(report)
    }
}

/// Before a long push, git sends this to see whether it needs a password.
pub fn is_probe(body: &[u8]) -> bool {
    body == FLUSH
}

impl Ref {
    fn parse(command: &str) -> Result<(&str, Self), Unreadable> {
        let [old, new, name] = command.splitn(3, ' ').collect::<Vec<_>>()[..] else {
            return Err(Unreadable::Because("a command is not two object ids and a ref"));
        };
        ensure(is_id(old) && is_id(new) && old.len() == new.len(), "an object id is not valid")?;
        ensure(is_ref_name(name), "a ref's name is not valid")?;
        let is_zero = |id: &str| id.bytes().all(|digit| digit == b'0');
        // Git deletes a ref even if the old id is zero too.
        let action = match (is_zero(old), is_zero(new)) {
            (_, true) => Action::Delete,
            (true, false) => Action::Create,
            (false, false) => Action::Update,
        };
        Ok((
            name,
            Self { name: name.into(), action, old: old.into(), new: new.into(), owned: false },
        ))
    }
}

impl From<Unreadable> for Refusal {
    fn from(unreadable: Unreadable) -> Self {
        let why = match unreadable {
            Unreadable::Unfinished => "its commands do not end, or take over 1 MiB",
            Unreadable::Because(why) => why,
        };
        Code::InvalidArguments.because(format!("this push cannot be read: {why}"))
    }
}

impl<'a> Packets<'a> {
    /// `None` for a flush packet.
    fn next(&mut self) -> Result<Option<&'a [u8]>, Unreadable> {
        let (length, rest) = self.0.split_first_chunk::<4>().ok_or(Unreadable::Unfinished)?;
        let digit = |sum: usize, it: &u8| Some(sum * 16 + char::from(*it).to_digit(16)? as usize);
        let length = length
            .iter()
            .try_fold(0, digit)
            .filter(|length| matches!(length, 0 | 5..=LONGEST_LINE));
        let length = length.ok_or(Unreadable::Because("a line has no valid length"))?;
        let (line, rest) =
            rest.split_at_checked(length.saturating_sub(4)).ok_or(Unreadable::Unfinished)?;
        self.0 = rest;
        Ok((length > 0).then_some(line))
    }

    fn next_text(&mut self) -> Result<Option<&'a str>, Unreadable> {
        let text =
            self.next()?.map(|line| str::from_utf8(line.strip_suffix(b"\n").unwrap_or(line)));
        text.transpose().map_err(|_| Unreadable::Because("a line is not UTF-8"))
    }
}

/// The other bands carry messages from the server's hooks.
fn first_band(answer: &[u8]) -> Vec<u8> {
    let mut packets = Packets(answer);
    let all = std::iter::from_fn(|| packets.next().ok()?);
    all.filter_map(|packet| packet.strip_prefix(&[1])).flatten().copied().collect()
}

fn packet(parts: &[&[u8]]) -> Vec<u8> {
    let content = parts.concat();
    [format!("{:04x}", content.len() + 4).into_bytes(), content].concat()
}

fn ensure(holds: bool, otherwise: &'static str) -> Result<(), Unreadable> {
    holds.then_some(()).ok_or(Unreadable::Because(otherwise))
}

/// Of SHA-1 or SHA-256.
fn is_id(text: &str) -> bool {
    matches!(text.len(), 40 | 64) && text.bytes().all(|it| matches!(it, b'0'..=b'9' | b'a'..=b'f'))
}

/// By the rules of git-check-ref-format(1). Some servers trim or split at any white space.
fn is_ref_name(name: &str) -> bool {
    let is_part =
        |part: &str| !(part.is_empty() || part.starts_with('.') || part.ends_with(".lock"));
    let is_barred = |c: char| c.is_control() || c.is_whitespace() || "~^:?*[\\".contains(c);
    name.len() <= LONGEST_NAME
        && name.strip_prefix("refs/").is_some_and(|rest| rest.split('/').all(is_part))
        && !(name.contains(is_barred)
            || name.contains("..")
            || name.contains("@{")
            || name.ends_with('.'))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn id(digit: char) -> String {
        digit.to_string().repeat(40)
    }

    /// An empty line stands for a flush packet.
    fn framed(lines: &[&str]) -> Vec<u8> {
        let one =
            |line: &&str| if line.is_empty() { FLUSH.to_vec() } else { packet(&[line.as_bytes()]) };
        lines.iter().flat_map(one).collect()
    }

    #[test]
    fn a_zero_new_id_is_a_delete_whatever_the_old_one_is() {
        for (old, new, action) in [
            ('0', 'a', Action::Create),
            ('a', 'b', Action::Update),
            ('a', '0', Action::Delete),
            ('0', '0', Action::Delete),
        ] {
            let push =
                Push::parse(&framed(&[&format!("{} {} refs/heads/a\n", id(old), id(new)), ""]));
            assert_eq!(push.unwrap().refs[0].action, action);
        }
    }

    #[test]
    fn what_servers_could_read_differently_is_refused() {
        let good = format!("{} {} refs/heads/a", id('0'), id('a'));
        let other = good.replace("/a", "/b");
        for lines in [
            [&good, &good],
            [&good, &format!("{other}\0push-options")],
            [&good, &format!("shallow {}", id('a'))],
            [&format!("{good}\0a\tpush-options"), &other],
            [&"push-cert\0report-status".into(), &good],
            [&good.replace("aa", "AA"), &other],
            [&format!("{good} "), &other],
            [&format!("{good}\n\n"), &other],
            [&format!("{good}/../main"), &other],
            [&good.replace("heads/", "heads//"), &other],
            [&good.replace("refs/heads/a", "HEAD"), &other],
            [&good.replacen('0', &"0".repeat(25), 1), &other],
        ] {
            let parsed = Push::parse(&framed(&[lines[0], lines[1], ""]));
            assert!(matches!(parsed, Err(Unreadable::Because(_))), "{lines:?}");
        }
        for length in ["0001", "0004", "fff1", "0x10", "+010", " 010"] {
            assert!(
                matches!(Push::parse(length.as_bytes()), Err(Unreadable::Because(_))),
                "{length}"
            );
        }
    }

    #[test]
    fn only_a_whole_report_in_its_own_band_accepts_a_ref() {
        let command = |name| format!("{} {} refs/heads/{name}", id('0'), id('a'));
        let first = command("a") + "\0report-status-v2 side-band-64k";
        let push = Push::parse(&framed(&[&first, &command("b"), &command("c"), ""])).unwrap();
        let accepted = |band: u8, lines: &[&str]| {
            let answer = [packet(&[&[band], &framed(lines)]), FLUSH.to_vec()].concat();
            Vec::from_iter(push.accepted(&answer).iter().map(|it| &it.name[11..]))
        };
        let report = [
            "unpack ok\n",
            "ok refs/heads/a\n",
            "ng refs/heads/b no\n",
            "ok refs/heads/c",
            "option refname refs/pull/1",
            "ok refs/heads/main",
            "",
        ];
        assert_eq!(accepted(1, &report), ["a"]);
        assert!(accepted(2, &report).is_empty() && accepted(1, &report[..6]).is_empty());
        assert!(accepted(1, &["unpack failed", "ok refs/heads/a", ""]).is_empty());
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_push_is_read_as_it_was_written_and_no_part_of_it_passes_for_the_whole(
            names in prop::collection::btree_set("refs/(heads|tags|for)(/[a-zé@_-]{1,6}){1,3}", 1..5),
            options in prop::collection::vec("[ -~]{1,9}", 0..3),
            pack in prop::collection::vec(any::<u8>(), 0..50),
            reason in "\\PC*\n?0000",
        ) {
            let mut lines = Vec::from_iter(names.iter().map(|name| format!("{} {} {name}", id('1'), id('2'))));
            lines[0] += if options.is_empty() { "\0 report-status" } else { "\0 report-status push-options" };
            lines.insert(0, format!("shallow {}\n", id('3')));
            lines.extend([String::new()].into_iter().chain(options.clone()));
            lines.extend((!options.is_empty()).then(String::new));
            let head = framed(&Vec::from_iter(lines.iter().map(String::as_str)));
            let push = Push::parse(&[&head[..], &pack].concat()).unwrap();
            prop_assert!(push.refs.iter().map(|it| &it.name).eq(&names) && push.options == options);
            prop_assert!((0..head.len()).all(|end| Push::parse(&head[..end]) == Err(Unreadable::Unfinished)));

            let rejection = push.rejection(&reason).unwrap();
            let mut packets = Packets(&rejection);
            let told = Vec::from_iter(std::iter::from_fn(|| packets.next_text().unwrap()).skip(1));
            prop_assert!(told.iter().map(|line| line.split(' ').nth(1).unwrap()).eq(&names));
            prop_assert!(packets.0.is_empty() && push.accepted(&rejection).is_empty());
        }
    }
}
