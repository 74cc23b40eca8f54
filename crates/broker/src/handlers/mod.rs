//! The broker's handlers of calls from other nodes and from the admin API, one for each request of `BrokerService`.

mod groups;
mod measurements;
mod record_preview;
mod replicas;
mod transactions;
