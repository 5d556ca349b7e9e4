//! A push that is read means the same whatever follows it, and its rejection accepts nothing.
#![no_main]

use enigmagent_core::request::protocol::git::{Push, Unreadable};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Ok(push) = Push::parse(input) else { return };
    assert_eq!(Push::parse(&[input, b"0009more\n0000"].concat()).as_ref(), Ok(&push));
    let half = Push::parse(&input[..input.len() / 2]);
    assert!(half == Err(Unreadable::Unfinished) || half.as_ref() == Ok(&push));
    assert!(
        push.refs
            .iter()
            .all(|it| it.name.starts_with("refs/") && !it.name.contains([' ', '\0', '\n']))
    );
    assert!(push.accepted(input).len() <= push.refs.len());
    let rejection = push.rejection(&String::from_utf8_lossy(input)).unwrap_or_default();
    assert!(push.accepted(&rejection).is_empty());
});
