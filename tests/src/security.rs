//! Certificates for a secured cluster, and what a client shows to get into one.

use std::fs;
use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use raftsman_metadata::Address;
use raftsman_security::sasl::Mechanism;
use raftsman_security::{AppProtocol, CertificateAuthority, Connector, IssuedCertificate, Socket, Store, TlsStores};
use rdkafka::ClientConfig;

const LIFETIME: Duration = Duration::from_secs(24 * 3600);

/// What a client trusts and shows. The default is for a cluster with no security.
#[derive(Clone, Debug, Default)]
pub struct Credentials {
    /// The certificate authorities to trust. If there are any, connections use TLS.
    pub authorities: Option<PathBuf>,
    /// A file with the client's certificate and its key.
    pub certificate: Option<PathBuf>,
    pub login: Option<Login>,
}

#[derive(Clone, Debug)]
pub struct Login {
    pub mechanism: Mechanism,
    pub user: String,
    /// The password, or the token.
    pub password: String,
}

/// A certificate authority that keeps its files in a directory.
pub struct TestCa {
    authority: CertificateAuthority,
    directory: PathBuf,
}

impl Credentials {
    pub fn with_login(self, mechanism: Mechanism, user: &str, password: &str) -> Self {
        Self { login: Some(Login { mechanism, user: user.into(), password: password.into() }), ..self }
    }

    pub fn with_token(self, token: &str) -> Self {
        self.with_login(Mechanism::OAuthBearer, "", token)
    }

    pub fn with_certificate(self, certificate: PathBuf) -> Self {
        Self { certificate: Some(certificate), ..self }
    }

    /// The same trust, with no certificate and no login.
    pub fn anonymous(&self) -> Self {
        Self { authorities: self.authorities.clone(), ..Self::default() }
    }

    /// Opens a connection, and does not log in.
    pub async fn connect(&self, address: SocketAddr, app_protocol: AppProtocol) -> io::Result<Socket> {
        let files = TlsStores {
            certificate: self.certificate.clone().map(Store::file),
            authorities: self.authorities.clone().map(Store::file),
            ..TlsStores::default()
        };
        let connector =
            if self.authorities.is_some() { Connector::encrypting(files).unwrap() } else { Connector::default() };
        connector.connect(&Address { host: address.ip().to_string(), port: address.port() }, app_protocol).await
    }

    /// These credentials as librdkafka's options.
    pub fn options(&self) -> Vec<(&'static str, String)> {
        let protocol = match (&self.login, &self.authorities) {
            (None, None) => return Vec::new(),
            (None, Some(_)) => "SSL",
            (Some(_), None) => "SASL_PLAINTEXT",
            (Some(_), Some(_)) => "SASL_SSL",
        };
        let paths = [
            ("ssl.ca.location", &self.authorities),
            ("ssl.certificate.location", &self.certificate),
            ("ssl.key.location", &self.certificate),
        ];
        let paths = paths.into_iter().filter_map(|(key, path)| Some((key, path.as_ref()?.display().to_string())));
        let login = self.login.clone().into_iter().flat_map(|Login { mechanism, user, password }| {
            [("sasl.mechanism", mechanism.name().into()), ("sasl.username", user), ("sasl.password", password)]
        });
        paths.chain(login).chain([("security.protocol", protocol.into())]).collect()
    }

    /// These credentials as the environment variables of `raftsman`.
    pub fn variables(&self) -> Vec<(&'static str, String)> {
        let paths = [("RAFTSMAN_TLS_CA", &self.authorities), ("RAFTSMAN_TLS_CERT", &self.certificate)];
        let paths = paths.into_iter().filter_map(|(name, path)| Some((name, path.as_ref()?.display().to_string())));
        let login = self.login.clone().into_iter().flat_map(|Login { mechanism, user, password }| match mechanism {
            Mechanism::OAuthBearer => vec![("RAFTSMAN_TOKEN", password)],
            _ => vec![
                ("RAFTSMAN_SASL_MECHANISM", mechanism.name().into()),
                ("RAFTSMAN_USER", user),
                ("RAFTSMAN_PASSWORD", password),
            ],
        });
        paths.chain(login).collect()
    }

    /// The login as HTTP's `authorization` header.
    pub fn authorization(&self) -> Option<String> {
        Some(match self.login.as_ref()? {
            Login { mechanism: Mechanism::OAuthBearer, password, .. } => format!("Bearer {password}"),
            Login { user, password, .. } => format!("Basic {}", STANDARD.encode(format!("{user}:{password}"))),
        })
    }

    pub fn configure(&self, mut config: ClientConfig) -> ClientConfig {
        self.options().into_iter().for_each(|(key, value)| _ = config.set(key, value));
        config
    }
}

impl TestCa {
    pub fn create(directory: PathBuf) -> Self {
        let (authority, own) = CertificateAuthority::create(SystemTime::now() + LIFETIME).unwrap();
        let ca = Self { authority, directory };
        fs::create_dir_all(&ca.directory).unwrap();
        fs::write(ca.own_certificate(), own.certificate).unwrap();
        ca
    }

    pub fn own_certificate(&self) -> PathBuf {
        self.directory.join("ca.pem")
    }

    /// A file with a certificate for `CN=name` and its key. With `hosts`, it can serve.
    pub fn issue(&self, name: &str, hosts: &[String]) -> PathBuf {
        self.issue_until(name, hosts, SystemTime::now() + LIFETIME)
    }

    /// The settings that give nodes on loopback a certificate from this authority, and have them trust it.
    pub fn stores_of_nodes(&self) -> [String; 2] {
        [
            format!("ssl.keystore.location={}", self.issue("node", &["127.0.0.1".into()]).display()),
            format!("ssl.truststore.location={}", self.own_certificate().display()),
        ]
    }

    pub fn issue_expired(&self, name: &str, hosts: &[String]) -> PathBuf {
        self.issue_until(name, hosts, SystemTime::now() - LIFETIME)
    }

    pub fn issue_until(&self, name: &str, hosts: &[String], expires: SystemTime) -> PathBuf {
        let (IssuedCertificate { certificate, key }, path) =
            (self.authority.issue(name, hosts, expires).unwrap(), self.directory.join(format!("{name}.pem")));
        fs::write(&path, certificate + &key).unwrap();
        path
    }
}
