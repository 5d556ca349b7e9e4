//! Views of a text with one or two layers of escaping undone, and the way back from each.

use std::ops::Range;

use super::starts;
use super::stretches::Stretches;

/// The most bytes that one byte can become: six for `\u0041`, in each of two layers.
pub const GROWTH: usize = 6 * 6;

/// What is looked for in each view.
pub trait Sought {
    /// What is known of an occurrence, besides its place.
    type Found;

    fn stretches(&self) -> &Stretches;

    /// If not, an escape that stands for this byte is left as it is.
    fn may_contain(&self, byte: u8) -> bool;

    /// Reports every occurrence, overlapping ones included.
    fn find(&self, text: &[u8], report: &mut dyn FnMut(Range<usize>, Self::Found));
}

/// Every character that keys and escapes are usually made of, so that to begin with these says
/// next to nothing about a key.
pub fn usual_alphabet() -> [bool; 256] {
    std::array::from_fn(|byte| {
        (byte as u8).is_ascii_alphanumeric() || b"-_.~+/=:@%\\&#;".contains(&(byte as u8))
    })
}

/// Bytes that are in no needle and in no escape, besides line ends. They come in four groups, so a
/// stream's pace says only whether some value has a space or a plus, JSON's punctuation, other unusual
/// punctuation, or what is not printable ASCII.
pub fn separators(alphabet: &[bool; 256]) -> [bool; 256] {
    let usual = usual_alphabet();
    let group = |byte: usize| match byte as u8 {
        _ if usual[byte] => None,
        0 | b'\r' | b'\n' => None,
        b' ' | b'\t' => Some(0),
        b',' | b'"' | b'{' | b'}' | b'[' | b']' => Some(1),
        b'!'..=b'~' => Some(2),
        _ => Some(3),
    };
    let mut is_free = [true; 4];
    (0..256).filter(|byte| alphabet[*byte]).filter_map(group).for_each(|at| is_free[at] = false);
    std::array::from_fn(|byte| group(byte).is_some_and(|at| is_free[at]))
}

/// One kind of escape.
#[derive(Clone, Copy)]
enum Layer {
    Backslash,
    Percent,
    Entity,
    /// The line breaks that base64 is wrapped with.
    Wrapping,
}

/// An escape's length, and the number of bytes that it stands for.
type Decoded = Option<(usize, usize)>;

impl Layer {
    /// Visits, in order, each place where an escape that matters could begin.
    fn each_start(self, text: &[u8], needles: &impl Sought, visit: impl FnMut(usize)) {
        match self {
            Self::Backslash if b"\"\n\r\t".iter().any(|byte| needles.may_contain(*byte)) => {
                memchr::memchr_iter(b'\\', text).for_each(visit)
            }
            Self::Backslash => starts::unusual_backslashes(text, visit),
            Self::Percent => memchr::memchr_iter(b'%', text).for_each(visit),
            Self::Entity => memchr::memchr_iter(b'&', text).for_each(visit),
            Self::Wrapping => starts::ends_of_base64_lines(text, visit),
        }
    }
}

/// Reports the range in `text` of each occurrence in any of its views.
pub fn search<S: Sought>(text: &[u8], needles: &S, report: &mut dyn FnMut(Range<usize>, S::Found)) {
    needles.stretches().each(text, |Range { start, end }| {
        search_to_depth(&text[start..end], needles, 2, &mut |at, found| {
            report(start + at.start..start + at.end, found)
        });
    });
}

fn search_to_depth<S: Sought>(
    text: &[u8],
    needles: &S,
    depth: u8,
    report: &mut dyn FnMut(Range<usize>, S::Found),
) {
    needles.find(text, report);
    if let Some(view) = View::new(text, Layer::Wrapping, needles) {
        needles.find(&view.text, &mut |at, found| report(view.source_of(at), found));
    }
    let Some(depth) = depth.checked_sub(1) else { return };
    for layer in [Layer::Backslash, Layer::Percent, Layer::Entity] {
        if let Some(view) = View::new(text, layer, needles) {
            let report = &mut |at, found| report(view.source_of(at), found);
            search_to_depth(&view.text, needles, depth, report);
        }
    }
}

/// A place to cut the text at which the rest decodes as it would have. In a run of backslashes,
/// each one's meaning depends on how many came before: they pair up, and then pair up again.
pub fn cut_at_or_before(text: &[u8], cut: usize) -> usize {
    cut - text[..cut].iter().rev().take_while(|byte| **byte == b'\\').count() % 4
}

struct View {
    text: Vec<u8>,
    /// For each escape, its range in the view and its range in the source.
    escapes: Vec<(Range<usize>, Range<usize>)>,
}

