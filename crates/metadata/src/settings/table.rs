//! Every setting, with its type, its default and its description.

use super::Kind::{
    AddressLimits, AnyOf, Between, Flag, Int, Long, OneOf, Ratio, Replicas, ResetStrategy, Secret, SomeOf, Text,
    UserTopic,
};
use super::Reach::{Broker, Controlled, Group, Grouped, Inherited, Startup, Topic};
use super::Setting;

const NEVER: &str = "9223372036854775807";

/// Pairs of a node's settings, of which the first may not be above the second.
pub const ORDERED: &[(&Setting, &Setting)] = &[
    (GROUP_CONSUMER_MIN_HEARTBEAT_INTERVAL_MS, GROUP_CONSUMER_HEARTBEAT_INTERVAL_MS),
    (GROUP_CONSUMER_HEARTBEAT_INTERVAL_MS, GROUP_CONSUMER_MAX_HEARTBEAT_INTERVAL_MS),
    (GROUP_CONSUMER_MIN_SESSION_TIMEOUT_MS, GROUP_CONSUMER_SESSION_TIMEOUT_MS),
    (GROUP_CONSUMER_SESSION_TIMEOUT_MS, GROUP_CONSUMER_MAX_SESSION_TIMEOUT_MS),
    (GROUP_CONSUMER_HEARTBEAT_INTERVAL_MS, GROUP_CONSUMER_SESSION_TIMEOUT_MS),
    (GROUP_SHARE_MIN_HEARTBEAT_INTERVAL_MS, GROUP_SHARE_HEARTBEAT_INTERVAL_MS),
    (GROUP_SHARE_HEARTBEAT_INTERVAL_MS, GROUP_SHARE_MAX_HEARTBEAT_INTERVAL_MS),
    (GROUP_SHARE_MIN_SESSION_TIMEOUT_MS, GROUP_SHARE_SESSION_TIMEOUT_MS),
    (GROUP_SHARE_SESSION_TIMEOUT_MS, GROUP_SHARE_MAX_SESSION_TIMEOUT_MS),
    (GROUP_SHARE_MIN_RECORD_LOCK_DURATION_MS, GROUP_SHARE_RECORD_LOCK_DURATION_MS),
    (GROUP_SHARE_RECORD_LOCK_DURATION_MS, GROUP_SHARE_MAX_RECORD_LOCK_DURATION_MS),
    (GROUP_SHARE_MIN_DELIVERY_COUNT_LIMIT, GROUP_SHARE_DELIVERY_COUNT_LIMIT),
    (GROUP_SHARE_DELIVERY_COUNT_LIMIT, GROUP_SHARE_MAX_DELIVERY_COUNT_LIMIT),
    (GROUP_SHARE_MIN_PARTITION_MAX_RECORD_LOCKS, GROUP_SHARE_PARTITION_MAX_RECORD_LOCKS),
    (GROUP_SHARE_PARTITION_MAX_RECORD_LOCKS, GROUP_SHARE_MAX_PARTITION_MAX_RECORD_LOCKS),
    (GROUP_SHARE_HEARTBEAT_INTERVAL_MS, GROUP_SHARE_SESSION_TIMEOUT_MS),
    (GROUP_SHARE_MAX_SIZE, GROUP_SHARE_MAX_SHARE_SESSIONS),
];

/// The settings that one listener can have a value of its own for, as `listener.name.<name>.<setting>`, besides
/// [`LISTENER_STORES`].
pub(super) const PER_LISTENER: &[&Setting] =
    &[SSL_CLIENT_AUTH, SSL_PRINCIPAL_MAPPING_RULES, SASL_ENABLED_MECHANISMS, CONNECTIONS_MAX_REAUTH_MS];

/// The settings of a listener's tokens. One listener's key may have `oauthbearer.` after the listener's name.
pub const OF_TOKENS: &[&Setting] = &[
    SASL_OAUTHBEARER_JWKS_ENDPOINT_URL,
    SASL_OAUTHBEARER_EXPECTED_ISSUER,
    SASL_OAUTHBEARER_EXPECTED_AUDIENCE,
    SASL_OAUTHBEARER_SUB_CLAIM_NAME,
    SASL_OAUTHBEARER_CLOCK_SKEW_SECONDS,
    SASL_OAUTHBEARER_JWKS_ENDPOINT_REFRESH_MS,
    SASL_OAUTHBEARER_JWKS_ENDPOINT_RETRY_BACKOFF_MS,
    SASL_OAUTHBEARER_JWKS_ENDPOINT_RETRY_BACKOFF_MAX_MS,
];

/// This is a setting only as `listener.name.<name>.oauthbearer.sasl.jaas.config`. Any other JAAS entry is refused.
pub const OAUTHBEARER_JAAS_CONFIG: &Setting = &Setting {
    reach: Startup("sasl.jaas.config"),
    kind: Secret,
    default: "",
    doc: "A JAAS entry, whose `ssl.*` options secure the connection to the provider of the tokens.",
};

