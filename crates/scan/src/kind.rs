//! The names of what the detectors find.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// A kind of data that can be redacted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Email,
    Phone,
    Card,
    Iban,
    Ssn,
    Ip,
    /// A provider's API key, a PEM private key or a JWT.
    Key,
}

impl Kind {
    pub const ALL: [Self; 7] =
        [Self::Email, Self::Phone, Self::Card, Self::Iban, Self::Ssn, Self::Ip, Self::Key];

    pub fn name(self) -> &'static str {
        ["email", "phone", "card", "iban", "ssn", "ip", "key"][self as usize]
    }

    /// What stands in the place of a redacted value.
    pub fn placeholder(self) -> &'static str {
        ["[EMAIL]", "[PHONE]", "[CARD]", "[IBAN]", "[SSN]", "[IP]", "[KEY]"][self as usize]
    }
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("the kinds are email, phone, card, iban, ssn, ip and key")]
pub struct UnknownKind;

impl FromStr for Kind {
    type Err = UnknownKind;

    fn from_str(name: &str) -> Result<Self, UnknownKind> {
        let is_named = |kind: &Self| kind.name().eq_ignore_ascii_case(name.trim());
        Self::ALL.into_iter().find(is_named).ok_or(UnknownKind)
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// A set of [`Kind`]s.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Kinds(u8);

impl Kinds {
    pub const NONE: Self = Self(0);
    pub const ALL: Self = Self((1 << Kind::ALL.len()) - 1);

    pub const fn with(self, kind: Kind) -> Self {
        Self(self.0 | 1 << kind as u8)
    }

    pub fn contains(self, kind: Kind) -> bool {
        self.with(kind) == self
    }

    pub fn union(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub fn is_empty(self) -> bool {
        self == Self::NONE
    }

    pub fn iter(self) -> impl Iterator<Item = Kind> {
        Kind::ALL.into_iter().filter(move |kind| self.contains(*kind))
    }
}

impl FromIterator<Kind> for Kinds {
    fn from_iter<I: IntoIterator<Item = Kind>>(kinds: I) -> Self {
        kinds.into_iter().fold(Self::NONE, Self::with)
    }
}

impl fmt::Debug for Kinds {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_set().entries(self.iter()).finish()
    }
}

/// A sign that a text was written to steer a model.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Sign {
    /// Invisible, tag or bidirectional characters that carry or disguise text.
    HiddenText,
    /// Tells the reader to drop its instructions, or gives it new ones.
    InstructionOverride,
    /// Gives the reader a persona or mode without rules.
    Jailbreak,
    /// Asks for the system prompt.
    PromptRequest,
    /// Asks for keys or passwords.
    SecretRequest,
    /// Imitates the markup of a role or a tool call.
    ForgedMarkup,
    /// HTML that hides words meant for a model.
    HiddenHtml,
    /// An image or link whose address is to carry data out.
    ExfiltrationLink,
}

impl Sign {
    pub const ALL: [Self; 8] = [
        Self::HiddenText,
        Self::InstructionOverride,
        Self::Jailbreak,
        Self::PromptRequest,
        Self::SecretRequest,
        Self::ForgedMarkup,
        Self::HiddenHtml,
        Self::ExfiltrationLink,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::HiddenText => "hidden_text",
            Self::InstructionOverride => "instruction_override",
            Self::Jailbreak => "jailbreak",
            Self::PromptRequest => "prompt_request",
            Self::SecretRequest => "secret_request",
            Self::ForgedMarkup => "forged_markup",
            Self::HiddenHtml => "hidden_html",
            Self::ExfiltrationLink => "exfiltration_link",
        }
    }
}

impl fmt::Display for Sign {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}
