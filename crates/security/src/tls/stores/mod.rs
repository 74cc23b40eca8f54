//! Keystores and truststores, in the forms that Kafka's users have them: PEM, PKCS #12 and JKS.

mod encrypted_key;
mod jks;
mod pem;
mod pkcs12;

use std::fmt::{self, Display};
use std::path::PathBuf;

use raftsman_host::fs;
use raftsman_metadata::{Secret, SourceTls};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use crate::SetupError;

/// A wrong path may lead to a segment or a device. A store of every public authority is far smaller than this.
const MAX_BYTES: u64 = 16 << 20;

/// What one end of a TLS connection shows and trusts.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TlsStores {
    /// This end's certificate, and then its chain.
    pub certificate: Option<Store>,
    /// The private key, or `None` if it is with the certificate.
    pub key: Option<Store>,
    /// The key's password, if it is not that of its store.
    pub key_password: Option<Secret>,
    /// The authorities that the other end's certificate must come from. A client with none trusts its system's.
    pub authorities: Option<Store>,
    /// Whether a client takes a certificate that is for another host.
    pub accepts_any_host: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Store {
    origin: Origin,
    password: Secret,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Origin {
    File(PathBuf),
    /// PEM that is a setting's value.
    Setting {
        key: &'static str,
        text: Secret,
    },
}

/// What the stores held at one time.
#[derive(PartialEq, Eq)]
pub(super) struct Contents {
    /// The store of the certificate, and that of the key.
    pub(super) own: Option<(Loaded, Loaded)>,
    pub(super) authorities: Option<Loaded>,
    pub(super) accepts_any_host: bool,
}

#[derive(PartialEq, Eq)]
pub(super) struct Loaded {
    pub(super) store: Store,
    key_password: Secret,
    bytes: Vec<u8>,
}

/// What a store holds, whatever its format.
#[derive(Default)]
struct Entries {
    key: Option<PrivateKeyDer<'static>>,
    /// The key's certificate, and then its issuers.
    chain: Vec<CertificateDer<'static>>,
    trusted: Vec<CertificateDer<'static>>,
}

/// The passwords to open a store with. With none for the key, the key is left unread.
#[derive(Clone, Copy)]
struct Passwords<'a> {
    store: &'a str,
    key: Option<&'a str>,
}

impl TlsStores {
    /// Reads the `ssl.*` settings, under the names that Kafka and librdkafka give them.
    pub fn from_settings<'a>(get: impl Fn(&str) -> Option<&'a str>) -> Result<Self, SetupError> {
        let given = |key| get(key).filter(|value| !value.is_empty());
        let store = |keys: &[&'static str], password| {
            let mut found = keys.iter().filter_map(|&key| Some((key, given(key)?)));
            let Some((key, value)) = found.next() else { return Ok(None) };
            if let Some((other, _)) = found.next() {
                return Err(SetupError::new(format!("both {key} and {other} are given; keep one")));
            }
            let origin = match key.ends_with(".location") {
                true => Origin::File(value.into()),
                false => Origin::Setting { key, text: value.into() },
            };
            Ok(Some(Store { origin, password: given(password).unwrap_or_default().into() }))
        };
        let certificates = [
            "ssl.keystore.location",
            "ssl.keystore.certificate.chain",
            "ssl.certificate.location",
            "ssl.certificate.pem",
        ];
        let authorities = ["ssl.truststore.location", "ssl.truststore.certificates", "ssl.ca.location", "ssl.ca.pem"];
        let host_check = get("ssl.endpoint.identification.algorithm");
        Ok(Self {
            certificate: store(&certificates, "ssl.keystore.password")?,
            key: store(&["ssl.keystore.key", "ssl.key.location", "ssl.key.pem"], "ssl.keystore.password")?,
            key_password: given("ssl.key.password").map(Secret::from),
            authorities: store(&authorities, "ssl.truststore.password")?,
            accepts_any_host: host_check.is_some_and(|name| name.is_empty() || name.eq_ignore_ascii_case("none")),
        })
    }

    /// Opens the stores, and returns what they hold as PEM that needs no password.
    pub fn to_pem(&self) -> Result<SourceTls, SetupError> {
        let Contents { own, authorities, accepts_any_host } = self.read()?;
        let mut tls = SourceTls { accepts_any_host, ..SourceTls::default() };
        if let Some((certificate, key)) = own {
            tls.certificate = pem::of_certificates(&certificate.chain()?);
            tls.key = pem::of_key(&key.key()?).into();
        }
        if let Some(authorities) = authorities {
            tls.authorities = pem::of_certificates(&authorities.trusted()?);
        }
        Ok(tls)
    }

    pub(super) fn read(&self) -> Result<Contents, SetupError> {
        let load = |store: &Store| {
            let key_password = self.key_password.as_ref().unwrap_or(&store.password).clone();
            Ok::<_, SetupError>(Loaded { bytes: store.read()?, store: store.clone(), key_password })
        };
        let own =
            |certificate| Ok::<_, SetupError>((load(certificate)?, load(self.key.as_ref().unwrap_or(certificate))?));
        Ok(Contents {
            own: self.certificate.as_ref().map(own).transpose()?,
            authorities: self.authorities.as_ref().map(load).transpose()?,
            accepts_any_host: self.accepts_any_host,
        })
    }
}

