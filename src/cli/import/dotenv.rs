//! `enigmagent secret import`, and the `.env` format.
//!
//! The libraries for it expand `$NAME`, which would corrupt a key. Here `$` is only a character.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context as _, ensure};
use zeroize::Zeroizing;

use super::{read, store};
use crate::cli::context::Context;
use crate::cli::input::{self, Hidden};
use crate::cli::output::{emit, joined, say};
use crate::model::{Host, SecretName};
use crate::operator::NewSecret;

#[derive(clap::Args)]
pub struct Import {
    file: PathBuf,
    /// A host that may receive them, with its subdomains [default: none, until `secret bind`]
    #[arg(long = "domain", value_name = "HOST", value_delimiter = ',')]
    domains: Vec<Host>,
    /// Import only these names
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    only: Vec<SecretName>,
    /// Replace secrets that have the same name. Each keeps its old value for `secret rollback`
    #[arg(long)]
    overwrite: bool,
}

impl Import {
    pub fn run(self, context: &mut Context) -> anyhow::Result<()> {
        let bytes = read(&self.file, 8 << 20)?;
        let parsed = input::from_saved(&bytes).and_then(|text| Ok(parse(&text)?));
        let mut found =
            parsed.with_context(|| format!("nothing was imported from {}", self.file.display()))?;
        let absent: Vec<_> = self.only.iter().filter(|name| !found.contains_key(name)).collect();
        ensure!(
            absent.is_empty(),
            "nothing was imported, because the file has no {}",
            joined(&absent)
        );
        found.retain(|name, _| self.only.is_empty() || self.only.contains(name));

        let empty: Vec<_> =
            found.extract_if(.., |_, value| value.is_empty()).map(|(name, _)| name).collect();
        let unusual: Vec<_> = found
            .iter()
            .filter(|(_, value)| value.contains(char::is_control))
            .map(|(name, _)| name.clone())
            .collect();
        let names: Vec<_> = found.keys().cloned().collect();
        let new = |(name, value): (SecretName, Hidden)| NewSecret {
            name,
            value: value.into(),
            domains: self.domains.clone(),
        };
        store(context, found.into_iter().map(new).collect(), self.overwrite)?;
        if !unusual.is_empty() {
            say!(
                "These have a line break or a tab, which \\n and \\t mean inside double quotes: {}",
                joined(&unusual)
            );
        }
        if !empty.is_empty() {
            say!("Left out, since they have no value: {}", joined(&empty));
        }
        if self.domains.is_empty() && !names.is_empty() {
            say!("Each goes nowhere until you run: enigmagent secret bind NAME --domain HOST");
        }
        names.iter().try_for_each(emit)
    }
}

/// It never quotes the line, which holds a secret.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line} {fault}")]
pub struct Mistake {
    line: usize,
    fault: String,
}

pub fn parse(text: &str) -> Result<BTreeMap<SecretName, Hidden>, Mistake> {
    let text =
        Zeroizing::new(text.replace("\r\n", "\n").replace('\r', "\n").replace("\n\u{feff}", "\n"));
    let mut found = BTreeMap::<SecretName, (usize, Hidden)>::new();
    let (mut rest, mut line) = (text.as_str(), 1);
    while !rest.is_empty() {
        let (assignment, after) =
            statement(rest).map_err(|fault| Mistake { line, fault: fault.into() })?;
        if let Some((name, value)) = assignment {
            // Some programs take the first of two, and others the last.
            match found.get(&name) {
                Some((first, earlier)) if *earlier != value => {
                    return Err(Mistake {
                        line,
                        fault: format!("gives {name} another value than line {first}; remove one"),
                    });
                }
                _ => found.insert(name, (line, value)),
            };
        }
        line += rest[..rest.len() - after.len()].matches('\n').count();
        rest = after;
    }
    Ok(found.into_iter().map(|(name, (_, value))| (name, value)).collect())
}

type Assignment = (SecretName, Hidden);

/// Reads one statement, and returns the text after its line end.
fn statement(text: &str) -> Result<(Option<Assignment>, &str), &'static str> {
    let (line, after_line) = text.split_once('\n').unwrap_or((text, ""));
    let is_bare_export = line.trim_start().starts_with("export ") && !line.contains('=');
    if line.trim().is_empty() || line.trim_start().starts_with('#') || is_bare_export {
        return Ok((None, after_line));
    }
    let (left, right) =
        line.split_once('=').ok_or("is not NAME=VALUE; a value of several lines needs quotes")?;
    // Read as an assignment, the last line of wrapped base64 would become a name, and be shown.
    let is_base64 = left.chars().all(|c| c.is_ascii_alphanumeric())
        && left.contains(char::is_lowercase)
        && line.trim_end().len() % 4 == 0;
    if right.trim_end() == "="
        || right.trim().is_empty() && is_base64 && left.contains(|c: char| !c.is_lowercase())
    {
        return Err("looks like the end of a value of several lines, which needs quotes");
    }
    let name = match left.split_whitespace().collect::<Vec<_>>()[..] {
        [name] | ["export", name] => name.parse().ok(),
        _ => None,
    };
    let name = name.ok_or("does not begin with a name of letters, digits or any of _ : . @ -")?;
    let start = text[left.len() + 1..].trim_start_matches([' ', '\t']);
    let (value, after) = match start.chars().next() {
        Some(quote @ ('"' | '\'' | '`')) => quoted(&start[1..], quote)?,
        Some('“' | '”' | '‘' | '’') => {
            return Err("has a typographic quote; retype it as a plain one");
        }
        // A comment begins only at a `#` that follows a space.
        _ => {
            let comment = [" #", "\t#"].iter().filter_map(|mark| right.find(mark)).min();
            (right[..comment.unwrap_or(right.len())].trim().to_owned().into(), after_line)
        }
    };
    Ok((Some((name, value)), after))
}

