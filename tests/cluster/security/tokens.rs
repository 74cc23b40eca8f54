//! Logins by token: librdkafka's, the admin port's and the commands'.

use std::error::Error;
use std::fs;
use std::sync::Mutex;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::ensure;
use raftsman_security::sasl::Mechanism;
use raftsman_security::{SecurityProtocol, claimed_expiry};
use raftsman_tests::{Cluster, Credentials, http, until, until_eq};
use rdkafka::client::OAuthToken;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::KafkaError;
use rdkafka::producer::{BaseProducer, BaseRecord, DeliveryResult, Producer, ProducerContext};
use rdkafka::{ClientConfig, ClientContext, Message, Offset, TopicPartitionList};
use ring::hmac;
use serde_json::{Value, json};
use tonic::Code;

use super::add_acls;
use super::provider::{HOUR, Key, Provider, claims, jwt};
use crate::assert_contains;

/// Gives librdkafka its tokens, and notes its errors.
struct Holder {
    next_token: Box<dyn Fn() -> (String, SystemTime) + Send + Sync>,
    errors: Mutex<Vec<String>>,
}

impl Holder {
    fn new(next_token: impl Fn() -> (String, SystemTime) + Send + Sync + 'static) -> Self {
        Self { next_token: Box::new(next_token), errors: Mutex::default() }
    }

    fn errors(&self) -> String {
        self.errors.lock().unwrap().join("\n")
    }
}

impl ClientContext for Holder {
    const ENABLE_REFRESH_OAUTH_TOKEN: bool = true;

    fn generate_oauth_token(&self, _: Option<&str>) -> Result<OAuthToken, Box<dyn Error>> {
        let (token, expires) = (self.next_token)();
        let lifetime_ms = expires.duration_since(UNIX_EPOCH)?.as_millis().try_into()?;
        Ok(OAuthToken { token, principal_name: "any".into(), lifetime_ms })
    }

    fn error(&self, _: KafkaError, reason: &str) {
        self.errors.lock().unwrap().push(reason.into());
    }
}

impl ConsumerContext for Holder {}

impl ProducerContext for Holder {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult<'_>, (): ()) {
        self.errors.lock().unwrap().extend(result.as_ref().err().map(|(error, _)| error.to_string()));
    }
}

fn librdkafka(cluster: &Cluster) -> ClientConfig {
    let mut config = cluster.client_config();
    config.remove("sasl.username").remove("sasl.password").set("sasl.mechanism", "OAUTHBEARER");
    config
}

#[test]
fn librdkafka_stays_connected_while_its_tokens_and_the_providers_key_change() {
    let provider = Provider::start();
    let cluster = provider.node(SecurityProtocol::SaslSsl, &[]);
    cluster.create_topic("t", "1", &[]);
    add_acls(&cluster, &["allow ann Write topic t", "allow ann Read topic t"]);
    let (address, lifetime) = (provider.address, Duration::from_secs(5));
    // librdkafka renews a token at four fifths of the time that it is told. Told half, it has time to on a busy machine.
    let fetch = move || {
        let token = http::get(address, &format!("/token/ann/{}", lifetime.as_millis())).unwrap().body;
        let renewed_by = claimed_expiry(&token).unwrap() - lifetime / 2;
        (token, renewed_by)
    };
    let mut config = librdkafka(&cluster);
    let producer: BaseProducer<_> = config.create_with_context(Holder::new(fetch)).unwrap();
    config.set("group.id", "unused").set("enable.auto.commit", "false").set("fetch.wait.max.ms", "50");
    let consumer: BaseConsumer<_> = config.create_with_context(Holder::new(fetch)).unwrap();
    let mut assignment = TopicPartitionList::new();
    assignment.add_partition_offset("t", 0, Offset::Beginning).unwrap();
    consumer.assign(&assignment).unwrap();

    let mut sent = 0;
    let mut round_trip = || {
        sent += 1;
        producer.send(BaseRecord::<(), _>::to("t").payload(&sent.to_string())).unwrap();
        let value = until("the record is read", || {
            producer.poll(Duration::ZERO);
            let mut records = std::iter::from_fn(|| consumer.poll(Duration::from_millis(10))).flatten();
            records.next().map(|record| record.detach()).ok_or_else(|| anyhow::anyhow!("it is not"))
        });
        assert_eq!(value.payload(), Some(sent.to_string().as_bytes()));
    };
    round_trip();
    let withdrawn = Credentials::with_token(cluster.credentials(), &provider.token("ann", HOUR));
    assert!(cluster[1].client_as(&withdrawn).is_ok());
    provider.rotate("second");
    // By then every token of the first key has expired.
    let end = SystemTime::now() + lifetime + Duration::from_secs(1);
    while SystemTime::now() < end {
        round_trip();
    }
    producer.flush(HOUR).unwrap();
    // The consumer may not describe its group, which it has no use for.
    let errors = [producer.context().errors(), consumer.context().errors()].join("\n");
    assert!(errors.lines().all(|line| line.is_empty() || line.contains("FindCoordinator")), "{errors}");
    assert!(!cluster[1].log().contains("audit: refused"));
    assert_contains(&cluster[1].client_as(&withdrawn).err().unwrap().to_string(), "not among the provider's");
}

