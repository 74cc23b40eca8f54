//! Sets up what guards a node: each listener's security, the authorizer, and the first superuser.

use std::convert::Infallible;
use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use raftsman_controller::Controller;
use raftsman_decisions::{AlterUser, Cause, UserEdit};
use raftsman_host::task::spawn_blocking;
use raftsman_metadata::settings::{
    Layers, PEER_TLS_MIGRATION_ENABLE, SASL_BOOTSTRAP_PASSWORD, SASL_BOOTSTRAP_PASSWORD_FILE, SASL_BOOTSTRAP_USER,
};
use raftsman_security::{Authorizer, ListenerSecurity, SecurityProtocol, Tokens, read_password, salt_password};
use tokio::time::sleep;
use tracing::{info, warn};

use crate::config::{Config, ListenerConfig, ListenerConfigs};

/// How often certificates' files are looked at.
const RELOAD_INTERVAL: Duration = Duration::from_secs(2);
const RETRY_PAUSE: Duration = Duration::from_millis(100);

pub(crate) struct Security {
    /// The client listeners, in the configuration's order.
    pub(crate) clients: Vec<Arc<ListenerSecurity>>,
    pub(crate) peer: Arc<ListenerSecurity>,
    pub(crate) admin: Arc<ListenerSecurity>,
    pub(crate) authorizer: Arc<Authorizer>,
    /// The name and the password of `sasl.bootstrap.user`.
    first_user: Option<(String, String)>,
}

impl Security {
    /// Reads every file that it needs, so that a fault is reported before anything has started.
    pub(crate) fn set_up(config: &Config) -> anyhow::Result<Self> {
        let (ListenerConfigs { clients, peer, admin, admin_is_mapped }, settings) =
            (&config.listeners, Layers::new(&config.settings));
        let clients = clients
            .iter()
            .map(|listener| ListenerSecurity::for_clients(&listener.name, listener.protocol, settings).map(Arc::new));
        let clients: Vec<_> = clients.collect::<Result<_, _>>()?;
        let admin_security = ListenerSecurity::for_admins(&admin.name, admin.protocol, settings, &clients)?;
        let peer_security = Arc::new(ListenerSecurity::for_peers(&peer.name, peer.protocol, settings)?);
        let security = Self {
            authorizer: Authorizer::new(settings)?.with_listeners(&clients, &admin_security).into(),
            admin: admin_security.with_siblings(clients.iter().chain([&peer_security]).cloned()).into(),
            peer: peer_security,
            clients,
            first_user: first_password(settings)?.map(|password| (settings.text(SASL_BOOTSTRAP_USER).into(), password)),
        };
        if let Some(strict) = security.clients.iter().find(|listener| listener.needs_identity()) {
            ensure!(
                *admin_is_mapped || security.admin.needs_identity(),
                "listener {} needs a certificate, and the admin port would not: set \
                 listener.name.admin.ssl.client.auth=required, or name ADMIN in listener.security.protocol.map",
                strict.name()
            );
        }
        let open = security.open_listeners(&config.listeners);
        if !open.is_empty() {
            warn!("listening beyond loopback with no authentication: {open}; docs/security.md says how to secure it");
        }
        let about_tls = config
            .settings
            .keys()
            .filter(|key| key.starts_with("ssl.") && !key.starts_with("ssl.allow.") || key.contains(".ssl."));
        if let Some(key) = about_tls.min().filter(|_| !security.listeners().any(|listener| listener.has_tls())) {
            warn!("{key} is set, and no listener has TLS; listener.security.protocol.map gives it to them");
        }
        let about_tokens =
            config.settings.iter().find(|(key, url)| key.ends_with(".jwks.endpoint.url") && !url.is_empty());
        if let Some((key, _)) = about_tokens.filter(|_| security.listeners().all(|it| it.tokens().is_empty())) {
            warn!("{key} is set, and no SASL listener has OAUTHBEARER in its sasl.enabled.mechanisms");
        }
        if settings.flag(PEER_TLS_MIGRATION_ENABLE) {
            warn!(
                "listener {} accepts both plaintext and TLS, and this node calls the others with {}; remove \
                 peer.tls.migration.enable once every node has changed over",
                peer.name, peer.protocol
            );
        }
        if admin.protocol != SecurityProtocol::Plaintext {
            info!("the admin port speaks {}", admin.protocol);
        }
        Ok(security)
    }

