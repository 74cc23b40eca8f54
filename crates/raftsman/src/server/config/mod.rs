//! From flags, variables and a file to one node's configuration.

mod honoured;
mod listeners;
mod misnamed;
mod protocols;
mod sources;
mod syntax;
#[cfg(test)]
mod tests;
mod variables;

use std::collections::BTreeMap;
use std::env;
use std::path::{Path, PathBuf};

use anyhow::{bail, ensure};
use clap::ValueEnum;
use raftsman_ids::NodeId;
use raftsman_metadata::settings::{
    ADVERTISED_LISTENERS, BROKER_RACK, CONTROLLER_QUORUM_BOOTSTRAP_SERVERS, CONTROLLER_QUORUM_VOTERS, InvalidSetting,
    LISTENERS, LOG_DIRS, Layers, NODE_ID, PROCESS_ROLES, SASL_BOOTSTRAP_PASSWORD,
};
use raftsman_metadata::{Address, Listener, Node, Roles};
use raftsman_node::{Config, Voters, chosen_log_level};
use tokio::sync::watch;

use self::listeners::{Endpoint, Hosts, Listeners};
use self::sources::Sources;
use self::syntax::is_wildcard;
pub(super) use self::syntax::{Voter, address, listener, voter};
pub(crate) use self::variables::KAFKA_PREFIX;
pub(super) use self::variables::Variables;
use super::Args;
use crate::output::commas;

/// A node's configuration, and what was given that has no part in it.
pub(super) struct Resolved {
    pub(super) config: Config,
    /// The keys that were given and mean nothing here.
    pub(super) ignored: Vec<String>,
    /// The `KAFKA_*` variables that stand for no setting.
    pub(super) unread: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(super) enum Role {
    Broker,
    Controller,
}

impl Resolved {
    /// A listener on every interface advertises `host_name`.
    pub(super) fn from_sources(args: Args, variables: &Variables, host_name: &str) -> anyhow::Result<Self> {
        let mut sources = Sources::read(&args, variables)?;
        let (faults, ignored) = (std::mem::take(&mut sources.faults), commas(&sources.ignored));
        let resolved = Self::resolve(args, variables, host_name, sources);
        if faults.is_empty() {
            return resolved;
        }
        // What goes wrong for want of a value that was refused is no fault of its own.
        let is_whole = !faults.iter().any(|(_, fault)| matches!(fault, InvalidSetting::Value { .. }));
        let mut lines = Vec::from_iter(faults.iter().map(|(origin, fault)| format!("{origin}: {fault}")));
        lines.dedup();
        lines.extend(resolved.err().filter(|_| is_whole).map(|error| format!("{error:#}")));
        lines.extend((!ignored.is_empty()).then(|| format!("these have no counterpart here, and can stay: {ignored}")));
        bail!("{}", lines.join("\n"))
    }

