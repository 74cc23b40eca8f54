//! `meta.properties`, which says whose a data directory is, and in which format.

use std::collections::HashMap;
use std::fmt::Display;
use std::io;
use std::path::Path;
use std::str::FromStr;

use anyhow::{Context, anyhow, ensure};
use raftsman_host::fs::replace;
use raftsman_ids::{ClusterId, DirectoryId, NodeId};

use crate::properties;

pub(crate) const META: &str = "meta.properties";
/// The format of a data directory. It rises only for a change that no metadata level can cover, since that takes a stop
/// of all nodes and a migration.
pub(crate) const FORMAT_VERSION: u32 = 2;

#[derive(Clone, Copy)]
pub(crate) struct Meta {
    pub(crate) format: u32,
    pub(crate) node: NodeId,
    pub(crate) directory: DirectoryId,
    pub(crate) cluster: Option<ClusterId>,
}

impl Meta {
    pub(crate) fn read(directory: &Path) -> anyhow::Result<Self> {
        let pairs: HashMap<_, _> = properties::read(&directory.join(META))?.into_iter().collect();
        ensure!(
            !pairs.contains_key("version"),
            "Apache Kafka wrote it, and Raftsman cannot take over Kafka's data; use an empty directory"
        );
        let version: u32 = field(&pairs, "format.version")?;
        ensure!(version > 0, "no release has written format version 0");
        ensure!(
            version <= FORMAT_VERSION,
            "its format is version {version}, and this release reads version {FORMAT_VERSION}; run a newer release"
        );
        Ok(Self {
            format: version,
            node: field(&pairs, "node.id")?,
            directory: field(&pairs, "directory.id")?,
            cluster: pairs.contains_key("cluster.id").then(|| field(&pairs, "cluster.id")).transpose()?,
        })
    }

    pub(crate) fn write(self, path: &Path) -> io::Result<()> {
        let Self { format, node, directory, cluster } = self;
        let cluster = cluster.map(|id| format!("cluster.id={id}\n")).unwrap_or_default();
        let text = format!("format.version={format}\n{cluster}node.id={node}\ndirectory.id={directory}\n");
        Ok(replace(&path.join(META), text.as_bytes())?)
    }
}

fn field<T: FromStr<Err: Display>>(pairs: &HashMap<String, String>, key: &str) -> anyhow::Result<T> {
    let value = pairs.get(key).with_context(|| format!("{key} is missing"))?;
    value.parse().map_err(|error| anyhow!("invalid {key}: {error}"))
}
