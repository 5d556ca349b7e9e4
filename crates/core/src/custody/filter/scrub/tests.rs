use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE, Engine};
use proptest::prelude::*;

use super::{Needles, Pace, Scrubber};

const KEY: &str = "re_9fK2/Qx7+mZ4vLp0aB";

fn scrub(key: &str, text: &str) -> String {
    String::from_utf8(Scrubber::new([key]).scrub(text.as_bytes())).unwrap()
}

fn in_chunks(scrubber: &Scrubber, text: &[u8], sizes: &[usize]) -> Vec<u8> {
    let (mut stream, mut out, mut rest) =
        (Scrubber::of(scrubber.sets.clone()).stream(), Vec::new(), text);
    for size in sizes.iter().cycle() {
        let Some(chunk) = rest.split_off(..rest.len().min(*size)).filter(|c| !c.is_empty()) else {
            break;
        };
        stream.push(chunk, &mut out);
        stream.release_finished(Pace::Words, &mut out);
    }
    stream.finish(&mut out);
    out
}

/// Escapes the characters that `picks` chooses, and always those that the layer itself uses.
fn escape(text: &str, layer: u8, picks: &[bool]) -> String {
    let spell = |(c, picked): (char, &bool)| match layer {
        1 if *picked || c == '\\' => {
            c.encode_utf16(&mut [0; 2]).iter().map(|u| format!("\\u{u:04X}")).collect()
        }
        2 if *picked || c == '%' => {
            c.to_string().bytes().map(|byte| format!("%{byte:02x}")).collect()
        }
        3 if *picked || c == '&' => format!("&#{};", u32::from(c)),
        _ => c.to_string(),
    };
    text.chars().zip(picks.iter().cycle()).map(spell).collect()
}

/// The key in one of its fixed forms: what precedes its own characters, those, and what follows.
fn form(key: &str, kind: u8, offset: usize) -> [String; 3] {
    let own = |text: String| [String::new(), text, String::new()];
    let engine = match kind {
        0 => return own(key.to_owned()),
        1 => return own(const_hex::encode(key)),
        2 => return own(const_hex::encode_upper(key)),
        3 => BASE64_STANDARD,
        _ => BASE64_URL_SAFE,
    };
    let text = engine.encode(format!("{}{key}!?!", &"user: "[..offset]));
    let (first, end) = (offset * 8 / 6, ((offset + key.len()) * 8).div_ceil(6));
    [&text[..first], &text[first..end], &text[end..]].map(String::from)
}

