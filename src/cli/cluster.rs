//! `enigmagent cluster`

use std::path::Path;

use anyhow::{Context as _, ensure};
use serde_json::json;

use super::context::{Context, unexpected};
use super::init::Init;
use super::input::{self, Hidden};
use super::keys::NO_PASSPHRASE;
use super::output::{Format, counted, emit, emit_json, emit_table, joined, say};
use super::service;
use crate::custody::vault::{Opener, Vault};
use crate::operator::{ClusterStatus, Command, Reply};
use crate::store::cluster::{Address, HostInfo};
use crate::sys::{self, process};

/// As a power of ten. Each guess costs one Argon2id with 64 MiB.
const FEWEST_GUESSES: f64 = 14.0;

#[derive(clap::Subcommand)]
pub enum ClusterCommand {
    /// Move this vault and its state into a PostgreSQL database
    Create(Database),
    /// Make a host with no vault a member, or give a member a new address or password for the database
    Join {
        #[command(flatten)]
        database: Database,
        #[command(flatten)]
        init: Init,
    },
    /// Show each host, its version, and whether the manifests differ
    Status(Format),
    /// Go on alone, with a copy of the vault and the state
    Leave,
}

#[derive(clap::Args)]
pub struct Database {
    /// Such as postgres://USER@HOST:5432/DATABASE. The password comes from PGPASSWORD or a prompt
    url: String,
}

impl ClusterCommand {
    pub fn run(self, context: &mut Context) -> anyhow::Result<()> {
        match self {
            Self::Create(database) => create(context, &database),
            Self::Join { database, init } => join(context, &database, init),
            Self::Status(format) => status(order(context, Command::ShowCluster)?, format),
            Self::Leave => leave(context),
        }
    }
}

/// Whoever can read the database can guess at the passphrase, with no limit but their hardware.
pub fn check_strength(passphrase: &str) -> anyhow::Result<()> {
    ensure!(
        zxcvbn::zxcvbn(passphrase, &["enigmagent"]).guesses_log10() >= FEWEST_GUESSES,
        "this passphrase is too easy to guess for a cluster, whose database lets a reader try \
         guesses offline; choose five random words, with `enigmagent vault passwd`"
    );
    Ok(())
}

fn create(context: &mut Context, database: &Database) -> anyhow::Result<()> {
    let (address, sealed) = (database.address()?, Vault::read(&context.layout.vault())?);
    let passphrase = passphrase(context)?;
    context.set_key(Some(sealed.data_key(Opener::Passphrase(passphrase.as_bytes()))?));
    check_strength(&passphrase)?;
    order(context, Command::CreateCluster(with_password(address)?))?;
    say!(
        "The vault and its state are in the database now. On each other host, with the same manifest, run:\n  enigmagent cluster join '{}'",
        database.url.trim()
    );
    Ok(())
}

fn join(context: &mut Context, database: &Database, init: Init) -> anyhow::Result<()> {
    if context.is_in_cluster() {
        order(context, Command::RejoinCluster(with_password(database.address()?)?))?;
        say!("This host now reaches its cluster with this address and password.");
        return Ok(());
    }
    Vault::check_absent(&context.layout.vault()).context("only a host with no vault can join")?;
    let (address, passphrase) = (with_password(database.address()?)?, passphrase(context)?);
    init.make_vault(context, &passphrase, Some(address))?;
    say!("\nThis host has joined. Next:");
    say!(
        "  1. copy the other hosts' manifest to {}, with its conf.d",
        context.layout.manifest().display()
    );
    say!("  2. {}", service::start_command(context.layout.is_system));
    Ok(())
}

fn leave(context: &mut Context) -> anyhow::Result<()> {
    let others = order(context, Command::LeaveCluster)?
        .map(|cluster| cluster.hosts.iter().filter(|host| host.id != cluster.this_host).count());
    match others {
        None => say!("This host is in no cluster, so nothing was changed."),
        Some(0) => say!(
            "This host has all of the vault and its state again. It was the last, so the cluster has ended."
        ),
        Some(others) => say!(
            "This host goes on alone, with a copy of the vault and its state. The cluster keeps {}.\n\
             Budgets now count apart, and a token that is revoked on one side still works on the other.",
            counted(others, "host")
        ),
    }
    Ok(())
}

fn status(cluster: Option<ClusterStatus>, format: Format) -> anyhow::Result<()> {
    let Some(cluster) = cluster else {
        say!("This host is in no cluster; `enigmagent cluster create URL` makes one.");
        return if format.json { emit_json(&json!({ "hosts": [] })) } else { Ok(()) };
    };
    let ClusterStatus { database, uses_tls, this_host, hosts, refused_operations } = &cluster;
    let mut manifests = hosts.iter().filter_map(|host| host.manifest.as_ref());
    let differ = manifests.next().is_some_and(|first| manifests.any(|other| other != first));
    if format.json {
        let mut all = json!(cluster);
        all["manifests_differ"] = differ.into();
        return emit_json(&all);
    }
    emit(format_args!("{database}{}", if *uses_tls { ", with TLS" } else { "" }))?;
    let row = |HostInfo { id, name, version, manifest, is_serving }: &HostInfo| {
        let name = if id == this_host { format!("{name} (this one)") } else { name.clone() };
        let state = if *is_serving { "serving" } else { "stopped or locked" };
        let manifest = manifest.as_deref().unwrap_or("none yet").chars().take(8).collect();
        [name, id.to_string(), version.clone(), state.to_owned(), manifest]
    };
    emit_table(["HOST", "ID", "VERSION", "STATE", "MANIFEST"], hosts.iter().map(row))?;
    emit(if differ { "The manifests differ." } else { "The manifests shown are the same." })?;
    if !refused_operations.is_empty() {
        emit(format_args!(
            "This host refuses these until every host that serves them has the same limits on them: {}.",
            joined(refused_operations)
        ))?;
    }
    Ok(())
}

fn order(context: &mut Context, command: Command) -> anyhow::Result<Option<ClusterStatus>> {
    let Reply::Cluster(status) = context.order(command)? else { return Err(unexpected()) };
    Ok(status)
}

/// A machine key will not do, since it is the passphrase that new hosts join with.
fn passphrase(context: &mut Context) -> anyhow::Result<Hidden> {
    if let Some(given) = context.keys.given_passphrase()? {
        return Ok(given);
    }
    ensure!(input::has_terminal(), NO_PASSPHRASE);
    input::prompt("The vault's passphrase: ")
}

fn with_password(mut address: Address) -> anyhow::Result<Address> {
    let password = match sys::take_variable("PGPASSWORD") {
        Some(bytes) => Some(input::from_bytes(&bytes).context("cannot read PGPASSWORD")?),
        None => input::has_terminal()
            .then(|| input::prompt("The database's password, if it has one: "))
            .transpose()?,
    };
    address.password = password.filter(|it| !it.is_empty());
    Ok(address)
}

impl Database {
    /// The daemon reads neither this environment nor the file of roots, so both are kept.
    fn address(&self) -> anyhow::Result<Address> {
        let mut address = Address::parse(&self.url)?;
        address.user =
            Some(std::env::var("PGUSER").unwrap_or_else(|_| process::user_name(process::uid())));
        if let Some(file) = address.roots_file.clone() {
            let unusable = || format!("cannot use {file} as `sslrootcert`");
            let pem = input::from_saved(&super::import::read(Path::new(&file), 4 << 20)?)
                .with_context(unusable)?;
            address.set_roots(pem.to_string()).with_context(unusable)?;
        }
        Ok(address)
    }
}
