//! The server side of the Kafka protocol: connections, logins, guards and handlers.
//!
//! `connection` reads each request. It gives those that move records to `produce`, `fetch` and `share`, and routes
//! the rest through `guard` to `api`. All of them only translate: the work is done by the broker or the controller, and no file is
//! opened here. `workarounds` lists what is done for the sake of particular clients.

mod admin_records;
mod api;
mod caller;
mod clients;
mod connection;
mod connection_counts;
mod fetch;
mod guard;
mod hangup;
mod leader_hints;
mod limits;
mod login;
mod meters;
mod produce;
mod protocol;
mod quota;
mod server;
mod settings;
mod share;
mod submit;
mod throttle;
mod translate;
mod unserved;
mod workarounds;

pub use server::KafkaServer;
