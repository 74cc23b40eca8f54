//! The end of a session, and re-authentication (KIP-368).

use std::time::{Duration, SystemTime};

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{SaslAuthenticateRequest, SaslAuthenticateResponse, SaslHandshakeRequest};
use raftsman_metadata::Scram;
use raftsman_rpc::admin::WatchClusterRequest;
use raftsman_rpc::admin::cluster_service_client::ClusterServiceClient;
use raftsman_security::sasl::{self, Mechanism};
use raftsman_security::{SecurityProtocol, claimed_expiry};
use raftsman_tests::requests::{self, FETCH_BY_NAME};
use raftsman_tests::{Client, Cluster, Credentials, until_eq};
use tonic::{Code, Response};

use super::provider::{HOUR, Provider};
use super::{add_user, secured};
use crate::assert_contains;

const BRIEF: Duration = Duration::from_secs(2);

/// Logs in on a connection, for the first time or again, and returns the last response.
fn log_in(client: &mut Client, mechanism: Mechanism, user: &str, secret: &str) -> SaslAuthenticateResponse {
    assert_eq!(client.call(&handshake(mechanism)).error_code, 0);
    let (mut message, mut login) = sasl::Client::new(mechanism, user, secret);
    loop {
        let response = client.call(&SaslAuthenticateRequest::default().with_auth_bytes(message.into()));
        match login.handle(&response.auth_bytes) {
            Ok(Some(next)) => (message, login) = next,
            _ => return response,
        }
    }
}

fn handshake(mechanism: Mechanism) -> SaslHandshakeRequest {
    SaslHandshakeRequest::default().with_mechanism(mechanism.name().into())
}

fn is_served(client: &mut Client) -> bool {
    client.try_call_at(1, &requests::metadata("t")).is_ok()
}

#[test]
fn no_session_fetch_or_stream_outlives_its_token() {
    let provider = Provider::start();
    let cluster = provider.node(SecurityProtocol::SaslPlaintext, &[]);
    cluster.create_topic("t", "1", &[]);
    let token = provider.token("ops", BRIEF);
    let (credentials, expires) = (Credentials::default().with_token(&token), claimed_expiry(&token).unwrap());
    let [mut fetching, mut idle, mut changing] = [(); 3].map(|()| cluster[1].client_as(&credentials).unwrap());
    let fetch = requests::fetch("t", &[(0, 0)]).with_min_bytes(1).with_max_wait_ms(600_000);
    let fetch = fetching.send_at(FETCH_BY_NAME, &fetch);

    let watched = cluster[1].admin_as(&credentials).call(async |channel| {
        let mut stream = ClusterServiceClient::new(channel).watch_cluster(WatchClusterRequest::default()).await?;
        while stream.get_mut().message().await?.is_some() {}
        Ok(Response::new(()))
    });
    assert!(watched.is_err_and(|status| status.code() == Code::Unauthenticated) && SystemTime::now() >= expires);
    fetching.receive(&fetch);
    assert!(!is_served(&mut fetching));
    cluster[1].wait_for_log("on listener PLAINTEXT: the session of \"User:ops\" has expired");

    // Java's clients log in again only when they next have something to send.
    let renewed = log_in(&mut idle, Mechanism::OAuthBearer, "", &provider.token("ops", HOUR));
    assert!((3_500_000..=3_600_000).contains(&renewed.session_lifetime_ms) && is_served(&mut idle), "{renewed:?}");
    assert_eq!(idle.call(&handshake(Mechanism::Plain)).error_code, ResponseError::UnsupportedSaslMechanism.code());
    assert!(!is_served(&mut idle));

    let changed = log_in(&mut changing, Mechanism::OAuthBearer, "", &provider.token("ann", HOUR));
    assert_contains(&changed.error_message.unwrap(), "cannot change from \"User:ops\" to \"User:ann\"");
    assert!(!is_served(&mut changing));
}

#[test]
fn a_session_by_password_lasts_for_connections_max_reauth_ms() {
    let settings = [
        &*format!("connections.max.reauth.ms={}", BRIEF.as_millis()),
        "listener.name.plaintext.plain.connections.max.reauth.ms=0",
    ];
    let (cluster, _) = secured(1, SecurityProtocol::SaslPlaintext, &settings);
    add_user(&cluster, "ann");
    let scram = Mechanism::Scram(Scram::Sha256);
    let connect = |mechanism| {
        let mut client = Client::connect(cluster[1].kafka_address());
        (log_in(&mut client, mechanism, "ann", "ann-secret").session_lifetime_ms, client)
    };
    let [(unlimited, mut plain), (_, mut renewing), (_, mut guessing), (_, mut changing), (limited, mut lapsing)] =
        [Mechanism::Plain, scram, scram, scram, scram].map(connect);
    assert!(unlimited == 0 && (1..=2000).contains(&limited), "{unlimited} and {limited}");
    until_eq(|| is_served(&mut lapsing), false);

    assert_eq!(log_in(&mut renewing, scram, "ann", "ann-secret").error_code, 0);
    assert!(is_served(&mut renewing) && is_served(&mut plain));
    for (client, user, password) in [(&mut guessing, "ann", "guess"), (&mut changing, "admin", Cluster::ADMIN_PASSWORD)]
    {
        assert_eq!(log_in(client, scram, user, password).error_code, ResponseError::SaslAuthenticationFailed.code());
        assert!(!is_served(client));
    }
}
