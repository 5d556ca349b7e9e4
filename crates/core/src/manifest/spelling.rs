//! The name of a field, and every other name that some server would take for it.

/// Servers ignore letter case (Go), accept `maxTokens` for `max_tokens` (protobuf), turn dots and
/// spaces into underscores (PHP), nest by brackets or by dots, and stop reading at a NUL.
pub struct Spelling {
    /// `a[b][c]` is three pieces.
    pub pieces: Vec<String>,
    /// Letters and digits only, nested in each of those ways, with a `/` after each level.
    readings: [String; 3],
}

impl Spelling {
    /// `keys` lead from the top of a query or body to the field.
    pub fn of(keys: &[impl AsRef<str>]) -> Self {
        let reading = |separators: &[char]| {
            let readable = keys.iter().filter_map(|key| key.as_ref().split('\0').next());
            let levels = readable.flat_map(|key| key.split(separators)).map(Self::fold);
            levels.filter(|level| !level.is_empty()).map(|level| level + "/").collect()
        };
        Self {
            pieces: keys.iter().flat_map(|key| pieces(key.as_ref())).map(str::to_owned).collect(),
            readings: [reading(&['[', ']']), reading(&['[', ']', '.']), reading(&[])],
        }
    }

    pub fn fold(key: &str) -> String {
        // By way of upper case, since the long s is lower case already.
        let letters = key.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_uppercase);
        letters.flat_map(char::to_lowercase).filter(|c| c.is_alphanumeric()).collect()
    }

    /// Whether one could be taken for the other, or for a part of it.
    pub fn is_alike(&self, other: &Self) -> bool {
        (self.readings.iter().zip(&other.readings))
            .filter(|(one, other)| !one.is_empty() && !other.is_empty())
            .any(|(one, other)| one.starts_with(other) || other.starts_with(one))
    }
}

/// A key with stray brackets is one piece.
fn pieces(key: &str) -> Vec<&str> {
    let nested = key.strip_suffix(']').and_then(|key| key.split_once('['));
    let all: Option<Vec<_>> =
        nested.map(|(first, rest)| std::iter::once(first).chain(rest.split("][")).collect());
    all.filter(|all| !all.iter().any(|piece| piece.contains(['[', ']']))).unwrap_or(vec![key])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_known_misreading_is_alike_and_a_different_name_is_not() {
        let is_alike = |key| Spelling::of(&["max_tokens"]).is_alike(&Spelling::of(&[key]));
        let alike = [
            "MAX_TOKENS",
            "maxTokens",
            "max.tokens",
            " max tokens",
            "max[tokens",
            "[max_tokens]",
            "max_tokens[0]",
            "max_tokens.x",
            "max_tokens\0x",
            "max_to\u{212a}en\u{17f}",
        ];
        assert_eq!(alike.iter().find(|key| !is_alike(**key)), None);
        assert_eq!(
            ["max", "max_tokens_2", "x[max_tokens]", "", "_"].iter().find(|key| is_alike(**key)),
            None
        );
    }
}
