//! Finds out why TLS to a node fails. gRPC and librdkafka often see no more than a closed connection.

use std::io;
use std::time::Duration;

use raftsman_metadata::Address;
use raftsman_security::{AppProtocol, describe_tls_error};
use rustls::{AlertDescription, CertificateError};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;

use super::Transport;

const TIMEOUT: Duration = Duration::from_secs(2);
/// The first byte of a TLS alert, with which a TLS server answers plaintext.
const TLS_ALERT: u8 = 0x15;
const HTTP2_PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
const API_VERSIONS_REQUEST: &[u8] = b"\0\0\0\x0a\0\x12\0\0\0\0\0\0\0\0";

/// A disagreement with a node about TLS, which retrying will not mend.
#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum TlsProblem {
    #[error("it speaks TLS\nGive its authority's certificate in --tls-ca or RAFTSMAN_TLS_CA.")]
    NeedsTls,
    #[error("it does not speak TLS\nLeave out --tls-ca and RAFTSMAN_TLS_CA, or give a port that does.")]
    HasNoTls,
    #[error(
        "its certificate is not from a trusted authority\nGive the certificate of the one that signed it in --tls-ca."
    )]
    Untrusted,
    #[error("its certificate has expired, or is not valid yet\nRenew it, and check this machine's clock.")]
    Expired,
    #[error("its certificate is for other hosts\nReach it by a name in its certificate, or issue one for this name.")]
    OtherHost,
    #[error("its certificate cannot be used: {0}\nGive the node another.")]
    Unusable(String),
    #[error("it needs a client certificate\nGive one in --tls-cert or RAFTSMAN_TLS_CERT.")]
    NeedsCertificate,
    #[error(
        "it does not trust the client certificate\nGive --tls-cert one from an authority in the node's truststore."
    )]
    ClientUntrusted,
    #[error("it says that the client certificate has expired\nRenew the one in --tls-cert.")]
    ClientExpired,
}

impl TlsProblem {
    fn of_certificates(error: &io::Error) -> Option<Self> {
        use {AlertDescription as Alert, CertificateError as Fault};
        Some(match error.get_ref()?.downcast_ref()? {
            rustls::Error::InvalidCertificate(fault) => match fault {
                // Two authorities may have one name.
                Fault::UnknownIssuer | Fault::BadSignature => Self::Untrusted,
                Fault::ExpiredContext { .. } | Fault::NotValidYetContext { .. } => Self::Expired,
                Fault::NotValidForName | Fault::NotValidForNameContext { .. } => Self::OtherHost,
                _ => Self::Unusable(describe_tls_error(error)),
            },
            rustls::Error::AlertReceived(Alert::CertificateRequired) => Self::NeedsCertificate,
            rustls::Error::AlertReceived(Alert::CertificateExpired) => Self::ClientExpired,
            rustls::Error::AlertReceived(
                Alert::UnknownCA
                | Alert::DecryptError
                | Alert::BadCertificate
                | Alert::CertificateUnknown
                | Alert::UnsupportedCertificate,
            ) => Self::ClientUntrusted,
            _ => return None,
        })
    }
}

impl Transport {
    /// Looks, on a connection of its own, for a disagreement about TLS. A node that is down or frozen shows none.
    pub(crate) async fn diagnose_tls(&self, address: &Address, app_protocol: AppProtocol) -> Option<TlsProblem> {
        let look = async {
            match self.greet(address, app_protocol).await {
                Ok(first) => (first == TLS_ALERT).then_some(TlsProblem::NeedsTls),
                Err(_) if self.stores.is_none() => None,
                Err(error) => match TlsProblem::of_certificates(&error) {
                    None => {
                        let first = Self::default().greet(address, app_protocol).await.ok()?;
                        (first != TLS_ALERT).then_some(TlsProblem::HasNoTls)
                    }
                    found => found,
                },
            }
        };
        timeout(TIMEOUT, look).await.ok()?
    }

    /// Sends a request that needs no login, and returns the first byte of the response.
    async fn greet(&self, address: &Address, app_protocol: AppProtocol) -> io::Result<u8> {
        let mut socket = self.connector.connect(address, app_protocol).await?;
        // In TLS 1.3 a client's certificate is refused after the handshake, and only a read tells why.
        let _ = socket
            .write_all(if app_protocol == AppProtocol::Http { HTTP2_PREFACE } else { API_VERSIONS_REQUEST })
            .await;
        socket.read_u8().await
    }
}
