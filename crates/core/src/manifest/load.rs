//! From the files on disk to a [`Manifest`], or to everything that is wrong with them.

use std::collections::{BTreeMap, BTreeSet};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use toml::de::{DeTable, DeValue};

use super::node::{Node, Source, Table, remedy};
use super::schema::Schemas;
use super::service::ServiceDraft;
use super::settings::{Egress, Listen, Resolve, Retention};
use super::{
    Location, Manifest, Mirror, Outline, Policy, Problem, Problems, RouteIndex, SecretUse,
    Severity, Store, open, operation,
};
use crate::model::Host;
use crate::sys::{self, FileError, Layout, Untrusted};

const LARGEST_FILE: u64 = 64 << 20;

pub struct Loaded {
    /// `None` if any problem is [`Severity::Invalid`].
    pub manifest: Option<Manifest>,
    pub problems: Problems,
    /// Every mention of a secret, even in parts that have problems of their own.
    pub secrets: Vec<SecretUse>,
}

/// Reads `enigmagent.toml` and `conf.d/*.toml`. The daemon and `check` both call this.
pub fn load(layout: &Layout) -> Loaded {
    let (sources, problems) = sources(layout);
    Loaded::compile(&sources, layout, problems)
}

fn sources(layout: &Layout) -> (Vec<Source>, Vec<Problem>) {
    let mut problems = Vec::new();
    let mut paths = vec![layout.manifest()];
    let daemon_uid = layout.daemon_uid();
    match parts(&layout.manifest_parts(), daemon_uid) {
        Ok(parts) => paths.extend(parts),
        Err(untrusted) => problems.push(refused(&layout.manifest_parts(), &untrusted)),
    }
    let sources: Vec<Source> = paths
        .iter()
        .filter_map(|path| read(path, daemon_uid).map_err(|p| problems.push(p)).ok())
        .collect();
    (sources, problems)
}

impl Loaded {
    /// Compiles a manifest that is not in a file.
    pub fn from_text(text: &str, layout: &Layout) -> Self {
        Self::compile(
            &[Source::new(&layout.manifest(), text, layout.daemon_uid())],
            layout,
            Vec::new(),
        )
    }

    /// The same, with the files that are there: it gets their `[egress]`, and so their proxy.
    pub fn beside_files(text: &str, layout: &Layout) -> Self {
        let (mut sources, problems) = sources(layout);
        sources.push(Source::new(&layout.manifest(), text, layout.daemon_uid()));
        Self::compile(&sources, layout, problems)
    }

    /// The files as they would be if the one at `path` had this text.
    pub fn with_file(path: &Path, text: &str, layout: &Layout) -> Self {
        let (mut sources, problems) = sources(layout);
        sources.retain(|source| *source.path != *path);
        sources.push(Source::new(path, text, layout.daemon_uid()));
        Self::compile(&sources, layout, problems)
    }

    fn compile(sources: &[Source], layout: &Layout, mut found: Vec<Problem>) -> Self {
        let mut syntax = Vec::new();
        let documents: Vec<DeValue> = sources.iter().map(|file| parse(file, &mut syntax)).collect();
        let roots: Vec<Table> = (sources.iter().zip(&documents))
            .filter_map(|(source, document)| source.root(document).table(SECTIONS))
            .collect();
        let mut secrets = Vec::new();
        let mut manifest = assemble(&roots, layout, &mut secrets);
        manifest.files = sources
            .iter()
            .flat_map(|source| [vec![source.path.to_path_buf()], source.files.take()].concat())
            .collect();

        // What the parser salvaged from a broken line is not worth a second complaint.
        syntax.dedup_by(|later, first| later.at == first.at);
        let is_new = |problem: &Problem| syntax.iter().all(|broken| broken.at != problem.at);
        found.extend(sources.iter().flat_map(|source| source.problems.take()).filter(is_new));
        let mut problems = Problems::default();
        problems.extend(found.into_iter().chain(syntax));
        let manifest = (problems.count(Severity::Invalid) == 0).then_some(manifest);
        Self { manifest, problems, secrets }
    }
}

const SECTIONS: &[&str] = &[
    "listen",
    "resolve",
    "egress",
    "audit",
    "services",
    "stores",
    "operations",
    "rules",
    "limits",
    "tests",
    "taint",
    "approvals",
    "suspend",
    "classifier",
];

