//! The settings of connections and requests, read once when the server starts.

use std::time::Duration;

use raftsman_metadata::settings::*;

pub(crate) struct ServerSettings {
    pub(crate) auto_create_topics: bool,
    pub(crate) max_request_bytes: usize,
    pub(crate) max_request_memory: usize,
    pub(crate) max_reply_memory: usize,
    pub(crate) max_idle: Duration,
    pub(crate) max_fetch_bytes: usize,
    pub(crate) remote_fetch_wait: Duration,
    pub(crate) max_fetch_sessions: usize,
    pub(crate) max_share_sessions: usize,
    pub(crate) max_session_partitions: usize,
    pub(crate) max_fetching_partitions: usize,
}

impl ServerSettings {
    pub(crate) fn new(layers: Layers<'_>) -> Self {
        Self {
            auto_create_topics: layers.flag(AUTO_CREATE_TOPICS_ENABLE),
            max_request_bytes: layers.size(SOCKET_REQUEST_MAX_BYTES),
            max_request_memory: layers.limit(QUEUED_MAX_REQUEST_BYTES).map_or(usize::MAX, |limit| limit as usize),
            max_reply_memory: layers.size(QUEUED_MAX_RESPONSE_BYTES),
            max_idle: layers
                .millis_limit(CONNECTIONS_MAX_IDLE_MS)
                .filter(|idle| !idle.is_zero())
                .unwrap_or(Duration::MAX),
            max_fetch_bytes: layers.size(FETCH_MAX_BYTES),
            remote_fetch_wait: layers.millis(REMOTE_FETCH_MAX_WAIT_MS),
            max_fetch_sessions: layers.size(MAX_INCREMENTAL_FETCH_SESSION_CACHE_SLOTS),
            max_share_sessions: layers.size(GROUP_SHARE_MAX_SHARE_SESSIONS),
            max_session_partitions: layers.size(MAX_INCREMENTAL_FETCH_SESSION_CACHE_PARTITIONS),
            max_fetching_partitions: layers.size(QUEUED_MAX_FETCH_PARTITIONS),
        }
    }
}