/// What is given out once this text has come and nothing more does.
fn released_of(values: &[&str], text: &str) -> String {
    let (mut stream, mut out) = (Scrubber::new(values.iter().copied()).stream(), Vec::new());
    stream.push(text.as_bytes(), &mut out);
    stream.release_finished(Pace::Words, &mut out);
    String::from_utf8(out).unwrap()
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 400, ..crate::seeded() })]

    #[test]
    fn every_form_is_masked_exactly_under_any_escaping_and_chunking(
        key in "[a-z]([ -~é😀]{10,40}|[0-9a-z_/]{10,40})[A-Z]",
        filler in "[. ]",
        (kind, offset) in (0..5u8, 0..6usize),
        layers in [0..4u8, 0..4u8],
        picks in prop::collection::vec(any::<bool>(), 1..9),
        (before, after) in (0..9000usize, 0..9000usize),
        sizes in prop::collection::vec(prop_oneof![1..8usize, 200..3000usize], 0..4),
    ) {
        let escaped = |text: String| layers.iter().fold(text, |text, layer| escape(&text, *layer, &picks));
        let [lead, own, trail] = form(&key, kind, offset).map(escaped);
        let around = |middle: &str| format!("one\n{}{lead}{middle}{trail}{}\n", filler.repeat(before), filler.repeat(after));
        let sizes = [&sizes[..], &[977]].concat();
        let scrubbed = in_chunks(&Scrubber::new([&*key]), around(&own).as_bytes(), &sizes);
        prop_assert_eq!(String::from_utf8(scrubbed).unwrap(), around(&"*".repeat(own.len())));
    }

    #[test]
    fn a_long_value_or_one_of_several_lines_is_masked_under_any_escaping_and_chunking(
        key in "[a-z]([0-9a-zA-Z/]{60,400}|([0-9a-zA-Z ]{0,70}(\n|\r\n)){1,6}[a-z]{8})[A-Z]",
        (kind, offset) in (0..5u8, 0..6usize),
        layers in [0..4u8, 0..4u8],
        picks in prop::collection::vec(any::<bool>(), 1..9),
        before in 0..9000usize,
        sizes in prop::collection::vec(prop_oneof![1..80usize, 200..3000usize], 1..4),
    ) {
        let escaped = |text: String| layers.iter().fold(text, |text, layer| {
            // An encoder treats all line ends alike.
            let picks = text.chars().zip(picks.iter().cycle());
            escape(&text, *layer, &picks.map(|(c, pick)| *pick && !c.is_control()).collect::<Vec<_>>())
        });
        let [lead, own, trail] = form(&key, kind, offset).map(escaped);
        let around = |middle: &str| format!("{}\n{lead}{middle}{trail}.\n", ".".repeat(before));
        let sizes = [&sizes[..], &[977]].concat();
        let scrubbed = in_chunks(&Scrubber::new([&*key]), around(&own).as_bytes(), &sizes);
        prop_assert_eq!(String::from_utf8(scrubbed).unwrap(), around(&"*".repeat(own.len())));
    }

    #[test]
    fn a_part_of_a_stream_is_that_part_of_the_scrubbed_whole(
        before in 0..6000usize, start in 0..60usize, length in 1..60usize, size in 1..3000usize,
    ) {
        let text = format!("{}{KEY}{}", ".".repeat(before + 20), ".".repeat(6000));
        let shown = before + start..before + start + length;
        let mut stream = Scrubber::new([KEY]).stream().showing(shown.start as u64..shown.end as u64);
        let mut out = Vec::new();
        for chunk in text.as_bytes().chunks(size + 100) {
            stream.push(chunk, &mut out);
            stream.release_finished(Pace::Words, &mut out);
        }
        stream.finish(&mut out);
        prop_assert_eq!(stream.masked(), usize::from(out.contains(&b'*')));
        let whole = scrub(KEY, &text);
        prop_assert_eq!(&out, &whole.as_bytes()[shown]);
    }

    #[test]
    fn each_of_several_keys_is_masked_wherever_it_stands_in_prose(
        key in "[0-9a-z]{14,34}",
        gaps in prop::collection::vec("[A-Z]{0,20}[ \",é]{1,3}([A-Z ]{300})?[A-Z]{0,20}", 1..6),
    ) {
        let text = |middle: &str| gaps.iter().map(|gap| format!("{gap}{middle}")).collect::<String>();
        prop_assert_eq!(scrub(&key, &text(&key)), text(&"*".repeat(key.len())));
    }

    #[test]
    fn text_without_the_key_passes_unchanged(
        text in prop::collection::vec(prop_oneof![any::<u8>(), prop::sample::select(&b"\\u%&#;0\n"[..])], 0..5000),
        sizes in prop::collection::vec(50..2000usize, 1..4),
    ) {
        prop_assert_eq!(in_chunks(&Scrubber::new([KEY]), &text, &sizes), text);
    }

    #[test]
    fn json_stays_valid_whatever_the_mask_falls_on(
        key in r#"[nu0-9",:\\{]{2,5}"#,
        strings in prop::collection::vec(r#"[nu0-9",:\\{\n\x01é]{0,8}"#, 1..6),
        numbers in prop::collection::vec(-99_999..99_999i32, 0..4),
    ) {
        let document = serde_json::json!({ &strings[0]: strings, "numbers": numbers, "null": null });
        let scrubbed = Scrubber::new([&*key]).scrub_json(document.to_string().into_bytes());
        let parsed: serde_json::Value = serde_json::from_slice(&scrubbed).unwrap();
        let texts = parsed.as_object().unwrap().values().filter_map(|v| v.as_array()).flatten();
        prop_assert!(texts.filter_map(|value| value.as_str()).all(|text| !text.contains(&key)));
    }
}

#[test]
fn a_key_that_arrives_one_byte_at_a_time_is_masked() {
    let text = format!("a {} b", KEY.replace('r', "\\u0072"));
    let expected = format!("a {} b", "*".repeat(KEY.len() + 5));
    assert_eq!(in_chunks(&Scrubber::new([KEY]), text.as_bytes(), &[1]), expected.as_bytes());
}

