//! The check that whatever a source asks for security is in force, even where a stronger source has overridden it.

use std::collections::HashMap;

use anyhow::{Context, bail, ensure};
use raftsman_metadata::settings::{
    ADVERTISED_LISTENERS, ALLOW_EVERYONE_IF_NO_ACL_FOUND, AUTHORIZER_CLASS_NAME, INTER_BROKER_LISTENER_NAME,
    LISTENER_PREFIX, LISTENER_SECURITY_PROTOCOL_MAP, LISTENERS, Layers, PEER_TLS_MIGRATION_ENABLE,
    SECURITY_INTER_BROKER_PROTOCOL, SSL_CLIENT_AUTH, Setting,
};
use raftsman_node::{ListenerConfig, ListenerConfigs};
use raftsman_security::SecurityProtocol;

use super::sources::{Given, Sources, items};
use super::syntax;

pub(super) fn ensure_honoured(sources: &Sources, configs: &ListenerConfigs) -> anyhow::Result<()> {
    let mut mapped = HashMap::<_, Vec<_>>::new();
    for given in sources.given.iter().filter(|given| given.is(LISTENER_SECURITY_PROTOCOL_MAP)) {
        for (name, protocol) in items(&given.value).flat_map(syntax::protocol_mapping) {
            mapped.entry(name).or_default().push(protocol);
        }
    }
    let check = Check { sources, configs, mapped };
    sources
        .given
        .iter()
        .try_for_each(|given| check.one(given).with_context(|| format!("{}: {}", given.origin, given.key)))
}

struct Check<'a> {
    sources: &'a Sources,
    configs: &'a ListenerConfigs,
    /// Every protocol that any source gives a listener.
    mapped: HashMap<String, Vec<SecurityProtocol>>,
}

impl Check<'_> {
    fn one(&self, given: &Given) -> anyhow::Result<()> {
        let value = given.value.as_str();
        match given {
            _ if value.is_empty() => Ok(()),
            _ if given.is(LISTENERS) || given.is(ADVERTISED_LISTENERS) => {
                items(value).flat_map(syntax::listener).try_for_each(|it| self.listener(&it.name))
            }
            _ if given.is(LISTENER_SECURITY_PROTOCOL_MAP) => {
                items(value).flat_map(syntax::protocol_mapping).try_for_each(|(name, asked)| self.mapping(&name, asked))
            }
            _ if given.is(INTER_BROKER_LISTENER_NAME) => self.inter_broker_listener(&value.to_ascii_uppercase()),
            _ if given.is(SECURITY_INTER_BROKER_PROTOCOL) => {
                self.replication(value.parse().map_err(anyhow::Error::msg)?)
            }
            _ if given.is(AUTHORIZER_CLASS_NAME) => self.not_lowered(given, AUTHORIZER_CLASS_NAME, &[""]),
            _ if given.is(ALLOW_EVERYONE_IF_NO_ACL_FOUND) => {
                self.not_lowered(given, ALLOW_EVERYONE_IF_NO_ACL_FOUND, &["true"])
            }
            _ if given.is(PEER_TLS_MIGRATION_ENABLE) => self.not_lowered(given, PEER_TLS_MIGRATION_ENABLE, &["true"]),
            _ if given.key.ends_with("ssl.client.auth") => {
                self.not_lowered(given, SSL_CLIENT_AUTH, &["none", "requested"])?;
                if value == "required" { self.has_tls(&given.key) } else { Ok(()) }
            }
            _ => Ok(()),
        }
    }

    /// A listener that has been replaced must have been replaced by ones that ask no less.
    fn listener(&self, name: &str) -> anyhow::Result<()> {
        if self.configs.all().any(|config| config.name == name) {
            return Ok(());
        }
        let settings = Layers::new(&self.sources.settings);
        let needs_certificate = |name: &str| settings.of_listener(name, SSL_CLIENT_AUTH) == Some("required");
        for asked in self.protocols_of(name) {
            let is_weaker = |config: &&ListenerConfig| {
                !config.protocol.covers(asked) || needs_certificate(name) && !needs_certificate(&config.name)
            };
            if let Some(ListenerConfig { name: other, address, .. }) = self.configs.clients.iter().find(is_weaker) {
                bail!(
                    "listener {name} is {asked}, and the less secure {other}://{address} would replace it; keep its \
                     name in --listen, RAFTSMAN_LISTEN or whatever else gives listeners, or give them in one place"
                );
            }
        }
        Ok(())
    }

    fn mapping(&self, name: &str, asked: SecurityProtocol) -> anyhow::Result<()> {
        match self.configs.all().find(|config| config.name == name && !config.protocol.covers(asked)) {
            Some(ListenerConfig { protocol, .. }) => bail!(
                "{name} is {asked}, and the map in {} would leave it {protocol}; give the map in one place",
                self.sources.origin(LISTENER_SECURITY_PROTOCOL_MAP)
            ),
            None => Ok(()),
        }
    }

    fn inter_broker_listener(&self, name: &str) -> anyhow::Result<()> {
        let asked = self.protocols_of(name);
        let is_open = self.configs.all().all(|config| config.protocol == SecurityProtocol::Plaintext);
        ensure!(is_open || !asked.is_empty(), "listener.security.protocol.map does not say what {name} speaks");
        asked.into_iter().try_for_each(|asked| self.replication(asked))
    }

    /// Mutual TLS both encrypts and identifies, so it gives whatever was asked for.
    fn replication(&self, asked: SecurityProtocol) -> anyhow::Result<()> {
        let ListenerConfig { name, protocol, .. } = &self.configs.peer;
        ensure!(
            asked == SecurityProtocol::Plaintext || protocol.has_tls(),
            "it asks for {asked} between brokers, and records are replicated over the peer listener, which is \
             {protocol}; put {name}:SSL in listener.security.protocol.map"
        );
        ensure!(
            asked == SecurityProtocol::Plaintext
                || !Layers::new(&self.sources.settings).flag(PEER_TLS_MIGRATION_ENABLE),
            "it asks for {asked} between brokers, and with peer.tls.migration.enable the peer listener also accepts \
             plaintext; set it once the migration is over"
        );
        Ok(())
    }

    /// `lax` has the values that are not the strictest, from the least strict up.
    fn not_lowered(&self, given: &Given, setting: &Setting, lax: &[&str]) -> anyhow::Result<()> {
        let strictness = |value: &str| lax.iter().position(|one| *one == value).unwrap_or(lax.len());
        let in_force = self.sources.settings.get(&given.key).map_or(setting.default, String::as_str);
        ensure!(
            strictness(in_force) >= strictness(&given.value),
            "it is {:?}, and {} would make it {in_force:?}, which is less secure; give it in one place",
            given.value,
            self.sources.origin_of(&given.key)
        );
        Ok(())
    }

    /// A certificate can be required only over TLS.
    fn has_tls(&self, key: &str) -> anyhow::Result<()> {
        let listener = key.strip_prefix(LISTENER_PREFIX).and_then(|rest| rest.split('.').next());
        let is_meant = |config: &&ListenerConfig| listener.is_none_or(|name| config.name.eq_ignore_ascii_case(name));
        let mut meant = self.configs.all().filter(is_meant).peekable();
        ensure!(
            meant.peek().is_none() || meant.any(|config| config.protocol.has_tls()),
            "it requires certificates of a listener with no TLS; listener.security.protocol.map gives it that"
        );
        Ok(())
    }

    fn protocols_of(&self, listener: &str) -> Vec<SecurityProtocol> {
        self.mapped.get(listener).cloned().unwrap_or_else(|| listener.parse().into_iter().collect())
    }
}
