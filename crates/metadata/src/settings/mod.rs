//! Settings, under Kafka's names. Validation, DescribeConfigs and the manual all come from one table.

mod groups;
mod ignored;
mod kind;
mod layers;
mod offset_reset;
mod table;
mod unsupported;
mod validate;

pub use groups::{ConsumerSettings, DeadLetterSettings, ShareSettings, check_group_bounds};
pub use kind::{Kind, address_limit};
pub use layers::{Layers, Source};
pub use offset_reset::OffsetReset;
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
    /// Set for a group under the first name, with a default that nodes read under the second when they start.
    Grouped(&'static str, &'static str),
    /// Set for a group only.
    Group(&'static str),
}

impl Setting {
    pub fn topic_name(&self) -> Option<&'static str> {
        match self.reach {
            Reach::Inherited(name, _) | Reach::Controlled(name, _) | Reach::Topic(name) => Some(name),
            Reach::Startup(_) | Reach::Broker(_) | Reach::Grouped(..) | Reach::Group(_) => None,
        }
    }

    pub fn group_name(&self) -> Option<&'static str> {
        match self.reach {
            Reach::Grouped(name, _) | Reach::Group(name) => Some(name),
            Reach::Startup(_) | Reach::Broker(_) | Reach::Inherited(..) | Reach::Controlled(..) | Reach::Topic(_) => {
                None
            }
        }
    }

    pub fn node_name(&self) -> Option<&'static str> {
        match self.reach {
            Reach::Startup(name)
            | Reach::Broker(name)
            | Reach::Inherited(_, name)
            | Reach::Controlled(_, name)
            | Reach::Grouped(_, name) => Some(name),
            Reach::Topic(_) | Reach::Group(_) => None,
        }
    }

    /// Whether a node's value is fixed once it has started.
    pub fn is_read_at_startup(&self) -> bool {
        matches!(self.reach, Reach::Startup(_) | Reach::Grouped(..))
    }

    pub fn doc(&self) -> &'static str {
        self.doc.trim()
    }
}

#[cfg(test)]
mod tests;