#[test]
fn what_is_held_back_does_not_depend_on_how_close_a_guess_is() {
    let released = |guess: &str| {
        let mut out = Vec::new();
        let mut stream = Scrubber::new([KEY]).stream();
        stream.push(format!("{}{guess}", ".".repeat(50_000)).as_bytes(), &mut out);
        stream.release_finished(Pace::Words, &mut out);
        assert!(!out.is_empty());
        out.len()
    };
    for length in 1..=KEY.len() {
        assert_eq!(released(&KEY[..length]), released(&"#".repeat(length)));
    }
}

#[test]
fn a_finished_line_is_released_at_once() {
    let (scrubber, mut out) = (Scrubber::new([KEY]), Vec::new());
    let mut stream = scrubber.stream();
    stream.push(b"data: {\"n\":1234}\n\ndata: re_9", &mut out);
    stream.release_finished(Pace::Words, &mut out);
    assert_eq!(out, b"data: {\"n\":1234}\n\n");
}

#[test]
fn a_line_that_ends_in_a_digest_or_an_id_is_not_taken_for_wrapped_base64() {
    for ending in ["9f".repeat(32), "X".repeat(100), "aB3".repeat(14)] {
        let (line, mut stream, mut out) =
            (format!("built {ending}\n"), Scrubber::new([KEY]).stream(), Vec::new());
        stream.push(line.as_bytes(), &mut out);
        stream.release_finished(Pace::Words, &mut out);
        assert_eq!(out, line.as_bytes());
    }
}

#[test]
fn a_key_of_several_lines_is_not_released_line_by_line() {
    let key = "first line\nsecond line";
    assert_eq!(
        in_chunks(&Scrubber::new([key]), key.as_bytes(), &[3]),
        "*".repeat(key.len()).as_bytes()
    );
}

#[test]
fn a_key_is_not_released_line_by_line_when_only_its_carriage_returns_are_escaped() {
    let key = "first line\r\nsecond line\r\nthird line";
    // XML's encoders write the first two.
    for escaped in ["&#13;", "&#xD;", "%0D", "\\r"] {
        let text = key.replace('\r', escaped);
        for size in 1..text.len() {
            let scrubbed = in_chunks(&Scrubber::new([key]), text.as_bytes(), &[size]);
            assert_eq!(String::from_utf8(scrubbed).unwrap(), "*".repeat(text.len()));
        }
    }
}

#[test]
fn a_long_run_of_backslashes_does_not_hide_the_key_after_it() {
    let own = KEY.replace('/', "\\/");
    for size in [1001, 1002, 1003, 1004] {
        let text = format!("{}{own}", "\\".repeat(20_000));
        let scrubbed = in_chunks(&Scrubber::new([KEY]), text.as_bytes(), &[size]);
        assert!(scrubbed.ends_with("*".repeat(own.len()).as_bytes()));
    }
}

#[test]
fn overlapping_keys_are_masked_whole() {
    let scrubbed = Scrubber::new(["alpha-bravo", "bravo-charlie"]).scrub(b"<alpha-bravo-charlie>");
    assert_eq!(scrubbed, b"<*******************>");
}

#[test]
fn misread_keys_are_masked() {
    let utf16: String = KEY.chars().flat_map(|c| [c, '\0']).collect();
    for (key, echo) in [
        (KEY, utf16.trim_end_matches('\0')),
        ("pass word+1", "pass+word%2B1"),
        ("plus+sign", "plus sign"),
        ("  padded-key ", "padded-key"),
        ("sécret-key", "s\\u00c3\\u00a9cret-key"),
    ] {
        assert_eq!(scrub(key, echo), "*".repeat(echo.len()), "{echo}");
    }
}

#[test]
fn base64_that_is_wrapped_into_lines_is_masked() {
    for (line_end, indent) in
        ["\n", "\r\n", "\\n", "\\r\\n"].into_iter().flat_map(|end| (20..48).map(move |n| (end, n)))
    {
        let encoded =
            BASE64_STANDARD.encode(format!("{}{KEY}{}", " ".repeat(indent), " ".repeat(50)));
        let (first, second) = encoded.split_at(64);
        let scrubbed = scrub(KEY, &format!("{first}{line_end}{second}").replace('/', "\\/"));
        assert!(scrubbed.contains(&"*".repeat(KEY.len() * 4 / 3)), "{scrubbed}");
    }
}