/// Reads up to the closing quote. Only double quotes have escapes.
fn quoted(text: &str, quote: char) -> Result<(Hidden, &str), &'static str> {
    let mut value = Hidden::default();
    let mut chars = text.chars();
    loop {
        match chars.next().ok_or("opens a quote that is never closed")? {
            c if c == quote => break,
            '\\' if quote == '"' => match chars.next() {
                Some('n') => value.push('\n'),
                Some('r') => value.push('\r'),
                Some('t') => value.push('\t'),
                Some(same @ ('"' | '\\' | '$' | '`')) => value.push(same),
                other => value.extend(std::iter::once('\\').chain(other)),
            },
            c => value.push(c),
        }
    }
    let (rest_of_line, after) = chars.as_str().split_once('\n').unwrap_or((chars.as_str(), ""));
    if rest_of_line.trim().is_empty() || rest_of_line.trim_start().starts_with('#') {
        return Ok((value, after));
    }
    Err(
        "has text after its closing quote; put the whole value in quotes of a kind that it does not hold",
    )
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn value(text: &str) -> String {
        parse(text).unwrap().into_values().next().unwrap().to_string()
    }

    #[test]
    fn values_come_out_byte_for_byte() {
        for (text, expected) in [
            ("A=pa$$w0rd${HOME}$B", "pa$$w0rd${HOME}$B"),
            ("A=ab#cd", "ab#cd"),
            ("A=#abcd", "#abcd"),
            ("A=abcd  # a comment", "abcd"),
            ("A= # a comment", ""),
            ("  export\tA = two words \r\n", "two words"),
            ("export=x", "x"),
            ("export PATH\n\u{feff}A=1", "1"),
            ("A=YWI=\r\n\r\n# B=c", "YWI="),
            (r"A=C:\new\it's", r"C:\new\it's"),
            (r#"A=' $x #y \n "q" ' # comment"#, r#" $x #y \n "q" "#),
            (r#"A="a\nb \"q\" \\ \$x \d # y""#, "a\nb \"q\" \\ $x \\d # y"),
            ("A=\"one\r\nB=two\"\r\n", "one\nB=two"),
            ("A=`it's \"so\"`", "it's \"so\""),
            ("A=same\na='same'", "same"),
        ] {
            assert_eq!(value(text), expected, "{text}");
        }
    }

    #[test]
    fn what_is_ambiguous_is_an_error_that_names_its_line_and_not_its_value() {
        for (text, line, fault) in [
            ("A=1\n\nhidden", 3, "is not NAME=VALUE"),
            ("A='1\n2'\nB=\"hidden", 3, "never closed"),
            ("A='it'\\''s hidden'", 1, "after its closing quote"),
            ("A=hidden\na=other", 2, "another value than line 1"),
            ("my hidden name=1", 1, "does not begin with a name"),
            ("A=Zmlyc3QgbGluZSBp\nhiddenR3bw==", 2, "several lines"),
            ("A=Zmlyc3QgbGluZSBp\nhiddenR3bwo=", 2, "several lines"),
            ("A=“hidden”", 1, "typographic"),
        ] {
            let mistake = parse(text).unwrap_err();
            assert!(
                mistake.line == line
                    && mistake.fault.contains(fault)
                    && !mistake.fault.contains("hidden"),
                "{mistake}"
            );
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn any_value_survives_quoting(secret in r#"[a-c$#='"`\\ \t\né]{0,12}"#, end in r"\n|\r\n|( # note)?") {
            let escaped = secret.replace('\\', "\\\\").replace('"', "\\\"");
            prop_assert_eq!(value(&format!("A=\"{escaped}\"{end}")), &*secret);
            let plain = secret.replace('\'', "");
            prop_assert_eq!(value(&format!("export A='{plain}'{end}")), plain);
        }

        #[test]
        fn any_text_gives_values_or_a_line_that_exists(text in r#"[aé=#'"\\ \r\n]{0,30}"#) {
            if let Err(mistake) = parse(&text) {
                prop_assert!(mistake.line <= text.matches(['\r', '\n']).count() + 1);
            }
        }
    }
}
