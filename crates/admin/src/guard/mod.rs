//! Authentication and authorization for the admin port. Only health checks and the console's assets bypass it.
//!
//! `connection` finds out who made a request, and `calls` and `pages` say which ACL each gRPC call and HTTP route
//! needs. `long_calls` keeps a connection open for a call that has been let in, and `expiring` ends a stream with its
//! token. `host` and `forgery` keep other sites from reading the console and from sending its forms.

mod calls;
mod connection;
mod expiring;
mod forgery;
mod host;
mod long_calls;
mod pages;

pub(crate) use self::calls::Guarded;
pub(crate) use self::connection::{AdminConnection, identify_call, identify_page};
pub(crate) use self::pages::pages;
