//! What a call to a model has used.

use serde::{Deserialize, Serialize};

use super::AgentName;

/// Each token is in one of the first four.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tokens {
    pub input: u64,
    pub cache_read: u64,
    pub cache_write: u64,
    pub output: u64,
    /// A part of `output`.
    pub reasoning: u64,
}

/// What an answer says of itself.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Reported {
    pub tokens: Tokens,
    /// The part of `cache_write` that is kept for long, and costs more.
    pub long_cache_write: u64,
    /// The part of the prompt that is sound.
    pub audio: u64,
    pub tier: Option<String>,
    /// In dollars, if the provider says.
    pub cost: Option<f64>,
    /// The answer ended after it had counted the prompt, and before it counted itself.
    pub lacks_output: bool,
}

/// As the log has it.
#[derive(Serialize, Deserialize)]
pub struct Usage {
    pub agent: AgentName,
    pub model: String,
    #[serde(flatten)]
    pub tokens: Tokens,
    /// `None` if the model has no price.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dollars: Option<f64>,
    /// The answer did not say, so this is the most that it can have been.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub estimated: bool,
    /// The maximum of output that a limit had room for, if the request asked for more.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lowered_to: Option<u64>,
}

impl Tokens {
    pub fn prompt(&self) -> u64 {
        self.input.saturating_add(self.cache_read).saturating_add(self.cache_write)
    }

    pub fn total(&self) -> u64 {
        self.prompt().saturating_add(self.output)
    }

    pub fn add(&mut self, more: Self) {
        self.input = self.input.saturating_add(more.input);
        self.cache_read = self.cache_read.saturating_add(more.cache_read);
        self.cache_write = self.cache_write.saturating_add(more.cache_write);
        self.output = self.output.saturating_add(more.output);
        self.reasoning = self.reasoning.saturating_add(more.reasoning);
    }
}
