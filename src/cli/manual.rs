//! Manual pages and shell completions, made from the command line's own definition.

use std::path::PathBuf;

use clap_complete::Shell;

use super::output::emit;

#[derive(clap::Args)]
pub struct Completions {
    shell: Shell,
}

#[derive(clap::Args)]
pub struct Manual {
    /// The folder to write them to
    folder: PathBuf,
}

impl Completions {
    pub fn run(self, mut definition: clap::Command) -> anyhow::Result<()> {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut definition, "enigmagent", &mut script);
        emit(String::from_utf8(script)?)
    }
}

impl Manual {
    pub fn run(self, definition: clap::Command) -> anyhow::Result<()> {
        std::fs::create_dir_all(&self.folder)?;
        Ok(clap_mangen::generate_to(definition, self.folder)?)
    }
}
