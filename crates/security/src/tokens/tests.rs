//! Tests of tokens. PyJWT signed those in `signed.json`, with keys that were then thrown away.

use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};

use futures_util::FutureExt;
use parking_lot::Mutex;
use raftsman_metadata::settings::Configs;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;

use super::*;
use crate::{CertificateAuthority, ListenerSecurity, SecurityProtocol};

fn signed() -> Value {
    serde_json::from_str(include_str!("signed.json")).unwrap()
}

fn token(name: &str) -> String {
    signed()["tokens"][name].as_str().expect(name).into()
}

/// The key set, as a provider publishes it.
fn published() -> String {
    json!({"keys": signed()["keys"]}).to_string()
}

fn settings(url: &str, more: &[(&str, &str)]) -> Configs {
    let common = [
        ("sasl.oauthbearer.jwks.endpoint.url", url),
        ("sasl.oauthbearer.expected.issuer", "https://login.example"),
        ("sasl.oauthbearer.expected.audience", "kafka"),
    ];
    common.iter().chain(more).map(|&(key, value)| (key.into(), value.into())).collect()
}

fn tokens(url: &str, more: &[(&str, &str)]) -> Result<Tokens, SetupError> {
    Tokens::of_listener("A", Layers::new(&settings(url, more)))
}

/// The same, with the keys being fetched for as long as the test runs.
fn refreshed(url: &str, more: &[(&str, &str)]) -> Tokens {
    let tokens = tokens(url, more).unwrap();
    let refreshing = tokens.clone();
    tokio::spawn(async move { refreshing.refresh_keys().await });
    tokens
}

fn saved(directory: &TempDir, name: &str, text: &str) -> PathBuf {
    let path = directory.path().join(name);
    std::fs::write(&path, text).unwrap();
    path
}

/// The user of a token, or else why it is refused.
async fn outcome(tokens: &Tokens, token: &str) -> String {
    tokens.verify(token).await.map_or_else(|error| error.in_full(), |bearer| bearer.principal.as_str().into())
}

/// A provider on loopback that gives every request the same response, or none while that is empty.
#[derive(Default)]
struct Provider {
    response: Mutex<String>,
    requests: AtomicUsize,
}

impl Provider {
    async fn start(protocol: SecurityProtocol, settings: &Configs) -> (Arc<Self>, u16) {
        let security = Arc::new(ListenerSecurity::for_clients("P", protocol, Layers::new(settings)).unwrap());
        let listener = raftsman_host::net::BoundPort::bind("127.0.0.1", 0).await.unwrap().listen(16).unwrap();
        let (provider, port) = (Arc::<Self>::default(), listener.local_addr().unwrap().port());
        provider.answer("200 OK", &published());
        let serving = provider.clone();
        tokio::spawn(async move {
            let mut unanswered = Vec::new();
            while let Ok((stream, _)) = listener.accept().await {
                let Some((mut socket, _)) = security.accept(stream).await else { continue };
                let _ = socket.read(&mut [0; 4096]).await;
                let response = serving.response.lock().clone();
                serving.requests.fetch_add(1, Ordering::SeqCst);
                match response.is_empty() {
                    true => unanswered.push(socket),
                    false => _ = socket.write_all(response.as_bytes()).await.and(socket.shutdown().await),
                }
            }
        });
        (provider, port)
    }

    async fn plain() -> (Arc<Self>, String) {
        let (provider, port) = Self::start(SecurityProtocol::Plaintext, &Configs::new()).await;
        (provider, format!("http://127.0.0.1:{port}/keys?secret"))
    }

    fn answer(&self, status: &str, body: &str) {
        let head = format!("HTTP/1.1 {status}\r\nTransfer-Encoding: chunked");
        *self.response.lock() = format!("{head}\r\n\r\n{:x}\r\n{body}\r\n0\r\n\r\n", body.len());
    }

