//! Reading the value behind a reference from HashiCorp Vault or OpenBao (KV version 2).

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use http::{Method, StatusCode};
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::auth::{Answer, Issued, Term, late};
use super::upstream::Upstream;
use crate::custody::authenticated::AuthenticatedClient;
use crate::custody::egress::{Outgoing, Progress};
use crate::custody::{Custody, Secret};
use crate::manifest::Store;
use crate::model::{Code, Reference, Refusal, SecretName};
use crate::request::Escape;

const STORE: &str = "secret store";
const PAUSES: [u64; 5] = [50, 100, 250, 500, 1000];

impl Custody {
    /// A value is used for the store's `cache` and no longer, even if the store is down by then.
    pub(in crate::custody) async fn fetch(
        &self,
        name: &SecretName,
    ) -> Result<Arc<Secret>, Refusal> {
        let version = &self.content.secrets[name].current;
        let Some(reference) = &version.binding.reference else { return Ok(version.value.clone()) };
        let fetching = async {
            let store = self.manifest.stores.get(&reference.store).cloned().ok_or_else(|| {
                Code::SecretUnavailable.because(
                    "its store is not in the manifest; the operator can run `enigmagent check`",
                )
            })?;
            store.service.secrets.iter().try_for_each(|wanted| self.admit(wanted).map(drop))?;
            let upstream = self.local_upstream(&store.service)?;
            let key = Sha256::new_with_prefix(upstream.key)
                .chain_update(version.lineage.id.to_ne_bytes())
                .chain_update(store.cache.as_nanos().to_ne_bytes())
                .finalize();
            let reference = reference.clone();
            let reading = || async move {
                let too_late = || late(STORE, store.timeout);
                let read = read(&upstream, &store, &reference);
                let read = upstream.session.bounded(store.timeout, too_late, read).await;
                read.inspect_err(|refusal| upstream.log(refusal))
            };
            self.session.issued.get(&key.into(), reading).await
        };
        match fetching.await {
            Ok(issued) => Ok(issued.value.clone()),
            Err(Refusal { code, message, .. }) => {
                Err(code.because(format!("the secret {name} could not be read: {message}")))
            }
        }
    }
}

async fn read(
    upstream: &Arc<Upstream>,
    store: &Store,
    reference: &Reference,
) -> Result<Issued, Refusal> {
    let segments: Vec<_> = reference.segments().map(|text| Escape::Percent.apply(text)).collect();
    let (path, since) = (format!("{}/v1/{}", store.base, segments.join("/")), SystemTime::now());
    let request = || {
        let mut outgoing = Outgoing::own(Method::GET, &path, Bytes::new())?;
        upstream.add_namespace(&mut outgoing);
        Ok(outgoing)
    };
    let (mut may_log_in_again, mut pauses) = (true, PAUSES.into_iter());
    let answer = loop {
        let authenticated = AuthenticatedClient::open(upstream.clone()).await?;
        let answer =
            Answer::read(STORE, authenticated.send(request, &mut Progress::default()).await)
                .await?;
        // A replica says so until it has caught up with the login.
        if answer.status == StatusCode::PRECONDITION_FAILED
            && let Some(milliseconds) = pauses.next()
        {
            tokio::time::sleep(Duration::from_millis(milliseconds)).await;
            continue;
        }
        // That is also its answer to a token that has been revoked, or used up.
        let is_denied = answer.status == StatusCode::FORBIDDEN;
        if !(is_denied && std::mem::take(&mut may_log_in_again) && authenticated.give_up_token()) {
            break answer;
        }
    };
    let advice = match answer.status {
        StatusCode::NOT_FOUND => {
            "the operator should check the mount and path, in a KV version 2 engine"
        }
        _ => "the operator should check the store's `auth` and its policy",
    };
    match &answer.succeeded(advice)?.json["data"]["data"][&reference.field] {
        Value::String(text) if (1..=Secret::LONGEST).contains(&text.len()) => Ok(Issued {
            value: Arc::new(Secret::new(text)),
            more: Vec::new(),
            term: Term::exactly(since, store.cache),
        }),
        _ => Err(Code::SecretUnavailable.because(
            "the secret store has no text of 1 byte to 64 KiB in that field; tell the operator",
        )),
    }
}
