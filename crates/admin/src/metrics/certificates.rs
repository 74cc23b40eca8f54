//! The series about the certificates that this node's listeners use.

use std::fmt;
use std::time::UNIX_EPOCH;

use raftsman_security::{CertificateExpiry, ListenerSecurity};

use super::page::{Label, Page};

pub(super) struct CertificateMetrics(Vec<(String, CertificateExpiry)>);

impl CertificateMetrics {
    pub(super) fn gather(admin_port: &ListenerSecurity) -> Self {
        Self(admin_port.certificate_expiries())
    }

    pub(super) fn write(&self, page: &mut Page<'_>) -> fmt::Result {
        let series = self.0.iter().flat_map(|(listener, CertificateExpiry { keystore, truststore })| {
            [("keystore", keystore), ("truststore", truststore)].into_iter().filter_map(|(store, expires)| {
                let labels = [("listener", Label::Text(listener)), ("store", Label::Text(store))];
                Some((labels, (*expires)?.duration_since(UNIX_EPOCH).ok()?.as_secs()))
            })
        });
        let help = "When the first certificate in a listener's store expires, in Unix time";
        page.gauges("raftsman_certificate_expiry_timestamp_seconds", help, series)
    }
}
