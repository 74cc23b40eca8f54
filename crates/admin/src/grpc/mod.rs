//! The gRPC services, one module each. Every call reaches them through `guard`, so only `manifests` checks ACLs.

mod acls;
mod backups;
mod clients;
mod cluster;
mod configs;
mod groups;
mod manifests;
mod mirrors;
mod quotas;
mod reassignments;
mod records;
mod topics;
mod transactions;
mod users;

use tonic::{Response, Status};

pub(crate) use self::cluster::Events;
pub(crate) use self::groups::no_offsets;
pub(crate) use self::mirrors::Verifications;
pub(crate) use self::records::SearchSteps;

pub(crate) type Reply<T> = Result<Response<T>, Status>;

/// Parses a request's throttle in bytes a second, where 0 means none.
fn throttle(rate: i64) -> Result<Option<u64>, Status> {
    let rate =
        u64::try_from(rate).map_err(|_| Status::invalid_argument(format!("the throttle, {rate}, is negative")))?;
    Ok((rate > 0).then_some(rate))
}
