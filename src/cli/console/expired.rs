//! The secrets that have expired. The vault has wiped them, so only the audit log knows.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;

use crate::cli::audit;
use crate::cli::literal::literal;
use crate::operator::SecretInfo;
use crate::sys::Layout;

const REACH: Duration = Duration::from_secs(30 * 86_400);

pub struct Expired {
    pub name: String,
    pub at: Timestamp,
}

/// One that has been stored again since, or removed, is not among them.
pub fn read(layout: &Layout, kept: &[SecretInfo]) -> anyhow::Result<Vec<Expired>> {
    let mut latest = BTreeMap::new();
    let endings = audit::recent(REACH, r#""action":"secret_(expire|remove|rename)""#);
    for story in audit::search(layout, endings)? {
        for record in story?.records().filter(|it| it.event == "operator") {
            let at = (record.action.as_deref() == Some("secret_expire")).then_some(record.time);
            for name in record.list("secrets").chain(record.text("secret")) {
                latest.entry(literal(name)).or_insert(at);
            }
        }
    }
    latest.retain(|name, _| kept.iter().all(|secret| secret.name.as_str() != name));
    Ok(latest.into_iter().filter_map(|(name, at)| Some(Expired { name, at: at? })).collect())
}
