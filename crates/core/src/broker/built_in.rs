//! The operations that the daemon answers itself.

use serde::Deserialize;
use serde_json::json;

use super::Broker;
use super::messages::Messages;
use super::recorder::Refused;
use crate::identity::Bearer;
use crate::model::{BuiltIn, Refusal, json_object, without_bom};
use crate::scan::Checks;
use crate::schedule::offload;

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
        offload(arguments.len() * Checks::COST).await;
        let state = self.state.load_full();
        let attempt = async {
            let admitted = self.admit(&state, bearer)?;
            // These take what an agent was given, and pass nothing on. Whoever gave it a decoy
            // could otherwise have it suspended.
            if !matches!(which, BuiltIn::ScanInput | BuiltIn::Verify) {
                admitted.inspect(None, [arguments])?;
            }
            admitted.caller.check_grant(which)?;
            if arguments.len() > state.manifest.listen.max_request {
                return Err(Refusal::too_large(state.manifest.listen.max_request));
            }
            let is_empty = without_bom(arguments).trim_ascii().is_empty();
            let arguments = if is_empty { b"{}" } else { arguments };
            match which {
                BuiltIn::ScanInput | BuiltIn::ScanOutput => scan(arguments),
                BuiltIn::Sign => Messages::of(&admitted).sign(arguments).await,
                BuiltIn::Verify => Messages::of(&admitted).verify(arguments).await,
            }
        };
        attempt.await.map_err(|refusal| self.refuse(bearer, None, refusal))
    }

    /// Those that the caller may call and that its agent's grant asks for by their prefix. So `*`
    /// allows them, and does not add them to a model's tools.
    pub fn built_ins(&self, bearer: &Bearer) -> Result<Vec<BuiltIn>, Refused> {
        self.consult(bearer, None, |admitted| {
            let caller = &admitted.caller;
            let patterns = caller.agent().allow.patterns();
            let wants_them = patterns.iter().any(|pattern| pattern.starts_with(BuiltIn::PREFIX));
            Ok(BuiltIn::ALL
                .into_iter()
                .filter(|one| wants_them && caller.check_grant(*one).is_ok())
                .collect())
        })
    }

    pub fn check_grant(&self, bearer: &Bearer, which: BuiltIn) -> Result<(), Refused> {
        self.consult(bearer, None, |admitted| admitted.caller.check_grant(which))
    }
}

fn scan(arguments: &[u8]) -> Result<String, Refusal> {
    let Scan { text } = json_object(arguments, "send {\"text\":\"...\"}")?;
    Ok(json!(Checks::ALL.text(&text).report()).to_string())
}
