//! Reading PEM files, and making rustls's configurations from them.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use raftsman_host::fs;
use rustls::client::Resumption;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::{NoServerSessionStorage, WebPkiClientVerifier};
use rustls::{ClientConfig, RootCertStore, ServerConfig};

use super::subject;
use crate::{Principal, SetupError};

/// The PEM files of one end of a TLS connection.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TlsFiles {
    /// This end's certificate, and then its chain.
    pub certificate: Option<PathBuf>,
    /// The private key, or `None` if it is in the certificate's file.
    pub key: Option<PathBuf>,
    /// The certificate authorities that the other end's certificate must come from.
    pub authorities: Option<PathBuf>,
}

/// What the files held at one time.
#[derive(PartialEq, Eq)]
pub(super) struct Contents {
    own: Option<(Pem, Pem)>,
    authorities: Option<Pem>,
}

#[derive(PartialEq, Eq)]
struct Pem {
    path: PathBuf,
    text: String,
}

impl TlsFiles {
    pub(super) fn read(&self) -> Result<Contents, SetupError> {
        let own = |certificate| {
            Ok::<_, SetupError>((Pem::read(certificate)?, Pem::read(self.key.as_deref().unwrap_or(certificate))?))
        };
        Ok(Contents {
            own: self.certificate.as_deref().map(own).transpose()?,
            authorities: self.authorities.as_deref().map(Pem::read).transpose()?,
        })
    }
}

impl Contents {
    /// A server's configuration. With authorities, clients are asked for a certificate. `insist` refuses those that
    /// show none.
    pub(super) fn server(&self, insist: bool) -> Result<ServerConfig, SetupError> {
        let (certificate, key) = self.own.as_ref().ok_or_else(|| SetupError::new("no certificate is given"))?;
        let builder = ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
        let builder = builder.expect("the provider has suites for the default versions");
        let builder = match &self.authorities {
            None => builder.with_no_client_auth(),
            Some(authorities) => {
                let verifier = WebPkiClientVerifier::builder_with_provider(authorities.roots()?.into(), provider());
                let verifier = if insist { verifier } else { verifier.allow_unauthenticated() };
                builder.with_client_cert_verifier(verifier.build().map_err(|error| authorities.fault(error))?)
            }
        };
        let config = builder.with_single_cert(certificate.certificates()?, key.key()?);
        let mut config = config.map_err(|error| mismatch(certificate, key, &error))?;
        // A resumed session would outlive the expiry of its client's certificate.
        config.session_storage = Arc::new(NoServerSessionStorage {});
        config.send_tls13_tickets = 0;
        Ok(config)
    }

    pub(super) fn client(&self) -> Result<ClientConfig, SetupError> {
        let authorities = self.authorities.as_ref().ok_or_else(|| SetupError::new("no authority is given to trust"))?;
        let builder = ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
        let builder = builder.expect("the provider has suites for the default versions");
        let builder = builder.with_root_certificates(authorities.roots()?);
        let mut config = match &self.own {
            None => builder.with_no_client_auth(),
            Some((certificate, key)) => builder
                .with_client_auth_cert(certificate.certificates()?, key.key()?)
                .map_err(|error| mismatch(certificate, key, &error))?,
        };
        config.resumption = Resumption::disabled();
        Ok(config)
    }

    pub(super) fn own_name(&self) -> Option<Principal> {
        subject::principal(self.own.as_ref()?.0.certificates().ok()?.first()?)
    }
}

#[allow(deprecated, reason = "ring lacks post-quantum key exchange; the other provider is a large C build")]
fn provider() -> Arc<CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}

fn mismatch(certificate: &Pem, key: &Pem, error: &rustls::Error) -> SetupError {
    match error {
        rustls::Error::InconsistentKeys(_) => {
            key.fault(format_args!("its key is not that of the first certificate in {}", certificate.path.display()))
        }
        _ => certificate.fault(format_args!("it cannot be used with its key: {error}")),
    }
}

impl Pem {
    /// Reads a file and trims its lines, since the parser would skip a certificate whose first line follows a BOM or a
    /// space.
    fn read(path: &Path) -> Result<Self, SetupError> {
        let bytes =
            fs::read(path).map_err(|error| SetupError::new(format!("cannot read {}: {error}", path.display())))?;
        let text = String::from_utf8_lossy(&bytes).replace('\u{feff}', "");
        Ok(Self { path: path.to_owned(), text: text.lines().flat_map(|line| [line.trim(), "\n"]).collect() })
    }

    fn certificates(&self) -> Result<Vec<CertificateDer<'static>>, SetupError> {
        match CertificateDer::pem_slice_iter(self.text.as_bytes()).collect::<Result<Vec<_>, _>>() {
            Ok(found) if !found.is_empty() => Ok(found),
            Ok(_) => Err(self.fault("it holds no certificate in PEM, which begins -----BEGIN CERTIFICATE-----")),
            Err(_) => Err(self.fault("its PEM is damaged or cut short")),
        }
    }

    /// The file's private key. The parser's error is left out, since it may quote the key.
    fn key(&self) -> Result<PrivateKeyDer<'static>, SetupError> {
        PrivateKeyDer::from_pem_slice(self.text.as_bytes())
            .map_err(|_| self.fault("it holds no unencrypted private key in PEM"))
    }

    fn roots(&self) -> Result<RootCertStore, SetupError> {
        let mut roots = RootCertStore::empty();
        self.certificates()?.into_iter().try_for_each(|one| roots.add(one)).map_err(|error| self.fault(error))?;
        Ok(roots)
    }

    fn fault(&self, cause: impl std::fmt::Display) -> SetupError {
        SetupError::new(format!("cannot use {}: {cause}", self.path.display()))
    }
}
