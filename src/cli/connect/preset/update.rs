//! `connect PRESET --update`: a three-way merge of the installed file, the revision that it was
//! written from, and the built-in one.

use std::collections::HashSet;

use anyhow::{Context as _, bail, ensure};
use diffy::{ConflictStyle, DiffOptions, MergeOptions};

use super::revisions::{self, Installed};
use super::{Answers, Chosen, PRESETS, Preset, recover, template};
use crate::cli::connect::{Options, install};
use crate::cli::context::Context;
use crate::cli::output::{Misuse, emit, say};
use crate::model::printable;

impl Chosen {
    pub(in crate::cli::connect) fn update(
        self,
        options: &Options,
        context: &mut Context,
    ) -> anyhow::Result<()> {
        let name = &self.name;
        ensure!(
            options.network.lines().is_empty(),
            Misuse(
                "--update keeps the file's `allow_networks` and `ca_file`; edit them there".into()
            )
        );
        let installed = Installed::find(name, &context.layout).with_context(|| {
            format!("conf.d has no {name}.toml that `enigmagent connect {name}` wrote")
        })?;
        let (path, (merged, answers)) = (installed.path.display(), self.merge(&installed)?);
        if options.print {
            let (Ok(text) | Err(text)) = &merged;
            return emit(text.trim_end());
        }
        merged.iter().try_for_each(|merged| self.check_flags(merged, &answers))?;
        let merged = match merged {
            Ok(merged) if merged == installed.text => {
                return emit(format_args!("{path} is up to date."));
            }
            Ok(merged) => merged,
            Err(marked) => {
                show(conflicts(&marked))?;
                bail!(
                    "your edits above conflict with the new preset, so nothing was changed; \
                     add --print for the whole file, settle each conflict in it, see that no agent's grant covers too much of it, and save it as {path}"
                );
            }
        };
        show(
            DiffOptions::new().create_patch(&installed.text, &merged).to_string().lines().skip(2),
        )?;
        install::replace(&installed.path, &merged, options, context)
            .context("nothing was changed")?;
        say!("Updated {path}.");
        Ok(())
    }

    /// The inner error is the text with its conflicts marked.
    fn merge(
        &self,
        installed: &Installed,
    ) -> anyhow::Result<(Result<String, String>, Answers<'static>)> {
        let (name, Installed { text, revision, .. }) = (&self.name, installed);
        let (new, current) = (&PRESETS[name], revisions::current(name));
        ensure!(*revision <= current, "the file is from a newer enigmagent than this one");
        let earlier = revisions::earlier(name, *revision);
        let trimmed = &String::from_iter(text.lines().flat_map(|line| [line.trim_end(), "\n"]));
        let (old, network) = (earlier.as_ref().unwrap_or(new), recover::network(trimmed));

        let kept = self.answers_in(old, trimmed)?;
        let mut answers = Answers::new();
        for ask in &new.asks {
            let answer = match (self.given.get(&ask.name), kept.get(ask.name.as_str())) {
                (None, Some(kept)) => kept.clone(),
                (given, _) => ask.answer(given)?,
            };
            answers.insert(&ask.name, answer);
        }
        let base = old.text(name, *revision, &kept, &network)?;
        let fresh = new.text(name, current, &answers, &network)?;
        let text = &without_stray_spaces(text, &base);
        let merged =
            MergeOptions::new().set_conflict_style(ConflictStyle::Diff3).merge(&base, text, &fresh);
        Ok((merged, answers))
    }

    /// A merge lets an edit win, also over the answer that a flag has just given.
    fn check_flags(&self, merged: &str, answers: &Answers) -> anyhow::Result<()> {
        for name in self.given.keys() {
            let marks = [format!("<<{name}"), format!(" {name}>>")];
            let has_it = |line: &&str| marks.iter().any(|mark| line.contains(mark));
            for line in PRESETS[&self.name].manifest.lines().filter(has_it) {
                let line = template::fill(line, answers, "")?;
                ensure!(
                    line.starts_with('#') || merged.contains(&line),
                    "an edit of yours is in the way of --{name}, so nothing was changed; the file would need: {}",
                    line.trim_end()
                );
            }
        }
        Ok(())
    }

    fn answers_in<'p>(&self, preset: &'p Preset, text: &str) -> anyhow::Result<Answers<'p>> {
        let mut answers = Answers::new();
        for ask in &preset.asks {
            let (name, given) = (&ask.name, self.given.get(&ask.name));
            let answer = match (recover::answer(preset, ask, text), given) {
                (Some(answer), _) => answer,
                (None, Some(_)) => ask.answer(given)?,
                (None, None) => bail!(Misuse(format!(
                    "each line that had the {name} has been edited, so give --{name} again, with --print"
                ))),
            };
            answers.insert(name, answer);
        }
        Ok(answers)
    }
}

/// Blank space after a line of the preset, or after the last line, is no edit.
fn without_stray_spaces(text: &str, base: &str) -> String {
    let written: HashSet<_> = base.lines().collect();
    let plain = |line| Some(str::trim_end(line)).filter(|it| written.contains(it)).unwrap_or(line);
    text.trim_end().lines().flat_map(|line| [plain(line), "\n"]).collect()
}

fn conflicts(marked: &str) -> impl Iterator<Item = &str> {
    let mut is_inside = false;
    marked.lines().filter(move |line| {
        let is_shown = is_inside || line.starts_with("<<<<<<<");
        is_inside = is_shown && !line.starts_with(">>>>>>>");
        is_shown
    })
}

fn show<'a>(mut lines: impl Iterator<Item = &'a str>) -> anyhow::Result<()> {
    lines.try_for_each(|line| emit(printable(line)))
}
