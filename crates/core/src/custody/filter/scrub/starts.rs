//! Finding the few escapes that matter among the many in ordinary JSON.
//!
//! The tests on a block have no branches, so the compiler does them for all its bytes at once.

const BLOCK: usize = 16;

/// Each backslash but those of `\"`, `\n`, `\r` and `\t`. None of those ends in a backslash, so
/// passing over them does not change what the others mean.
pub fn unusual_backslashes(text: &[u8], mut visit: impl FnMut(usize)) {
    let is_unusual = |first: u8, next: u8| {
        (first == b'\\') & (next != b'"') & (next != b'n') & (next != b'r') & (next != b't')
    };
    let Some(following) = text.get(1..) else { return };
    let mut check = |range: std::ops::Range<usize>| {
        range.filter(|at| is_unusual(text[*at], following[*at])).for_each(&mut visit)
    };
    let blocks = following.as_chunks::<BLOCK>().0;
    for (number, (firsts, nexts)) in text.as_chunks::<BLOCK>().0.iter().zip(blocks).enumerate() {
        if firsts
            .iter()
            .zip(nexts)
            .fold(false, |any, (first, next)| any | is_unusual(*first, *next))
        {
            check(number * BLOCK..(number + 1) * BLOCK);
        }
    }
    check(blocks.len() * BLOCK..following.len());
}

/// The end of every run of 32 or more base64 characters, and of some shorter ones. No encoder
/// wraps its lines sooner, and such a run always covers a whole block.
pub fn ends_of_base64_lines(text: &[u8], mut visit: impl FnMut(usize)) {
    let mut end = 0;
    for (number, block) in text.as_chunks::<BLOCK>().0.iter().enumerate() {
        let start = number * BLOCK;
        if start >= end && block.iter().fold(true, |all, byte| all & is_base64(*byte)) {
            end = start + text[start..].iter().take_while(|byte| is_base64(**byte)).count();
            visit(end);
        }
    }
}

/// In either alphabet.
pub fn is_base64(byte: u8) -> bool {
    ((byte | 0x20).wrapping_sub(b'a') < 26)
        | (byte.wrapping_sub(b'/') < 11)
        | (byte == b'+')
        | (byte == b'-')
        | (byte == b'_')
}

/// Whether a finished line ends as one of base64 does, escaped or not. Encoders wrap at 60 to 76
/// characters. A digest or an id is shorter, or has letters of one case only.
pub fn may_be_wrapped(line: &[u8]) -> bool {
    let line = line.strip_suffix(b"\n").unwrap_or(line);
    let line = line.strip_suffix(b"\r").unwrap_or(line);
    let is_part = |byte: &u8| is_base64(*byte) || b"%&#;\\".contains(byte);
    line.last_chunk::<60>().is_some_and(|last| {
        last.iter().all(is_part)
            && last.iter().any(u8::is_ascii_uppercase)
            && last.iter().any(u8::is_ascii_lowercase)
    })
}
