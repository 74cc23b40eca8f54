//! A connection to one node's admin port, and the login that its calls carry.

use anyhow::ensure;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use raftsman_security::Login;
use tonic::metadata::AsciiMetadataValue;
use tonic::service::Interceptor;
use tonic::service::interceptor::InterceptedService;
use tonic::{Request, Status};

use crate::client_security::Credentials;

/// A connection to one node, on which every call carries the user's login.
pub(crate) type Channel = InterceptedService<tonic::transport::Channel, Authorization>;

/// Adds HTTP's `authorization` header, if there is a login.
#[derive(Clone)]
pub(crate) struct Authorization(Option<Credentials>);

impl Authorization {
    pub(super) fn new(credentials: Option<Credentials>) -> anyhow::Result<Self> {
        if let Some(Credentials::Password(Login { user, .. })) = &credentials {
            ensure!(!user.contains(':'), "--user cannot hold a colon on the admin API; give the name without `User:`");
        }
        Ok(Self(credentials))
    }

    /// What to do when a node does not take the caller for anyone.
    pub(super) fn hint(&self) -> &'static str {
        let without = "Give --user or --token-file, or --tls-cert if the node has ssl.client.auth set.";
        self.0.as_ref().map_or(without, Credentials::hint)
    }
}

impl Interceptor for Authorization {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        if let Some(credentials) = &self.0 {
            let header = header(credentials).map_err(|error| Status::unauthenticated(format!("{error:#}")))?;
            request.metadata_mut().insert("authorization", header);
        }
        Ok(request)
    }
}

fn header(credentials: &Credentials) -> anyhow::Result<AsciiMetadataValue> {
    let text = match credentials {
        Credentials::Password(Login { user, password }) => {
            format!("Basic {}", STANDARD.encode(format!("{user}:{}", password.expose())))
        }
        Credentials::Token(source) => format!("Bearer {}", source.read()?),
    };
    let mut header: AsciiMetadataValue = text.parse()?;
    header.set_sensitive(true);
    Ok(header)
}
