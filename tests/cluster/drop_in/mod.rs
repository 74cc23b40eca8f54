//! What Kafka's users bring with them: their stores, their configs, and clients that expect Kafka's very answers.

mod answers;
mod old_clients;
mod settings;
pub(crate) mod stores;
