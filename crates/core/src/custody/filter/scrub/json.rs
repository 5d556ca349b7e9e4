//! Keeping JSON valid when a mask falls on more than the plain characters of a string.

/// Walks the valid `original`, and takes from `masked`, which has the same length.
///
/// Punctuation is put back, an escape that a mask touches is masked whole, and a number that one
/// touches becomes a string.
pub fn repair(original: &[u8], masked: &[u8]) -> Vec<u8> {
    let mut out = Vec::with_capacity(original.len() + 2);
    let mut in_string = false;
    let mut at = 0;
    while at < original.len() {
        let rest = &original[at..];
        let is_bare = |byte: &u8| byte.is_ascii_alphanumeric() || b"+-.".contains(byte);
        let length = match rest {
            [b'\\', b'u', ..] => 6,
            [b'\\', ..] => 2,
            _ if in_string => 1,
            _ => rest.iter().take_while(|byte| is_bare(byte)).count().max(1),
        };
        let (token, mask) = (&rest[..length], &masked[at..at + length]);
        at += length;
        if token == b"\"" {
            in_string = !in_string;
            out.push(b'"');
        } else if token == mask || !(in_string || is_bare(&token[0])) {
            out.extend_from_slice(token);
        } else if in_string {
            out.resize(out.len() + length, b'*');
        } else {
            out.extend([b"\"", mask, b"\""].concat());
        }
    }
    out
}
