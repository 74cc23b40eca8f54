//! When a listener's certificates expire.

use std::time::SystemTime;

use rustls::pki_types::CertificateDer;
use x509_cert::Certificate;
use x509_cert::der::Decode;

use super::stores::Contents;

/// The times by which a listener's stores must be renewed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CertificateExpiry {
    /// The first expiry among the listener's own certificate and its chain.
    pub keystore: Option<SystemTime>,
    /// The first expiry among the trusted authorities.
    pub truststore: Option<SystemTime>,
}

impl Contents {
    pub(super) fn expiry(&self) -> CertificateExpiry {
        let chain = self.own.iter().flat_map(|(certificate, _)| certificate.chain().unwrap_or_default());
        let trusted = self.authorities.iter().flat_map(|authorities| authorities.trusted().unwrap_or_default());
        CertificateExpiry {
            keystore: chain.filter_map(not_after).min(),
            truststore: trusted.filter_map(not_after).min(),
        }
    }
}

fn not_after(der: CertificateDer<'_>) -> Option<SystemTime> {
    Some(Certificate::from_der(&der).ok()?.tbs_certificate.validity.not_after.to_system_time())
}
