//! Settings as the image holds them.

use std::collections::BTreeMap;

/// Settings by name, with values that have been validated and put in their one spelling.
pub type Configs = BTreeMap<String, String>;
