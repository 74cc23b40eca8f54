//! Checks that a form comes from the console's own page, so that another site cannot act with the login or the
//! certificate that a browser sends by itself (cross-site request forgery).
//!
//! Both headers are set by the browser, and no page can change them. A name that is rebound to this node is its own
//! origin, and is left to `host`.

use axum::http::header::ORIGIN;
use axum::http::request::Parts;
use tonic::Status;

use super::host;

pub(super) fn check(request: &Parts) -> Result<(), Status> {
    let header = |name: &str| request.headers.get(name).map(|value| value.to_str().unwrap_or_default());
    if is_own(header("sec-fetch-site"), header(ORIGIN.as_str()), host::named(request).as_deref()) {
        return Ok(());
    }
    Err(Status::permission_denied(
        "the form did not come from this console's own page, so nothing was done; a proxy must pass Host on unchanged",
    ))
}

/// Browsers send `Sec-Fetch-Site` only over HTTPS and to loopback, where it holds though a proxy rewrites `Host`.
/// Elsewhere the origin must be the host, with its port.
fn is_own(site: Option<&str>, origin: Option<&str>, host: Option<&str>) -> bool {
    match (site, origin.and_then(|origin| origin.split_once("://")), host) {
        (Some(site), ..) => site == "same-origin",
        (None, Some((_, origin)), Some(host)) => origin.eq_ignore_ascii_case(host),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_same_host_and_port_may_send_a_form() {
        let is_taken = |site, origin| is_own(site, origin, Some("node1:9644"));
        assert!(is_taken(None, Some("http://Node1:9644")) && is_taken(Some("same-origin"), Some("https://proxy")));
        for origin in ["null", "", "http://node1", "http://node1:8080", "http://node1:96440", "http://a.node1:9644"] {
            assert!(!is_taken(None, Some(origin)), "{origin}");
        }
        for site in ["same-site", "cross-site", "none", ""] {
            assert!(!is_taken(Some(site), Some("http://node1:9644")), "{site}");
        }
        assert!(!is_taken(None, None));
    }
}
