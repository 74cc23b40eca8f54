//! Ids that are random UUIDs.

use std::fmt;
use std::str::FromStr;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use raftsman_host::random;
use serde::{Deserialize, Serialize};
use uuid::{Builder, Uuid};

/// Declares a 128-bit id that is written as Kafka writes its own: 22 characters of URL-safe base64.
macro_rules! random_id {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(transparent)]
        pub struct $name(pub Uuid);

        impl $name {
            pub fn random() -> Self {
                Self(Builder::from_random_bytes(random::secure_bytes()).into_uuid())
            }

            pub const fn from_u128(bits: u128) -> Self {
                Self(Uuid::from_u128(bits))
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(&URL_SAFE_NO_PAD.encode(self.0))
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Display::fmt(self, f)
            }
        }

        impl FromStr for $name {
            type Err = InvalidId;

            fn from_str(text: &str) -> Result<Self, InvalidId> {
                parse(text).map(Self).ok_or_else(|| InvalidId(text.to_owned()))
            }
        }
    };
}

random_id! {
    /// A topic's id, which tells it from an earlier topic of the same name.
    TopicId
}

random_id! {
    /// A cluster's id, which tells it from any other that uses the same addresses.
    ClusterId
}

random_id! {
    /// A data directory's id, which tells it from the directory that it replaced.
    DirectoryId
}

random_id! {
    /// The id under which a cluster keeps its objects in a bucket.
    ClaimId
}

random_id! {
    /// The id of one run of a node's process.
    IncarnationId
}

random_id! {
    /// The id of a controller operation, which tells a retry from another operation that asks the same.
    RequestId
}

#[derive(Debug, thiserror::Error)]
#[error("{0:?} is not an id: expected 22 characters of URL-safe base64")]
pub struct InvalidId(String);

fn parse(text: &str) -> Option<Uuid> {
    Uuid::from_slice(&URL_SAFE_NO_PAD.decode(text).ok()?).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_is_written_as_kafka_writes_it_and_read_back() {
        let id = TopicId::from_u128(1);
        assert_eq!(id.to_string(), "AAAAAAAAAAAAAAAAAAAAAQ");
        assert_eq!("AAAAAAAAAAAAAAAAAAAAAQ".parse::<TopicId>().unwrap(), id);
        assert!("AAAA".parse::<TopicId>().is_err());
    }
}
