use serde::de::IgnoredAny;

use crate::is_json;

const DOCUMENTS: [&str; 4] = [
    r#"{"id":-0.5e+10,"tags":["a\\","\"b\"",{}],"on":true,"off":false,"none":null,"list":[]}"#,
    r#" [ 0 , 10 , 1E5 , 2.50 , "\u00e9\ud83d \/\b\f\n\r\t" , [ [ ] , { "k" : { } } ] ] "#,
    r#""é \\\\\\\" \\\\\\\\\\\\\\\\\\\\\\\\\\\\\\\\\\\\\\\\\\\\\\\\\\\\\\\\\\\\\\\\\\\\""#,
    "-120",
];
const PIECES: [&str; 32] = [
    "{", "}", "[", "]", ":", ",", "\"", "\\", " ", "\n", "\t", "\r", "\u{c}", "\0", "\u{7f}", "é",
    "0", "1", "-", "+", ".", "e", "E", "u", "n", "x", "/", "true", "null", "\"\"", "\\\\",
    "\\u0041",
];

#[test]
fn the_verdict_is_that_of_a_general_parser_wherever_a_window_ends() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut valid = 0;
    for _ in 0..100_000 {
        let mut text: Vec<char> = DOCUMENTS[random.usize(..DOCUMENTS.len())].chars().collect();
        for _ in 0..random.usize(..3) {
            let start = random.usize(..=text.len());
            let end = text.len().min(start + [0, 1, 2, 200][random.usize(..4)]);
            text.splice(start..end, PIECES.get(random.usize(..40)).unwrap_or(&"").chars());
        }
        let text = " ".repeat(random.usize(..130)) + &String::from_iter(text);
        let expected = serde_json::from_str::<IgnoredAny>(&text).is_ok();
        assert_eq!(is_json(&text), expected, "{text:?}");
        valid += usize::from(expected);
    }
    assert!((30_000..70_000).contains(&valid), "{valid}");
}

#[test]
fn depth_has_no_limit() {
    assert!(is_json(&("[".repeat(100_000) + &"]".repeat(100_000))));
    assert!(!is_json(&("[".repeat(100_000) + &"]".repeat(99_999))));
}
