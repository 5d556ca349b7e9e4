use super::super::runs::{Alphabet, BLOCK, mask, position};
use super::assert_all;

/// A run of each length, at each place in a block and across its edge, with and without a tail.
fn texts() -> impl Iterator<Item = (usize, usize, String)> {
    (0..140).flat_map(|start| [0, 1, 15, 16, 17, 64, 130].map(|length| (start, length))).flat_map(
        |(start, length)| {
            let text = " ".repeat(start) + &"a-Z9".repeat(length)[..length];
            ["", "é", " one more word or two"].map(|tail| (start, length, text.clone() + tail))
        },
    )
}

#[test]
fn a_long_run_is_found_wherever_it_lies() {
    assert_all(texts(), |(start, length, text)| {
        let run = (*length >= 16).then_some(*start..start + length);
        Alphabet::alphanumeric_and(b"-").long_runs(text).eq(run)
    });
}

#[test]
fn the_quick_searches_agree_with_plain_ones() {
    assert_all(texts(), |(_, _, text)| {
        let is_wanted = |byte| byte != b' ';
        let bits = text.bytes().take(BLOCK).enumerate().filter(|(_, byte)| is_wanted(*byte));
        position(text.as_bytes(), is_wanted) == text.bytes().position(is_wanted)
            && mask(text.as_bytes(), is_wanted) == bits.map(|(at, _)| 1 << at).sum::<u64>()
    });
}
