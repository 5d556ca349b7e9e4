//! What `enigmagent run` tells a program, so that its SDKs and git come to the daemon.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use http::Method;
use serde::{Deserialize, Serialize};

use super::{Operation, Segment};

/// One service, as far as some of its passthrough operations open it.
#[derive(Serialize, Deserialize)]
pub struct Sdk {
    pub service: String,
    pub origin: String,
    /// Its real URL, unless that has a secret in it.
    pub url: Option<String>,
    /// These two are as the manifest has them, with their placeholders.
    pub env: BTreeMap<String, String>,
    pub files: BTreeMap<String, String>,
    /// For each start of a repository's real URL, the path below the base URL that stands for it.
    pub git: BTreeMap<String, String>,
}

impl Sdk {
    /// One for each service that any of these is a passthrough operation of.
    pub fn all(operations: &[Arc<Operation>]) -> Vec<Self> {
        let mut by_service = BTreeMap::<&str, Vec<(&Operation, &[Segment])>>::new();
        for operation in operations {
            if let Some(passthrough) = &operation.passthrough {
                let routes = by_service.entry(&operation.service.name).or_default();
                routes.push((operation, &passthrough.route));
            }
        }
        by_service.values().map(|routes| Self::of(routes)).collect()
    }

    fn of(routes: &[(&Operation, &[Segment])]) -> Self {
        let service = &routes[0].0.service;
        let usual = || {
            // OpenAI's SDKs alone count the version as part of their base URL.
            let is_versioned =
                |route: &[Segment]| route.first().and_then(Segment::fixed) == Some("v1");
            let takes_version = service.name.eq_ignore_ascii_case("openai")
                && routes.iter().any(|(_, route)| is_versioned(route));
            let name = service.name.to_uppercase().replace('-', "_");
            BTreeMap::from([
                (
                    format!("{name}_BASE_URL"),
                    if takes_version { "{url}/v1" } else { "{url}" }.into(),
                ),
                (format!("{name}_API_KEY"), "{token}".into()),
            ])
        };
        let fetches = routes.iter().filter(|(operation, _)| operation.method == Method::GET);
        let starts: BTreeSet<_> = fetches.filter_map(|(_, route)| repositories(route)).collect();
        let git = service.url.iter().flat_map(|url| {
            starts.iter().map(move |start| (format!("{url}{start}"), start.clone()))
        });
        Self {
            service: service.name.clone(),
            origin: service.endpoint.origin(),
            url: service.url.clone(),
            files: service.files.clone(),
            env: service.env.clone().unwrap_or_else(usual),
            git: git.collect(),
        }
    }
}

/// The fixed start of a route that git's first request could take.
fn repositories(route: &[Segment]) -> Option<String> {
    let repository = match route {
        [above @ .., info, refs]
            if (info.fixed(), refs.fixed()) == (Some("info"), Some("refs")) =>
        {
            above
        }
        [.., Segment::Rest(_)] => route,
        _ => return None,
    };
    let fixed: Vec<&str> = repository.iter().map_while(Segment::fixed).collect();
    let end = if fixed.len() < repository.len() { "/" } else { "" };
    Some(fixed.iter().map(|segment| format!("/{segment}")).collect::<String>() + end)
}
