//! TLS from keystores and truststores, which are read again while the node runs.

mod configs;
mod errors;
mod expiry;
mod mapping;
mod stores;
mod subject;
#[cfg(test)]
mod tests;

use std::io;
use std::sync::Arc;

use arc_swap::ArcSwap;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use raftsman_host::net::TcpStream;
use raftsman_metadata::Address;
use rustls::pki_types::ServerName;
use rustls::{ClientConfig, CommonState, ServerConfig};
use tokio_rustls::{TlsAcceptor, TlsConnector};
use tonic::transport::{Channel, Endpoint};
use tracing::{info, warn};

pub use self::errors::describe_tls_error;
pub use self::expiry::CertificateExpiry;
pub(crate) use self::mapping::MappingRules;
use self::stores::Contents;
pub use self::stores::{Store, TlsStores};
use crate::{AppProtocol, Principal, SetupError, Socket};

const HTTP2: &[u8] = b"h2";
const HTTP1: &[u8] = b"http/1.1";

/// The TLS configurations that were last made from a set of stores.
pub(crate) struct Tls {
    role: Role,
    current: ArcSwap<Configs>,
    /// What the files held when they were last read, so that each change is applied and logged once.
    seen: Mutex<Result<Contents, SetupError>>,
}

#[derive(Clone, Copy)]
pub(crate) enum Role {
    Client,
    Server {
        app_protocol: AppProtocol,
        needs_certificate: bool,
    },
    /// Client and server both, as on the peer listener, where each side shows a certificate.
    Node,
}

#[derive(Default)]
struct Configs {
    server: Option<Arc<ServerConfig>>,
    client: Option<Arc<ClientConfig>>,
    own_name: Option<Principal>,
    expiry: CertificateExpiry,
}

/// Opens connections. The default one does not encrypt them.
#[derive(Clone, Default)]
pub struct Connector(pub(crate) Option<Arc<Tls>>);

impl Tls {
    pub(crate) fn load(stores: TlsStores, role: Role) -> Result<Arc<Self>, SetupError> {
        let contents = stores.read()?;
        let current = ArcSwap::from_pointee(Configs::new(&contents, role)?);
        Ok(Arc::new(Self { role, current, seen: Mutex::new(Ok(contents)) }))
    }

    /// Reloads the files for new connections, if they have changed. If they cannot be used, as when only one of a pair
    /// has been replaced yet, the old ones stay in force. Blocks on the disk.
    pub(crate) fn reload(&self, listener: &str, stores: Result<TlsStores, SetupError>) {
        let (found, mut seen) = (stores.and_then(|stores| stores.read()), self.seen.lock());
        if found == *seen {
            return;
        }
        match found.as_ref().map_err(Clone::clone).and_then(|contents| Configs::new(contents, self.role)) {
            Ok(configs) => {
                self.current.store(configs.into());
                info!("listener {listener} has reloaded its certificates");
            }
            Err(error) => warn!("listener {listener} keeps the certificates that it has: {error}"),
        }
        *seen = found;
    }

    /// The subject of this end's certificate.
    pub(crate) fn own_name(&self) -> Option<Principal> {
        self.current.load().own_name.clone()
    }

    pub(crate) fn expiry(&self) -> CertificateExpiry {
        self.current.load().expiry
    }

    /// Does the server's side of a handshake. Also returns the subject of the client's certificate, if it showed one.
    pub(crate) async fn accept(&self, stream: TcpStream) -> io::Result<(Socket, Option<Principal>)> {
        let config = self.current.load().server.clone().expect("a listener's files are loaded for a server");
        let stream = TlsAcceptor::from(config).accept(Socket::beneath_tls(stream)).await?;
        let name = principal_of(stream.get_ref().1)?;
        Ok((Socket::encrypted(stream), name))
    }
}

fn principal_of(other_end: &CommonState) -> io::Result<Option<Principal>> {
    let certificate = other_end.peer_certificates().and_then(<[_]>::first);
    certificate
        .map(|one| subject::principal(one).ok_or_else(|| io::Error::other("its certificate has no subject")))
        .transpose()
}

impl Configs {
    fn new(contents: &Contents, role: Role) -> Result<Self, SetupError> {
        let server = |app_protocol, needs_certificate| {
            let mut config = contents.server(needs_certificate)?;
            if app_protocol == AppProtocol::Http {
                config.alpn_protocols = vec![HTTP2.into(), HTTP1.into()];
            }
            Ok::<_, SetupError>(Some(config.into()))
        };
        let client = || contents.client().map(|config| Some(config.into()));
        Ok(match role {
            Role::Client => Self { client: client()?, ..Self::default() },
            Role::Server { app_protocol, needs_certificate } => {
                Self { server: server(app_protocol, needs_certificate)?, expiry: contents.expiry(), ..Self::default() }
            }
            Role::Node => Self {
                server: server(AppProtocol::Http, true)?,
                client: client()?,
                own_name: contents.own_name(),
                expiry: contents.expiry(),
            },
        })
    }
}

impl Connector {
    pub fn encrypting(stores: TlsStores) -> Result<Self, SetupError> {
        Ok(Self(Some(Tls::load(stores, Role::Client)?)))
    }

    /// A gRPC channel that connects when it is first used, and again after a failure.
    pub fn channel(&self, address: &Address, tune: impl FnOnce(Endpoint) -> Endpoint) -> Channel {
        let endpoint = tune(Endpoint::from_shared(format!("http://{address}")).expect("an address is an authority"));
        let (connector, address) = (self.clone(), address.clone());
        endpoint.connect_with_connector_lazy(tower::service_fn(move |_| {
            let (connector, address) = (connector.clone(), address.clone());
            async move { connector.connect(&address, AppProtocol::Http).await.map(TokioIo::new) }
        }))
    }

    /// Connects to an address. With TLS, the other end's certificate must be for the address's host.
    pub async fn connect(&self, Address { host, port }: &Address, app_protocol: AppProtocol) -> io::Result<Socket> {
        self.secure(TcpStream::connect(host, *port).await?, host, app_protocol).await
    }

    /// Does the rest of [`Self::connect`], on a new connection to `host`.
    pub async fn secure(&self, stream: TcpStream, host: &str, app_protocol: AppProtocol) -> io::Result<Socket> {
        stream.set_nodelay()?;
        let Some(tls) = &self.0 else { return Ok(stream.into()) };
        let config = tls.current.load().client.clone().expect("a connector's files are loaded for a client");
        let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
        let protocols = if app_protocol == AppProtocol::Http { vec![HTTP2.into()] } else { Vec::new() };
        let connecting = TlsConnector::from(config).with_alpn(protocols).connect(name, Socket::beneath_tls(stream));
        Ok(Socket::encrypted(connecting.await?))
    }
}
