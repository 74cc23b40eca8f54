//! Mirrors: copying a cluster that speaks the Kafka protocol into this one, with every offset kept.
//!
//! From the top down, with imports pointing downwards:
//!
//! 1. `service` runs each mirror of the image on this broker, and answers the calls about it.
//! 2. `copier` copies the records of the partitions that this broker leads. `sync`, on one broker, copies all the rest,
//!    and decides whether a topic is complete. `survey` tells what a new mirror would copy.
//! 3. `compare` holds a partition against its source, and `selection` chooses the topics, groups and configs.
//! 4. `source` is a client of the other cluster, which it only ever reads.

mod compare;
mod configs;
mod context;
mod copier;
mod selection;
mod service;
mod source;
mod survey;
mod sync;

pub use service::Mirrors;
