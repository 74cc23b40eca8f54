//! Descriptions of the cluster in the API's types, which the gRPC services, the console and the metrics share.

pub(crate) mod bucket;
pub(crate) mod bucket_health;
pub(crate) mod clients;
pub(crate) mod config_values;
pub(crate) mod configs;
pub(crate) mod groups;
pub(crate) mod health;
pub(crate) mod losses;
pub(crate) mod mirrors;
pub(crate) mod nodes;
pub(crate) mod reassignments;
pub(crate) mod topics;
