//! However a key is spelt, escaped and cut into chunks, all of it is masked, and it is recognised.
#![no_main]

use arbitrary::Arbitrary;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE, Engine};
use enigmagent_core::custody::filter::scrub::{Pace, Recognised, Recogniser, Scrubber};

#[derive(Arbitrary, Debug)]
struct Echo<'a> {
    spelling: Spelling,
    layers: [Option<Layer>; 2],
    /// Which characters are escaped although they need not be.
    picks: u32,
    sizes: [u8; 3],
    /// Moves the key about the point up to which a stream releases its text.
    padding: u16,
    key: &'a str,
    /// Encoded with the key.
    before: &'a str,
    after: &'a str,
    /// Anything else in the answer.
    noise: &'a [u8],
}

#[derive(Arbitrary, Debug)]
enum Spelling {
    Plain,
    Hex,
    Base64,
    Base64Url,
}

#[derive(Arbitrary, Debug)]
enum Layer {
    Json,
    Percent,
    Html,
}

impl Echo<'_> {
    /// What precedes the characters that depend on the key alone, those, and what follows.
    fn spelt(&self) -> [String; 3] {
        let parts = [self.before, self.key, self.after];
        let text = match self.spelling {
            Spelling::Plain => return parts.map(String::from),
            Spelling::Hex => return parts.map(const_hex::encode),
            Spelling::Base64 => BASE64_STANDARD.encode(parts.concat()),
            Spelling::Base64Url => BASE64_URL_SAFE.encode(parts.concat()),
        };
        let first = (self.before.len() * 8).div_ceil(6);
        let end = (self.before.len() + self.key.len()) * 8 / 6;
        [&text[..first], &text[first..end], &text[end..]].map(String::from)
    }

    fn escaped(&self, text: String) -> String {
        self.layers.iter().flatten().fold(text, |text, layer| {
            let spell = |(at, c): (usize, char)| match (layer, self.picks >> (at % 32) & 1 == 1, c)
            {
                (Layer::Json, false, '\\' | '"') => format!("\\{c}"),
                (Layer::Json, true, _) => {
                    c.encode_utf16(&mut [0; 2]).iter().map(|u| format!("\\u{u:04x}")).collect()
                }
                (Layer::Percent, true, _) | (Layer::Percent, _, '%') => {
                    c.to_string().bytes().map(|byte| format!("%{byte:02X}")).collect()
                }
                (Layer::Html, false, '&') => "&amp;".to_owned(),
                (Layer::Html, true, _) => format!("&#{};", u32::from(c)),
                _ => c.to_string(),
            };
            text.chars().enumerate().map(spell).collect()
        })
    }
}

libfuzzer_sys::fuzz_target!(|echo: Echo| {
    if !(4..=48).contains(&echo.key.len()) {
        return;
    }
    let [lead, own, trail] = echo.spelt().map(|part| echo.escaped(part));
    let start = [echo.noise, b" ", lead.as_bytes()].concat();
    let padding = vec![b'.'; if echo.padding < 9000 { echo.padding.into() } else { 0 }];
    let text = [&start, own.as_bytes(), trail.as_bytes(), &padding].concat();

    let (scrubber, mut chunked) = (Scrubber::new([echo.key]), Vec::new());
    let (mut stream, mut rest) = (Scrubber::new([echo.key]).stream(), &text[..]);
    for size in echo.sizes.map(usize::from).into_iter().chain([2000]).cycle() {
        stream.push(rest.split_off(..size.min(rest.len())).unwrap(), &mut chunked);
        stream.release_finished(Pace::Words, &mut chunked);
        if rest.is_empty() {
            break;
        }
    }
    stream.finish(&mut chunked);
    // If a value's first line end is escaped, a stream takes all to be. SECURITY.md states that.
    let escaped_end = echo.key.find(['\n', '\r']).and_then(|end| {
        let line = echo.escaped(echo.key[..=end].to_owned());
        own.strip_prefix(&line).filter(|_| !line.ends_with(['\n', '\r']))
    });
    let is_mixed = escaped_end.is_some_and(|it| it.contains(['\n', '\r']) && !it.starts_with('\n'));
    // Nor does it wait for spaces around a value, or for a first line such as `{`.
    let first_line = echo.key.split(['\n', '\r']).next().unwrap_or_default();
    let has_margin = echo.key.trim() != echo.key
        || first_line != echo.key && !first_line.contains(char::is_alphanumeric);
    let streamed = (!is_mixed && !has_margin).then_some(chunked);
    for out in [scrubber.scrub(&text)].into_iter().chain(streamed) {
        assert_eq!(out.len(), text.len());
        assert!(out.iter().zip(&text).all(|(new, old)| new == old || *new == b'*'));
        assert!(out[start.len()..][..own.len()].iter().all(|byte| *byte == b'*'), "{own}");
    }
    if echo.key.len() >= 16 {
        let recogniser = Recogniser::new([((), echo.key)]);
        assert!(!matches!(recogniser.search(&text), Recognised::Nothing), "{own}");
    }
});