#[test]
fn a_key_on_the_border_between_two_pieces_is_masked() {
    let (scrubber, own) = (Scrubber::new([KEY]), KEY.replace('/', "\\u002f"));
    for border in [super::PIECE, super::PIECE - scrubber.window] {
        for before in (border - own.len() - 1..=border).step_by(4) {
            let around =
                |middle: &str| format!("{}{middle}{}", " ".repeat(before), " ".repeat(9000));
            let (text, expected) = (around(&own), around(&"*".repeat(own.len())));
            assert!(scrubber.scrub(text.as_bytes()) == expected.as_bytes());
            let (mut stream, mut out) = (Scrubber::new([KEY]).stream(), Vec::new());
            text.as_bytes().chunks(16 << 10).for_each(|chunk| stream.push(chunk, &mut out));
            stream.finish(&mut out);
            assert!(out == expected.as_bytes());
        }
    }
}

#[test]
fn wrapped_base64_is_masked_under_two_layers_and_any_chunking() {
    let scrubber = Scrubber::new([KEY]);
    let encoded = BASE64_STANDARD.encode(format!("{}{KEY}{}", "?".repeat(39), ">".repeat(60)));
    for (line_end, layers) in
        ["\n", "\r\n"].into_iter().flat_map(|end| (0..16).map(move |n| (end, [n / 4, n % 4])))
    {
        for escapes_lf in [false, true] {
            let escaped = |text: String, layer: &u8| {
                let picked = |c: char| !c.is_ascii_alphanumeric() && (escapes_lf || c != '\n');
                escape(&text, *layer, &text.chars().map(picked).collect::<Vec<_>>())
            };
            let text = layers.iter().fold([&encoded[..64], &encoded[64..]].join(line_end), escaped);
            for size in [7, 65, 1000] {
                let scrubbed =
                    String::from_utf8(in_chunks(&scrubber, text.as_bytes(), &[size])).unwrap();
                assert!(scrubbed.contains(&"*".repeat(KEY.len() * 4 / 3)), "{scrubbed}");
            }
        }
    }
}

#[test]
fn a_long_value_or_one_of_several_lines_holds_up_only_text_that_begins_it() {
    let (lines, long) = ("{\n-----BEGIN KEY-----\nsecond\nthird", "0123456789abcdef".repeat(4096));
    let events = "{\ndata: \"-----BEGIN KEY-----\\n\"\n\n";
    assert_eq!(released_of(&[lines, &long], events), events);
    assert_eq!(released_of(&[lines], "a\n-----BEGIN KEY-----\nother\n"), "a\n");
    let other_key = "a\n-----BEGIN KEY-----\nother\nkey\n";
    assert_eq!(released_of(&[lines], other_key), other_key);

    let unfinished = ".".repeat(50_000);
    let released = |values: &[&str]| released_of(values, &unfinished).len();
    assert_eq!(released(&[&long]), released(&[&long[..48]]));
}

#[test]
fn a_private_key_is_masked_line_by_line_when_a_file_lays_it_out_anew() {
    let lines = ["Ab1".repeat(21), "Cd2".repeat(21)];
    let pem = |label: &str, end: &str| {
        format!("-----BEGIN {label}-----{end}{}{end}-----END {label}-----", lines.join(end))
    };
    let scrubbed = |value: String| {
        let scrubber = Scrubber::of([Needles::of_stored([&*value]).into()]);
        String::from_utf8(scrubber.scrub(lines.join("\r\n    ").as_bytes())).unwrap()
    };
    let masks = ["*".repeat(63), "*".repeat(63)].join("\r\n    ");
    assert_eq!(scrubbed(pem("RSA PRIVATE KEY", "\n")), masks);
    assert_eq!(scrubbed(format!("{{\"key\":\"{}\"}}", pem("PRIVATE KEY", "\\n"))), masks);
    assert_eq!(scrubbed(pem("CERTIFICATE", "\n")), lines.join("\r\n    "));
}

#[test]
fn each_of_many_values_that_are_alike_in_the_middle_is_masked_and_counted() {
    let values: Vec<_> =
        (0..300).map(|n| format!("{n:04}-the-same-in-the-middle-of-all")).collect();
    let scrubber = Scrubber::of([Needles::of_stored(values.iter().map(String::as_str)).into()]);
    let scrubbed = scrubber.scrub(values.join(" ").as_bytes());
    assert!(scrubbed.iter().all(|byte| b"* ".contains(byte)));
    assert_eq!(scrubber.masked(), values.len());
}