#[test]
fn a_bad_token_is_refused_on_every_port_and_the_audit_log_has_the_cause_and_not_the_token() {
    let provider = Provider::start();
    let cluster = provider.node(SecurityProtocol::SaslPlaintext, &[]);
    let good = claims("ops", HOUR);
    let with = |claim: &str, value: Value| {
        let mut claims = good.clone();
        claims[claim] = value;
        provider.sign(&claims)
    };
    let published = hmac::Key::new(hmac::HMAC_SHA256, provider.key_set().as_bytes());
    let by_hmac = |message: &[u8]| hmac::sign(&published, message).as_ref().to_vec();
    let cases = [
        (provider.token("ops", Duration::ZERO), "the token has expired", ": its user is \"ops\""),
        (jwt(&json!({"alg": "none"}), &good, |_| Vec::new()), "the token is not signed", ""),
        (
            with("aud", "mail".into()),
            "the token is for another audience",
            ": its user is \"ops\", and it names [\"mail\"]",
        ),
        (with("iss", "else\nwhere".into()), "the token is from another issuer", ": it is \"else\\nwhere\""),
        (Key::new("first").sign(&good), "the token's signature is wrong", ": its key id is \"first\""),
        (Key::new("own").sign(&good), "the token's key is not among the provider's", ": its key id is \"own\""),
        (
            jwt(&json!({"alg": "HS256", "kid": "first"}), &good, by_hmac),
            "the token's algorithm is not one of the provider's keys",
            ": it is HS256",
        ),
    ];
    let (config, admin_address) = (librdkafka(&cluster), cluster[1].admin_address());
    std::thread::scope(|scope| {
        for (token, told, _) in &cases {
            let (config, credentials, token) = (&config, Credentials::default().with_token(token), token.clone());
            scope.spawn(move || {
                let holder = Holder::new(move || (token.clone(), SystemTime::now() + HOUR));
                let producer: BaseProducer<_> = config.create_with_context(holder).unwrap();
                until("librdkafka is refused", || {
                    producer.poll(Duration::from_millis(10));
                    let errors = producer.context().errors();
                    ensure!(errors.contains(&format!("Authentication failed: {told}")), "it says {errors}");
                    Ok(())
                });
                let status = raftsman_tests::Admin::at_as(admin_address, &credentials).cluster().unwrap_err();
                assert_eq!((status.code(), status.message()), (Code::Unauthenticated, *told));
            });
        }
    });
    for (token, told, detail) in &cases {
        for listener in ["PLAINTEXT", "ADMIN"] {
            cluster[1].wait_for_log(&format!("audit: refused 127.0.0.1 on listener {listener}: {told}{detail}"));
        }
        assert!(token.split('.').all(|part| part.is_empty() || !cluster[1].log().contains(part)));
    }
}

#[test]
fn the_admin_port_applies_acls_to_a_token_and_can_do_without_passwords() {
    let provider = Provider::start();
    let mut cluster = provider.node(SecurityProtocol::SaslPlaintext, &[]);
    add_acls(&cluster, &["allow ann Describe cluster"]);
    let [ann, bob] = ["ann", "bob"].map(|user| Credentials::default().with_token(&provider.token(user, HOUR)));
    for page in ["/", "/metrics"] {
        assert_eq!([&ann, &bob].map(|credentials| cluster[1].get_as(credentials, page).status), [200, 403]);
    }
    assert_eq!(cluster[1].admin_as(&ann).cluster().unwrap().nodes.len(), 1);
    assert_eq!(cluster[1].admin_as(&bob).problems().unwrap_err().code(), Code::PermissionDenied);

    cluster[1].kill();
    cluster[1].flag("--set", "listener.name.admin.sasl.enabled.mechanisms=OAUTHBEARER").start();
    let by_password = cluster[1].get("/metrics");
    assert_eq!((by_password.status, cluster[1].get_as(&ann, "/metrics").status), (401, 200));
    assert!(by_password.headers.contains("Bearer realm") && !by_password.headers.contains("Basic"), "{by_password:?}");
}

#[test]
fn the_commands_log_in_with_a_token_and_take_up_a_renewed_one() {
    let provider = Provider::start();
    let cluster = provider.node(SecurityProtocol::SaslSsl, &[]);
    let (anonymous, ops) = (cluster.credentials().anonymous(), provider.token("ops", HOUR));
    let save = |token: &str| {
        fs::write(cluster.path("next"), format!("\u{feff}{token} \r\n")).unwrap();
        fs::rename(cluster.path("next"), cluster.path("token")).unwrap();
    };
    let brief = provider.token("ops", Duration::from_secs(4));
    save(&brief);
    let watch = cluster.spawn_as(&anonymous, "cluster watch --token-file token");
    watch.wait_for_output("because");
    save(&ops);

    let run = |line| cluster.try_run_as(&anonymous.clone().with_token(&ops), line).unwrap();
    run("topic create t");
    cluster.try_run_as(&anonymous, "produce t --count 1 --token-file token").unwrap();
    assert_contains(&run("consume t --group g --from-beginning --max-messages 1 --print epoch"), "Epoch:0\t1");
    run("bench --partitions 1 --rate 100 --duration 0.2 --warm-up 0");
    assert!(!run("topic list").contains("raftsman-bench"));

    until_eq(|| SystemTime::now() > claimed_expiry(&brief).unwrap(), true);
    run("topic create later");
    watch.wait_for_output("later");
    for line in ["topic list", "produce t --count 1"] {
        let refusal = cluster.try_run_as(&anonymous.clone().with_token(&brief), line).unwrap_err();
        assert_contains(&refusal, "the token has expired\nCheck --token-file");
    }
    let both = anonymous.clone().with_login(Mechanism::Plain, "ann", "secret");
    assert_contains(
        &cluster.try_run_as(&both, "topic list --token-file token").unwrap_err(),
        "both a user and a token",
    );
    save(&json!({"access_token": ops}).to_string());
    let refusal = cluster.try_run_as(&anonymous, "topic list --token-file token").unwrap_err();
    assert!(refusal.contains("the access token alone") && !refusal.contains(&ops), "{refusal}");
}
