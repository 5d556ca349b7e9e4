//! Credentials that can be told by their shape.

use std::ops::Range;
use std::sync::LazyLock;

use memchr::memmem::Finder;
use regex::bytes::Regex;

use super::super::pattern;
use super::super::runs::ByteSet;
use super::{Kind, Spans};

/// The characters of any key.
const WHOLE: ByteSet = ByteSet::alphanumeric_and(b"_-.:/+=");
/// Every key has a long run of these, and most paths and addresses do not.
const CORE: ByteSet = ByteSet::alphanumeric_and(b"_-");

static SHAPES: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"\b(?:
          e(?:ag|rs|op)_[0-9a-f]{64}                               # enigmagent
        | sk-[\w-]{32,}                                           # OpenAI, Anthropic, OpenRouter
        | gh[pousr]_[[:alnum:]]{36,} | github_pat_\w{40,}         # GitHub
        | gl(?:pat|dt|rt|ptt|cbt|oas)-[\w-]{20,}(?:\.\w\w\.\w{9})?  # GitLab
        | (?:AKIA|ASIA)[A-Z0-9]{16}\b                             # AWS
        | AIza[\w-]{35} | ya29\.[\w.-]{30,}[\w-] | GOCSPX-[\w-]{28}  # Google
        | (?:xox[abeprs]|xapp)-\d[[:alnum:]-]{18,}                # Slack
        | hooks\.slack\.com/services/T\w+/B\w+/\w{20,}
        | [sr]k_(?:live|test)_[[:alnum:]]{16,} | whsec_[[:alnum:]+/]{24,}=*  # Stripe
        | (?:bot)?\d{8,10}:AA[\w-]{33}                            # Telegram
        | SG\.[\w-]{22}\.[\w-]{43}                                # SendGrid
        | SK[0-9a-f]{32}\b                                        # Twilio
        | npm_[[:alnum:]]{36} | pypi-AgE[\w-]{50,} | dckr_pat_[\w-]{27,}
        | hf_[[:alnum:]]{34,} | gsk_[[:alnum:]]{48,} | (?:xai|pplx)-[[:alnum:]]{48,}
        | lin_api_[[:alnum:]]{40} | (?:ntn|secret)_[[:alnum:]]{43,}  # Linear, Notion
        | ATATT3[\w=-]{100,} | sntry[su]_[\w+/=]{60,}             # Atlassian, Sentry
        | do[opr]_v1_[0-9a-f]{64} | shp(?:at|ca|pa|ss)_[0-9a-f]{32}  # DigitalOcean, Shopify
        | hv[sb]\.[\w-]{24,} | AGE-SECRET-KEY-1[A-Z0-9]{58}       # Vault, age
        | eyJ[\w-]{8,}\.(?:ey[\w-]{8,}\.[\w-]*|[\w-]*(?:\.[\w-]{8,}){3})  # JWT, signed or encrypted
        )",
    )
});

static BEGIN: LazyLock<Finder> = LazyLock::new(|| Finder::new("-----BEGIN"));

/// A block may be cut short, quoted in a mail, or have its line ends written as `\n`.
static PEM: LazyLock<Regex> = LazyLock::new(|| {
    let (label, gap) =
        (r"[A-Z0-9\x20]{0,16}PRIVATE\x20KEY(?:\x20BLOCK)?-----", r"(?:[\s>]|\\[rn])*");
    let header = r"(?:Proc-Type|DEK-Info|Version|Comment):[\x20-\x5b\x5d-\x7e]*";
    let (lines, last) = (r"[[:alnum:]+/]{16,}=*", r"[[:alnum:]+/=]*");
    pattern(&format!(
        "-----BEGIN{label} (?:{gap}(?:{header}|{lines}))+ (?:{gap}{last}{gap}{last}{gap}-----END{label})?"
    ))
});

pub fn find(text: &str, tokens: &[Range<usize>], found: &mut Spans) {
    let mut read = 0;
    let cores = |token: &Range<usize>| {
        let start = token.start;
        CORE.long_runs(&text[token.clone()]).map(move |core| start + core.start..start + core.end)
    };
    for core in tokens.iter().flat_map(cores) {
        if core.start < read {
            continue;
        }
        let run = WHOLE.around(text, core, read);
        read = run.end;
        for key in SHAPES.find_iter(&text.as_bytes()[run.clone()]) {
            if is_random(key.as_bytes()) {
                found.push((Kind::Key, run.start + key.start()..run.start + key.end()));
            }
        }
    }
    if text.len() > 40 && BEGIN.find(text.as_bytes()).is_some() {
        found.extend(PEM.find_iter(text.as_bytes()).map(|block| (Kind::Key, block.range())));
    }
}

/// Not a name such as `sk-learn-model-selection-and-evaluation`.
fn is_random(key: &[u8]) -> bool {
    key.iter().any(u8::is_ascii_uppercase)
        || key.split(|byte| b"-_".contains(byte)).any(|part| part.len() >= 20)
}
