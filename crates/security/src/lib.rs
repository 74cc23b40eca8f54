//! TLS, SASL, and the decision of who may do what.