impl View {
    /// `None` if no escape of this kind could be part of a needle. In most text none can: it
    /// escapes quotes, spaces and line ends, and keys have none of those.
    fn new(source: &[u8], layer: Layer, needles: &impl Sought) -> Option<Self> {
        let mut view = Self { text: Vec::new(), escapes: Vec::new() };
        let (mut copied, mut next) = (0, 0);
        let mut buffer = [0; 4];
        layer.each_start(source, needles, |at| {
            let decoded = match layer {
                _ if at < next => None,
                Layer::Backslash => backslash(&source[at..], &mut buffer),
                Layer::Percent => percent(&source[at..], &mut buffer),
                Layer::Entity => entity(&source[at..], &mut buffer),
                Layer::Wrapping => line_break(&source[at..]),
            };
            let Some((length, count)) = decoded else { return };
            next = at + length;
            if count > 0 && !needles.may_contain(buffer[0]) {
                return;
            }
            view.text.reserve(source.len() - copied);
            view.text.extend_from_slice(&source[copied..at]);
            view.escapes.push((view.text.len()..view.text.len() + count, at..next));
            view.text.extend_from_slice(&buffer[..count]);
            copied = next;
        });
        if view.escapes.is_empty() {
            return None;
        }
        view.text.extend_from_slice(&source[copied..]);
        Some(view)
    }

    fn source_of(&self, found: Range<usize>) -> Range<usize> {
        self.source_of_byte(found.start).start..self.source_of_byte(found.end - 1).end
    }

    fn source_of_byte(&self, at: usize) -> Range<usize> {
        let before = self.escapes.partition_point(|(viewed, _)| viewed.start <= at);
        let start = match self.escapes[..before].last() {
            Some((viewed, source)) if viewed.contains(&at) => return source.clone(),
            Some((viewed, source)) => source.end + (at - viewed.end),
            None => at,
        };
        start..start + 1
    }
}

/// JSON's escapes, and the `\x41` and `\'` of languages' debug output.
fn backslash(text: &[u8], out: &mut [u8; 4]) -> Decoded {
    out[0] = match *text.get(1)? {
        b'u' => {
            let first = number(text.get(2..6)?, 16)?;
            let second = text.get(6..12).and_then(|next| number(next.strip_prefix(b"\\u")?, 16));
            let units = [first, second.unwrap_or(0)].map(|unit| unit as u16);
            let c = char::decode_utf16(units).next()?.ok()?;
            return Some((6 * c.len_utf16(), c.encode_utf8(out).len()));
        }
        b'x' => {
            out[0] = number(text.get(2..4)?, 16)? as u8;
            return Some((4, 1));
        }
        b'b' => 8,
        b'f' => 12,
        b'n' => b'\n',
        b'r' => b'\r',
        b't' => b'\t',
        same @ (b'"' | b'\'' | b'/' | b'\\') => same,
        _ => return None,
    };
    Some((2, 1))
}

fn percent(text: &[u8], out: &mut [u8; 4]) -> Decoded {
    out[0] = number(text.get(1..3)?, 16)? as u8;
    Some((3, 1))
}

/// The character references that HTML and XML encoders write, as in an error page.
fn entity(text: &[u8], out: &mut [u8; 4]) -> Decoded {
    let end = text.iter().take(10).position(|byte| *byte == b';')?;
    let c = match &text[1..end] {
        b"amp" => '&',
        b"lt" => '<',
        b"gt" => '>',
        b"quot" => '"',
        b"apos" => '\'',
        [b'#', b'x' | b'X', digits @ ..] => char::from_u32(number(digits, 16)?)?,
        [b'#', digits @ ..] => char::from_u32(number(digits, 10)?)?,
        _ => return None,
    };
    (end < 6 * c.len_utf8()).then(|| (end + 1, c.encode_utf8(out).len()))
}

/// LF or CR LF, each plain or in any escape.
fn line_break(text: &[u8]) -> Decoded {
    let length_of = |wanted: u8, text: &[u8]| {
        let mut out = [*text.first()?; 4];
        let (length, _) = match out[0] {
            b'\\' => backslash(text, &mut out)?,
            b'%' => percent(text, &mut out)?,
            b'&' => entity(text, &mut out)?,
            _ => (1, 1),
        };
        (out[0] == wanted).then_some(length)
    };
    let first = length_of(b'\r', text).unwrap_or(0);
    Some((first + length_of(b'\n', &text[first..])?, 0))
}

fn number(digits: &[u8], radix: u32) -> Option<u32> {
    digits.iter().try_fold(0, |sum, digit| Some(sum * radix + char::from(*digit).to_digit(radix)?))
}