/// The SASL mechanisms that Kafka has.
pub(super) const MECHANISMS: &[&str] = &["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "GSSAPI", "OAUTHBEARER"];

/// The settings of a listener's keystore and truststore, which one broker's listener can also be given while it runs.
pub(super) const LISTENER_STORES: &[&Setting] = &[
    SSL_KEYSTORE_LOCATION,
    SSL_KEYSTORE_PASSWORD,
    SSL_KEYSTORE_TYPE,
    SSL_KEYSTORE_CERTIFICATE_CHAIN,
    SSL_KEYSTORE_KEY,
    SSL_KEY_LOCATION,
    SSL_KEY_PASSWORD,
    SSL_TRUSTSTORE_LOCATION,
    SSL_TRUSTSTORE_PASSWORD,
    SSL_TRUSTSTORE_TYPE,
    SSL_TRUSTSTORE_CERTIFICATES,
];

/// The settings that decide which records a topic takes and keeps. Where another cluster's brokers gave a topic another
/// value than these would, its copy here gets that value as its own.
pub const KEPT_IN_COPIES: [&Setting; 11] = [
    CLEANUP_POLICY,
    COMPRESSION_TYPE,
    DELETE_RETENTION_MS,
    LOCAL_RETENTION_BYTES,
    LOCAL_RETENTION_MS,
    MAX_COMPACTION_LAG_MS,
    MAX_MESSAGE_BYTES,
    MESSAGE_TIMESTAMP_TYPE,
    MIN_COMPACTION_LAG_MS,
    RETENTION_BYTES,
    RETENTION_MS,
];

/// The settings that name brokers, and so mean nothing in another cluster.
pub const NEVER_COPIED: [&Setting; 2] =
    [LEADER_REPLICATION_THROTTLED_REPLICAS, FOLLOWER_REPLICATION_THROTTLED_REPLICAS];

const STORE_TYPES: &[&str] = &["PEM", "PKCS12", "JKS"];

macro_rules! table {
    ($($(#[doc = $doc:literal])+ $constant:ident: $reach:expr, $kind:expr, $default:expr;)+) => {
        $(
            $(#[doc = $doc])+
            pub const $constant: &Setting =
                &Setting { reach: $reach, kind: $kind, default: $default, doc: concat!($($doc),+) };
        )+
        pub(super) const TABLE: &[&Setting] = &[$($constant),+];
    };
}

table! {
    /// The node's id, as `--node-id`.
    NODE_ID: Startup("node.id"), Int(0), "1";
    /// What the node does, as `--roles`.
    PROCESS_ROLES: Startup("process.roles"), SomeOf(&["broker", "controller"]), "broker,controller";
    /// The one data directory, as `--data-dir`.
    LOG_DIRS: Startup("log.dirs"), Text, "data";
    /// The addresses to listen on, as `--listen` for clients and `--peer-listen` for other nodes.
    LISTENERS: Startup("listeners"), Text, "";
    /// The addresses that clients and nodes are given, as `--advertise` and `--peer-advertise`.
    ADVERTISED_LISTENERS: Startup("advertised.listeners"), Text, "";
    /// Which of `listeners` is the peer listener.
    CONTROLLER_LISTENER_NAMES: Startup("controller.listener.names"), Text, "CONTROLLER";
    /// Listeners' protocols, as `NAME:PROTOCOL,…`: `PLAINTEXT`, `SSL`, `SASL_PLAINTEXT` or `SASL_SSL`.
    LISTENER_SECURITY_PROTOCOL_MAP: Startup("listener.security.protocol.map"), Text, "";
    /// If this names a secured listener, the peer listener must be `SSL`, since brokers replicate over it.
    INTER_BROKER_LISTENER_NAME: Startup("inter.broker.listener.name"), Text, "";
    /// Unless this is `PLAINTEXT`, the peer listener must be `SSL`, since brokers replicate over it.
    SECURITY_INTER_BROKER_PROTOCOL: Startup("security.inter.broker.protocol"),
        OneOf(&["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"]), "PLAINTEXT";
    /// Whether the peer listener accepts both plaintext and TLS, while a rolling restart changes from one to the other.
    PEER_TLS_MIGRATION_ENABLE: Startup("peer.tls.migration.enable"), Flag, "false";
    /// The controllers, as `--voters`.
    CONTROLLER_QUORUM_VOTERS: Startup("controller.quorum.voters"), Text, "";
    /// The controllers' addresses. A controller that is one of several needs `controller.quorum.voters` instead.
    CONTROLLER_QUORUM_BOOTSTRAP_SERVERS: Startup("controller.quorum.bootstrap.servers"), Text, "";
    /// The broker's rack, as `--rack`. A partition's replicas are spread over racks.
    BROKER_RACK: Startup("broker.rack"), Text, "";

    /// A PEM, PKCS #12 or JKS file with the node's certificate and chain, and its key unless that is given apart.
    SSL_KEYSTORE_LOCATION: Startup("ssl.keystore.location"), Text, "";
    /// The password of a PKCS #12 or JKS keystore.
    SSL_KEYSTORE_PASSWORD: Startup("ssl.keystore.password"), Secret, "";
    /// It need not be given, since each format begins with bytes of its own.
    SSL_KEYSTORE_TYPE: Startup("ssl.keystore.type"), OneOf(STORE_TYPES), "PEM";
    /// The node's certificate and chain as PEM text, in place of a keystore.
    SSL_KEYSTORE_CERTIFICATE_CHAIN: Startup("ssl.keystore.certificate.chain"), Secret, "";
    /// The node's private key as PEM text.
    SSL_KEYSTORE_KEY: Startup("ssl.keystore.key"), Secret, "";
    /// A PEM file with the node's private key.
    SSL_KEY_LOCATION: Startup("ssl.key.location"), Text, "";
    /// The password of an encrypted private key, if it is not the keystore's.
    SSL_KEY_PASSWORD: Startup("ssl.key.password"), Secret, "";
    /// A PEM, PKCS #12 or JKS file with the authorities that are trusted, for clients and for other nodes.
    SSL_TRUSTSTORE_LOCATION: Startup("ssl.truststore.location"), Text, "";
    /// The password of a PKCS #12 or JKS truststore.
    SSL_TRUSTSTORE_PASSWORD: Startup("ssl.truststore.password"), Secret, "";
    /// It need not be given, since each format begins with bytes of its own.
    SSL_TRUSTSTORE_TYPE: Startup("ssl.truststore.type"), OneOf(STORE_TYPES), "PEM";
    /// The trusted authorities as PEM text, in place of a truststore.
    SSL_TRUSTSTORE_CERTIFICATES: Startup("ssl.truststore.certificates"), Secret, "";
    /// The rules that turn a certificate's subject into a user's name, such as `RULE:^CN=([^,]*).*$/$1/L,DEFAULT`.
    SSL_PRINCIPAL_MAPPING_RULES: Startup("ssl.principal.mapping.rules"), Text, "DEFAULT";
    /// Whether clients of an `SSL` listener show a certificate, whose subject is then their principal.
    SSL_CLIENT_AUTH: Startup("ssl.client.auth"), OneOf(&["none", "requested", "required"]), "none";
    /// How clients of a SASL listener may log in. Such a listener refuses to start with `GSSAPI`.
    SASL_ENABLED_MECHANISMS: Startup("sasl.enabled.mechanisms"), AnyOf(MECHANISMS), "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512";
    /// Where the keys that sign tokens are published: an `https:`, `http:` or `file:` URL. `OAUTHBEARER` needs it.
    SASL_OAUTHBEARER_JWKS_ENDPOINT_URL: Startup("sasl.oauthbearer.jwks.endpoint.url"), Text, "";
    /// What a token's `iss` claim must be. `OAUTHBEARER` needs it.
    SASL_OAUTHBEARER_EXPECTED_ISSUER: Startup("sasl.oauthbearer.expected.issuer"), Text, "";
    /// The audiences, separated by commas, of which a token's `aud` claim must name one. `OAUTHBEARER` needs it.
    SASL_OAUTHBEARER_EXPECTED_AUDIENCE: Startup("sasl.oauthbearer.expected.audience"), Text, "";
    /// The claim of a token that holds its user's name.
    SASL_OAUTHBEARER_SUB_CLAIM_NAME: Startup("sasl.oauthbearer.sub.claim.name"), Text, "sub";
    /// How long before the time in its `nbf` claim a token is accepted. No token is accepted past its `exp`.
    SASL_OAUTHBEARER_CLOCK_SKEW_SECONDS: Startup("sasl.oauthbearer.clock.skew.seconds"), Int(0), "30";
    /// How often the provider's keys are fetched, and so how long a key that it has withdrawn can still be accepted.
    SASL_OAUTHBEARER_JWKS_ENDPOINT_REFRESH_MS: Startup("sasl.oauthbearer.jwks.endpoint.refresh.ms"), Long(1), "3600000";
    /// The wait after a failure to fetch the provider's keys. It doubles with each further failure.
    SASL_OAUTHBEARER_JWKS_ENDPOINT_RETRY_BACKOFF_MS:
        Startup("sasl.oauthbearer.jwks.endpoint.retry.backoff.ms"), Long(1), "100";
    /// The longest wait after a failure to fetch the provider's keys.
    SASL_OAUTHBEARER_JWKS_ENDPOINT_RETRY_BACKOFF_MAX_MS:
        Startup("sasl.oauthbearer.jwks.endpoint.retry.backoff.max.ms"), Long(1), "10000";
    /// How long a SASL session lasts before its client must log in again; 0 for no limit. A token's expiry always ends one.
    CONNECTIONS_MAX_REAUTH_MS: Startup("connections.max.reauth.ms"), Long(0), "0";
    /// The first superuser. If a password is given, a cluster creates it once.
    SASL_BOOTSTRAP_USER: Startup("sasl.bootstrap.user"), Text, "admin";
    /// The first superuser's password, as `RAFTSMAN_BOOTSTRAP_PASSWORD`.
    SASL_BOOTSTRAP_PASSWORD: Startup("sasl.bootstrap.password"), Secret, "";
    /// A file that holds the first superuser's password.
    SASL_BOOTSTRAP_PASSWORD_FILE: Startup("sasl.bootstrap.password.file"), Text, "";
    /// How long a connection has for its TLS handshake and its login.
    CONNECTION_LOGIN_TIMEOUT_MS: Startup("connection.login.timeout.ms"), Int(1), "10000";
    /// How long a failed login waits for its answer, to slow guessing.
    CONNECTION_FAILED_AUTHENTICATION_DELAY_MS: Startup("connection.failed.authentication.delay.ms"), Int(0), "100";
    /// `StandardAuthorizer`, with or without Kafka's package name, turns ACLs on.
    AUTHORIZER_CLASS_NAME: Startup("authorizer.class.name"), Text, "";
    /// The principals to whom no ACL applies, as `User:name;User:name`.
    SUPER_USERS: Startup("super.users"), Text, "";
    /// Whether a resource that no ACL covers is open to all.
    ALLOW_EVERYONE_IF_NO_ACL_FOUND: Startup("allow.everyone.if.no.acl.found"), Flag, "false";
    /// Further host names under which the console may be opened, separated by commas; `*` for any.
    ADMIN_ALLOWED_HOSTS: Startup("admin.allowed.hosts"), Text, "";
    /// Whether this node's console refuses every action. The gRPC API is not affected.
    CONSOLE_READ_ONLY: Startup("console.read.only"), Flag, "false";

    /// How much the node logs. If it is set, it beats the level in `RUST_LOG`. The audit trail is logged at any level.
    LOG_LEVEL: Broker("log.level"), OneOf(&["error", "warn", "info", "debug", "trace"]), "info";

    /// How long a node may be silent before it is fenced. It is fenced sooner if its connections close.
    BROKER_SESSION_TIMEOUT_MS: Startup("broker.session.timeout.ms"), Int(100), "1500";
    /// How often a node sends the controllers a heartbeat. It sends at least four in a session timeout.
    BROKER_HEARTBEAT_INTERVAL_MS: Startup("broker.heartbeat.interval.ms"), Int(1), "375";
    /// Whether a client that asks for an unknown topic may create it.
    AUTO_CREATE_TOPICS_ENABLE: Startup("auto.create.topics.enable"), Flag, "true";
    /// Whether topics may be deleted.
    DELETE_TOPIC_ENABLE: Startup("delete.topic.enable"), Flag, "true";
    /// The number of partitions of a topic that is created without one.
    NUM_PARTITIONS: Startup("num.partitions"), Int(1), "1";
    /// The replication factor of a topic that names none. If it is not set, it is capped at the broker count.
    DEFAULT_REPLICATION_FACTOR: Startup("default.replication.factor"), Int(1), "3";
    /// Whether leadership returns to preferred replicas by itself.
    AUTO_LEADER_REBALANCE_ENABLE: Startup("auto.leader.rebalance.enable"), Flag, "true";
    /// How often leadership is returned to preferred replicas.
    LEADER_IMBALANCE_CHECK_INTERVAL_SECONDS: Startup("leader.imbalance.check.interval.seconds"), Int(1), "15";
    /// The highest metadata level that this node offers to support, if that is below the highest of its release.
    MAX_METADATA_LEVEL: Startup("max.metadata.level"), Int(1), "2147483647";
    /// How many entries the Raft log gains before it is replaced by a snapshot.
    METADATA_LOG_MAX_ENTRIES_BETWEEN_SNAPSHOTS: Startup("metadata.log.max.entries.between.snapshots"), Int(1), "1000";

    /// How long a follower may trail its leader before it leaves the ISR.
    REPLICA_LAG_TIME_MAX_MS: Startup("replica.lag.time.max.ms"), Int(1), "5000";
    /// How often a leader and a follower that have no records to copy show each other that they are there.
    REPLICA_FETCH_WAIT_MAX_MS: Startup("replica.fetch.wait.max.ms"), Int(1), "500";
    /// How much a follower is sent of one partition at a time. A larger batch still gets through.
    REPLICA_FETCH_MAX_BYTES: Startup("replica.fetch.max.bytes"), Int(1), "1048576";
    /// How many bytes of records may be on their way to a follower on one connection.
    REPLICA_FETCH_RESPONSE_MAX_BYTES: Startup("replica.fetch.response.max.bytes"), Int(1), "10485760";
    /// Kafka's `RackAwareReplicaSelector` has consumers read from a replica in their rack, and its `LeaderSelector` from the leader.
    REPLICA_SELECTOR_CLASS:
        Startup("replica.selector.class"), Text, "org.apache.kafka.common.replica.RackAwareReplicaSelector";
    /// How often high watermarks are written to disk.
    REPLICA_HIGH_WATERMARK_CHECKPOINT_INTERVAL_MS:
        Startup("replica.high.watermark.checkpoint.interval.ms"), Int(1), "5000";
    /// Bytes a second that a broker sends to throttled replicas which are out of sync.
    LEADER_REPLICATION_THROTTLED_RATE: Broker("leader.replication.throttled.rate"), Long(1), NEVER;
    /// Bytes a second that a broker fetches for its throttled replicas which are out of sync, in bursts of up to eight pieces.
    FOLLOWER_REPLICATION_THROTTLED_RATE: Broker("follower.replication.throttled.rate"), Long(1), NEVER;

    /// The largest request.
    SOCKET_REQUEST_MAX_BYTES: Startup("socket.request.max.bytes"), Int(1), "104857600";
    /// The most memory for requests that are still arriving. Those over 2 MiB share half of it.
    QUEUED_MAX_REQUEST_BYTES: Startup("queued.max.request.bytes"), Long(-1), "536870912";
    /// The most memory for responses that clients have yet to read. Those that have waited for 2 s share half of it.
    QUEUED_MAX_RESPONSE_BYTES: Startup("queued.max.response.bytes"), Long(1), "134217728";
    /// How many partitions the consumers' fetches in progress may name between them. Further fetches wait their turn.
    QUEUED_MAX_FETCH_PARTITIONS: Startup("queued.max.fetch.partitions"), Int(1), "200000";
    /// The most client connections. There are never more than fit in half of the open-file limit.
    MAX_CONNECTIONS: Broker("max.connections"), Int(1), "2147483647";
    /// The most client connections from one address.
    MAX_CONNECTIONS_PER_IP: Broker("max.connections.per.ip"), Int(0), "2147483647";
    /// The addresses that have a limit of their own, as `address:count,…`.
    MAX_CONNECTIONS_PER_IP_OVERRIDES: Broker("max.connections.per.ip.overrides"), AddressLimits, "";
    /// How long a connection may be idle before it is closed; -1 for no limit.
    CONNECTIONS_MAX_IDLE_MS: Startup("connections.max.idle.ms"), Long(-1), "600000";
    /// A client that has been quiet may use all but one of this many windows of its quota in a burst.
    QUOTA_WINDOW_NUM: Startup("quota.window.num"), Int(1), "11";
    /// The length of each of the `quota.window.num` windows.
    QUOTA_WINDOW_SIZE_SECONDS: Startup("quota.window.size.seconds"), Int(1), "1";
    /// A client that has been quiet may use this many windows of its `controller_mutation_rate` in a burst.
    CONTROLLER_QUOTA_WINDOW_NUM: Startup("controller.quota.window.num"), Int(1), "11";
    /// The length of each of the `controller.quota.window.num` windows.
    CONTROLLER_QUOTA_WINDOW_SIZE_SECONDS: Startup("controller.quota.window.size.seconds"), Int(1), "1";
    /// The most bytes of records in one fetch response. A larger batch still gets through.
    FETCH_MAX_BYTES: Startup("fetch.max.bytes"), Int(1024), "57671680";
    /// How many consumers' fetch sessions a broker keeps. Further consumers send full fetches.
    MAX_INCREMENTAL_FETCH_SESSION_CACHE_SLOTS: Startup("max.incremental.fetch.session.cache.slots"), Int(0), "1000";
    /// How many partitions the consumers' fetch sessions may hold between them. Further consumers send full fetches.
    MAX_INCREMENTAL_FETCH_SESSION_CACHE_PARTITIONS:
        Startup("max.incremental.fetch.session.cache.partitions"), Int(0), "200000";
    /// How long a partition remembers an idempotent producer that has stopped writing.
    PRODUCER_ID_EXPIRATION_MS: Broker("producer.id.expiration.ms"), Int(1), "86400000";

    /// How often logs are checked for segments past their retention.
    LOG_RETENTION_CHECK_INTERVAL_MS: Startup("log.retention.check.interval.ms"), Long(1), "300000";
    /// The bucket for tiered topics and backups: `s3://bucket/prefix` or `file:///path`. Give every node the same.
    REMOTE_STORAGE_URL: Startup("remote.storage.url"), Text, "";
    /// Whether the node refuses to start without `remote.storage.url`, which is what turns tiered storage on.
    REMOTE_LOG_STORAGE_SYSTEM_ENABLE: Startup("remote.log.storage.system.enable"), Flag, "false";
    /// How often closed segments are uploaded, tiered topics trimmed, and unused objects deleted.
    REMOTE_LOG_MANAGER_TASK_INTERVAL_MS: Startup("remote.log.manager.task.interval.ms"), Long(1), "30000";
    /// How long a fetch with nothing else to return waits for the bucket, even past its own `fetch.max.wait.ms`.
    REMOTE_FETCH_MAX_WAIT_MS: Startup("remote.fetch.max.wait.ms"), Int(1), "500";
    /// The most memory that a broker uses for what consumers read from the bucket.
    REMOTE_STORAGE_CACHE_BYTES: Startup("remote.storage.cache.bytes"), Int(33_554_432), "268435456";
    /// How often a backup is taken; -1 for only on request.
    BACKUP_INTERVAL_MS: Startup("backup.interval.ms"), Long(-1), "-1";
    /// How long a backup is kept; -1 for no limit. The newest is always kept.
    BACKUP_RETENTION_MS: Startup("backup.retention.ms"), Long(-1), "604800000";
    /// How often every stored batch is read and checked.
    LOG_SCRUB_INTERVAL_MS: Startup("log.scrub.interval.ms"), Long(1), "86400000";
    /// The free space below which writes are refused; at most a tenth of the disk.
    LOG_DIR_RESERVE_BYTES: Startup("log.dir.reserve.bytes"), Long(0), "1073741824";
    /// The most disk that the journal takes; at most a 32nd of the disk. With 0, each log syncs its own files.
    LOG_JOURNAL_BYTES: Startup("log.journal.bytes"), Long(0), "134217728";
    /// How many logs may be compacted at once, up to 64. With 0, none is compacted.
    LOG_CLEANER_THREADS: Broker("log.cleaner.threads"), Int(0), "2";
    /// Whether compacted topics are compacted.
    LOG_CLEANER_ENABLE: Startup("log.cleaner.enable"), Flag, "true";
    /// How long the cleaner rests when no log needs compaction.
    LOG_CLEANER_BACKOFF_MS: Broker("log.cleaner.backoff.ms"), Long(1), "15000";
    /// The most memory for keys, which the cleaner's threads share. A log with more keys takes several passes.
    LOG_CLEANER_DEDUPE_BUFFER_SIZE: Broker("log.cleaner.dedupe.buffer.size"), Long(1024), "134217728";

    /// How long a new group waits for more members before its first rebalance.
    GROUP_INITIAL_REBALANCE_DELAY_MS: Startup("group.initial.rebalance.delay.ms"), Int(0), "300";
    /// The shortest session timeout that a group member may ask for.
    GROUP_MIN_SESSION_TIMEOUT_MS: Startup("group.min.session.timeout.ms"), Int(0), "6000";
    /// The longest session timeout that a group member may ask for.
    GROUP_MAX_SESSION_TIMEOUT_MS: Startup("group.max.session.timeout.ms"), Int(0), "1800000";
    /// The most members in a classic group. There are never more than 50,000.
    GROUP_MAX_SIZE: Startup("group.max.size"), Int(1), "2147483647";
    /// The most memory for the members of all groups that a broker coordinates. New groups get three quarters of it.
    GROUP_MEMBERS_MAX_BYTES: Startup("group.members.max.bytes"), Long(1), "134217728";
    /// The most memory for the groups that a broker coordinates, with their offsets. New groups get three quarters of it.
    GROUP_OFFSETS_MAX_BYTES: Startup("group.offsets.max.bytes"), Long(1), "268435456";
    /// The assignors for `group.protocol=consumer`. The first is the default.
    GROUP_CONSUMER_ASSIGNORS: Startup("group.consumer.assignors"), SomeOf(&["uniform", "range"]), "uniform,range";
    /// Whether a group that has members may change from `classic` to `consumer` (an upgrade), and back (a downgrade).
    GROUP_CONSUMER_MIGRATION_POLICY: Startup("group.consumer.migration.policy"),
        OneOf(&["bidirectional", "upgrade", "downgrade", "disabled"]), "bidirectional";
    /// How often a member with `group.protocol=consumer` sends a heartbeat, and so how soon it hears of a change.
    GROUP_CONSUMER_HEARTBEAT_INTERVAL_MS:
        Grouped("consumer.heartbeat.interval.ms", "group.consumer.heartbeat.interval.ms"), Int(1), "5000";
    /// The least that `consumer.heartbeat.interval.ms` and its default may be.
    GROUP_CONSUMER_MIN_HEARTBEAT_INTERVAL_MS: Startup("group.consumer.min.heartbeat.interval.ms"), Int(1), "5000";
    /// The most that `consumer.heartbeat.interval.ms` and its default may be.
    GROUP_CONSUMER_MAX_HEARTBEAT_INTERVAL_MS: Startup("group.consumer.max.heartbeat.interval.ms"), Int(1), "15000";
    /// How long a member with `group.protocol=consumer` may be silent before its partitions go to others.
    GROUP_CONSUMER_SESSION_TIMEOUT_MS:
        Grouped("consumer.session.timeout.ms", "group.consumer.session.timeout.ms"), Int(1), "45000";
    /// The least that `consumer.session.timeout.ms` and its default may be.
    GROUP_CONSUMER_MIN_SESSION_TIMEOUT_MS: Startup("group.consumer.min.session.timeout.ms"), Int(1), "45000";
    /// The most that `consumer.session.timeout.ms` and its default may be.
    GROUP_CONSUMER_MAX_SESSION_TIMEOUT_MS: Startup("group.consumer.max.session.timeout.ms"), Int(1), "60000";
    /// The most members in a group with `group.protocol=consumer`. There are never more than 50,000.
    GROUP_CONSUMER_MAX_SIZE: Startup("group.consumer.max.size"), Int(1), "2147483647";
    /// How far back lag health looks. It should be at least twice the time between a consumer's commits.
    GROUP_LAG_WINDOW_MS: Startup("group.lag.window.ms"), Int(1000), "60000";
    /// For how many partitions of its groups a broker keeps the history of the lag, and reports metrics.
    GROUP_LAG_MAX_PARTITIONS: Startup("group.lag.max.partitions"), Int(1), "100000";
    /// The longest metadata string that a committed offset may carry.
    OFFSET_METADATA_MAX_BYTES: Startup("offset.metadata.max.bytes"), Int(0), "4096";
    /// How long a commit, or a step of a transaction, waits to be replicated before it fails.
    OFFSETS_COMMIT_TIMEOUT_MS: Startup("offsets.commit.timeout.ms"), Int(1), "5000";
    /// How long offsets are kept once their group is empty or has stopped reading their topic.
    OFFSETS_RETENTION_MINUTES: Startup("offsets.retention.minutes"), Int(1), "10080";
    /// How often offsets are checked for expiry.
    OFFSETS_RETENTION_CHECK_INTERVAL_MS: Startup("offsets.retention.check.interval.ms"), Long(1), "600000";
    /// The partitions of `__consumer_offsets`, read when it is created.
    OFFSETS_TOPIC_NUM_PARTITIONS: Startup("offsets.topic.num.partitions"), Int(1), "50";
    /// The replication factor that `__consumer_offsets` grows to as brokers join.
    OFFSETS_TOPIC_REPLICATION_FACTOR: Startup("offsets.topic.replication.factor"), Int(1), "3";
    /// The `segment.bytes` of `__consumer_offsets`, read when it is created.
    OFFSETS_TOPIC_SEGMENT_BYTES: Startup("offsets.topic.segment.bytes"), Int(14), "104857600";

    /// How often a member of a share group sends a heartbeat, and so how soon it hears of a change.
    GROUP_SHARE_HEARTBEAT_INTERVAL_MS:
        Grouped("share.heartbeat.interval.ms", "group.share.heartbeat.interval.ms"), Int(1), "5000";
    /// The least that `share.heartbeat.interval.ms` and its default may be.
    GROUP_SHARE_MIN_HEARTBEAT_INTERVAL_MS: Startup("group.share.min.heartbeat.interval.ms"), Int(1), "5000";
    /// The most that `share.heartbeat.interval.ms` and its default may be.
    GROUP_SHARE_MAX_HEARTBEAT_INTERVAL_MS: Startup("group.share.max.heartbeat.interval.ms"), Int(1), "15000";
    /// How long a member of a share group may be silent before it is removed.
    GROUP_SHARE_SESSION_TIMEOUT_MS:
        Grouped("share.session.timeout.ms", "group.share.session.timeout.ms"), Int(1), "45000";
    /// The least that `share.session.timeout.ms` and its default may be.
    GROUP_SHARE_MIN_SESSION_TIMEOUT_MS: Startup("group.share.min.session.timeout.ms"), Int(1), "45000";
    /// The most that `share.session.timeout.ms` and its default may be.
    GROUP_SHARE_MAX_SESSION_TIMEOUT_MS: Startup("group.share.max.session.timeout.ms"), Int(1), "60000";
    /// How long a member of a share group holds a record before it is delivered again.
    GROUP_SHARE_RECORD_LOCK_DURATION_MS:
        Grouped("share.record.lock.duration.ms", "group.share.record.lock.duration.ms"), Between(1000, 3_600_000), "30000";
    /// The least that `share.record.lock.duration.ms` and its default may be.
    GROUP_SHARE_MIN_RECORD_LOCK_DURATION_MS:
        Startup("group.share.min.record.lock.duration.ms"), Between(1000, 30_000), "15000";
    /// The most that `share.record.lock.duration.ms` and its default may be.
    GROUP_SHARE_MAX_RECORD_LOCK_DURATION_MS:
        Startup("group.share.max.record.lock.duration.ms"), Between(30_000, 3_600_000), "60000";
    /// How many times a share group delivers a record before it gives the record up.
    GROUP_SHARE_DELIVERY_COUNT_LIMIT:
        Grouped("share.delivery.count.limit", "group.share.delivery.count.limit"), Int(2), "5";
    /// The least that `share.delivery.count.limit` and its default may be.
    GROUP_SHARE_MIN_DELIVERY_COUNT_LIMIT: Startup("group.share.min.delivery.count.limit"), Between(2, 5), "2";
    /// The most that `share.delivery.count.limit` and its default may be.
    GROUP_SHARE_MAX_DELIVERY_COUNT_LIMIT: Startup("group.share.max.delivery.count.limit"), Between(5, 25), "10";
    /// How many records of one partition a share group may have in flight.
    GROUP_SHARE_PARTITION_MAX_RECORD_LOCKS:
        Grouped("share.partition.max.record.locks", "group.share.partition.max.record.locks"), Between(100, 10_000), "2000";
    /// The least that `share.partition.max.record.locks` and its default may be.
    GROUP_SHARE_MIN_PARTITION_MAX_RECORD_LOCKS:
        Startup("group.share.min.partition.max.record.locks"), Between(100, 2000), "100";
    /// The most that `share.partition.max.record.locks` and its default may be.
    GROUP_SHARE_MAX_PARTITION_MAX_RECORD_LOCKS:
        Startup("group.share.max.partition.max.record.locks"), Between(2000, 10_000), "4000";
    /// The most members in a share group.
    GROUP_SHARE_MAX_SIZE: Startup("group.share.max.size"), Between(1, 1000), "200";
    /// The most share sessions on one broker. A member has one on each broker that it fetches from.
    GROUP_SHARE_MAX_SHARE_SESSIONS: Startup("group.share.max.share.sessions"), Int(1), "2000";
    /// Where a share group starts in a partition that is new to it: `latest`, `earliest`, or as in `by_duration:PT12H`.
    SHARE_AUTO_OFFSET_RESET: Group("share.auto.offset.reset"), ResetStrategy, "latest";
    /// With `read_committed`, a share group is given no record of an open or aborted transaction.
    SHARE_ISOLATION_LEVEL:
        Group("share.isolation.level"), OneOf(&["read_committed", "read_uncommitted"]), "read_uncommitted";
    /// Whether a member of a share group may renew its lock on a record.
    SHARE_RENEW_ACKNOWLEDGE_ENABLE: Group("share.renew.acknowledge.enable"), Flag, "true";
    /// The dead-letter topic, which is told of each record that a share group gives up. If it is empty, there is none.
    ERRORS_DEADLETTERQUEUE_TOPIC_NAME: Group("errors.deadletterqueue.topic.name"), UserTopic, "";
    /// Whether a dead letter carries the record's key and value, besides the headers that give its origin and cause.
    ERRORS_DEADLETTERQUEUE_COPY_RECORD_ENABLE: Group("errors.deadletterqueue.copy.record.enable"), Flag, "false";
    /// Whether a share group's dead-letter topic is created if it does not exist.
    ERRORS_DEADLETTERQUEUE_AUTO_CREATE_TOPICS_ENABLE:
        Broker("errors.deadletterqueue.auto.create.topics.enable"), Flag, "false";
    /// What the name of a dead-letter topic must begin with. If it is empty, any name will do.
    ERRORS_DEADLETTERQUEUE_TOPIC_NAME_PREFIX: Broker("errors.deadletterqueue.topic.name.prefix"), Text, "dlq.";

    /// The longest `transaction.timeout.ms` that a producer may ask for.
    TRANSACTION_MAX_TIMEOUT_MS: Startup("transaction.max.timeout.ms"), Int(1), "900000";
    /// How often transactions are checked against their timeouts.
    TRANSACTION_TIMEOUT_CHECK_INTERVAL_MS:
        Startup("transaction.abort.timed.out.transaction.cleanup.interval.ms"), Int(1), "10000";
    /// The most memory for the transactional ids that a broker coordinates. A quarter is kept for open transactions.
    TRANSACTIONAL_IDS_MAX_BYTES: Startup("transactional.ids.max.bytes"), Long(1), "268435456";
    /// How long a transactional id is kept once it has no open transaction.
    TRANSACTIONAL_ID_EXPIRATION_MS: Startup("transactional.id.expiration.ms"), Int(1), "604800000";
    /// How often transactional ids are checked for expiry.
    TRANSACTION_EXPIRY_CHECK_INTERVAL_MS:
        Startup("transaction.remove.expired.transaction.cleanup.interval.ms"), Int(1), "3600000";
    /// The partitions of `__transaction_state`, read when it is created.
    TRANSACTION_STATE_LOG_NUM_PARTITIONS: Startup("transaction.state.log.num.partitions"), Int(1), "50";
    /// The replication factor that `__transaction_state` grows to as brokers join.
    TRANSACTION_STATE_LOG_REPLICATION_FACTOR: Startup("transaction.state.log.replication.factor"), Int(1), "3";
    /// The `min.insync.replicas` of `__transaction_state`, read when it is created.
    TRANSACTION_STATE_LOG_MIN_ISR: Startup("transaction.state.log.min.isr"), Int(1), "2";
    /// The `segment.bytes` of `__transaction_state`, read when it is created.
    TRANSACTION_STATE_LOG_SEGMENT_BYTES: Startup("transaction.state.log.segment.bytes"), Int(14), "104857600";

    /// Whether old records are deleted by age and size, compacted by key, both, or (if it is empty) neither.
    CLEANUP_POLICY: Inherited("cleanup.policy", "log.cleanup.policy"), AnyOf(&["compact", "delete"]), "delete";
    /// The codec that batches are stored in. `producer` keeps them as they were sent, which costs least.
    COMPRESSION_TYPE: Inherited("compression.type", "compression.type"),
        OneOf(&["producer", "uncompressed", "gzip", "snappy", "lz4", "zstd"]), "producer";
    /// How long a tombstone outlives the compaction that first saw it.
    DELETE_RETENTION_MS: Inherited("delete.retention.ms", "log.cleaner.delete.retention.ms"), Long(0), "86400000";
    /// Whether share groups may use the topic for their dead letters.
    ERRORS_DEADLETTERQUEUE_GROUP_ENABLE: Topic("errors.deadletterqueue.group.enable"), Flag, "false";
    /// How long a deleted segment's files stay on disk.
    FILE_DELETE_DELAY_MS: Inherited("file.delete.delay.ms", "log.segment.delete.delay.ms"), Long(0), "60000";
    /// Fsync after this many records. With 1, `acks=1` waits for it too, and `write.caching` has no effect.
    FLUSH_MESSAGES: Inherited("flush.messages", "log.flush.interval.messages"), Long(1), NEVER;
    /// Fsync when a record has waited this long.
    FLUSH_MS: Inherited("flush.ms", "log.flush.interval.ms"), Long(0), NEVER;
    /// The replicas whose fetching `follower.replication.throttled.rate` limits.
    FOLLOWER_REPLICATION_THROTTLED_REPLICAS: Topic("follower.replication.throttled.replicas"), Replicas, "";
    /// The bytes of records between index entries.
    INDEX_INTERVAL_BYTES: Inherited("index.interval.bytes", "log.index.interval.bytes"), Int(0), "4096";
    /// The replicas whose sending `leader.replication.throttled.rate` limits.
    LEADER_REPLICATION_THROTTLED_REPLICAS: Topic("leader.replication.throttled.replicas"), Replicas, "";
    /// The size past which a tiered partition's oldest segments leave the disks; -2 for `retention.bytes`.
    LOCAL_RETENTION_BYTES: Inherited("local.retention.bytes", "log.local.retention.bytes"), Long(-2), "-2";
    /// The age past which a tiered topic's segments leave the disks; -2 for `retention.ms`.
    LOCAL_RETENTION_MS: Inherited("local.retention.ms", "log.local.retention.ms"), Long(-2), "-2";
    /// The longest time that a record waits to be compacted.
    MAX_COMPACTION_LAG_MS: Inherited("max.compaction.lag.ms", "log.cleaner.max.compaction.lag.ms"), Long(1), NEVER;
    /// The largest batch, as it is stored.
    MAX_MESSAGE_BYTES: Inherited("max.message.bytes", "message.max.bytes"), Int(0), "1048588";
    /// How far ahead of the broker's clock a record's timestamp may be.
    MESSAGE_TIMESTAMP_AFTER_MAX_MS:
        Inherited("message.timestamp.after.max.ms", "log.message.timestamp.after.max.ms"), Long(0), NEVER;
    /// How far behind the broker's clock a record's timestamp may be.
    MESSAGE_TIMESTAMP_BEFORE_MAX_MS:
        Inherited("message.timestamp.before.max.ms", "log.message.timestamp.before.max.ms"), Long(0), NEVER;
    /// The older name for both of those, which holds for each that has no limit of its own.
    MESSAGE_TIMESTAMP_DIFFERENCE_MAX_MS:
        Inherited("message.timestamp.difference.max.ms", "log.message.timestamp.difference.max.ms"), Long(0), NEVER;
    /// Whether records keep the producer's timestamps or get the leader's.
    MESSAGE_TIMESTAMP_TYPE: Inherited("message.timestamp.type", "log.message.timestamp.type"),
        OneOf(&["CreateTime", "LogAppendTime"]), "CreateTime";
    /// The share of a log that must be new before it is compacted again.
    MIN_CLEANABLE_DIRTY_RATIO: Inherited("min.cleanable.dirty.ratio", "log.cleaner.min.cleanable.ratio"), Ratio, "0.5";
    /// How long a record stays before it may be compacted.
    MIN_COMPACTION_LAG_MS: Inherited("min.compaction.lag.ms", "log.cleaner.min.compaction.lag.ms"), Long(0), "0";
    /// The ISR size, leader included, below which `acks=all` is refused and nothing new becomes readable.
    MIN_INSYNC_REPLICAS: Controlled("min.insync.replicas", "min.insync.replicas"), Int(1), "1";
    /// Whether a segment's disk space is reserved when it is created.
    PREALLOCATE: Inherited("preallocate", "log.preallocate"), Flag, "false";
    /// Whether a tiered topic stops uploading, and so keeps all newer records on the disks.
    REMOTE_LOG_COPY_DISABLE: Topic("remote.log.copy.disable"), Flag, "false";
    /// Whether turning `remote.storage.enable` off deletes the records that only the bucket has.
    REMOTE_LOG_DELETE_ON_DISABLE: Topic("remote.log.delete.on.disable"), Flag, "false";
    /// Whether closed segments go to the bucket, and then leave the disks by `local.retention.*`.
    REMOTE_STORAGE_ENABLE: Topic("remote.storage.enable"), Flag, "false";
    /// The size past which a partition's oldest segments are deleted; -1 for no limit.
    RETENTION_BYTES: Inherited("retention.bytes", "log.retention.bytes"), Long(-1), "-1";
    /// The age past which segments are deleted; -1 for no limit.
    RETENTION_MS: Inherited("retention.ms", "log.retention.ms"), Long(-1), "604800000";
    /// The size at which a segment is rolled.
    SEGMENT_BYTES: Inherited("segment.bytes", "log.segment.bytes"), Int(14), "1073741824";
    /// The size of index at which a segment is rolled.
    SEGMENT_INDEX_BYTES: Inherited("segment.index.bytes", "log.index.size.max.bytes"), Int(4), "10485760";
    /// The most time that is taken off `segment.ms` at random, so that partitions do not all roll at once.
    SEGMENT_JITTER_MS: Inherited("segment.jitter.ms", "log.roll.jitter.ms"), Long(0), "0";
    /// The age at which a segment is rolled.
    SEGMENT_MS: Inherited("segment.ms", "log.roll.ms"), Long(1), "604800000";
    /// Whether a replica outside the ISR and ELR may become the leader, which can lose acknowledged records.
    UNCLEAN_LEADER_ELECTION_ENABLE:
        Controlled("unclean.leader.election.enable", "unclean.leader.election.enable"), Flag, "false";
    /// Whether records are committed from memory, as in Kafka. That is faster, and a power cut can lose them.
    WRITE_CACHING: Inherited("write.caching", "log.write.caching"), Flag, "false";
}
