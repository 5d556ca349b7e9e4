//! The operations that the daemon answers itself.

use serde::Deserialize;
use serde_json::json;

use super::{Broker, Refused, Unlocked};
use crate::identity::{Bearer, Caller};
use crate::model::{BuiltIn, Code, Refusal, json_object, without_bom};
use crate::scan::Checks;

/// A longer text is scanned on another thread, so that it holds up no other call.
const SCAN_INLINE: usize = 64 << 10;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Scan {
    text: String,
}

impl Broker {
    /// Returns JSON.
    pub async fn built_in(
        &self,
        bearer: &Bearer,
        which: BuiltIn,
        arguments: &[u8],
    ) -> Result<String, Refused> {
        let state = self.state.load_full();
        let attempt = async {
            let (caller, unlocked) = state.admit(bearer)?;
            // These take what an agent was given, and pass nothing on. Whoever gave it a decoy
            // could otherwise have it suspended.
            if !matches!(which, BuiltIn::ScanInput | BuiltIn::Verify) {
                self.inspect(&caller, None, [arguments], unlocked)?;
            }
            caller.check_grant(which)?;
            if arguments.len() > state.manifest.listen.max_request {
                return Err(Refusal::too_large(state.manifest.listen.max_request));
            }
            let is_empty = without_bom(arguments).trim_ascii().is_empty();
            let arguments = if is_empty { b"{}" } else { arguments };
            match which {
                BuiltIn::ScanInput | BuiltIn::ScanOutput => self.scan(&caller, arguments).await,
                BuiltIn::Sign => self.sign(&caller, arguments, &state, unlocked),
                BuiltIn::Verify => self.verify(&caller, arguments, &state, unlocked).await,
            }
        };
        attempt.await.map_err(|refusal| self.refuse(bearer, None, refusal))
    }

    /// Those that the caller may call and that its agent's grant asks for by their prefix. So `*`
    /// allows them, and does not add them to a model's tools.
    pub fn built_ins(&self, bearer: &Bearer) -> Result<Vec<BuiltIn>, Refused> {
        self.consult(bearer, None, |caller, _: &Unlocked, _| {
            let patterns = caller.agent().allow.patterns();
            let wants_them = patterns.iter().any(|pattern| pattern.starts_with(BuiltIn::PREFIX));
            Ok(BuiltIn::ALL
                .into_iter()
                .filter(|one| wants_them && caller.check_grant(*one).is_ok())
                .collect())
        })
    }

    pub fn check_grant(&self, bearer: &Bearer, which: BuiltIn) -> Result<(), Refused> {
        self.consult(bearer, None, |caller, _, _| caller.check_grant(which))
    }

    async fn scan(&self, caller: &Caller<'_>, arguments: &[u8]) -> Result<String, Refusal> {
        let Scan { text } = json_object(arguments, "send {\"text\":\"...\"}")?;
        let is_short = text.len() <= SCAN_INLINE;
        let report = move || json!(Checks::ALL.text(&text).report()).to_string();
        if is_short {
            return Ok(report());
        }
        let _waiting = self.gate.let_wait(caller)?;
        crate::sys::spawn_wiped(report)
            .await
            .ok_or_else(|| Code::OperationFailed.because("the text could not be scanned"))
    }
}
