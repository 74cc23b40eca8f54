//! Kafka's keys that have no counterpart here and would be unsafe to ignore, so that a node refuses to start with them.

use super::ignored::{covers, tails};

pub(super) struct Unsupported {
    /// A key that ends in a dot stands for all that begin with it.
    keys: &'static [&'static str],
    /// Whether a value, in lower case, asks for no more than a node does anyway.
    is_met: fn(&str) -> bool,
    /// What takes the place of these keys.
    pub(super) instead: &'static str,
}

const NEVER: fn(&str) -> bool = |_| false;
const IS_OFF: fn(&str) -> bool = |value| value == "false";

const UNSUPPORTED: &[Unsupported] = &[
    Unsupported {
        keys: &[
            "control.plane.listener.name",
            "sasl.mechanism.controller.protocol",
            "sasl.mechanism.inter.broker.protocol",
        ],
        is_met: |value| value == "gssapi",
        instead: "nodes use only the peer listener, which CONTROLLER:SSL in listener.security.protocol.map secures",
    },
    Unsupported {
        keys: &[
            "sasl.client.callback.handler.class",
            "sasl.jaas.config",
            "sasl.kerberos.",
            "sasl.login.",
            "sasl.server.",
        ],
        is_met: is_kafkas_class_for_tokens,
        instead: "passwords are those of `raftsman user`, and tokens are checked by sasl.oauthbearer.jwks.endpoint.url",
    },
    Unsupported {
        keys: &["sasl.oauthbearer.allow.unverified.audience", "sasl.oauthbearer.allow.unverified.issuer"],
        is_met: IS_OFF,
        instead: "give sasl.oauthbearer.expected.issuer and sasl.oauthbearer.expected.audience",
    },
    Unsupported {
        keys: &["sasl.oauthbearer."],
        is_met: is_kafkas_class_for_tokens,
        instead: "tokens are checked by sasl.oauthbearer.jwks.endpoint.url and the other keys in docs/settings.md",
    },
    Unsupported { keys: &["delegation.token."], is_met: NEVER, instead: "there are no delegation tokens" },
    Unsupported {
        keys: &["principal.builder.class"],
        is_met: |value| value.ends_with(".defaultkafkaprincipalbuilder"),
        instead: "ssl.principal.mapping.rules turns a certificate's subject into a name",
    },
    Unsupported {
        keys: &["ssl.enabled.protocols"],
        is_met: |value| value.split(',').any(|version| version.trim() == "tlsv1.2"),
        instead: "TLS is 1.2 or 1.3, as the client chooses",
    },
    Unsupported {
        keys: &[
            "security.providers",
            "ssl.cipher.suites",
            "ssl.engine.factory.class",
            "ssl.provider",
            "ssl.secure.random.implementation",
        ],
        is_met: NEVER,
        instead: "TLS is by rustls, with its cipher suites",
    },
    Unsupported {
        keys: &[
            "ssl.endpoint.identification.algorithm",
            "ssl.keymanager.algorithm",
            "ssl.protocol",
            "ssl.trustmanager.algorithm",
        ],
        is_met: |value| ["https", "pkix", "sunx509", "tls", "tlsv1.2", "tlsv1.3"].contains(&value),
        instead: "TLS is 1.2 or 1.3, and certificates and their host names are always checked",
    },
    Unsupported {
        keys: &["alter.config.policy.class.name", "create.topic.policy.class.name"],
        is_met: NEVER,
        instead: "ACLs say who may create and configure topics",
    },
    Unsupported {
        keys: &["max.connection.creation.rate", "max.connections"],
        is_met: |value| value.parse() == Ok(i32::MAX),
        instead: "max.connections and max.connections.per.ip limit the connections of all listeners together, and the \
                  quota connection_creation_rate limits how fast an address opens them",
    },
    Unsupported {
        keys: &["client.quota.callback.class"],
        is_met: NEVER,
        instead: "`raftsman quota` sets quotas for users, client ids and addresses",
    },
    Unsupported {
        keys: &["config.providers", "config.providers."],
        is_met: NEVER,
        instead: "write each value itself, or give it in a KAFKA_* variable",
    },
    Unsupported {
        keys: &["cordoned.log.dirs"],
        is_met: NEVER,
        instead: "a node has one directory, and `raftsman node decommission` empties it",
    },
    Unsupported {
        keys: &["transaction.two.phase.commit.enable"],
        is_met: IS_OFF,
        instead: "every transaction ends by transaction.max.timeout.ms, so remove it",
    },
    Unsupported {
        keys: &["zookeeper.metadata.migration.enable"],
        is_met: IS_OFF,
        instead: "start a new cluster, and move to it with `raftsman mirror`",
    },
    Unsupported {
        keys: &["zookeeper.connect"],
        is_met: NEVER,
        instead: "nodes find each other by controller.quorum.voters, without which each is a cluster of its own",
    },
];

/// Whether a class is one with which Kafka checks tokens against a JWKS, or fetches one for the broker itself.
fn is_kafkas_class_for_tokens(class: &str) -> bool {
    let Some(name) = class.strip_prefix("org.apache.kafka.common.security.oauthbearer.") else { return false };
    name.ends_with("jwtretriever")
        || matches!(
            name.trim_start_matches("secured."),
            "brokerjwtvalidator"
                | "defaultjwtvalidator"
                | "oauthbearerlogincallbackhandler"
                | "oauthbearervalidatorcallbackhandler"
        )
}

impl Unsupported {
    /// The key may be one listener's.
    pub(super) fn find(key: &str) -> Option<&'static Self> {
        UNSUPPORTED.iter().find(|it| it.keys.iter().any(|known| tails(key).any(|tail| covers(known, tail))))
    }

    /// Generators write such keys for every cluster, blank or with Kafka's default.
    pub(super) fn is_harmless(&self, value: &str) -> bool {
        let value = value.trim().to_ascii_lowercase();
        value.is_empty() || (self.is_met)(&value)
    }
}
