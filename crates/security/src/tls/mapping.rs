//! `ssl.principal.mapping.rules`, which turn a certificate's subject into a principal's name (KIP-371).

use std::str::FromStr;

use regex_lite::{Captures, Regex};

use crate::{Principal, SetupError};

/// The rules in order. The first that matches a subject names it.
pub(crate) struct MappingRules(Vec<Rule>);

enum Rule {
    /// Keeps the whole subject.
    Default,
    Replace {
        whole: Regex,
        pattern: Regex,
        replacement: String,
        case: fn(&str) -> String,
    },
}

impl MappingRules {
    /// The principal of a subject, or `None` if no rule matches it.
    pub(crate) fn apply(&self, subject: &Principal) -> Option<Principal> {
        self.0.iter().find_map(|rule| match rule {
            Rule::Default => Some(subject.clone()),
            Rule::Replace { whole, pattern, replacement, case } => {
                let name = subject.names().find(|name| whole.is_match(name))?;
                Some(Principal::named(&case(&pattern.replace_all(name, replacement))))
            }
        })
    }

    /// Whether any principal can have a name that is no subject.
    pub(crate) fn renames(&self) -> bool {
        self.0.iter().any(|rule| !matches!(rule, Rule::Default))
    }
}

impl FromStr for MappingRules {
    type Err = SetupError;

    fn from_str(text: &str) -> Result<Self, SetupError> {
        let syntax = regex(r"^(?:DEFAULT|RULE:((?:\\.|[^\\/])*)/((?:\\.|[^\\/])*)/([LU]?))\s*(?:,[\s,]*|$)")?;
        let (mut rules, mut rest) = (Vec::new(), if text.trim().is_empty() { "DEFAULT" } else { text.trim() });
        while !rest.is_empty() {
            let expected = || fault(format!("expected DEFAULT or RULE:pattern/replacement/[LU] at {rest:?}"));
            let rule = syntax.captures(rest).ok_or_else(expected)?;
            rules.push(if rule.get(1).is_some() {
                Rule::replacing(&rule[1], &rule[2], &rule[3])?
            } else {
                Rule::Default
            });
            rest = &rest[rule[0].len()..];
        }
        Ok(Self(rules))
    }
}

impl Rule {
    fn replacing(pattern: &str, replacement: &str, case: &str) -> Result<Self, SetupError> {
        let (whole, pattern) = (regex(&format!("^(?:{pattern})$"))?, regex(pattern)?);
        let case = match case {
            "L" => str::to_lowercase,
            "U" => str::to_uppercase,
            _ => str::to_owned,
        };
        // In Java a backslash quotes the next character, and `$1a` is a group and a letter. Kafka keeps a reference to a
        // group that does not exist as text.
        let translate = |token: &Captures<'_>| match token.get(1).map(|digit| digit.as_str().parse::<usize>()) {
            Some(Ok(group)) if group < pattern.captures_len() => format!("${{{group}}}"),
            _ => token[0].strip_prefix('\\').unwrap_or(&token[0]).replace('$', "$$"),
        };
        let replacement = regex(r"\\.|\$(\d)")?.replace_all(replacement, translate).into_owned();
        Ok(Self::Replace { whole, pattern, replacement, case })
    }
}

fn regex(pattern: &str) -> Result<Regex, SetupError> {
    Regex::new(pattern).map_err(|error| fault(format!("{pattern:?} cannot be used: {error}")))
}

fn fault(cause: String) -> SetupError {
    SetupError::new(format!("ssl.principal.mapping.rules: {cause}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn mapped(rules: &str, subject: &str) -> Option<String> {
        rules.parse::<MappingRules>().unwrap().apply(&Principal::named(subject)).map(|it| it.name().to_owned())
    }

    #[test]
    fn the_first_rule_that_matches_the_whole_subject_names_it() {
        let rules =
            r"RULE:^CN=(.*?),OU=Apps$/$1/L , RULE:CN=(\w+),O=a\/b,C=(..)/$1_in\/$2$3/U,RULE:OU=x/part/, DEFAULT";
        assert_eq!(mapped(rules, "CN=Billing,OU=Apps").unwrap(), "billing");
        assert_eq!(mapped(rules, "CN=ann,O=a/b,C=de").unwrap(), "ANN_IN/DE$3");
        assert_eq!(mapped(rules, "CN=bob,OU=x").unwrap(), "CN=bob,OU=x");
        assert_eq!(mapped("RULE:^CN=(.*)$/$1/", "O=nobody"), None);
        assert_eq!(mapped(" ", "O=anybody").unwrap(), "O=anybody");
    }

    #[test]
    fn a_rule_that_cannot_be_read_is_quoted() {
        for (rules, part) in [("DEFAULT,RULE:a/b", "RULE:a/b"), ("RULE:(?=a)/b/", "(?=a)"), ("default", "default")] {
            assert!(rules.parse::<MappingRules>().err().unwrap().to_string().contains(part), "{rules}");
        }
    }
}
