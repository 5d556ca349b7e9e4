//! What the words before a number say it is. Digits alone seldom tell a card from an order.

use super::Kind;

pub struct Context<'a> {
    pub before: &'a [u8],
    /// The JSON key of the text, which reads as if it stood before it.
    pub label: &'a [u8],
    /// The kind of the value before this one, if the two are in a list.
    pub follows: Option<Kind>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Cue {
    Of(Kind),
    /// "call", which logs use too.
    Call,
    /// An order, a timestamp or the like.
    Identifier,
    Version,
    /// A word that may stand between a name and its value.
    Filler,
    Other,
}

const REACH: usize = 64;

impl Context<'_> {
    /// The nearest word that is not filler.
    pub fn name(&self) -> Cue {
        let named = || self.cues().find(|cue| *cue != Cue::Filler).unwrap_or(Cue::Other);
        self.follows.map_or_else(named, Cue::Of)
    }

    /// Whether one of the last few words names this kind.
    pub fn mentions(&self, kind: Kind) -> bool {
        self.follows == Some(kind) || self.cues().take(6).any(|cue| cue == Cue::Of(kind))
    }

    /// Whether the number is the tail of a name, as in `INV-123` or `orders/123`.
    pub fn is_attached(&self) -> bool {
        matches!(self.before, [.., last, b'-' | b'.' | b'/'] if last.is_ascii_alphabetic())
    }

    /// The words before, nearest first, as far back as another value.
    fn cues(&self) -> impl Iterator<Item = Cue> {
        let near = &self.before[self.before.len().saturating_sub(REACH)..];
        let is_placeholder = |at: usize| {
            near[at] == b']'
                && Kind::ALL.iter().any(|kind| near[..=at].ends_with(kind.placeholder().as_bytes()))
        };
        let value = (0..near.len()).rfind(|at| near[*at].is_ascii_digit() || is_placeholder(*at));
        let label = match value {
            None if near.len() < REACH => &self.label[self.label.len().saturating_sub(REACH)..],
            _ => &[],
        };
        words_backwards(&near[value.map_or(0, |at| at + 1)..])
            .chain(words_backwards(label))
            .map(cue)
    }
}

/// `cardNumber` is two words.
fn words_backwards(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    let words = text.rsplit(|byte| byte.is_ascii() && !byte.is_ascii_alphabetic());
    words.flat_map(|word| {
        word.chunk_by(|a, b| !(a.is_ascii_lowercase() && b.is_ascii_uppercase())).rev()
    })
}

pub fn cue(word: &[u8]) -> Cue {
    let mut lower = [0; 20];
    let Some(lower) = lower.get_mut(..word.len()) else { return Cue::Other };
    lower.copy_from_slice(word);
    lower.make_ascii_lowercase();
    match str::from_utf8(lower).unwrap_or_default() {
        "card" | "cards" | "cc" | "ccn" | "pan" | "creditcard" | "cardnumber" | "credit"
        | "debit" | "visa" | "mastercard" | "amex" | "maestro" | "karte" | "kreditkarte"
        | "kartennummer" | "carte" | "tarjeta" | "carta" | "cartão" => Cue::Of(Kind::Card),
        "ssn" | "ssns" | "social" | "tin" | "itin" | "taxpayer" | "tax" => Cue::Of(Kind::Ssn),
        "phone" | "phones" | "telephone" | "tel" | "mobile" | "cell" | "cellphone" | "fax"
        | "whatsapp" | "msisdn" | "phonenumber" | "landline" | "telefon" | "telefonnummer"
        | "handy" | "téléphone" | "tél" | "teléfono" | "telefono" | "telefone" | "móvil"
        | "celular" | "电话" | "電話" => Cue::Of(Kind::Phone),
        "ip" | "ips" | "address" | "addr" | "host" | "dns" | "nameserver" | "resolver"
        | "gateway" | "ping" | "inet" => Cue::Of(Kind::Ip),
        "call" | "dial" | "ring" | "reach" | "contact" | "answering" | "sms" | "desk" => Cue::Call,
        "id" | "ids" | "uid" | "uuid" | "guid" | "order" | "invoice" | "ticket" | "tracking"
        | "ref" | "reference" | "transaction" | "txn" | "trace" | "span" | "request"
        | "session" | "job" | "run" | "serial" | "sku" | "part" | "item" | "case" | "isbn"
        | "ean" | "gtin" | "imei" | "seq" | "sequence" | "offset" | "cursor" | "nonce" | "seed"
        | "hash" | "checksum" | "size" | "bytes" | "count" | "total" | "amount" | "time"
        | "timestamp" | "ts" | "created" | "updated" | "date" | "duration" | "inode" => {
            Cue::Identifier
        }
        "version" | "versions" | "ver" | "v" | "release" | "build" | "firmware" | "kernel"
        | "rev" | "revision" | "upgrade" | "upgraded" | "update" | "bump" | "section"
        | "chapter" | "clause" | "oid" | "sdk" | "driver" => Cue::Version,
        "number" | "numbers" | "num" | "no" | "nr" | "is" | "was" | "me" | "us" | "on" | "at"
        | "to" | "my" | "security" => Cue::Filler,
        _ => Cue::Other,
    }
}
