//! The calls with which the admin API has leaders search and write records, at the cost of its caller's quotas.

mod search;
mod writing;

use std::net::IpAddr;
use std::ops::Range;
use std::time::Duration;

use raftsman_codec::structs;
use raftsman_ids::Offset;
pub use search::*;
pub use writing::*;

use crate::broker::COMMIT;
use crate::failure::Failure;
use crate::service;

/// The timeout of a call that may wait for the bucket, or behind other searches.
const SEARCH: Duration = Duration::from_secs(30);

service! {
    pub trait RecordsService = Records(RecordsCall in records_call) {
        LocateRecords -> Vec<Result<Range<Offset>, Failure>> as LocateRecordsReply { located }, SEARCH;
        ScanRecords -> RecordScan as ScanRecordsReply { scan }, SEARCH;
        WriteRecord -> WriteOutcome as WriteRecordReply { outcome }, COMMIT;
    }
}

/// The client whose quotas pay for a call.
#[derive(Clone)]
pub struct Requester {
    pub user: String,
    pub host: IpAddr,
    pub client_id: String,
}

structs! {
    Requester { user, host, client_id };
}
