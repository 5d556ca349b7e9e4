//! `enigmagent secret decoy`

use zeroize::Zeroizing;

use super::context::Context;
use super::output::{emit, say};
use crate::identity::Token;
use crate::model::{AgentName, SecretName};
use crate::operator::{Change, Command, NewSecret};
use crate::sys;

#[derive(clap::Args)]
pub struct Decoy {
    /// Its name in `secret list` and in alarms [default: DECOY_1, DECOY_2, ...]
    name: Option<SecretName>,
    /// Whose key it resembles
    #[arg(long, value_enum, default_value = "github")]
    like: Provider,
    /// The agent that you plant it on, which is suspended if anyone uses it as a token
    #[arg(long, value_name = "NAME")]
    agent: Option<AgentName>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Provider {
    Github,
    Openai,
    Anthropic,
    Stripe,
    Slack,
    Aws,
    Google,
    Enigmagent,
}

const DIGITS: &str = "0123456789";
const BASE32: &str = "ABCDEFGHIJKLMNOPQRSTUVWXYZ234567";
const BASE62: &str = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789";

impl Decoy {
    pub fn run(self, context: &mut Context) -> anyhow::Result<()> {
        let name = match self.name {
            Some(name) => name,
            None => {
                let taken = context.secrets()?;
                let mut names = (1..).filter_map(|number| format!("DECOY_{number}").parse().ok());
                names
                    .find(|name| taken.iter().all(|secret| secret.name != *name))
                    .expect("numbers do not end")
            }
        };
        let value = Zeroizing::new(self.like.fake_key());
        let secret =
            NewSecret { name: name.clone(), value: value.clone().into(), domains: Vec::new() };
        context.order(Command::Change(Change::AddDecoy { secret, agent: self.agent }))?;
        say!(
            "Stored the decoy {name}. Plant it in a prompt or a file: an agent that sends it is suspended."
        );
        emit(&*value)
    }
}

impl Provider {
    fn fake_key(self) -> String {
        let letters = |count| random(BASE62, count);
        match self {
            Self::Github => format!("ghp_{}", letters(36)),
            Self::Openai => format!("sk-proj-{}T3BlbkFJ{}", letters(74), letters(74)),
            Self::Anthropic => format!("sk-ant-api03-{}AA", letters(93)),
            Self::Stripe => format!("sk_live_51{}", letters(97)),
            Self::Slack => {
                format!("xoxb-{}-{}-{}", random(DIGITS, 13), random(DIGITS, 13), letters(24))
            }
            Self::Aws => format!("AKIA{}", random(BASE32, 16)),
            Self::Google => format!("AIzaSy{}", letters(33)),
            Self::Enigmagent => Token::for_agent().as_str().to_owned(),
        }
    }
}

fn random(alphabet: &str, count: usize) -> String {
    let pick =
        |_| char::from(alphabet.as_bytes()[usize::from_ne_bytes(sys::random()) % alphabet.len()]);
    (0..count).map(pick).collect()
}
