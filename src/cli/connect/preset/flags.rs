//! Each preset as a subcommand, so that help, completions and manual pages know its flags.

use clap::error::ErrorKind;
use clap::{Arg, ArgAction, ArgMatches, Command, Error, FromArgMatches, Subcommand};

use super::{Ask, Chosen, PRESETS, Preset};

impl Subcommand for Chosen {
    fn augment_subcommands(connect: Command) -> Command {
        // Deferred, so that no other command pays for reading the presets.
        connect.defer(|connect| connect.subcommands(PRESETS.iter().map(command)))
    }

    fn augment_subcommands_for_update(connect: Command) -> Command {
        Self::augment_subcommands(connect)
    }

    fn has_subcommand(name: &str) -> bool {
        PRESETS.contains_key(name)
    }
}

impl FromArgMatches for Chosen {
    fn from_arg_matches(connect: &ArgMatches) -> Result<Self, Error> {
        let (name, flags) = connect.subcommand().ok_or(Error::new(ErrorKind::MissingSubcommand))?;
        let given = |ask: &Ask| Some((ask.name.clone(), flags.get_one(&ask.name).cloned()?));
        let given = PRESETS[name].asks.iter().filter_map(given).collect();
        Ok(Self { name: name.to_owned(), given, is_update: flags.get_flag("update") })
    }

    fn update_from_arg_matches(&mut self, connect: &ArgMatches) -> Result<(), Error> {
        Self::from_arg_matches(connect).map(|chosen| *self = chosen)
    }
}

fn command((name, preset): (&String, &Preset)) -> Command {
    let flag = |ask @ Ask { name, prompt, .. }: &Ask| {
        let default = ask.shown_default().map(|text| format!(" [default: {text}]"));
        let help = format!("{prompt}{}", default.unwrap_or_default());
        let flag = Arg::new(name).long(name).value_name(name.to_uppercase()).help(help);
        if ask.switch { flag.num_args(0..=1).default_missing_value("yes") } else { flag }
    };
    let secrets: String = (preset.secrets.iter())
        .map(|secret| format!("  {}: {}. {}\n", secret.name, secret.prompt, secret.help))
        .collect();
    let secrets = match secrets.is_empty() {
        true => "It needs no secret.\n".to_owned(),
        false => {
            format!("Secrets, from a hidden prompt or one a line from standard input:\n{secrets}")
        }
    };
    let help = format!("{secrets}\nThe API: {}", preset.docs);
    let update = Arg::new("update")
        .long("update")
        .action(ArgAction::SetTrue)
        .help("Bring the installed file up to date, with your answers and edits");
    let flags = preset.asks.iter().map(flag).chain([update]);
    Command::new(name).about(&preset.title).args(flags).after_help(help)
}
