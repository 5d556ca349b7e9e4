//! Whether the vault and the state would open at the next start, whether the audit log is whole,
//! and whether the clock can be believed.

use super::{Finding, Level};
use crate::cli::audit;
use crate::cli::context::{Context, unexpected};
use crate::clock::Disagreement;
use crate::custody::vault::Vault;
use crate::operator::{Command, Health, Reply};

pub fn examine(context: &mut Context) -> anyhow::Result<Vec<Finding>> {
    let key = context.key()?;
    let mut findings = Vec::new();
    // The second look is in case a write got between the vault and its anchor.
    if let Err(error) =
        Vault::check(&context.layout, &key).or_else(|_| Vault::check(&context.layout, &key))
    {
        let fix =
            "if the daemon is unlocked, save what it holds with `enigmagent vault backup FILE`";
        findings.push(Level::Error.finding(error.to_string(), fix));
    } else {
        let unexamined =
            |error| vec![Level::Error.finding("state.db was not examined", format!("{error:#}"))];
        findings.extend(state_and_clock(context).unwrap_or_else(unexamined));
    }
    if let Err(broken) = audit::verdict(context, None)? {
        let fix =
            "find out who changed it; `enigmagent audit verify --from SEQ` checks what follows";
        findings
            .push(Level::Error.finding(format!("the audit log does not verify: {broken}"), fix));
    }
    findings.extend(Vault::replaced_files(&context.layout).iter().map(|path| {
        Level::Warning.finding(
            format!("{} holds the secrets from before a restore", path.display()),
            "delete it once you are sure",
        )
    }));
    Ok(findings)
}

fn state_and_clock(context: &mut Context) -> anyhow::Result<Vec<Finding>> {
    let Reply::Health(Health { state_error, clock }) = context.order(Command::Examine)? else {
        return Err(unexpected());
    };
    let fix = match context.is_in_cluster() {
        true => "calls are refused until this host can use the cluster's database again",
        false => {
            "calls are refused until you put the right files back or run `enigmagent vault recover`"
        }
    };
    let mut findings = Vec::from_iter(state_error.map(|error| Level::Error.finding(error, fix)));
    let Disagreement { behind, jump } = clock;
    for (by, what) in
        [(behind, "is behind the time that has been seen here"), (jump, "has jumped forward")]
    {
        findings.extend(by.map(|by| {
            let by = crate::model::length_of_time(by.unsigned_abs());
            let fix = "set it right; if it is right, run `enigmagent clock accept`";
            Level::Warning.finding(format!("the system clock {what} by {by}"), fix)
        }));
    }
    Ok(findings)
}