fn assemble(roots: &[Table], layout: &Layout, secrets: &mut Vec<SecretUse>) -> Manifest {
    let mut outline = Outline::default();
    let mut section = |key: &str| {
        let node = unique(roots.iter().filter_map(|root| root.get(key))).pop();
        node.inspect(|node| outline.add(key.to_owned(), node))
    };
    let [listen, resolve, egress, audit] =
        ["listen", "resolve", "egress", "audit"].map(&mut section);
    let of_policy = ["taint", "approvals", "suspend", "classifier"].map(&mut section);
    let [service_nodes, store_nodes, operation_nodes] =
        ["services", "stores", "operations"].map(|key| {
            let nodes = unique(roots.iter().flat_map(|root| root.entries(key)));
            nodes.iter().for_each(|node| outline.add(format!("{key}.{}", node.key), node));
            nodes
        });

    let lists = ["rules", "limits", "tests"].map(|key| {
        let nodes: Vec<_> = roots
            .iter()
            .filter_map(|root| root.get(key))
            .flat_map(|node| node.one_or_many())
            .collect();
        nodes
            .iter()
            .zip(1..)
            .for_each(|(node, number)| outline.add(format!("{key}.{number}"), node));
        nodes
    });

    let listen = Listen::read(listen, layout);
    let egress = Egress::read(egress);
    secrets.extend(egress.secrets.iter().cloned());

    let mut services = BTreeMap::new();
    for (index, node) in service_nodes.iter().enumerate() {
        let service = ServiceDraft::read(node, index, &egress, &layout.config);
        secrets.extend(service.secrets.iter().cloned());
        services.insert(node.key, service);
    }

    let stores: Vec<_> = (store_nodes.iter().zip(services.len()..))
        .filter_map(|(node, index)| Store::read(node, index, &egress, &layout.config))
        .collect();
    secrets.extend(stores.iter().flat_map(|store| store.service.secrets.clone()));

    let mut schemas = Schemas::default();
    let mut operations: Vec<_> = (operation_nodes.iter())
        .flat_map(|node| operation::read(node, &services, &mut schemas, secrets))
        .collect();
    for node in &service_nodes {
        let added = open::operations(node, &services, secrets);
        let is_added = |written: &&Node| added.iter().any(|one| one.name.as_str() == written.key);
        for written in operation_nodes.iter().filter(is_added) {
            let hint = format!("`open` under [services.{}] adds it; rename this one", node.key);
            written.error(format!("`{}` is defined twice", written.key), hint);
        }
        operations.extend(added);
    }
    let main_file = Location { file: layout.manifest().into(), line: None };
    let policy = Policy::read(lists, of_policy, main_file, &mut operations);
    let operations: Vec<_> = operations.into_iter().map(Arc::new).collect();

    let audit = audit
        .and_then(|node| node.table(&["file_size", "keep", "max_size", "allowance", "mirror"]));
    let mirror = audit
        .as_ref()
        .and_then(|table| table.read("mirror", |node| Mirror::read(node, &services, secrets)));

    let mut indices = services.len() + store_nodes.len()..;
    let mut storage = foldhash::HashMap::<_, Vec<_>>::default();
    for node in &service_nodes {
        let hosts = services.get_mut(node.key).map(|it| it.take_storage_hosts(&mut indices));
        for host in hosts.into_iter().flatten() {
            let operations = open::of_storage(node, host).into_iter().map(Arc::new);
            storage.entry(node.key.to_owned()).or_default().extend(operations);
        }
    }

    let mut secrets_by_service = vec![Vec::new(); indices.start];
    let services: Vec<_> = services.into_values().filter_map(|draft| draft.service).collect();
    for service in services.iter().chain(stores.iter().map(|store| &store.service)) {
        secrets_by_service[service.index].clone_from(&service.secrets);
    }
    let mut captures = BTreeMap::<_, BTreeSet<_>>::new();
    let mut captured = BTreeMap::<_, Vec<&Host>>::new();
    let compiled = operations.iter().chain(storage.values().flatten()).map(Arc::as_ref);
    for operation in compiled.chain(mirror.as_ref().map(|mirror| &mirror.operation)) {
        secrets_by_service[operation.service.index].extend(operation.secrets.iter().cloned());
        for capture in &operation.captures {
            captures
                .entry(operation.service.endpoint.host.clone())
                .or_default()
                .insert(capture.secret.clone());
            captured.entry(&capture.secret).or_default().extend(&capture.domains);
        }
    }
    for wanted in secrets.iter_mut().chain(secrets_by_service.iter_mut().flatten()) {
        wanted.is_captured = captured
            .get(&wanted.name)
            .is_some_and(|domains| domains.iter().any(|d| d.covers(&wanted.host)));
    }
    let [mut passthrough, mut origins]: [foldhash::HashMap<_, Vec<_>>; 2] = Default::default();
    for operation in operations.iter().filter(|operation| operation.passthrough.is_some()) {
        passthrough.entry(operation.service.name.clone()).or_default().push(operation.clone());
        origins.entry(operation.service.endpoint.origin()).or_default().push(operation.clone());
    }
    Manifest {
        listen,
        resolve: resolve.and_then(Resolve::read),
        retention: audit.map(Retention::read).unwrap_or_default(),
        policy,
        mirror,
        outline,
        files: Vec::new(),
        services: services.into_iter().map(|service| (service.name.clone(), service)).collect(),
        stores: stores.into_iter().map(|new| (new.service.name.clone(), Arc::new(new))).collect(),
        secrets_by_service,
        captures,
        passthrough,
        origins,
        storage,
        routes: RouteIndex::new(&operations),
        // Backwards, so that the first spelling of each is the one that stays.
        operations: operations.into_iter().rev().map(|new| (new.name.clone(), new)).collect(),
    }
}

