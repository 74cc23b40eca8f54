//! What a node needs to know in order to start.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, bail};
use raftsman_bucket::BucketUrl;
use raftsman_ids::NodeId;
use raftsman_metadata::settings::{Configs, Layers, REMOTE_LOG_STORAGE_SYSTEM_ENABLE, REMOTE_STORAGE_URL};
use raftsman_metadata::{Address, Node};
use raftsman_security::SecurityProtocol;
use tokio::sync::watch;

pub struct Config {
    /// What this node tells the cluster of itself, but for the ids of its directory and its run.
    pub node: Node,
    pub data_dir: PathBuf,
    pub listeners: ListenerConfigs,
    pub voters: Voters,
    /// Every setting, including those that the other fields were made from.
    pub settings: Configs,
    /// The file, flag or variable that gave each setting.
    pub origins: Configs,
    /// Is kept at the `log.level` that is in force, if anyone has set one. The log itself belongs to the process.
    pub log_level: watch::Sender<Option<String>>,
}

pub enum Voters {
    Named(BTreeMap<NodeId, Address>),
    /// Controllers that must be asked for their ids.
    Bootstrap(Vec<Address>),
}

pub struct ListenerConfigs {
    pub clients: Vec<ListenerConfig>,
    pub peer: ListenerConfig,
    pub admin: ListenerConfig,
    /// Whether the admin port's protocol was chosen for it, and not taken from the other listeners.
    pub admin_is_mapped: bool,
}

/// Where one listener is bound, and how it is secured.
pub struct ListenerConfig {
    pub name: String,
    pub address: Address,
    pub protocol: SecurityProtocol,
}

impl Config {
    /// `remote.storage.url`, if it is set.
    pub fn bucket_url(&self) -> anyhow::Result<Option<BucketUrl>> {
        let settings = Layers::new(&self.settings);
        match settings.text(REMOTE_STORAGE_URL) {
            "" if settings.flag(REMOTE_LOG_STORAGE_SYSTEM_ENABLE) => {
                bail!("remote.log.storage.system.enable is not supported alone: name the bucket in remote.storage.url")
            }
            "" => Ok(None),
            url => url.parse().map(Some).context("invalid remote.storage.url"),
        }
    }
}

impl ListenerConfigs {
    pub fn all(&self) -> impl Iterator<Item = &ListenerConfig> {
        self.clients.iter().chain([&self.peer, &self.admin])
    }
}
