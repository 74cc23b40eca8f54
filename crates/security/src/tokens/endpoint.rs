//! Fetches the document that `sasl.oauthbearer.jwks.endpoint.url` names.

use std::error::Error;
use std::fmt::{self, Display};
use std::path::{Path, PathBuf};

use hyper::StatusCode;
use hyper::header::LOCATION;
use raftsman_host::net::TcpStream;
use raftsman_host::{fs, task};
use raftsman_metadata::settings::{OAUTHBEARER_JAAS_CONFIG, SASL_OAUTHBEARER_JWKS_ENDPOINT_URL};
use url::{Position, Url};

use super::error::quoted;
use crate::settings::MechanismSettings;
use crate::{AppProtocol, Connector, SetupError, TlsStores, describe_tls_error, http, jaas};

/// The largest key set. One with certificates in it takes a few kilobytes for each key.
const MAX_BYTES: usize = 1 << 20;

pub(super) enum Endpoint {
    File(PathBuf),
    /// The stores are those of an `https:` URL.
    Http(Url, Option<Box<TlsStores>>),
}

impl Endpoint {
    pub(super) fn new(settings: MechanismSettings<'_>) -> Result<Self, SetupError> {
        let invalid = |why: &dyn Display| SetupError::new(format!("sasl.oauthbearer.jwks.endpoint.url: {why}"));
        let url = Url::parse(settings.text(SASL_OAUTHBEARER_JWKS_ENDPOINT_URL))
            .map_err(|why| invalid(&format_args!("{why}; expected https://host/path or file:///path")))?;
        match url.scheme() {
            _ if !url.username().is_empty() || url.password().is_some() => Err(invalid(&"it cannot hold a login")),
            "file" => url.to_file_path().map(Self::File).map_err(|()| invalid(&"expected file:///path")),
            "http" => Ok(Self::Http(url, None)),
            "https" => {
                // As in Kafka, the listener's own stores are not for the provider.
                let options = jaas::options(settings.text(OAUTHBEARER_JAAS_CONFIG));
                let stores = TlsStores::from_settings(|key| options.get(key).map(String::as_str))?;
                Connector::encrypting(stores.clone())?;
                Ok(Self::Http(url, Some(stores.into())))
            }
            _ => Err(invalid(&"expected an https:, http: or file: URL")),
        }
    }

    /// The document, if it is a file. Blocks on the disk.
    pub(super) fn read_if_file(&self) -> Option<Result<Vec<u8>, String>> {
        match self {
            Self::File(path) => Some(read(path)),
            Self::Http(..) => None,
        }
    }

    pub(super) async fn fetch(&self) -> Result<Vec<u8>, String> {
        match self {
            Self::File(path) => {
                let path = path.clone();
                task::blocking(move || read(&path)).await
            }
            Self::Http(url, stores) => get(url, stores.clone()).await.map_err(|error| error.to_string()),
        }
    }
}

fn read(path: &Path) -> Result<Vec<u8>, String> {
    fs::read_at_most(path, MAX_BYTES as u64).map_err(|error| error.to_string())
}

async fn get(url: &Url, stores: Option<Box<TlsStores>>) -> Result<Vec<u8>, Box<dyn Error + Send + Sync>> {
    // The stores are read each time, so that renewed ones count and the system's many authorities do not stay in memory.
    let connector = match stores {
        Some(stores) => task::blocking(|| Connector::encrypting(*stores)).await?,
        None => Connector::default(),
    };
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    let stream = TcpStream::connect(host, url.port_or_known_default().unwrap_or_default()).await?;
    let socket = connector.secure(stream, host, AppProtocol::Http1).await.map_err(|it| describe_tls_error(&it))?;
    let authority = &url[Position::BeforeHost..Position::AfterPort];
    let headers = [("host", authority), ("accept", "application/jwk-set+json, application/json")];
    let response = http::get(socket, &url[Position::BeforePath..Position::AfterQuery], &headers, MAX_BYTES).await?;
    match (response.status(), response.headers().get(LOCATION)) {
        (StatusCode::OK, _) => Ok(response.into_body()),
        (_, Some(target)) => Err(format!("it redirects to {}, which is not followed", quoted(target)).into()),
        (status, None) => Err(format!("it answers {status}").into()),
    }
}

/// Leaves out the query, which may hold a secret.
impl Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(path) => path.display().fmt(f),
            Self::Http(url, _) => f.write_str(&url[..Position::AfterPath]),
        }
    }
}