/// Reports and drops each node whose key an earlier file has used.
fn unique<'a>(nodes: impl Iterator<Item = Node<'a>>) -> Vec<Node<'a>> {
    let mut first = BTreeMap::<&str, Node>::new();
    let is_first = |node: &Node<'a>| match first.get(node.key) {
        Some(earlier) => {
            let hint = format!("it is already at {}; rename or remove one", earlier.at());
            node.error(format!("`{}` is defined twice", node.key), hint);
            false
        }
        None => first.insert(node.key, *node).is_none(),
    };
    nodes.filter(is_first).collect()
}

fn parse<'a>(source: &'a Source, problems: &mut Vec<Problem>) -> DeValue<'a> {
    let (document, mut errors) = DeTable::parse_recoverable(&source.text);
    errors.sort_by_key(|error| error.span().map(|span| span.start));
    for error in errors {
        let offset = error.span().map_or(0, |span| span.start);
        let (before, rest) = source.text.split_at_checked(offset).unwrap_or_default();
        let line = [before.rsplit('\n').next(), rest.lines().next()]
            .map(Option::unwrap_or_default)
            .concat();
        let hint = if line.contains(['“', '”', '‘', '’', '\u{a0}']) {
            "this line has a typographic quote or a no-break space; retype it as plain text"
        } else if rest.starts_with('\r') || error.message().contains("carriage return") {
            "save the file with LF or CRLF line ends"
        } else {
            "check this line's quotes, brackets and commas; text needs quotes, as in name = \"text\""
        };
        let message = format!("this is not valid TOML: {}", error.message());
        problems.push(source.locate(offset).problem(Severity::Invalid, message, hint));
    }
    DeValue::Table(document.into_inner())
}

fn read(path: &Path, daemon_uid: u32) -> Result<Source, Problem> {
    let bytes =
        sys::read_trusted(path, LARGEST_FILE, daemon_uid).map_err(|why| refused(path, &why))?;
    let text = str::from_utf8(&bytes).map_err(|error| {
        let line = memchr::memchr_iter(b'\n', &bytes[..error.valid_up_to()]).count() + 1;
        let at = Location { file: path.into(), line: Some(line) };
        at.problem(
            Severity::Invalid,
            "the file is not UTF-8 text",
            "save it with the UTF-8 encoding",
        )
    })?;
    Ok(Source::new(path, text, daemon_uid))
}

/// The manifest's further files, by name. Editors' hidden files are not among them.
fn parts(folder: &Path, daemon_uid: u32) -> Result<Vec<PathBuf>, Untrusted> {
    let unreadable = |cause| FileError::new("list", folder, cause);
    let entries = match folder.read_dir() {
        Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        listed => listed.map_err(unreadable)?,
    };
    sys::check_trusted(folder, daemon_uid)?;
    let mut paths = Vec::new();
    for entry in entries {
        let entry = entry.map_err(unreadable)?;
        let name = entry.file_name().to_string_lossy().to_lowercase();
        if name.ends_with(".toml") && !name.starts_with('.') {
            paths.push(entry.path());
        }
    }
    paths.sort();
    Ok(paths)
}

fn refused(path: &Path, untrusted: &Untrusted) -> Problem {
    let hint = match untrusted {
        Untrusted::Unreadable(error) if error.kind() == ErrorKind::NotFound => {
            "`enigmagent init` writes a starter manifest; --home chooses another folder".into()
        }
        _ => remedy(untrusted),
    };
    let at = Location { file: path.into(), line: None };
    at.problem(Severity::Invalid, untrusted.to_string(), hint)
}
