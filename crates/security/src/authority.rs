//! A small certificate authority, for clusters whose owners have none.

use std::time::{Duration, SystemTime};

use raftsman_host::time;
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose,
};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use x509_cert::Certificate;
use x509_cert::der::Decode;

use crate::SetupError;

const NAME: &str = "Raftsman authority";
/// Certificates are valid from this long ago, so that they work at once on machines whose clocks are behind.
const BACKDATING: Duration = Duration::from_secs(24 * 3600);

pub struct CertificateAuthority(Issuer<'static, KeyPair>);

/// A certificate and its private key, both in PEM.
pub struct IssuedCertificate {
    pub certificate: String,
    pub key: String,
}

impl CertificateAuthority {
    /// Makes a new authority. Also returns its own certificate, for others to trust, and the key for [`Self::open`].
    pub fn create(expires: SystemTime) -> Result<(Self, IssuedCertificate), SetupError> {
        let (key, params) = (KeyPair::generate()?, until(own_params(), expires));
        let own = IssuedCertificate { certificate: params.self_signed(&key)?.pem(), key: key.serialize_pem() };
        Ok((Self(Issuer::new(params, key)), own))
    }

    /// Opens an authority that [`Self::create`] made.
    pub fn open(certificates: &str, key: &str) -> Result<Self, SetupError> {
        let key = KeyPair::from_pem(key).map_err(|_| SetupError::new("the key is not an unencrypted one in PEM"))?;
        let certificates = CertificateDer::pem_slice_iter(certificates.as_bytes()).flatten();
        let is_own = certificates.filter_map(|der| Certificate::from_der(&der).ok()).any(|one| {
            let (subject, public) = (one.tbs_certificate.subject, one.tbs_certificate.subject_public_key_info);
            subject.to_string() == format!("CN={NAME}") && public.subject_public_key.raw_bytes() == key.public_key_raw()
        });
        let unpaired = || SetupError::new("they are not a pair that `raftsman certs` made");
        is_own.then(|| Self(Issuer::new(own_params(), key))).ok_or_else(unpaired)
    }

    /// Issues a certificate with the subject `CN=name`. With `hosts`, which are names or addresses, it can also serve.
    pub fn issue(&self, name: &str, hosts: &[String], expires: SystemTime) -> Result<IssuedCertificate, SetupError> {
        let (key, mut params) = (KeyPair::generate()?, until(CertificateParams::new(hosts)?, expires));
        params.distinguished_name = common_name(name);
        params.use_authority_key_identifier_extension = true;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
        params.extended_key_usages.extend((!hosts.is_empty()).then_some(ExtendedKeyUsagePurpose::ServerAuth));
        Ok(IssuedCertificate { certificate: params.signed_by(&key, &self.0)?.pem(), key: key.serialize_pem() })
    }
}

fn own_params() -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name = common_name(NAME);
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    params
}

fn until(mut params: CertificateParams, expires: SystemTime) -> CertificateParams {
    (params.not_before, params.not_after) = ((expires.min(time::wall_clock()) - BACKDATING).into(), expires.into());
    params
}

fn common_name(name: &str) -> DistinguishedName {
    let mut subject = DistinguishedName::new();
    subject.push(DnType::CommonName, name);
    subject
}

impl From<rcgen::Error> for SetupError {
    fn from(error: rcgen::Error) -> Self {
        Self::new(format!("cannot make a certificate: {error}"))
    }
}
