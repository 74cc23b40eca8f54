//! An OpenID Connect provider on loopback, which publishes its keys and gives a token to whoever asks.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use raftsman_security::SecurityProtocol;
use raftsman_tests::Cluster;
use ring::rand::SystemRandom;
use ring::signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair, KeyPair};
use serde_json::{Value, json};

use super::secured;

pub(super) const HOUR: Duration = Duration::from_secs(3600);
const ISSUER: &str = "https://login.example";

#[derive(Clone)]
pub(super) struct Provider {
    pub(super) address: SocketAddr,
    /// The one key that it publishes and signs with.
    key: Arc<Mutex<Key>>,
}

pub(super) struct Key {
    id: String,
    pair: EcdsaKeyPair,
}

impl Provider {
    /// `/keys` has the key set, and `/token/USER/MILLISECONDS` a token that lasts so long.
    pub(super) fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let provider = Self { address: listener.local_addr().unwrap(), key: Arc::new(Key::new("first").into()) };
        let serving = provider.clone();
        std::thread::spawn(move || listener.incoming().flatten().for_each(|stream| _ = serving.answer(&stream)));
        provider
    }

    fn answer(&self, mut stream: &TcpStream) -> io::Result<()> {
        let head = BufReader::new(stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
        let head = Vec::from_iter(head).concat();
        let body = match Vec::from_iter(head.split([' ', '/']))[..] {
            ["GET", "", "token", user, millis, ..] => self.token(user, Duration::from_millis(millis.parse().unwrap())),
            _ => self.key_set(),
        };
        write!(stream, "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{body}", body.len())
    }

    /// A node that takes this provider's tokens, by the lines that Kafka would need. `User:ops` is a superuser.
    pub(super) fn node(&self, protocol: SecurityProtocol, settings: &[&str]) -> Cluster {
        const KAFKAS: &str = "org.apache.kafka.common.security.oauthbearer";
        let lines = [
            "sasl.enabled.mechanisms=PLAIN,OAUTHBEARER".into(),
            format!("oauthbearer.sasl.jaas.config={KAFKAS}.OAuthBearerLoginModule required;"),
            format!("oauthbearer.sasl.server.callback.handler.class={KAFKAS}.OAuthBearerValidatorCallbackHandler"),
            format!("oauthbearer.sasl.oauthbearer.jwks.endpoint.url=http://{}/keys", self.address),
            format!("oauthbearer.sasl.oauthbearer.expected.issuer={ISSUER}"),
            "oauthbearer.sasl.oauthbearer.expected.audience=other, kafka".into(),
        ];
        let lines = lines.map(|line: String| format!("listener.name.plaintext.{line}"));
        secured(1, protocol, &[&lines.each_ref().map(String::as_str)[..], &["super.users=User:ops"], settings].concat())
            .0
    }

    pub(super) fn key_set(&self) -> String {
        let key = self.key.lock().unwrap();
        let (x, y) = key.pair.public_key().as_ref()[1..].split_at(32);
        json!({"keys": [{"kty": "EC", "crv": "P-256", "kid": key.id, "x": encode(x), "y": encode(y)}]}).to_string()
    }

    /// Withdraws the key, and publishes a new one.
    pub(super) fn rotate(&self, id: &str) {
        *self.key.lock().unwrap() = Key::new(id);
    }

    pub(super) fn token(&self, user: &str, lifetime: Duration) -> String {
        self.sign(&claims(user, lifetime))
    }

    pub(super) fn sign(&self, claims: &Value) -> String {
        self.key.lock().unwrap().sign(claims)
    }
}

impl Key {
    pub(super) fn new(id: &str) -> Self {
        let (algorithm, random) = (&ECDSA_P256_SHA256_FIXED_SIGNING, SystemRandom::new());
        let private = EcdsaKeyPair::generate_pkcs8(algorithm, &random).unwrap();
        Self { id: id.into(), pair: EcdsaKeyPair::from_pkcs8(algorithm, private.as_ref(), &random).unwrap() }
    }

    pub(super) fn sign(&self, claims: &Value) -> String {
        let sign = |message: &[u8]| self.pair.sign(&SystemRandom::new(), message).unwrap().as_ref().to_vec();
        jwt(&json!({"alg": "ES256", "kid": self.id}), claims, sign)
    }
}

pub(super) fn claims(user: &str, lifetime: Duration) -> Value {
    let expires = (SystemTime::now() + lifetime).duration_since(UNIX_EPOCH).unwrap().as_secs_f64();
    json!({"iss": ISSUER, "aud": ["account", "kafka"], "sub": user, "exp": expires})
}

pub(super) fn jwt(header: &Value, claims: &Value, sign: impl Fn(&[u8]) -> Vec<u8>) -> String {
    let message = format!("{}.{}", encode(header.to_string()), encode(claims.to_string()));
    format!("{message}.{}", encode(sign(message.as_bytes())))
}

fn encode(bytes: impl AsRef<[u8]>) -> String {
    URL_SAFE_NO_PAD.encode(bytes)
}
