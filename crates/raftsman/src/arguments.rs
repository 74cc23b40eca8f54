//! Parsers for the kinds of value that several commands take.

use tonic::codegen::http::uri::Authority;

use crate::units;

/// Parses one `host:port` of an address list.
pub(crate) fn address(text: &str) -> Result<String, String> {
    let text = text.trim();
    match text.parse::<Authority>() {
        Ok(parsed) if parsed.port().is_some() && !parsed.host().is_empty() && !text.contains('@') => Ok(text.into()),
        _ => Err("expected host:port, or several with commas between".into()),
    }
}

/// Parses `key=value`. The value may be empty, or hold more `=`.
pub(crate) fn key_value(text: &str) -> Result<(String, String), String> {
    match text.split_once('=') {
        Some((key, value)) if !key.trim().is_empty() => Ok((key.trim().into(), value.into())),
        _ => Err("expected key=value".into()),
    }
}

/// Parses a config's `key=value`. A duration or a size may have a unit.
pub(crate) fn config(text: &str) -> Result<(String, String), String> {
    let (key, value) = key_value(text)?;
    Ok((key.to_ascii_lowercase(), units::in_unit_of(&key, &value)))
}

/// The one of the `known` names that a mistyped one may stand for.
pub(crate) fn nearest<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let typos = |name: &str| strsim::damerau_levenshtein(&name.to_lowercase(), &typed.to_lowercase());
    known.into_iter().min_by_key(|name| (typos(name), *name)).filter(|name| typos(name) <= name.len().div_ceil(3))
}

/// Parses one id of a list of nodes.
pub(crate) fn node_id(text: &str) -> Result<i32, String> {
    text.trim().parse().ok().filter(|id| *id >= 0).ok_or_else(|| "expected a node id, such as 1".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_has_a_host_and_a_port() {
        for good in ["node1:9644", " 127.0.0.1:1", "[::1]:9644"] {
            assert_eq!(address(good).as_deref(), Ok(good.trim()));
        }
        for bad in ["", "node1", ":9644", "node1:", "node1:70000", "http://node1:9644", "a b:1", "me@node1:1"] {
            assert!(address(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn only_a_near_name_is_suggested() {
        let near = |typed| nearest(typed, ["orders", "payments"]);
        assert_eq!(
            ["ordres", "ORDERS", "payment", "logs"].map(near),
            [Some("orders"), Some("orders"), Some("payments"), None]
        );
    }

    #[test]
    fn a_pair_splits_at_its_first_equals_sign() {
        assert_eq!(key_value("a=b=c"), Ok(("a".into(), "b=c".into())));
        assert_eq!(key_value("a="), Ok(("a".into(), String::new())));
        assert!(key_value("a").is_err() && key_value("=b").is_err());
    }
}
