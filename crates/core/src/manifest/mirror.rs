//! The `[audit.mirror]` table: a collector that gets a copy of every audit record.

use std::collections::BTreeMap;

use http::Method;

use super::node::Node;
use super::schema::Schemas;
use super::service::ServiceDraft;
use super::{Operation, SecretUse, operation};

pub struct Mirror {
    /// No agent can be granted it. Its body is the records.
    pub operation: Operation,
    pub format: MirrorFormat,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum MirrorFormat {
    #[default]
    Json,
    Otlp,
}

impl Mirror {
    pub(super) fn read(
        node: &Node,
        services: &BTreeMap<&str, ServiceDraft>,
        mentioned: &mut Vec<SecretUse>,
    ) -> Option<Self> {
        let table = node.table(&["service", "request", "format", "headers", "query", "timeout"])?;
        let format = table.read("format", |node| {
            node.choice(&[("json", MirrorFormat::Json), ("otlp", MirrorFormat::Otlp)])
        });
        let operation =
            operation::compile(&table, [None, None], services, &mut Schemas::default(), mentioned)?;
        if ![Method::POST, Method::PUT].contains(&operation.method) || operation.body.is_some() {
            return node.fail(
                "the mirror sends the records as its body",
                "use POST, and a service that has no `body`",
            );
        }
        Some(Self { operation, format: format.unwrap_or_default() })
    }
}
