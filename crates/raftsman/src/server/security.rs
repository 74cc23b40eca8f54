//! Sets up what guards a node: each listener's security, the authorizer, and the first superuser.

use std::convert::Infallible;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use raftsman_controller::Controller;
use raftsman_decisions::{AlterUser, Cause, UserEdit};
use raftsman_metadata::settings::{Layers, SASL_BOOTSTRAP_PASSWORD, SASL_BOOTSTRAP_PASSWORD_FILE, SASL_BOOTSTRAP_USER};
use raftsman_security::{Authorizer, ListenerSecurity, SecurityProtocol, read_password, salt_password};
use tokio::task::spawn_blocking;
use tokio::time::sleep;
use tracing::{info, warn};

use super::config::{Config, Door, Doors};
use crate::output::commas;

/// How often certificates' files are looked at.
const RELOAD_INTERVAL: Duration = Duration::from_secs(2);
const RETRY_PAUSE: Duration = Duration::from_millis(100);

pub(super) struct Security {
    /// In the order of the configuration's.
    pub(super) clients: Vec<Arc<ListenerSecurity>>,
    pub(super) peer: Arc<ListenerSecurity>,
    pub(super) admin: Arc<ListenerSecurity>,
    pub(super) authorizer: Arc<Authorizer>,
    /// A name and a password.
    first_user: Option<(String, String)>,
}

impl Security {
    /// Reads every file that it needs, so that a fault is reported before anything has started.
    pub(super) fn set_up(config: &Config) -> anyhow::Result<Self> {
        let (Doors { clients, peer, admin, admin_is_mapped }, settings) =
            (&config.doors, Layers::new(&config.settings));
        let clients =
            clients.iter().map(|door| ListenerSecurity::for_clients(&door.name, door.protocol, settings).map(Arc::new));
        let clients: Vec<_> = clients.collect::<Result<_, _>>()?;
        let admin_security = ListenerSecurity::for_admins(&admin.name, admin.protocol, settings, &clients)?;
        let security = Self {
            peer: ListenerSecurity::for_peers(&peer.name, peer.protocol, settings)?.into(),
            authorizer: Authorizer::new(settings)?.with_listeners(&clients, &admin_security).into(),
            admin: admin_security.into(),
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
        let open = security.open_doors(&config.doors);
        if !open.is_empty() {
            warn!("listening beyond loopback with no authentication: {open}; docs/security.md says how to secure it");
        }
        let about_tls = config.settings.keys().filter(|key| key.starts_with("ssl.") || key.contains(".ssl."));
        if let Some(key) = about_tls.min().filter(|_| !security.listeners().any(|listener| listener.has_tls())) {
            warn!("{key} is set, and no listener has TLS; listener.security.protocol.map gives it to them");
        }
        if admin.protocol != SecurityProtocol::Plaintext {
            info!("the admin port speaks {}", admin.protocol);
        }
        Ok(security)
    }

    /// In the order of [`Doors::all`].
    fn listeners(&self) -> impl Iterator<Item = &Arc<ListenerSecurity>> {
        self.clients.iter().chain([&self.peer, &self.admin])
    }

    /// The listeners that let the anonymous in from other machines.
    pub(super) fn open_doors(&self, doors: &Doors) -> String {
        let open =
            doors.all().zip(self.listeners()).filter(|(door, it)| !door.is_on_loopback() && !it.needs_identity());
        commas(open.map(|(Door { name, address, .. }, _)| format!("{name}://{address}")))
    }

    /// Takes up renewed certificates for as long as it is polled.
    pub(super) async fn reload_certificates(&self) -> Infallible {
        let secured: Arc<[_]> = self.listeners().filter(|listener| listener.has_tls()).cloned().collect();
        if secured.is_empty() {
            return std::future::pending().await;
        }
        loop {
            sleep(RELOAD_INTERVAL).await;
            let secured = secured.clone();
            let _ = spawn_blocking(move || secured.iter().for_each(|listener| listener.reload())).await;
        }
    }

    /// A cluster creates each `sasl.bootstrap.user` once, so that a later password or a deletion lasts.
    pub(super) async fn create_first_user(&self, controller: &Controller) -> anyhow::Result<()> {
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
