//! The criteria of a search.

use raftsman_records::Criteria;

use crate::structs;

structs! {
    Criteria { key, headers, pattern, since, until };
}
