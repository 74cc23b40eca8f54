//! A connection to one node's admin port, and the login that its calls carry.

use anyhow::ensure;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use raftsman_security::Login;
use tonic::metadata::AsciiMetadataValue;
use tonic::service::Interceptor;
use tonic::service::interceptor::InterceptedService;
use tonic::{Request, Status};

/// A connection to one node, on which every call carries the user's login.
pub(crate) type Channel = InterceptedService<tonic::transport::Channel, Authorization>;

/// HTTP's `authorization` header, if there is a login.
#[derive(Clone)]
pub(crate) struct Authorization(Option<AsciiMetadataValue>);

impl Authorization {
    pub(super) fn new(login: Option<Login>) -> anyhow::Result<Self> {
        let Some(Login { user, password }) = login else { return Ok(Self(None)) };
        ensure!(!user.contains(':'), "--user cannot hold a colon on the admin API; give the name without `User:`");
        let mut header: AsciiMetadataValue =
            format!("Basic {}", STANDARD.encode(format!("{user}:{}", password.expose()))).parse()?;
        header.set_sensitive(true);
        Ok(Self(Some(header)))
    }

    pub(super) fn has_login(&self) -> bool {
        self.0.is_some()
    }
}

impl Interceptor for Authorization {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        if let Some(header) = &self.0 {
            request.metadata_mut().insert("authorization", header.clone());
        }
        Ok(request)
    }
}
