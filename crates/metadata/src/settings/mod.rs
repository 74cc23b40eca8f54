//! Settings, under Kafka's names. Validation, DescribeConfigs and the manual all come from one table.

mod ignored;
mod kind;
mod layers;
mod table;
mod unsupported;
mod validate;

pub use kind::{Kind, address_limit};
pub use layers::{Layers, Source};
pub use table::*;
pub use validate::{InvalidSetting, Scope, Validated};

pub use crate::configs::Configs;

/// Begins the key of a setting for one listener. The listener's name in lower case, a dot and the setting's name follow.
pub const LISTENER_PREFIX: &str = "listener.name.";

#[derive(Debug, PartialEq)]
pub struct Setting {
    pub reach: Reach,
    pub kind: Kind,
    /// The default value, or empty where there is none.
    pub default: &'static str,
    doc: &'static str,
}

/// Where a setting can be given, and under which names.
#[derive(Debug, PartialEq)]
pub enum Reach {
    /// Read when a node starts.
    Startup(&'static str),
    /// Also changed while running, for one broker or all.
    Broker(&'static str),
    /// Set for a topic under the first name, with a default that brokers give under the second.
    Inherited(&'static str, &'static str),
    /// Like `Inherited`, but the controller acts on it, so one broker cannot have a default of its own.
    Controlled(&'static str, &'static str),
    /// Set for a topic only.
    Topic(&'static str),
}

impl Setting {
    pub fn topic_name(&self) -> Option<&'static str> {
        match self.reach {
            Reach::Inherited(name, _) | Reach::Controlled(name, _) | Reach::Topic(name) => Some(name),
            Reach::Startup(_) | Reach::Broker(_) => None,
        }
    }

    pub fn node_name(&self) -> Option<&'static str> {
        match self.reach {
            Reach::Startup(name) | Reach::Broker(name) | Reach::Inherited(_, name) | Reach::Controlled(_, name) => {
                Some(name)
            }
            Reach::Topic(_) => None,
        }
    }

    pub fn doc(&self) -> &'static str {
        self.doc.trim()
    }
}

#[cfg(test)]
mod tests;
