//! Authentication and authorization for the admin port. Only health checks and the console's assets bypass it.
//!
//! `connection` finds out who made a request, and `calls` and `pages` say which ACL each gRPC call and HTTP route
//! needs.

mod calls;
mod connection;
mod host;
mod pages;

pub(crate) use self::calls::Guarded;
pub(crate) use self::connection::{AdminConnection, identify};
pub(crate) use self::pages::pages;
