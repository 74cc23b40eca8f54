//! ApiVersions: the APIs and features that this broker offers.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::api_versions_response::{ApiVersion, FinalizedFeatureKey, SupportedFeatureKey};
use kafka_protocol::messages::{ApiKey, ApiVersionsRequest, ApiVersionsResponse};
use raftsman_metadata::{Feature, Level};

use super::SERVED;
use crate::caller::Call;
use crate::translate::text;

/// The features that are advertised, each with its one version, and the metadata level from which that is finalized.
const FEATURES: &[(&str, i16, Level)] = &[
    // A client may use `group.protocol=consumer` (KIP-848).
    ("group.version", 1, Level::FIRST),
    // Kafka 4.3's. Tools read it to tell that there is no ZooKeeper, and refuse a cluster that has none.
    ("metadata.version", 30, Level::FIRST),
    // A client may use share groups (KIP-932).
    ("share.version", 1, Feature::SHARE_GROUPS.level),
    // A client may take a new epoch with each transaction (KIP-890).
    ("transaction.version", 2, Level::FIRST),
];

pub(super) async fn api_versions(call: &Call<'_>, request: ApiVersionsRequest) -> ApiVersionsResponse {
    call.usage.runs(&request.client_software_name, &request.client_software_version);
    let supported = FEATURES.iter().map(|&(name, version, _)| {
        SupportedFeatureKey::default().with_name(text(name)).with_min_version(version).with_max_version(version)
    });
    let level = call.cluster.view().image.level();
    let finalized = FEATURES.iter().filter(|(_, _, since)| *since <= level).map(|&(name, version, _)| {
        FinalizedFeatureKey::default()
            .with_name(text(name))
            .with_min_version_level(version)
            .with_max_version_level(version)
    });
    let response = versions().with_supported_features(supported.collect()).with_finalized_features(finalized.collect());
    // A client takes up new features only from a response with a later epoch.
    response.with_finalized_features_epoch(level.0.into())
}

/// The answer to an ApiVersions that is too new. It is sent in version 0, which every client can read.
pub(crate) fn versions_for_a_newer_client() -> ApiVersionsResponse {
    versions().with_error_code(ResponseError::UnsupportedVersion.code())
}

fn versions() -> ApiVersionsResponse {
    let advertise = |&key: &ApiKey| {
        let versions = raftsman_wire::advertised(key).expect("every API that is served can be decoded");
        ApiVersion::default()
            .with_api_key(key as i16)
            .with_min_version(*versions.start())
            .with_max_version(*versions.end())
    };
    let mut api_keys: Vec<ApiVersion> = SERVED.iter().map(advertise).collect();
    api_keys.sort_by_key(|api| api.api_key);
    ApiVersionsResponse::default().with_api_keys(api_keys)
}
