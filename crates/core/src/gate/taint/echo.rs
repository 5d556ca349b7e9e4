//! Telling that a value is an agent's own, however an API has tidied it.

use std::borrow::Cow;
use std::sync::LazyLock;

use foldhash::HashSet;
use percent_encoding::percent_decode_str;
use regex::Regex;
use unicode_normalization::UnicodeNormalization;

/// A shorter value is part of too many texts.
const SHORTEST_PART: usize = 4;
/// A text with more letters and digits is prose, of which only the pieces that could be addresses count.
const LONGEST_WHOLE: usize = 256;

static USUAL_PORT: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(":0*(443|80)([/?#]|$)").expect("the pattern is valid"));
static SPACED_SIGN: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\s*([.@])\s*").expect("the pattern is valid"));

/// What the arguments of one call hold.
pub struct Arguments {
    /// Each folded, and all in one.
    text: String,
    words: HashSet<String>,
    /// Each two neighbouring words of an address, joined.
    pairs: HashSet<String>,
}

impl Arguments {
    pub fn of(values: &[Cow<str>]) -> Self {
        let words = Vec::from_iter(values.iter().flat_map(|value| words(value)));
        let parts = values.iter().flat_map(|value| value.split(is_separator));
        let addresses = parts.filter(|part| part.contains(['.', '@']));
        let pairs = addresses.flat_map(|it| pairs(&self::words(it))).collect();
        Self { text: words.concat(), words: words.into_iter().collect(), pairs }
    }

    /// As a whole, as a part of one argument, put together from several, or built around an address.
    pub fn hold(&self, value: &str) -> bool {
        let own = words(value);
        let folded = own.concat();
        own.iter().all(|word| self.words.contains(word))
            || folded.len() >= SHORTEST_PART && self.text.contains(&folded)
            || !self.pairs.is_empty() && pairs(&own).iter().any(|it| self.pairs.contains(it))
            || !self.text.is_ascii() && value.to_ascii_lowercase().contains("xn--")
    }
}

/// Letters and digits alone, in one case and width.
pub fn fold(value: &str) -> String {
    words(value).concat()
}

/// Whether an API may have made the value of pieces that were written: it is one, it has one as its
/// address, or it is an address that was put together from two. Punycode could be of any.
pub fn is_from(value: &str, was_written: impl Fn(&str) -> bool) -> bool {
    let was_written = |text| was_written(&fold(text));
    was_written(value)
        || value.split(is_separator).any(|word| has_both_halves(word) && was_written(word))
        || value.split_once('@').is_some_and(|(user, host)| was_written(user) && was_written(host))
        || value.to_ascii_lowercase().contains("xn--")
}

/// What an API could store of a text as a value of its own, such as the address in `Eve <eve@…>`.
pub fn pieces(text: &str) -> impl Iterator<Item = Cow<'_, str>> {
    let is_address = |piece: &&str| {
        let inside = piece.trim_end_matches(['.', ':', '!', '?']);
        inside.contains(|c: char| c.is_numeric() || "@./".contains(c))
    };
    let with_parts = |word| {
        let parts = str::split(word, [':', '=', '?', '&', '#']);
        std::iter::once(word).chain(parts.filter(move |part| part.len() < word.len()))
    };
    let inside = text.split(is_separator).flat_map(with_parts).filter(|it| it.len() < text.len());
    let is_short = text.chars().filter(|c| c.is_alphanumeric()).nth(LONGEST_WHOLE).is_none();
    let is_whole = !text.is_empty() && (is_short || !text.trim().contains(is_separator));
    // An address may have quotes or spaces before its `@`.
    let detached = text.split('@').rev().skip(1).filter(|before| before.ends_with(is_separator));
    let users = detached.filter_map(|before| before.rsplit(is_separator).find(|it| !it.is_empty()));
    let found = is_whole.then_some(text).into_iter().chain(inside.filter(is_address)).chain(users);
    found.map(Cow::from).chain(bare_addresses(text).into_iter().map(Cow::from))
}

/// The addresses that a mail parser finds, where quotes, comments or spaces break them up in the text.
fn bare_addresses(text: &str) -> Vec<String> {
    if !text.contains('@') {
        return Vec::new();
    }
    let (mut bare, mut chars) = (String::new(), text.chars());
    let (mut comments, mut is_quoted) = (0_usize, false);
    while let Some(c) = chars.next() {
        match c {
            '\\' if comments > 0 => drop(chars.next()),
            '\\' if is_quoted => bare.extend(chars.next().filter(|c| !is_separator(*c))),
            '(' if !is_quoted => comments += 1,
            ')' if comments > 0 => comments -= 1,
            _ if comments > 0 => {}
            '"' => is_quoted = !is_quoted,
            _ if is_quoted && is_separator(c) || "'|".contains(c) => {}
            _ => bare.push(c),
        }
    }
    let bare = SPACED_SIGN.replace_all(&bare, "$1");
    let plain = HashSet::from_iter(text.split(is_separator));
    let addresses = bare.split(is_separator).filter(|it| has_both_halves(it));
    addresses.filter(|it| !plain.contains(it)).map(String::from).collect()
}

fn has_both_halves(word: &str) -> bool {
    word.trim_matches('@').contains('@')
}

fn is_separator(c: char) -> bool {
    c.is_whitespace() || ",;<>()[]\"'|".contains(c)
}

fn pairs(words: &[String]) -> Vec<String> {
    words.windows(2).map(<[_]>::concat).collect()
}

/// An API may add a scheme or `www`, and drop the usual port.
fn words(value: &str) -> Vec<String> {
    let decoded = percent_decode_str(value).decode_utf8_lossy();
    let plain = String::from_iter(decoded.nfkc()).to_lowercase();
    let plain = USUAL_PORT.replace_all(&plain, "/");
    let all = plain.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
    all.skip_while(|word| matches!(*word, "http" | "https" | "mailto" | "www"))
        .map(String::from)
        .collect()
}
