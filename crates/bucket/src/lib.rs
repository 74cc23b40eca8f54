//! The bucket: an object store, and the layout of the logs that are kept in it. `docs/bucket.md` describes that layout.
//!
//! From the bottom up:
//!
//! 1. `url`, `stores` and `s3` reach a store, and `client` puts a deadline on each call to it.
//! 2. `segment` and `manifest` are the objects, and `layout` is where each lies.
//! 3. `reader` serves consumers from a bounded `cache`.
//!
//! Nothing here decides which objects count. The image does, and the `archive` crate writes and deletes them.

mod cache;
mod client;
mod envelope;
mod error;
mod layout;
mod manifest;
mod reader;
mod s3;
mod segment;
mod stores;
#[cfg(test)]
mod tests;
mod url;

pub use client::Bucket;
pub use error::BucketError;
pub use layout::{BucketOwner, ClusterDir, PartitionDir, PartitionListing, SegmentName};
pub use manifest::Manifest;
pub use reader::{CachedBlock, RemoteRead, RemoteReader};
pub use segment::{AbortedRange, Block, Purpose, RemoteEpoch, RemoteSegment, SegmentIndex};
pub use stores::{BucketMeters, Stores};
pub use url::{BucketUrl, InvalidUrl};
