//! Kafka's keys that have no counterpart here and would be unsafe to ignore, so that a node refuses to start with them.

use super::LISTENER_PREFIX;

pub(super) struct Unsupported {
    /// A key that ends in a dot stands for all that begin with it.
    keys: &'static [&'static str],
    /// Whether a value, in lower case, asks for no more than a node does anyway.
    is_met: fn(&str) -> bool,
    /// What takes the place of these keys.
    pub(super) instead: &'static str,
}

const NEVER: fn(&str) -> bool = |_| false;

const UNSUPPORTED: &[Unsupported] = &[
    Unsupported {
        keys: &[
            "control.plane.listener.name",
            "sasl.mechanism.controller.protocol",
            "sasl.mechanism.inter.broker.protocol",
        ],
        is_met: NEVER,
        instead: "nodes use only the peer listener, which CONTROLLER:SSL in listener.security.protocol.map secures",
    },
    Unsupported {
        keys: &[
            "ssl.key.password",
            "ssl.keystore.certificate.chain",
            "ssl.keystore.key",
            "ssl.keystore.password",
            "ssl.truststore.certificates",
            "ssl.truststore.password",
        ],
        is_met: NEVER,
        instead: "ssl.keystore.location and ssl.truststore.location name files of unencrypted PEM",
    },
    Unsupported {
        keys: &[
            "sasl.client.callback.handler.class",
            "sasl.jaas.config",
            "sasl.kerberos.",
            "sasl.login.",
            "sasl.oauthbearer.",
            "sasl.server.",
        ],
        is_met: NEVER,
        instead: "every mechanism checks the users of `raftsman user`",
    },
    Unsupported { keys: &["delegation.token."], is_met: NEVER, instead: "there are no delegation tokens" },
    Unsupported {
        keys: &["connections.max.reauth.ms"],
        is_met: |value| value == "0",
        instead: "a login lasts until its connection closes or its user is deleted",
    },
    Unsupported {
        keys: &["principal.builder.class", "ssl.principal.mapping.rules"],
        is_met: |value| value == "default" || value.ends_with(".defaultkafkaprincipalbuilder"),
        instead: "a certificate's whole subject is its name",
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
        keys: &["max.connection.creation.rate", "max.connections.per.ip", "max.connections.per.ip.overrides"],
        is_met: |value| value.parse() == Ok(i32::MAX),
        instead: "max.connections limits all clients together, and an ACL can deny an address",
    },
    Unsupported {
        keys: &["zookeeper.connect"],
        is_met: NEVER,
        instead: "nodes find each other by controller.quorum.voters, without which each is a cluster of its own",
    },
];

impl Unsupported {
    /// The key may be one listener's.
    pub(super) fn find(key: &str) -> Option<&'static Self> {
        let of_listener = key.strip_prefix(LISTENER_PREFIX).unwrap_or_default();
        let tails = || of_listener.match_indices('.').map(|(dot, _)| &of_listener[dot + 1..]).chain([key]);
        let is_named =
            |known: &&str| tails().any(|tail| tail == *known || known.ends_with('.') && tail.starts_with(known));
        UNSUPPORTED.iter().find(|unsupported| unsupported.keys.iter().any(is_named))
    }

    /// Generators write such keys for every cluster, blank or with Kafka's default.
    pub(super) fn is_harmless(&self, value: &str) -> bool {
        let value = value.trim().to_ascii_lowercase();
        value.is_empty() || (self.is_met)(&value)
    }
}
