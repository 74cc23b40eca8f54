//! What a listener asks of those who connect: TLS, a client certificate, a SASL login.

use std::fmt::Display;
use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use raftsman_host::net::TcpStream;
use raftsman_metadata::settings::{
    CONNECTION_FAILED_AUTHENTICATION_DELAY_MS, CONNECTION_LOGIN_TIMEOUT_MS, CONNECTIONS_MAX_REAUTH_MS, Layers,
    OAUTHBEARER_JAAS_CONFIG, OF_TOKENS, PEER_TLS_MIGRATION_ENABLE, SASL_ENABLED_MECHANISMS,
    SASL_OAUTHBEARER_JWKS_ENDPOINT_URL, SSL_CLIENT_AUTH, SSL_PRINCIPAL_MAPPING_RULES, Scope,
};
use tokio::time::{sleep, timeout};

use crate::audit::AuditLog;
use crate::sasl::Mechanism;
use crate::settings::ListenerSettings;
use crate::tls::{MappingRules, Role, Tls, describe_tls_error};
use crate::{
    AppProtocol, Authorizer, CertificateExpiry, Connector, Identity, Principal, SecurityProtocol, SetupError, Socket,
    TlsStores, Tokens,
};

/// The first byte of a TLS handshake. No connection between nodes begins with it otherwise.
const TLS_HANDSHAKE: u8 = 0x16;
/// A `connections.max.reauth.ms` above this counts as this, so that no clock overflows here or in a client.
const MAX_REAUTH: Duration = Duration::from_secs(365 * 24 * 3600);

/// The security of one listener, which every connection to it passes through.
pub struct ListenerSecurity {
    name: String,
    tls: Option<Arc<Tls>>,
    client_auth: ClientAuth,
    mapping_rules: MappingRules,
    mechanisms: Vec<Mechanism>,
    /// `connections.max.reauth.ms`, for the mechanisms that have one.
    max_sessions: Vec<(Mechanism, Duration)>,
    tokens: Tokens,
    /// For the peer listener: whether it accepts plaintext as well as TLS.
    is_migrating: bool,
    /// For the peer listener: whether this node calls the others with TLS.
    connects_with_tls: bool,
    /// For the admin port: whether a client certificate is enough, with no login.
    certificate_replaces_login: bool,
    /// For the admin port: the node's other listeners, whose certificates its metrics cover.
    siblings: Vec<Arc<Self>>,
    login_timeout: Duration,
    failure_delay: Duration,
    audit: AuditLog,
}

/// A value of `ssl.client.auth`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum ClientAuth {
    None,
    Requested,
    Required,
}

impl ListenerSecurity {
    /// The security of a listener for Kafka's clients.
    pub fn for_clients(name: &str, protocol: SecurityProtocol, settings: Layers<'_>) -> Result<Self, SetupError> {
        // As in Kafka, the setting for all listeners does not ask those who log in for a certificate too.
        let inherited = if protocol.has_sasl() { SSL_CLIENT_AUTH.default } else { settings.text(SSL_CLIENT_AUTH) };
        let client_auth = ClientAuth::of(settings.of_listener(name, SSL_CLIENT_AUTH).unwrap_or(inherited));
        let role =
            Role::Server { app_protocol: AppProtocol::Kafka, needs_certificate: client_auth == ClientAuth::Required };
        let mut security = Self::new(name, protocol, client_auth, role, settings)?;
        if security.mechanisms.contains(&Mechanism::OAuthBearer) {
            security.tokens = Tokens::of_listener(name, settings)?;
        }
        Ok(security)
    }

    /// The security of the admin port, which asks for what all of `clients` do unless it has a setting of its own. Its
    /// handshake insists on no certificate, so that health checks need none: whoever serves its requests must heed
    /// [`Self::needs_certificate`] and [`Self::needs_login`].
    pub fn for_admins(
        name: &str,
        protocol: SecurityProtocol,
        settings: Layers<'_>,
        clients: &[Arc<Self>],
    ) -> Result<Self, SetupError> {
        let own = settings.of_listener(name, SSL_CLIENT_AUTH);
        let all = |asks: fn(&Self) -> bool| own.is_none() && !clients.is_empty() && clients.iter().all(|it| asks(it));
        // A node that is only a controller cannot tell what the brokers ask for, and takes it to be a login.
        let is_controller = own.is_none() && clients.is_empty();
        let all_log_in = protocol.has_sasl() && (is_controller || all(|client| !client.mechanisms.is_empty()));
        let client_auth = match (own, ClientAuth::of(settings.text(SSL_CLIENT_AUTH))) {
            (Some(own), _) => ClientAuth::of(own),
            (None, _) if all_log_in && all(Self::needs_certificate) => ClientAuth::Required,
            // As for clients, the setting for all listeners does not ask those who log in for a certificate too.
            (None, ClientAuth::Required) if protocol.has_sasl() => ClientAuth::Requested,
            (None, inherited) => inherited,
        };
        let role = Role::Server { app_protocol: AppProtocol::Http, needs_certificate: false };
        let security = Self::new(name, protocol, client_auth, role, settings)?;
        let tokens = security.admin_tokens(settings, clients)?;
        Ok(Self { certificate_replaces_login: !all_log_in, tokens, ..security })
    }