    fn resolve(args: Args, variables: &Variables, host_name: &str, mut sources: Sources) -> anyhow::Result<Self> {
        sources.check_orders()?;
        if let Some(password) = sources.flag(SASL_BOOTSTRAP_PASSWORD, variables.get(variables::BOOTSTRAP_PASSWORD)) {
            sources.record(SASL_BOOTSTRAP_PASSWORD, password);
        }
        let id = NodeId(sources.flag(NODE_ID, args.node_id).unwrap_or(sources.text(NODE_ID).parse()?));
        let roles = sources.list(PROCESS_ROLES, |role| Role::from_str(role, true))?;
        let roles = sources.flags_or(PROCESS_ROLES, args.roles.clone(), roles);
        let roles = Roles { broker: roles.contains(&Role::Broker), controller: roles.contains(&Role::Controller) };
        let rack = sources.flag(BROKER_RACK, args.rack.as_deref()).unwrap_or(sources.text(BROKER_RACK)).trim();
        let named_voters = named_voters(&args, &sources)?;
        let hosts = Hosts { name: host_name, default: variables.get(variables::DEFAULT_HOST) };
        let listeners = Listeners::resolve(&args, &sources, roles, named_voters.get(&id), hosts)?;

        let mut admin_address = args.admin_listen.clone();
        if is_wildcard(&admin_address) {
            admin_address.host.clone_from(&listeners.peer.advertised.host);
        }
        let node = Node {
            id,
            roles,
            rack: (!rack.is_empty()).then(|| rack.to_owned()),
            listeners: listeners.clients.iter().map(Endpoint::as_advertised).collect(),
            peer_address: listeners.peer.advertised.clone(),
            admin_address,
            ..Node::default()
        };
        let data_dir = data_dir(&args, &sources, variables.get(variables::DEFAULT_DATA_DIR).map(Path::new))?;
        let voters = voters(named_voters, &node, &sources)?;
        let configs = protocols::resolve(&listeners, args.admin_listen.clone(), &sources)?;
        honoured::ensure_honoured(&sources, &configs)?;

        record_node(&mut sources, &node, &listeners, &voters);
        sources.record(LOG_DIRS, data_dir.display());
        record_flags(&mut sources, &args, variables);
        let Sources { settings, origins, .. } = sources;
        let log_level = watch::Sender::new(chosen_log_level(Layers::new(&settings)));
        Ok(Self {
            config: Config { node, data_dir, listeners: configs, voters, settings, origins, log_level },
            ignored: sources.ignored.into_iter().collect(),
            unread: sources.unread,
        })
    }
}

/// `volume` is the image's default.
fn data_dir(args: &Args, sources: &Sources, volume: Option<&Path>) -> anyhow::Result<PathBuf> {
    if let Some(flagged) = sources.flag(LOG_DIRS, args.data_dir.clone()) {
        return Ok(flagged);
    }
    let listed = sources.list(LOG_DIRS, |path| Ok(PathBuf::from(path)))?;
    let is_used = |directory: &Path| directory.join("meta.properties").exists();
    match (listed.as_slice(), volume) {
        (_, Some(volume)) if !Layers::new(&sources.settings).is_set(LOG_DIRS) => Ok(volume.to_owned()),
        // A setting that the image used to override must not have a node start afresh beside its data.
        ([only], Some(volume)) if is_used(volume) && !is_used(only) => {
            let (volume, only) = (volume.display(), only.display());
            let cause =
                format!("{only} holds no node's data, and {volume} does; set RAFTSMAN_DATA_DIR to the one to use");
            Err(sources.invalid(LOG_DIRS, &cause))
        }
        ([only], _) => Ok(only.clone()),
        _ => Err(sources.invalid(LOG_DIRS, "expected one directory; to use several disks, run a node on each")),
    }
}

fn named_voters(args: &Args, sources: &Sources) -> anyhow::Result<BTreeMap<NodeId, Address>> {
    let listed = sources.list(CONTROLLER_QUORUM_VOTERS, voter)?;
    let mut voters = BTreeMap::new();
    for (id, address) in sources.flags_or(CONTROLLER_QUORUM_VOTERS, args.voters.clone(), listed) {
        ensure!(voters.values().all(|other| *other != address), "{address} is among the voters twice");
        ensure!(voters.insert(id, address).is_none(), "node {id} is among the voters twice");
    }
    Ok(voters)
}

fn voters(named: BTreeMap<NodeId, Address>, node: &Node, sources: &Sources) -> anyhow::Result<Voters> {
    let Node { id, roles, peer_address, .. } = node;
    if !named.is_empty() {
        ensure!(
            roles.controller || !named.contains_key(id),
            "node {id} is among the voters and lacks the controller role; add it to --roles, or use another --node-id"
        );
        return Ok(Voters::Named(named));
    }
    let bootstrap = sources.list(CONTROLLER_QUORUM_BOOTSTRAP_SERVERS, syntax::destination)?;
    let is_own = |server: &Address| server == peer_address || server.is_loopback() && server.port == peer_address.port;
    match (roles.controller, bootstrap.is_empty()) {
        (false, true) => bail!("a node that is only a broker needs --voters, to find the controllers"),
        (false, false) => Ok(Voters::Bootstrap(bootstrap)),
        (true, _) if bootstrap.iter().all(is_own) => Ok(Voters::Named([(*id, peer_address.clone())].into())),
        (true, _) => Err(sources.invalid(
            CONTROLLER_QUORUM_BOOTSTRAP_SERVERS,
            "a controller needs the ids of the others: give controller.quorum.voters=1@host:port,… instead",
        )),
    }
}

fn record_node(sources: &mut Sources, node: &Node, listeners: &Listeners, voters: &Voters) {
    let written = |side: fn(&Endpoint) -> Listener| {
        commas(listeners.all().map(side).map(|Listener { name, address }| format!("{name}://{address}")))
    };
    let roles = [node.roles.broker.then_some("broker"), node.roles.controller.then_some("controller")];
    sources.record(NODE_ID, node.id);
    sources.record(PROCESS_ROLES, commas(roles.into_iter().flatten()));
    sources.record(LISTENERS, written(Endpoint::as_bound));
    sources.record(ADVERTISED_LISTENERS, written(Endpoint::as_advertised));
    sources.record(BROKER_RACK, node.rack.as_deref().unwrap_or_default());
    if let Voters::Named(voters) = voters {
        sources.record(CONTROLLER_QUORUM_VOTERS, commas(voters.iter().map(|(id, at)| format!("{id}@{at}"))));
    }
}

/// Records the flags that gave settings. clap does not tell a flag from its variable, so the command line is searched.
fn record_flags(sources: &mut Sources, args: &Args, variables: &Variables) {
    let flags = [
        (NODE_ID, "node-id", args.node_id.is_some()),
        (PROCESS_ROLES, "roles", !args.roles.is_empty()),
        (LOG_DIRS, "data-dir", args.data_dir.is_some()),
        (LISTENERS, "peer-listen", args.peer_listen.is_some()),
        (LISTENERS, "listen", !args.listen.is_empty()),
        (ADVERTISED_LISTENERS, "peer-advertise", args.peer_advertise.is_some()),
        (ADVERTISED_LISTENERS, "advertise", !args.advertise.is_empty()),
        (ADVERTISED_LISTENERS, "advertise-file", args.advertise_file.is_some()),
        (CONTROLLER_QUORUM_VOTERS, "voters", !args.voters.is_empty()),
        (BROKER_RACK, "rack", args.rack.is_some()),
    ];
    for (setting, flag, _) in flags.into_iter().filter(|(.., is_given)| *is_given) {
        let (variable, flag) = (format!("RAFTSMAN_{}", flag.to_uppercase().replace('-', "_")), format!("--{flag}"));
        let is_typed = env::args_os().any(|word| word.to_string_lossy().split('=').next() == Some(&flag));
        sources.record_flag(setting, if variables.get(&variable).is_some() && !is_typed { variable } else { flag });
    }
    if variables.get(variables::BOOTSTRAP_PASSWORD).is_some() {
        sources.record_flag(SASL_BOOTSTRAP_PASSWORD, variables::BOOTSTRAP_PASSWORD.to_owned());
    }
}
