//! The objects that hold a message: one byte with the version, the message, and a CRC-32C of both.
//!
//! Every future version keeps the first byte and the checksum, so that a newer object is not taken for a damaged one.

use bytes::Bytes;
use object_store::path::Path;
use prost::Message;
use raftsman_codec::{Proto, decode};

use crate::client::Bucket;
use crate::error::{BucketError, Result};

const VERSION: u8 = 1;

pub(crate) fn seal<M: Message>(message: &M) -> Bytes {
    let mut bytes = vec![VERSION];
    message.encode(&mut bytes).expect("a vector grows");
    bytes.extend(crc32c::crc32c(&bytes).to_be_bytes());
    bytes.into()
}

impl Bucket {
    pub(crate) async fn get_message<M: Message + Default, T: Proto<M>>(&self, path: &Path) -> Result<T> {
        let bytes = self.get(path, None).await?;
        match bytes.split_last_chunk().filter(|(guarded, crc)| crc32c::crc32c(guarded).to_be_bytes() == **crc) {
            Some(([VERSION, message @ ..], _)) => {
                // The checksum holds, so what cannot be decoded is of a kind that came later.
                decode(message).and_then(T::from_proto).map_err(|_| BucketError::Newer(path.to_string()))
            }
            Some(([_, ..], _)) => Err(BucketError::Newer(path.to_string())),
            _ => Err(BucketError::damaged(path, "it fails its checksum")),
        }
    }
}
