//! `enigmagent scan`

mod server;

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, IsTerminal, Read, Write};
use std::os::fd::AsFd;
use std::path::PathBuf;

use anyhow::{Context as _, anyhow, bail, ensure};

use super::context::Context;
use super::output::{
    Format, Misuse, Reported, emit_exactly, emit_json, harmless, joined, say, unwritten,
};
use crate::model::without_bom;
use crate::scan::{Checks, Found, Scanned, Scratch};
use crate::sys;

/// The most bytes of one text, or of one line with `--jsonl`.
const LONGEST: u64 = 64 << 20;

#[derive(clap::Args)]
pub struct Scan {
    /// The text to scan. Without it or --file, standard input is read
    text: Option<String>,
    /// Scan this file
    #[arg(long, value_name = "FILE", conflicts_with = "text")]
    file: Option<PathBuf>,
    /// Read {"text": …} lines, and write a line of JSON for each
    #[arg(long, conflicts_with_all = ["text", "json"])]
    jsonl: bool,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    target: server::Target,
}

impl Scan {
    pub fn run(self, context: &mut Context) -> anyhow::Result<()> {
        if let Some(url) = &self.target.mcp {
            return self.target.run(url, self.format.json, context);
        }
        if let Some(text) = &self.text {
            // Scanning a file's name would call the file clean.
            if std::path::Path::new(text).is_file() {
                let advice =
                    "that is the name of a file; scan the file with --file, or pipe the text in";
                bail!(Misuse(advice.into()));
            }
            return self.show(text);
        }
        let name =
            self.file.as_ref().map_or("standard input".into(), |path| path.to_string_lossy());
        let unreadable = || format!("cannot read {name}");
        let source = match &self.file {
            Some(path) => File::open(path),
            None if io::stdin().is_terminal() && !self.jsonl => {
                bail!(Misuse("give a text or --file, or pipe the text in".into()))
            }
            None => io::stdin().as_fd().try_clone_to_owned().map(File::from),
        };
        let source = source.with_context(unreadable)?;
        if self.jsonl {
            return each_line(source, &name);
        }
        let bytes = sys::read_file_limited(source, LONGEST).with_context(unreadable)?;
        self.show(utf8(&bytes).with_context(unreadable)?)
    }

    fn show(&self, text: &str) -> anyhow::Result<()> {
        let is_json = text.trim_start().starts_with(['{', '[']) && crate::scan::is_json(text);
        let scanned = if is_json { Checks::ALL.json(text) } else { Checks::ALL.text(text) };
        if self.format.json {
            return emit_json(&scanned.report());
        }
        emit_exactly(scanned.pieces())?;
        summarise(text, &scanned);
        if scanned.injection() { Err(Reported.into()) } else { Ok(()) }
    }
}

fn summarise(text: &str, scanned: &Scanned) {
    let (mut line, mut counted) = (1, 0);
    for finding in &scanned.findings {
        if let Found::Sign(sign) = finding.found {
            line += memchr::memchr_iter(b'\n', &text.as_bytes()[counted..finding.start]).count();
            counted = finding.start;
            say!("line {line}: sign of injection: {sign}");
        }
    }
    let counts: Vec<_> =
        scanned.redacted().iter().map(|(kind, count)| format!("{kind} ({count})")).collect();
    if !counts.is_empty() {
        say!("redacted: {}", joined(&counts));
    } else if !scanned.injection() {
        say!("nothing found");
    }
}

#[derive(serde::Deserialize)]
struct Line {
    text: String,
}

/// Answers go out whenever the input pauses, so a program can ask and wait.
fn each_line(source: impl Read, name: &str) -> anyhow::Result<()> {
    let mut input = BufReader::with_capacity(1 << 16, source);
    let mut output = BufWriter::with_capacity(1 << 16, io::stdout().lock());
    let (mut line, mut answer, is_terminal) = (Vec::new(), Vec::new(), io::stdout().is_terminal());
    let mut scratch = Scratch::default();
    for number in 1u64.. {
        if memchr::memchr(b'\n', input.buffer()).is_none() {
            output.flush().map_err(unwritten)?;
        }
        line.clear();
        let read = input.by_ref().take(LONGEST + 1).read_until(b'\n', &mut line);
        if read.with_context(|| format!("cannot read {name}"))? == 0 {
            break;
        }
        let Some(text) = text_of(&line).with_context(|| format!("line {number} of {name}"))? else {
            continue;
        };
        answer.clear();
        serde_json::to_writer(&mut answer, &Checks::ALL.text_in(&text, &mut scratch).report())?;
        answer.push(b'\n');
        if is_terminal {
            answer = harmless(str::from_utf8(&answer)?).into();
        }
        output.write_all(&answer).map_err(unwritten)?;
    }
    Ok(())
}

/// `None` for an empty line. The parser's own message could quote the line.
fn text_of(line: &[u8]) -> anyhow::Result<Option<String>> {
    ensure!(
        line.len() as u64 <= LONGEST,
        "it is larger than the limit of {}",
        bytesize::ByteSize(LONGEST)
    );
    let line = utf8(line)?.trim();
    if line.is_empty() {
        return Ok(None);
    }
    match serde_json::from_str::<Line>(line) {
        Ok(parsed) if line.starts_with('{') => Ok(Some(parsed.text)),
        Err(error) if !error.is_data() => {
            bail!(
                r#"it is not valid JSON at column {}; each line must be one {{"text": …}}"#,
                error.column()
            )
        }
        _ => bail!(r#"it is not an object with a string under "text""#),
    }
}

fn utf8(bytes: &[u8]) -> anyhow::Result<&str> {
    // UTF-16 without a byte order mark passes for UTF-8, and nothing would be found in it.
    let is_utf16 = bytes.iter().take(16).filter(|byte| **byte == 0).count() >= 4;
    let text = simdutf8::basic::from_utf8(without_bom(bytes)).ok().filter(|_| !is_utf16);
    text.ok_or_else(|| anyhow!("it is not UTF-8 text; save it as UTF-8"))
}
