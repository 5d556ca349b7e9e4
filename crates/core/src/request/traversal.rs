//! Keeping a value inside its segment of a path.

use percent_encoding::percent_decode;

/// Refuses text that some server could read as a step out of the path. Some decode a path before
/// they split it, and a chain of proxies may decode it more than once.
pub fn check(text: &str) -> Result<(), &'static str> {
    if text.trim().is_empty() {
        return Err("goes into the path, where no segment may be empty");
    }
    if text.contains(char::is_control) {
        return Err("goes into the path, so it cannot hold a control character");
    }
    let mut bytes = std::borrow::Cow::from(text.as_bytes());
    for _ in 0..4 {
        let mut pieces = bytes.split(|byte| b"/\\;\0".contains(byte));
        if pieces.any(|piece| matches!(piece.trim_ascii(), b"." | b"..")) {
            return Err("goes into the path, so it cannot have `.` or `..` as a piece");
        }
        match percent_decode(&bytes).into() {
            std::borrow::Cow::Owned(decoded) => bytes = decoded.into(),
            std::borrow::Cow::<[u8]>::Borrowed(_) => return Ok(()),
        }
    }
    Err("goes into the path, so it cannot be percent-encoded again and again")
}

/// Whether a whole path is valid in a URL, and has no segment that [`check`] refuses.
pub fn is_plain_path(path: &str) -> bool {
    let is_plain =
        |raw: &str| percent_decode(raw.as_bytes()).decode_utf8().is_ok_and(|it| check(&it).is_ok());
    let inner = path.strip_suffix('/').unwrap_or(path);
    path.starts_with('/')
        && path.bytes().all(|byte| byte.is_ascii_graphic() && !b"?#".contains(&byte))
        && has_only_escapes(path)
        && inner.split('/').skip(1).all(is_plain)
}

/// Servers differ on a `%` that begins no escape: some keep it, and some read `%u0041`.
pub fn has_only_escapes(raw: impl AsRef<[u8]>) -> bool {
    let is_escape =
        |rest: &[u8]| rest.get(..2).is_some_and(|hex| hex.iter().all(u8::is_ascii_hexdigit));
    raw.as_ref().split(|byte| *byte == b'%').skip(1).all(is_escape)
}
