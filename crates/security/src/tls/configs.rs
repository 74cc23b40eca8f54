//! rustls's configurations, from what the stores hold.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{Resumption, WebPkiServerVerifier};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::{NoServerSessionStorage, WebPkiClientVerifier};
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, ServerConfig, SignatureScheme};

use super::errors::describe;
use super::stores::{Contents, Loaded};
use super::subject;
use crate::{Principal, SetupError};

/// Checks all that [`WebPkiServerVerifier`] does but the host, as Kafka's clients do when told to.
#[derive(Debug)]
struct AnyHost(Arc<WebPkiServerVerifier>);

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
                let verifier = WebPkiClientVerifier::builder_with_provider(roots(authorities)?.into(), provider());
                let verifier = if insist { verifier } else { verifier.allow_unauthenticated() };
                builder.with_client_cert_verifier(verifier.build().map_err(|error| authorities.fault(error))?)
            }
        };
        let config = builder.with_single_cert(certificate.chain()?, key.key()?);
        let mut config = config.map_err(|error| mismatch(certificate, key, &error))?;
        // A resumed session would outlive the expiry of its client's certificate.
        config.session_storage = Arc::new(NoServerSessionStorage {});
        config.send_tls13_tickets = 0;
        Ok(config)
    }

    pub(super) fn client(&self) -> Result<ClientConfig, SetupError> {
        let roots = self.authorities.as_ref().map_or_else(|| Ok(system_roots()), roots)?;
        let verifier = WebPkiServerVerifier::builder_with_provider(roots.into(), provider()).build();
        let verifier =
            verifier.map_err(|_| SetupError::new("no authority is given to trust, and the system has none"))?;
        let builder = ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
        let builder = builder.expect("the provider has suites for the default versions");
        let builder = match self.accepts_any_host {
            true => builder.dangerous().with_custom_certificate_verifier(Arc::new(AnyHost(verifier))),
            false => builder.with_webpki_verifier(verifier),
        };
        let mut config = match &self.own {
            None => builder.with_no_client_auth(),
            Some((certificate, key)) => builder
                .with_client_auth_cert(certificate.chain()?, key.key()?)
                .map_err(|error| mismatch(certificate, key, &error))?,
        };
        config.resumption = Resumption::disabled();
        Ok(config)
    }

    pub(super) fn own_name(&self) -> Option<Principal> {
        subject::principal(self.own.as_ref()?.0.chain().ok()?.first()?)
    }
}

#[allow(deprecated, reason = "ring lacks post-quantum key exchange; the other provider is a large C build")]
fn provider() -> Arc<CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}

fn roots(authorities: &Loaded) -> Result<RootCertStore, SetupError> {
    let mut roots = RootCertStore::empty();
    authorities.trusted()?.into_iter().try_for_each(|one| roots.add(one)).map_err(|error| authorities.fault(error))?;
    Ok(roots)
}

fn system_roots() -> RootCertStore {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    roots
}

fn mismatch(certificate: &Loaded, key: &Loaded, error: &rustls::Error) -> SetupError {
    match error {
        rustls::Error::InconsistentKeys(_) => {
            key.fault(format_args!("its key is not that of the first certificate in {}", certificate.store))
        }
        _ => certificate.fault(format_args!("it cannot be used with its key: {}", describe(error))),
    }
}

impl ServerCertVerifier for AnyHost {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        issuers: &[CertificateDer<'_>],
        host: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        use CertificateError::{NotValidForName, NotValidForNameContext};
        match self.0.verify_server_cert(certificate, issuers, host, ocsp, now) {
            // The host is checked last, so the chain is sound.
            Err(rustls::Error::InvalidCertificate(NotValidForName | NotValidForNameContext { .. })) => {
                Ok(ServerCertVerified::assertion())
            }
            verdict => verdict,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.0.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.0.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_verify_schemes()
    }
}