    /// Waits until the outcome of a fetch that begins after this call has been taken up.
    async fn is_fetched_again(&self) {
        let target = self.requests.load(Ordering::SeqCst) + 2;
        while self.requests.load(Ordering::SeqCst) < target {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    }
}

#[tokio::test]
async fn a_token_is_judged_by_its_signature_and_its_claims() {
    let directory = TempDir::new().unwrap();
    let url = format!("file://{}", saved(&directory, "my keys", &format!("\u{feff}{}\r\n", published())).display());
    let tokens = tokens(&url, &[]).unwrap();
    for algorithm in ["RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "EdDSA", "no kid"] {
        assert_eq!(outcome(&tokens, &token(algorithm)).await, "User:ann", "{algorithm}");
    }
    for (name, expected) in [
        ("expired", "the token has expired: its user is \"ann\""),
        ("early", "the token is not valid yet"),
        ("no exp", "the token has no usable exp claim"),
        ("nbf in words", "the token has no usable nbf claim"),
        ("no aud", "the token has no usable aud claim"),
        ("no iss", "the token has no usable iss claim"),
        ("anonymous", "the token has no usable sub claim"),
        ("algorithm of no key", "the token's algorithm is not one of the provider's keys: it is PS256"),
        ("critical header", "the token is not a well-formed JWT"),
    ] {
        let outcome = outcome(&tokens, &token(name)).await;
        assert!(outcome.starts_with(expected), "{name}: {outcome}");
    }
    for junk in ["", ".", "..", "a.b.c", "é.é.é", &"a".repeat(MAX_TOKEN_BYTES + 1)] {
        assert!(matches!(tokens.verify(junk).await, Err(TokenError::Malformed | TokenError::TooLong)));
    }
    assert_eq!(tokens.verify(&token("endless")).await.unwrap().lifetime, Duration::from_secs(365 * 24 * 3600));

    let by_mail = self::tokens(&url, &[("listener.name.a.sasl.oauthbearer.sub.claim.name", "email")]).unwrap();
    assert_eq!(outcome(&by_mail, &token("endless")).await, "User:ann@example.com");
}

#[tokio::test]
async fn no_change_to_a_token_gets_in() {
    let directory = TempDir::new().unwrap();
    let tokens = tokens(&format!("file:{}", saved(&directory, "keys", &published()).display()), &[]).unwrap();
    for token in ["RS256", "ES256", "EdDSA"].map(token) {
        for at in 0..token.len() {
            let other = if token[at..].starts_with('A') { "Q" } else { "A" };
            let changed = format!("{}{other}{}", &token[..at], &token[at + 1..]);
            // One with a wrong signature would wait for newer keys.
            assert!(!matches!(tokens.verify(&changed).now_or_never(), Some(Ok(_))), "{changed}");
        }
    }
}

#[test]
fn keys_that_are_not_for_signing_are_passed_over() {
    let ids = Vec::from_iter(keys::parse(published().as_bytes()).unwrap().into_iter().filter_map(|key| key.id));
    assert_eq!(ids, ["rsa", "rs256-only", "p256", "p384", "ed25519"]);
}

#[tokio::test]
async fn a_provider_that_fails_drops_no_key_and_a_key_that_it_withdraws_stops_working() {
    let (provider, url) = Provider::plain().await;
    let soon = ["refresh.ms", "retry.backoff.max.ms"].map(|key| format!("sasl.oauthbearer.jwks.endpoint.{key}"));
    let tokens = refreshed(&url, &soon.each_ref().map(|key| (key.as_str(), "5")));
    assert_eq!(outcome(&tokens, &token("ES256")).await, "User:ann");
    for (status, body, cause) in [
        ("503 Service Unavailable", "{\"keys\":[]}", "it answers 503"),
        ("302 Found\r\nLocation: /else", "a", "it redirects to \"/else\""),
        ("200 OK", "<html>", "it is not JSON"),
        ("200 OK", "{\"keys\":[1]}", "it is not a JSON Web Key Set"),
        ("200 OK", "{\"jwks_uri\":\"a\"}", "give the jwks_uri"),
        ("200 OK", &" ".repeat(2 << 20), "length limit"),
        ("nonsense", "a", "invalid HTTP"),
    ] {
        provider.answer(status, body);
        provider.is_fetched_again().await;
        assert_eq!(outcome(&tokens, &token("ES256")).await, "User:ann");
        let unknown = outcome(&tokens, &token("unknown key")).await;
        assert!(
            unknown.contains("cannot be fetched") && unknown.contains(cause) && !unknown.contains("secret"),
            "{unknown}"
        );
    }
    provider.answer("200 OK", &json!({"keys": [signed()["keys"][0]]}).to_string());
    provider.is_fetched_again().await;
    assert!(matches!(tokens.verify(&token("ES256")).await, Err(TokenError::UnknownKey(_))));
    assert_eq!(outcome(&tokens, &token("RS256")).await, "User:ann");
}

#[tokio::test]
async fn many_unknown_keys_cause_one_fetch_and_a_silent_provider_holds_up_no_known_one() {
    let (provider, url) = Provider::plain().await;
    let (tokens, unknown) = (refreshed(&url, &[]), token("unknown key"));
    assert_eq!(outcome(&tokens, &token("ES256")).await, "User:ann");
    let refusals = join_all((0..100).map(|_| tokens.verify(&unknown))).await;
    assert!(refusals.iter().all(|refusal| matches!(refusal, Err(TokenError::UnknownKey(_)))));
    assert_eq!(provider.requests.load(Ordering::SeqCst), 2);

    provider.response.lock().clear();
    assert!(outcome(&tokens, &unknown).await.ends_with("it is slow to answer"));
    assert!(matches!(tokens.verify(&token("ES256")).now_or_never(), Some(Ok(_))));
}

#[tokio::test]
async fn a_provider_must_have_a_certificate_that_the_jaas_entry_trusts() {
    let (directory, expires) = (TempDir::new().unwrap(), SystemTime::now() + Duration::from_secs(3600));
    let [(authority, trusted), (_, other)] = [(); 2].map(|()| CertificateAuthority::create(expires).unwrap());
    let own = authority.issue("provider", &["127.0.0.1".into()], expires).unwrap();
    let keystore = saved(&directory, "provider.pem", &(own.certificate + &own.key)).display().to_string();
    let (_, port) = Provider::start(SecurityProtocol::Ssl, &[("ssl.keystore.location".into(), keystore)].into()).await;
    for (authority, expected) in [(trusted, "User:ann"), (other, "certificate")] {
        let entry =
            format!("Module required ssl.truststore.location={:?};", saved(&directory, "ca", &authority.certificate));
        let jaas = ("listener.name.a.oauthbearer.sasl.jaas.config", entry.as_str());
        let outcome = outcome(&refreshed(&format!("https://127.0.0.1:{port}"), &[jaas]), &token("RS256")).await;
        assert!(outcome.contains(expected), "{outcome}");
    }
}

#[tokio::test]
async fn a_provider_that_is_down_does_not_stop_a_start_and_a_fault_in_the_settings_does() {
    let closed = TcpListener::bind("127.0.0.1:0").await.unwrap().local_addr().unwrap();
    let url = format!("http://{closed}");
    assert!(matches!(refreshed(&url, &[]).verify(&token("RS256")).await, Err(TokenError::ProviderUnavailable(_))));
    for (url, blanked, expected) in [
        ("", "", "needs sasl.oauthbearer.jwks.endpoint.url"),
        (&url, "sasl.oauthbearer.expected.issuer", "needs sasl.oauthbearer.expected.issuer"),
        (&url, "sasl.oauthbearer.expected.audience", "needs sasl.oauthbearer.expected.audience"),
        ("/etc/keys", "", "expected https://host/path or file:///path"),
        ("ftp://127.0.0.1/keys", "", "expected an https:, http: or file: URL"),
        ("https://ann:secret@127.0.0.1/keys", "", "cannot hold a login"),
        ("file:///nowhere/keys", "", "cannot use /nowhere/keys"),
    ] {
        let error = tokens(url, &[(blanked, "")]).err().unwrap().to_string();
        assert!(error.contains(expected) && !error.contains("secret"), "{error}");
    }
}

#[tokio::test]
async fn the_admin_port_takes_the_client_listeners_tokens_unless_it_has_settings_of_its_own() {
    let directory = TempDir::new().unwrap();
    let url = format!("file:{}", saved(&directory, "keys", &published()).display());
    let of_client = ("listener.name.a.sasl.enabled.mechanisms", "OAUTHBEARER");
    for (own, expected) in [
        (("", ""), "User:ann"),
        (("listener.name.admin.sasl.enabled.mechanisms", "PLAIN"), "this listener takes no tokens"),
        (("listener.name.admin.sasl.oauthbearer.expected.audience", "console"), "the token is for another audience"),
    ] {
        let (settings, protocol) = (settings(&url, &[of_client, own]), SecurityProtocol::SaslPlaintext);
        let client = ListenerSecurity::for_clients("A", protocol, Layers::new(&settings)).unwrap();
        let admin = ListenerSecurity::for_admins("ADMIN", protocol, Layers::new(&settings), &[client.into()]).unwrap();
        assert!(outcome(admin.tokens(), &token("ES256")).await.starts_with(expected), "{own:?}");
    }
}