impl From<&SourceTls> for TlsStores {
    fn from(SourceTls { authorities, certificate, key, accepts_any_host }: &SourceTls) -> Self {
        let store = |key, text: &str| {
            (!text.is_empty())
                .then(|| Store { origin: Origin::Setting { key, text: text.into() }, password: "".into() })
        };
        Self {
            certificate: store("the source's client certificate", certificate),
            key: store("the source's client key", key.expose()),
            key_password: None,
            authorities: store("the source's authorities", authorities),
            accepts_any_host: *accepts_any_host,
        }
    }
}

impl Store {
    /// A file that has no password.
    pub fn file(path: impl Into<PathBuf>) -> Self {
        Self { origin: Origin::File(path.into()), password: Secret::default() }
    }

    fn read(&self) -> Result<Vec<u8>, SetupError> {
        match &self.origin {
            Origin::File(path) => fs::read_at_most(path, MAX_BYTES)
                .map_err(|error| SetupError::new(format!("cannot read {self}: {error}"))),
            Origin::Setting { text, .. } => Ok(text.expose().into()),
        }
    }
}

impl Display for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.origin {
            Origin::File(path) => path.display().fmt(f),
            Origin::Setting { key, .. } => f.write_str(key),
        }
    }
}

impl Loaded {
    pub(super) fn chain(&self) -> Result<Vec<CertificateDer<'static>>, SetupError> {
        self.some(self.entries(None)?.chain, "it holds no certificate of its own in PEM, PKCS #12 or JKS")
    }

    pub(super) fn trusted(&self) -> Result<Vec<CertificateDer<'static>>, SetupError> {
        self.some(self.entries(None)?.trusted, "it holds no certificate to trust in PEM, PKCS #12 or JKS")
    }

    pub(super) fn key(&self) -> Result<PrivateKeyDer<'static>, SetupError> {
        self.entries(Some(self.key_password.expose()))?.key.ok_or_else(|| self.fault("it holds no private key"))
    }

    pub(super) fn fault(&self, cause: impl Display) -> SetupError {
        SetupError::new(format!("cannot use {}: {cause}", self.store))
    }

    fn some<T>(&self, items: Vec<T>, lack: &str) -> Result<Vec<T>, SetupError> {
        if items.is_empty() { Err(self.fault(lack)) } else { Ok(items) }
    }

    /// Goes by the first bytes and not by `ssl.keystore.type`, as Java does: Kafka's default type is JKS, and keytool's is
    /// PKCS #12.
    fn entries(&self, key_password: Option<&str>) -> Result<Entries, SetupError> {
        let read = match self.bytes[..] {
            [0xfe, 0xed, 0xfe, 0xed, ..] => jks::read,
            [0x30, 0x80..=0x84, ..] => pkcs12::read,
            _ => pem::read,
        };
        read(&self.bytes, Passwords { store: self.store.password.expose(), key: key_password })
            .map_err(|why| self.fault(why))
    }
}
