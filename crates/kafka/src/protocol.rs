//! The protocol's numbers that a handler and its guard must agree on.

/// The type of a config resource that is a topic.
pub(crate) const TOPIC_RESOURCE: i8 = 2;
/// The type of a config resource that is a group.
pub(crate) const GROUP_RESOURCE: i8 = 32;
/// The key type of FindCoordinator for a transactional id.
pub(crate) const TRANSACTION_KEY: i8 = 1;
/// From this version, FindCoordinator asks about a list of keys.
pub(crate) const FIRST_BATCHED_FIND_COORDINATOR: i16 = 4;
/// From this version, OffsetFetch asks about a list of groups.
pub(crate) const FIRST_BATCHED_OFFSET_FETCH: i16 = 8;
/// The most partitions in a page of DescribeTopicPartitions, as with Kafka's `max.request.partition.size.limit`.
pub(crate) const MAX_PARTITIONS_IN_PAGE: i32 = 2000;
/// From this version, OffsetCommit and OffsetFetch give topics by id, and carry no names.
pub(crate) const FIRST_OFFSETS_BY_TOPIC_ID: i16 = 10;