    /// Every listener, in the order of [`ListenerConfigs::all`].
    fn listeners(&self) -> impl Iterator<Item = &Arc<ListenerSecurity>> {
        self.clients.iter().chain([&self.peer, &self.admin])
    }

    /// The listeners that let the anonymous in from other machines.
    fn open_listeners(&self, listeners: &ListenerConfigs) -> String {
        let open = listeners
            .all()
            .zip(self.listeners())
            .filter(|(listener, it)| !listener.address.is_loopback() && !it.needs_identity());
        Vec::from_iter(open.map(|(ListenerConfig { name, address, .. }, _)| format!("{name}://{address}"))).join(",")
    }

    /// Keeps the listeners' certificates and their providers' keys up to date, for as long as it is polled.
    pub(crate) async fn keep_fresh(&self, config: &Config, controller: &OnceLock<Controller>) -> Infallible {
        let tokens = Tokens::union(self.listeners().map(|listener| listener.tokens()));
        tokio::join!(self.reload_certificates(config, controller), tokens.refresh_keys()).0
    }

    /// Takes up renewed certificates, and stores that were set while running.
    async fn reload_certificates(&self, config: &Config, controller: &OnceLock<Controller>) -> Infallible {
        let secured: Arc<[_]> = self.listeners().filter(|listener| listener.has_tls()).cloned().collect();
        if secured.is_empty() {
            return std::future::pending().await;
        }
        loop {
            sleep(RELOAD_INTERVAL).await;
            let (secured, startup, node) = (secured.clone(), config.settings.clone(), config.node.id);
            let image = controller.get().map(Controller::image).unwrap_or_default();
            let reload =
                move || secured.iter().for_each(|it| it.reload(Layers::new(&startup).running(&image, Some(node))));
            let _ = spawn_blocking(reload).await;
        }
    }

    /// A cluster creates each `sasl.bootstrap.user` once, so that a later password or a deletion lasts.
    pub(crate) async fn create_first_user(&self, controller: &Controller) -> anyhow::Result<()> {
        let Some((name, password)) = &self.first_user else { return Ok(()) };
        while !controller.image().bootstrap_users().contains(name) {
            let (edit, superusers) = (UserEdit::Bootstrap(salt_password(password)), self.authorizer.superusers());
            match controller.submit(AlterUser { name: name.clone(), edit, superusers }).await {
                Err(refusal) if refusal.cause == Cause::Unavailable => sleep(RETRY_PAUSE).await,
                outcome => outcome.context("cannot create sasl.bootstrap.user")?,
            }
        }
        if controller.image().user(name).is_none() {
            warn!(
                "user {name:?}, which is sasl.bootstrap.user, is taken to have been deleted and is not created again; \
                 `raftsman user create` or another sasl.bootstrap.user makes a superuser"
            );
        }
        Ok(())
    }
}

fn first_password(settings: Layers<'_>) -> anyhow::Result<Option<String>> {
    match [SASL_BOOTSTRAP_PASSWORD, SASL_BOOTSTRAP_PASSWORD_FILE].map(|setting| settings.text(setting)) {
        ["", ""] => Ok(None),
        [password, ""] => Ok(Some(password.to_owned())),
        ["", path] => read_password(Path::new(path))
            .map(Some)
            .with_context(|| format!("cannot use {path}, which is sasl.bootstrap.password.file")),
        _ => bail!("the first superuser has both a password and a password file; give one"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Voters;

    #[test]
    fn only_listeners_beyond_loopback_that_ask_for_no_identity_are_warned_of() {
        let listener = |name: &str, address: &str| ListenerConfig {
            name: name.to_owned(),
            address: address.parse().unwrap(),
            protocol: name.parse().unwrap_or_default(),
        };
        let listeners = ListenerConfigs {
            clients: vec![listener("SASL_PLAINTEXT", "a:1"), listener("OPEN", "a:2"), listener("OWN", "localhost:3")],
            peer: listener("CONTROLLER", "a:4"),
            admin: listener("ADMIN", "127.0.0.1:5"),
            admin_is_mapped: true,
        };
        let (node, data_dir, settings) = Default::default();
        let config = Config {
            node,
            data_dir,
            listeners,
            voters: Voters::Bootstrap(Vec::new()),
            settings,
            origins: Default::default(),
            log_level: Default::default(),
        };
        assert_eq!(Security::set_up(&config).unwrap().open_listeners(&config.listeners), "OPEN://a:2,CONTROLLER://a:4");
    }
}
