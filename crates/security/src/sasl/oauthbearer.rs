//! The one message of OAUTHBEARER (RFC 7628).

const SEPARATOR: char = '\x01';

pub(super) fn message(token: &str) -> String {
    format!("n,,{SEPARATOR}auth=Bearer {token}{SEPARATOR}{SEPARATOR}")
}

/// Returns the user that the client asks to act as, if it names one, and its token. Extensions are passed over.
pub(super) fn parse(message: &str) -> Option<(Option<String>, &str)> {
    let (header, pairs) = message.strip_suffix("\x01\x01")?.split_once(SEPARATOR)?;
    let acting_as = match header.strip_prefix("n,")?.strip_suffix(',')? {
        "" => None,
        name => Some(name.strip_prefix("a=")?.replace("=2C", ",").replace("=3D", "=")),
    };
    let (scheme, token) = pairs.split(SEPARATOR).find_map(|pair| pair.strip_prefix("auth="))?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| (acting_as, token.trim()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_token_is_found_among_extensions() {
        assert_eq!(parse(&message("a.b.c")), Some((None, "a.b.c")));
        let extended = "n,a=x=2Cy,\x01host=h\x01auth=bearer  a.b.c\x01team=t\x01\x01";
        assert_eq!(parse(extended), Some((Some("x,y".into()), "a.b.c")));
        for wrong in ["", "\x01", "n,,\x01\x01", "n,,\x01auth=Basic a\x01\x01", "p=x,,\x01auth=Bearer a\x01\x01"] {
            assert_eq!(parse(wrong), None, "{wrong:?}");
        }
    }
}
