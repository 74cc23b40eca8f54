//! Who is at the other end of a connection, and what they may do: TLS, SASL, tokens and the decisions of ACLs.
//!
//! It does not know which request needs which right. The broker and the admin port each say that in one place.

mod audit;
mod authority;
mod authorizer;
mod client_properties;
mod credentials;
mod error;
pub mod http;
mod identity;
mod jaas;
mod listener;
mod mechanism;
mod protocol;
pub mod sasl;
mod settings;
mod socket;
mod tls;
mod tokens;

pub use authority::{CertificateAuthority, IssuedCertificate};
pub use authorizer::{Access, Authorizer, Denied, Resource};
pub use client_properties::{ClientProperties, Login};
pub use credentials::{RememberedLogin, credential_from_salted, read_password, salt_password};
pub use error::SetupError;
pub use identity::{Identity, Principal};
pub use listener::ListenerSecurity;
pub use protocol::SecurityProtocol;
pub use socket::{AppProtocol, Socket};
pub use tls::{CertificateExpiry, Connector, Store, TlsStores, describe_tls_error};
pub use tokens::{Bearer, MAX_TOKEN_BYTES, TokenError, Tokens, claimed_expiry};
