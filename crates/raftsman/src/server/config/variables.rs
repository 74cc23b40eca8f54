//! The environment variables that clap does not read: Raftsman's own, the image's defaults, and Kafka's.

use std::collections::BTreeMap;
use std::env;

use anyhow::{Context, anyhow, bail, ensure};
use raftsman_metadata::settings::{InvalidSetting, LISTENER_PREFIX, Scope};
use raftsman_node::properties;

use super::misnamed;
use super::sources::Given;
use crate::arguments::key_value;

/// clap would drop it whole as soon as one `--set` is given.
pub(super) const SET: &str = "RAFTSMAN_SET";
/// The bootstrap password has no flag, since anyone on a machine can read a command line.
pub(super) const BOOTSTRAP_PASSWORD: &str = "RAFTSMAN_BOOTSTRAP_PASSWORD";
/// The container image's defaults, which any other source beats.
pub(super) const DEFAULT_CONFIG: &str = "RAFTSMAN_DEFAULT_CONFIG";
pub(super) const DEFAULT_DATA_DIR: &str = "RAFTSMAN_DEFAULT_DATA_DIR";
pub(super) const DEFAULT_HOST: &str = "RAFTSMAN_DEFAULT_HOST";

pub(crate) const KAFKA_PREFIX: &str = "KAFKA_";
const BITNAMI_PREFIX: &str = "KAFKA_CFG_";
/// The beginnings of the Java options that bring users, or narrow TLS.
const JAVA_SECURITY_OPTIONS: [&str; 4] =
    ["-Djava.security.auth.login.config", "-Djava.security.properties", "-Djdk.tls.", "-Dcom.sun.net.ssl."];

#[derive(Default)]
pub(in crate::server) struct Variables(pub(super) BTreeMap<String, String>);

#[derive(Default)]
pub(super) struct KafkaVariables {
    /// A later one beats an earlier, and Bitnami's come first.
    pub(super) given: Vec<Given>,
    /// The names of those that stand for no setting, such as `KAFKA_HOME` and Kubernetes' `KAFKA_PORT`.
    pub(super) unread: Vec<String>,
    /// The variables that are refused.
    pub(super) faults: Vec<(String, InvalidSetting)>,
}

impl Variables {
    pub(in crate::server) fn of_process() -> Self {
        let text = |text: std::ffi::OsString| text.to_string_lossy().into_owned();
        Self(env::vars_os().map(|(name, value)| (text(name), text(value))).collect())
    }

    /// A variable's value, or `None` if it is empty.
    pub(super) fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str).filter(|value| !value.is_empty())
    }

    /// The settings in [`SET`]. A line or a `;` ends a pair, but for the `;` between the principals of `super.users`.
    pub(super) fn set_pairs(&self) -> anyhow::Result<Vec<(String, String)>> {
        let mut pairs: Vec<(String, String)> = Vec::new();
        let items = self.get(SET).unwrap_or_default().split([';', '\n']).filter(|item| !item.trim().is_empty());
        for (item, number) in items.zip(1..) {
            match pairs.last_mut() {
                Some((_, value)) if item.trim_start().starts_with("User:") => value.extend([";", item]),
                // It is not quoted, since it may be the rest of a password.
                _ => pairs.push(key_value(item).map_err(|error| anyhow!("{SET}: item {number}: {error}"))?),
            }
        }
        Ok(pairs)
    }

    /// Reads `KAFKA_*` as Kafka's own image does, which appends each to the properties file.
    pub(super) fn kafkas(&self) -> anyhow::Result<KafkaVariables> {
        let options = self.get("KAFKA_OPTS").unwrap_or_default();
        if let Some(option) = JAVA_SECURITY_OPTIONS.iter().find(|option| options.contains(*option)) {
            bail!("KAFKA_OPTS: {option} is not supported: users are those of `raftsman user`, and TLS is by rustls");
        }
        let mut found = KafkaVariables::default();
        let (bitnamis, others): (Vec<_>, _) = self.0.iter().partition(|(name, _)| name.starts_with(BITNAMI_PREFIX));
        for (name, value) in bitnamis.into_iter().chain(others) {
            let Some(rest) = name.strip_prefix(BITNAMI_PREFIX).or(name.strip_prefix(KAFKA_PREFIX)) else { continue };
            let key = key_of(rest);
            if !is_setting(&key) {
                misnamed::ensure_asks_for_no_security(&key, value).with_context(|| name.clone())?;
                found.unread.push(name.clone());
                continue;
            }
            let value = properties::unescape(value).with_context(|| name.clone())?;
            match Scope::Startup.validate([(key.as_str(), value.as_str())]) {
                Ok(_) => found.given.push(Given { origin: name.clone(), key, value }),
                Err(fault) => found.faults.push((name.clone(), fault)),
            }
        }
        Ok(found)
    }

    /// Refuses such as `RAFTSMAN_AUTHORIZER_CLASS_NAME`, whose author would think it in force.
    pub(super) fn ensure_none_is_misnamed(&self) -> anyhow::Result<()> {
        for rest in self.0.keys().filter_map(|name| name.strip_prefix("RAFTSMAN_")).filter(|rest| *rest != "NODE_ID") {
            let key = key_of(rest);
            ensure!(
                !is_setting(&key),
                "RAFTSMAN_{rest} is not read: name it {KAFKA_PREFIX}{rest}, or put {key} in {SET}"
            );
        }
        Ok(())
    }
}

/// `_` stands for a dot, `__` for an underscore and `___` for a hyphen.
fn key_of(name: &str) -> String {
    name.to_ascii_lowercase().replace('_', ".").replace("...", "-").replace("..", "_")
}

/// Whether a node acts on the key, ignores it or refuses it. Any that is one listener's may be about its security.
fn is_setting(key: &str) -> bool {
    key.starts_with(LISTENER_PREFIX) || !matches!(Scope::Startup.names_set_by(key), Err(InvalidSetting::Unknown { .. }))
}
