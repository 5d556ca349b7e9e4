//! Logging in to HashiCorp Vault or OpenBao with an AppRole.

use std::time::{Duration, SystemTime};

use serde_json::json;

use super::cache::{Issued, Term};
use super::issuer::Asking;
use crate::custody::egress::Outgoing;
use crate::manifest::{AppRole, Encoding};
use crate::model::Refusal;

pub async fn log_in(
    asking: Asking<'_>,
    role: &AppRole,
    since: SystemTime,
) -> Result<Issued, Refusal> {
    let body = json!({
        "role_id": asking.credentials.render(&role.role_id)?,
        "secret_id": asking.credentials.render(&role.secret_id)?,
    });
    let finish = |outgoing: &mut Outgoing| {
        asking.upstream.add_namespace(outgoing);
        Ok(())
    };
    let answer =
        asking.post(&asking.issuer.path, (Encoding::Json, body.to_string()), finish).await?;
    let auth = &answer.succeeded("the operator should check the store's AppRole")?.json["auth"];
    // Zero stands for no end.
    let seconds = auth["lease_duration"].as_u64().filter(|seconds| *seconds > 0);
    let term = Term::of_token(since, seconds.map_or(Duration::MAX, Duration::from_secs));
    Issued::bearer(auth["client_token"].as_str(), term)
}