    /// The admin port takes the tokens that the client listeners do, unless it has settings of its own.
    fn admin_tokens(&self, layers: Layers<'_>, clients: &[Arc<Self>]) -> Result<Tokens, SetupError> {
        let settings = ListenerSettings { layers, listener: &self.name }.of(Mechanism::OAuthBearer);
        let is_listed = self.mechanisms.contains(&Mechanism::OAuthBearer);
        let lists_its_own = layers.of_listener(&self.name, SASL_ENABLED_MECHANISMS).is_some();
        if self.mechanisms.is_empty() || lists_its_own && !is_listed {
            return Ok(Tokens::default());
        }
        let shared = Tokens::union(clients.iter().map(|client| &client.tokens));
        let has_own = OF_TOKENS.iter().chain([&OAUTHBEARER_JAAS_CONFIG]).any(|setting| settings.own(setting).is_some());
        // A controller may share a file with brokers that give only their client listeners a provider.
        let can_do_without =
            !lists_its_own && self.takes_passwords() && settings.text(SASL_OAUTHBEARER_JWKS_ENDPOINT_URL).is_empty();
        match has_own || shared.is_empty() && is_listed && !can_do_without {
            true => Tokens::of_listener(&self.name, layers),
            false => Ok(shared),
        }
    }

    /// The security of the peer listener, on which nodes call each other.
    pub fn for_peers(name: &str, protocol: SecurityProtocol, settings: Layers<'_>) -> Result<Self, SetupError> {
        if protocol.has_sasl() {
            let cause = "nodes know each other by their certificates, since users are stored behind this listener";
            return Err(SetupError::new(format!("the peer listener {name} cannot be {protocol}: use SSL; {cause}")));
        }
        let is_migrating = settings.flag(PEER_TLS_MIGRATION_ENABLE);
        let accepted = if is_migrating { SecurityProtocol::Ssl } else { protocol };
        let security = Self::new(name, accepted, ClientAuth::Required, Role::Node, settings)?;
        Ok(Self { is_migrating, connects_with_tls: protocol.has_tls(), ..security })
    }

