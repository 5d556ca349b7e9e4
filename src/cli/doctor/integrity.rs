//! Whether the vault would open at the next start, and whether the audit log is whole.

use super::{Finding, Level};
use crate::cli::audit;
use crate::cli::context::Context;
use crate::custody::vault::Vault;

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
