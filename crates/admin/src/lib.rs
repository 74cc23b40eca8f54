//! The admin port: the gRPC API, the metrics and the console. They translate for the controller and the brokers, which
//! make the decisions and keep the counts. Only lag health is worked out here.
//!
//! From the top down, with imports pointing downwards:
//!
//! 1. `server` and `listener` accept connections and route requests.
//! 2. `guard` authenticates each request, and holds the tables of the ACL that each call and page needs.
//! 3. `grpc`, `console`, `metrics` and `in_sync` serve the requests. The console makes its changes by the gRPC
//!    calls, which the guard lends it.
//! 4. `caller` and `rights` say what a principal may see and do, and `views` builds the descriptions that those share.
//! 5. `lag` monitors the groups that this broker coordinates.
//! 6. `admin` reaches the controller and the brokers. `lookup` and `status` turn bad names and failures into errors.

mod admin;
mod caller;
mod console;
mod figures;
mod grpc;
mod guard;
mod in_sync;
mod lag;
mod listener;
mod lookup;
mod metrics;
mod rights;
mod search;
mod server;
mod status;
mod views;

#[cfg(test)]
mod fixture;

pub use server::serve;
