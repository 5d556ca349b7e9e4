//! The operations that a service's `open` and `storage` stand for.

use std::collections::BTreeMap;
use std::path::Path;

use toml::de::{DeTable, DeValue};

use super::node::{Node, Source};
use super::schema::Schemas;
use super::service::ServiceDraft;
use super::{Operation, Paths, SecretUse, operation};

/// The end of an operation's name, its methods, and the rest of its table.
type Kind = (&'static str, &'static [&'static str], &'static str);

const READ: Kind = ("read_any", &["GET", "HEAD"], "untrusted = true");
const WRITE: Kind =
    ("write_any", &["POST", "PUT", "PATCH"], "untrusted = true\neffect = 'destroy'");
const DELETE: Kind = ("delete_any", &["DELETE"], "untrusted = true");

const DOWNLOAD: Kind = ("storage_read", &["GET", "HEAD"], "untrusted = true");
const UPLOAD: Kind = ("storage_write", &["PUT", "POST"], "effect = 'write'\ncontained = true");

/// `node` is the service's table.
pub fn operations(
    node: &Node,
    services: &BTreeMap<&str, ServiceDraft>,
    mentioned: &mut Vec<SecretUse>,
) -> Vec<Operation> {
    let entries = node.value.is_table().then(|| node.entries()).flatten().unwrap_or_default();
    let Some(open) = entries.iter().find(|entry| entry.key == "open") else { return Vec::new() };
    let kinds = open.choice(&[("read", &[READ][..]), ("all", &[READ, WRITE, DELETE])]);
    let compile = |kind| compile(kind, node.key, Paths::Any, open, services, mentioned);
    kinds.into_iter().flatten().flat_map(compile).collect()
}

/// The operations of one storage host of the service at `node`. No agent can be granted them.
pub fn of_storage(node: &Node, host: ServiceDraft) -> Vec<Operation> {
    let services = BTreeMap::from([(node.key, host)]);
    let compile =
        |kind| compile(kind, node.key, Paths::HandedOut, node, &services, &mut Vec::new());
    [DOWNLOAD, UPLOAD].iter().flat_map(compile).collect()
}

/// It is read as if the operator had written it, and its problems are reported at `cause`.
fn compile(
    (ending, methods, rest): &Kind,
    service: &str,
    paths: Paths,
    cause: &Node,
    services: &BTreeMap<&str, ServiceDraft>,
    mentioned: &mut Vec<SecretUse>,
) -> Vec<Operation> {
    let Ok(name) = format!("{service}_{ending}").parse::<crate::model::OperationName>() else {
        cause.error(
            "the service's name becomes part of an operation's",
            "name it with a letter, and then up to 40 letters, digits, _ and -",
        );
        return Vec::new();
    };
    let requests = Vec::from_iter(methods.iter().map(|method| format!("'{method} /{{path*}}'")));
    let text = format!(
        "[{name}]\nservice = '{service}'\nrequest = [{}]\npassthrough = 'only'\n\
         description = '{} on any path of {service}'\n\
         params.path = {{ type = 'string', audit = 'full' }}\nforward_query = ['*']\n{rest}",
        requests.join(", "),
        methods.join(" or "),
    );
    let source = Source::new(Path::new(""), &text, 0);
    let table = DeTable::parse(&source.text).expect("the names need no escape");
    let document = DeValue::Table(table.into_inner());
    let nodes = source.root(&document).entries().unwrap_or_default();
    let mut all = operation::read(&nodes[0], services, &mut Schemas::default(), mentioned);
    for problem in source.problems.take() {
        cause.report(problem.severity, problem.message, problem.hint);
    }
    for passthrough in all.iter_mut().filter_map(|operation| operation.passthrough.as_mut()) {
        passthrough.widen(paths);
    }
    all
}
