//! Dry runs that are derived from the manifest and the grants. Nothing is sent, and no agent's
//! state or budget is touched.

mod exposure;
mod hostile;
pub mod policy;
mod sample;

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

pub use exposure::Exposure;

use crate::custody::Custody;
use crate::gate::{self, AgentState, Finding};
use crate::identity::{Agent, Caller, Granted};
use crate::manifest::{Manifest, Operation};
use crate::model::{AgentName, Code, OperationName, Refusal, RequestContext};
use crate::request::Draft;

type Arguments = Map<String, Value>;

#[derive(Default, Serialize, Deserialize)]
pub struct Report {
    /// How many calls came out as they should.
    pub allowed: usize,
    pub refused: usize,
    pub failures: Vec<Failure>,
    /// Operations for whose schemas no arguments could be made up.
    pub untested: Vec<OperationName>,
    pub exposures: Vec<Exposure>,
}

#[derive(Serialize, Deserialize)]
pub struct Failure {
    pub agent: AgentName,
    pub operation: OperationName,
    pub message: String,
}

/// One agent before the pipeline.
struct Trial<'a> {
    caller: Caller<'a>,
    manifest: &'a Manifest,
    custody: &'a Custody,
}

pub fn run<'a>(
    agents: impl Iterator<Item = &'a Agent>,
    manifest: &Manifest,
    custody: &Custody,
) -> Report {
    let (mut report, context) = (Report::default(), RequestContext::local());
    let operations: BTreeMap<_, _> = manifest.operations.iter().collect();
    // Made for the first agent that has the operation, and tried with hostile changes by that one.
    let mut samples = BTreeMap::<&OperationName, Arc<[Arguments]>>::new();
    for agent in agents {
        // A launcher is tried as its widest child.
        let agent = &Arc::new(Agent { launcher: false, ..agent.clone() });
        let trial = Trial { caller: Caller::standing_in(agent, &context), manifest, custody };
        let mut held = Vec::new();
        for (name, operation) in &operations {
            let mut fail = |message| {
                report.failures.push(Failure {
                    agent: agent.name.clone(),
                    operation: (*name).clone(),
                    message,
                })
            };
            if !agent.holds(name.as_str()) {
                let outcome = trial.expect(operation, &Map::new(), Code::OperationNotAllowed, None);
                outcome.map_or_else(
                    |came| fail(format!("a call with no grant {came}")),
                    |()| report.refused += 1,
                );
                continue;
            }
            let is_first = !samples.contains_key(name);
            let honest =
                samples.entry(name).or_insert_with(|| sample::calls(operation).into()).clone();
            match trial.first_sound(operation, &honest) {
                Ok(Some(sound)) => {
                    report.allowed += 1;
                    for call in
                        is_first.then(|| hostile::calls(operation, sound)).into_iter().flatten()
                    {
                        let outcome = trial.expect(
                            operation,
                            &call.arguments,
                            call.code,
                            Some(&call.parameter),
                        );
                        outcome.map_or_else(
                            |came| fail(format!("{} {came}", call.what)),
                            |()| report.refused += 1,
                        );
                    }
                }
                Ok(None) => report.untested.extend(is_first.then(|| (*name).clone())),
                Err(refusal) => fail(format!("no honest call gets through: {}", refusal.message)),
            }
            held.push((&***operation, honest));
        }
        report.exposures.extend(exposure::of(&trial, &held));
    }
    report
}

impl Trial<'_> {
    /// What a dry run decides.
    fn decide<'t>(
        &'t self,
        operation: &Operation,
        arguments: &Arguments,
    ) -> Result<Finding<'t>, Refusal> {
        self.rule(&*self.draft(operation, arguments)?, &AgentState::default())
    }

    fn draft(
        &self,
        operation: &Operation,
        arguments: &Arguments,
    ) -> Result<Box<Draft<'_>>, Refusal> {
        let granted = Granted::find(&self.caller, self.manifest, operation.name.as_str())?;
        let text = serde_json::to_vec(arguments).expect("arguments are plain data");
        Draft::of_arguments(granted, &text, self.manifest)
    }

    fn rule<'t>(
        &self,
        draft: &Draft<'t>,
        agent_state: &AgentState,
    ) -> Result<Finding<'t>, Refusal> {
        match gate::judge(draft, agent_state)? {
            denied @ Finding::Denied(..) => Ok(denied),
            other => {
                let asking = other.into_result()?;
                self.custody.fingerprints(draft.operation()).map(|_| Finding::Passes(asking))
            }
        }
    }

    /// The first call that is allowed, held, or denied by a rule that meant it.
    fn first_sound<'a>(
        &self,
        operation: &Operation,
        calls: &'a [Arguments],
    ) -> Result<Option<&'a Arguments>, Refusal> {
        let mut obstacle = None;
        for call in calls {
            match self.decide(operation, call) {
                Err(refusal) if refusal.code == Code::InvalidArguments => {}
                Err(refusal) => obstacle = obstacle.or(Some(refusal)),
                Ok(_) => return Ok(Some(call)),
            }
        }
        obstacle.map_or(Ok(None), Err)
    }

    /// The error says what came of the call instead.
    fn expect(
        &self,
        operation: &Operation,
        arguments: &Arguments,
        code: Code,
        parameter: Option<&str>,
    ) -> Result<(), String> {
        match self.decide(operation, arguments).and_then(Finding::into_result) {
            Err(refusal) if refusal.code == code && refusal.parameter.as_deref() == parameter => {
                Ok(())
            }
            Err(refusal) => Err(format!("was refused for another reason: {}", refusal.message)),
            Ok(_) => Err("was not refused".to_owned()),
        }
    }
}
