//! TLS's errors in words that say what to do.

use std::io;

use rustls::CertificateError;

/// Describes the error of a handshake, or of a read that follows one.
pub fn describe_tls_error(error: &io::Error) -> String {
    error.get_ref().and_then(|inner| inner.downcast_ref()).map_or_else(|| error.to_string(), describe)
}

/// Leaves out the time of day, which would make each repeat a new line of the log.
pub(super) fn describe(error: &rustls::Error) -> String {
    let rustls::Error::InvalidCertificate(fault) = error else { return error.to_string() };
    match fault {
        CertificateError::ExpiredContext { .. } => "the certificate has expired".into(),
        CertificateError::NotValidYetContext { .. } => "the certificate is not valid yet".into(),
        CertificateError::UnknownIssuer => "the certificate is not from a trusted authority".into(),
        CertificateError::Other(other) if other.to_string() == "UnsupportedCertVersion" => {
            "the certificate is X.509 v1; reissue it as v3 by signing the same request with an extension, as in \
             `openssl x509 -req -in NAME.csr -CA ca.crt -CAkey ca.key -extfile <(echo basicConstraints=CA:FALSE)`"
                .into()
        }
        CertificateError::Other(other) if other.to_string() == "CaUsedAsEndEntity" => {
            "the certificate is an authority's; reissue it with basicConstraints=CA:FALSE".into()
        }
        _ => error.to_string(),
    }
}
