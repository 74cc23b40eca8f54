//! Tests of certificates on the peer listener, over loopback.

use std::fs;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use raftsman_host::net::BoundPort;
use raftsman_metadata::settings::{Configs, Layers};
use tempfile::TempDir;

use super::*;
use crate::{Authorizer, CertificateAuthority, IssuedCertificate, ListenerSecurity, SecurityProtocol};

const DAY: Duration = Duration::from_secs(24 * 3600);

struct Files {
    directory: TempDir,
    authority: CertificateAuthority,
}

impl Files {
    fn new() -> Self {
        let (authority, own) = CertificateAuthority::create(SystemTime::now() + DAY).unwrap();
        let files = Self { directory: TempDir::new().unwrap(), authority };
        fs::write(files.path("ca"), own.certificate).unwrap();
        files.issue("node", SystemTime::now() + DAY);
        files
    }

    fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    fn issue(&self, name: &str, expires: SystemTime) -> PathBuf {
        let IssuedCertificate { certificate, key } =
            self.authority.issue(name, &["127.0.0.1".into()], expires).unwrap();
        fs::write(self.path(name), certificate + &key).unwrap();
        self.path(name)
    }

    fn settings(&self) -> Configs {
        let path = |name| self.path(name).display().to_string();
        let pairs = [("ssl.keystore.location", path("node")), ("ssl.truststore.location", path("ca"))];
        let pairs = pairs.into_iter().chain([("super.users", "User:CN=other node".into())]);
        pairs.map(|(key, value)| (key.to_owned(), value)).collect()
    }

    fn listener_security(&self) -> Result<ListenerSecurity, SetupError> {
        ListenerSecurity::for_peers("PEER", SecurityProtocol::Ssl, Layers::new(&self.settings()))
    }

    /// The name under which `listener_security` lets in a node that trusts these files' authority.
    async fn accepted(&self, listener_security: &ListenerSecurity, certificate: Option<PathBuf>) -> Option<String> {
        let connector = Connector::encrypting(TlsStores {
            certificate: certificate.map(Store::file),
            authorities: Some(Store::file(self.path("ca"))),
            ..TlsStores::default()
        });
        let (connector, listener) =
            (connector.unwrap(), BoundPort::bind("127.0.0.1", 0).await.unwrap().listen(1).unwrap());
        let address = listener.local_addr().unwrap().to_string().parse().unwrap();
        let authorizer = Authorizer::new(Layers::new(&self.settings())).unwrap();
        let accepting = async { listener_security.accept_peer(listener.accept().await.unwrap().0, &authorizer).await };
        let (accepted, _) = tokio::join!(accepting, connector.connect(&address, AppProtocol::Http));
        accepted.map(|(_, identity)| identity.principal.name().to_owned())
    }
}

#[tokio::test]
async fn only_a_nodes_certificate_opens_the_peer_listener() {
    let (files, strangers, now) = (Files::new(), Files::new(), SystemTime::now());
    let listener_security = files.listener_security().unwrap();
    for (certificate, expected) in [
        (Some(files.path("node")), Some("CN=node")),
        (Some(files.issue("other node", now + DAY)), Some("CN=other node")),
        (Some(files.issue("client", now + DAY)), None),
        (Some(strangers.path("node")), None),
        (None, None),
    ] {
        assert_eq!(
            files.accepted(&listener_security, certificate.clone()).await.as_deref(),
            expected,
            "{certificate:?}"
        );
    }
    assert_eq!(files.accepted(&listener_security, Some(files.issue("other node", now - DAY))).await, None);
}

#[tokio::test]
async fn new_files_are_taken_up_and_broken_ones_are_not() {
    let (old, new) = (Files::new(), Files::new());
    let listener_security = old.listener_security().unwrap();
    let replace = |name| {
        fs::copy(new.path(name), old.path(name)).unwrap();
        listener_security.reload(Layers::new(&old.settings()));
    };
    assert_eq!(new.accepted(&listener_security, Some(new.path("node"))).await, None);
    replace("ca");
    replace("node");
    assert!(new.accepted(&listener_security, Some(new.path("node"))).await.is_some());
    fs::write(old.path("node"), "half written").unwrap();
    listener_security.reload(Layers::new(&old.settings()));
    assert!(new.accepted(&listener_security, Some(new.path("node"))).await.is_some());
}

#[test]
fn a_file_is_read_as_editors_save_it_or_refused_with_the_cause() {
    let (files, others) = (Files::new(), Files::new());
    let [own, other] = [&files, &others].map(|files| fs::read_to_string(files.path("node")).unwrap());
    let [(certificate, _), (_, key)] = [&own, &other].map(|text| text.split_at(text.find("-----BEGIN PRIV").unwrap()));
    for (text, cause) in [
        (format!("\u{feff}{}", own.replace('\n', " \r\n\r\n  ")), None),
        (certificate.to_owned(), Some("no private key")),
        (key.to_owned(), Some("no certificate")),
        (format!("{certificate}{key}"), Some("not that of the first certificate")),
        (own[..200].to_owned(), Some("cut short")),
    ] {
        fs::write(files.path("node"), text).unwrap();
        match (files.listener_security().map_err(|error| error.to_string()), cause) {
            (Ok(_), None) => {}
            (Err(error), Some(cause)) => assert!(error.contains(cause), "{error}"),
            (outcome, _) => panic!("{cause:?}: {:?}", outcome.err()),
        }
    }
}