    fn new(
        name: &str,
        protocol: SecurityProtocol,
        client_auth: ClientAuth,
        role: Role,
        settings: Layers<'_>,
    ) -> Result<Self, SetupError> {
        let load = || Tls::load(stores(settings, name, client_auth)?, role);
        let own = ListenerSettings { layers: settings, listener: name };
        let mechanisms = own.text(SASL_ENABLED_MECHANISMS).split(',').filter(|_| protocol.has_sasl());
        let unknown = |expected| {
            SetupError::new(format!("listener {name} is {protocol}, and in its sasl.enabled.mechanisms: {expected}"))
        };
        let mechanisms: Vec<_> = mechanisms.map(|one| one.parse().map_err(unknown)).collect::<Result<_, _>>()?;
        let max_session = |&mechanism: &Mechanism| {
            let limit = Duration::from_millis(own.of(mechanism).number(CONNECTIONS_MAX_REAUTH_MS));
            (!limit.is_zero()).then_some((mechanism, limit.min(MAX_REAUTH)))
        };
        Ok(Self {
            name: name.to_owned(),
            tls: protocol.has_tls().then(load).transpose()?,
            client_auth: if protocol.has_tls() { client_auth } else { ClientAuth::None },
            mapping_rules: own.text(SSL_PRINCIPAL_MAPPING_RULES).parse()?,
            max_sessions: mechanisms.iter().filter_map(max_session).collect(),
            mechanisms,
            tokens: Tokens::default(),
            is_migrating: false,
            connects_with_tls: false,
            certificate_replaces_login: false,
            siblings: Vec::new(),
            login_timeout: settings.millis(CONNECTION_LOGIN_TIMEOUT_MS),
            failure_delay: settings.millis(CONNECTION_FAILED_AUTHENTICATION_DELAY_MS),
            audit: AuditLog::default(),
        })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn has_tls(&self) -> bool {
        self.tls.is_some()
    }

    /// Reloads the certificates for new connections, if their files or settings have changed. Blocks on the disk.
    pub fn reload(&self, settings: Layers<'_>) {
        self.tls.iter().for_each(|tls| tls.reload(&self.name, stores(settings, &self.name, self.client_auth)));
    }

    /// The enabled SASL mechanisms. There are none unless clients log in.
    pub fn mechanisms(&self) -> &[Mechanism] {
        &self.mechanisms
    }

    pub fn takes_passwords(&self) -> bool {
        self.mechanisms.iter().any(|mechanism| mechanism.has_password())
    }

    pub fn tokens(&self) -> &Tokens {
        &self.tokens
    }

    /// How long a session lasts, if not for ever. `token` is how long the token of its login has left.
    pub fn session_lifetime(&self, mechanism: Mechanism, token: Option<Duration>) -> Option<Duration> {
        let limits = self.max_sessions.iter().filter(|(limited, _)| *limited == mechanism).map(|(_, limit)| *limit);
        limits.chain(token).min()
    }

    /// For the admin port: adds the node's other listeners to [`Self::certificate_expiries`].
    pub fn with_siblings(self, siblings: impl IntoIterator<Item = Arc<Self>>) -> Self {
        Self { siblings: siblings.into_iter().collect(), ..self }
    }

    /// When the certificates that are in use expire, by the name of each listener that has TLS.
    pub fn certificate_expiries(&self) -> Vec<(String, CertificateExpiry)> {
        let listeners = self.siblings.iter().map(Arc::as_ref).chain([self]);
        listeners.filter_map(|listener| Some((listener.name.clone(), listener.tls.as_ref()?.expiry()))).collect()
    }

    /// Whether anonymous connections are refused.
    pub fn needs_identity(&self) -> bool {
        !self.mechanisms.is_empty() || self.needs_certificate()
    }

    pub fn needs_certificate(&self) -> bool {
        self.client_auth == ClientAuth::Required && !self.is_migrating
    }

    /// Whether a connection can be `principal` before any login. Only a certificate's subject holds a `=`, unless a
    /// rule has renamed it.
    fn can_identify(&self, principal: &Principal) -> bool {
        match principal.is_anonymous() {
            true => !self.needs_certificate(),
            false => {
                self.client_auth != ClientAuth::None && (principal.name().contains('=') || self.mapping_rules.renames())
            }
        }
    }

    /// For the admin port: whether someone who has got this far as `principal` must also give a password.
    pub fn needs_login(&self, principal: &Principal, authorizer: &Authorizer) -> bool {
        let is_enough = self.certificate_replaces_login || authorizer.is_superuser(principal);
        !self.mechanisms.is_empty() && (principal.is_anonymous() || !is_enough)
    }

    pub fn login_timeout(&self) -> Duration {
        self.login_timeout
    }

    /// The connector by which this node reaches other nodes' peer listeners, if this is its own.
    pub fn connector(&self) -> Connector {
        Connector(self.tls.clone().filter(|_| self.connects_with_tls))
    }

    /// Takes a new connection through the TLS handshake, if the listener has TLS. The identity is the certificate's, or
    /// else anonymous. A failure is logged.
    pub async fn accept(&self, stream: TcpStream) -> Option<(Socket, Identity)> {
        let (socket, subject) = self.shake_hands(stream).await?;
        // A login replaces the certificate's name, so as in Kafka no rule need match. It then counts for nothing.
        let unmatched = || match self.mechanisms.is_empty() {
            true => self.refuse(
                subject.host,
                format_args!("no ssl.principal.mapping.rules match {:?}", subject.principal.name()),
            ),
            false => Some(Principal::anonymous()),
        };
        let principal = self.principal_of(&subject.principal).or_else(unmatched)?;
        Some((socket, Identity { principal, ..subject }))
    }

    fn principal_of(&self, subject: &Principal) -> Option<Principal> {
        if subject.is_anonymous() { Some(subject.clone()) } else { self.mapping_rules.apply(subject) }
    }

    /// The identity that this returns has the certificate's whole subject.
    async fn shake_hands(&self, stream: TcpStream) -> Option<(Socket, Identity)> {
        let host = stream.set_nodelay().and(stream.peer_addr()).ok()?.ip();
        let (socket, name) = match &self.tls {
            None => (stream.into(), None),
            // The handshake is boxed, or every connection would keep room for a handshake.
            Some(tls) => match timeout(self.login_timeout, Box::pin(tls.accept(stream))).await {
                Ok(Ok(accepted)) => accepted,
                // Health checks connect and hang up, which is not worth a line.
                Ok(Err(error)) if error.kind() == io::ErrorKind::UnexpectedEof => return None,
                Ok(Err(error)) => {
                    return self.refuse(host, format_args!("the TLS handshake failed: {}", describe_tls_error(&error)));
                }
                Err(_) => return self.refuse(host, "the TLS handshake took too long"),
            },
        };
        Some((socket, Identity { principal: name.unwrap_or_else(Principal::anonymous), host }))
    }

    /// As [`Self::accept`], for the peer listener. Clients may have certificates from the same authority, so a node's
    /// must also bear this node's own subject, or a superuser's.
    pub async fn accept_peer(&self, stream: TcpStream, authorizer: &Authorizer) -> Option<(Socket, Identity)> {
        if self.is_migrating && timeout(self.login_timeout, stream.peek()).await.ok()?.ok()?? != TLS_HANDSHAKE {
            let host = stream.set_nodelay().and(stream.peer_addr()).ok()?.ip();
            return Some((stream.into(), Identity { principal: Principal::anonymous(), host }));
        }
        let (socket, identity) = self.shake_hands(stream).await?;
        let Identity { principal, host } = &identity;
        let is_own_subject = |own: Principal| own.spellings().any(|spelling| principal.matches(spelling));
        let is_superuser = self.principal_of(principal).is_some_and(|mapped| authorizer.is_superuser(&mapped));
        let is_node = |tls: &Arc<Tls>| tls.own_name().is_some_and(is_own_subject) || is_superuser;
        if !self.tls.as_ref().is_none_or(is_node) {
            let name = principal.as_str();
            return self.refuse(*host, format_args!("{name:?} is neither this node's own subject nor in super.users"));
        }
        Some((socket, identity))
    }

    /// Logs a failed login, and waits so that guessing is slow.
    pub async fn refuse_login(&self, host: IpAddr, cause: impl Display) {
        self.refuse::<()>(host, cause);
        sleep(self.failure_delay).await;
    }

    /// Logs that a client was cut off at the end of its session.
    pub fn log_expiry(&self, Identity { principal, host }: &Identity) {
        self.refuse::<()>(*host, format_args!("the session of {:?} has expired", principal.as_str()));
    }

    fn refuse<T>(&self, host: IpAddr, cause: impl Display) -> Option<T> {
        self.audit.log(format_args!("refused {host} on listener {}: {cause}", self.name));
        None
    }
}

impl Authorizer {
    /// Works out whether these listeners let any superuser in without a password.
    pub fn with_listeners(self, clients: &[Arc<ListenerSecurity>], admin: &ListenerSecurity) -> Self {
        self.with_passwordless(|authorizer, superuser| {
            clients.iter().any(|client| client.mechanisms.is_empty() && client.can_identify(superuser))
                || admin.can_identify(superuser) && !admin.needs_login(superuser, authorizer)
        })
    }
}

/// The stores of a listener that has TLS.
fn stores(settings: Layers<'_>, listener: &str, client_auth: ClientAuth) -> Result<TlsStores, SetupError> {
    let own = ListenerSettings { layers: settings, listener };
    let mut stores = TlsStores::from_settings(|key| Some(own.text(Scope::Startup.setting(key).ok()?)))?;
    let needs = |key| Err(SetupError::new(format!("listener {listener} has TLS, and needs {key}")));
    stores.authorities.take_if(|_| client_auth == ClientAuth::None);
    match &stores {
        TlsStores { certificate: None, .. } => needs("ssl.keystore.location"),
        TlsStores { authorities: None, .. } if client_auth != ClientAuth::None => needs("ssl.truststore.location"),
        _ => Ok(stores),
    }
}

impl ClientAuth {
    fn of(validated: &str) -> Self {
        match validated {
            "none" => Self::None,
            "requested" => Self::Requested,
            _ => Self::Required,
        }
    }
}
