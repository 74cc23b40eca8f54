//! Finds the value that a setting has for one listener, or for one of its SASL mechanisms.

use raftsman_metadata::settings::{Layers, Setting};

use crate::mechanism::Mechanism;

#[derive(Clone, Copy)]
pub(crate) struct ListenerSettings<'a> {
    pub(crate) layers: Layers<'a>,
    pub(crate) listener: &'a str,
}

#[derive(Clone, Copy)]
pub(crate) struct MechanismSettings<'a>(ListenerSettings<'a>, Mechanism);

impl<'a> ListenerSettings<'a> {
    /// The listener's own value, or else the node's.
    pub(crate) fn text(self, setting: &Setting) -> &'a str {
        self.layers.of_listener(self.listener, setting).unwrap_or_else(|| self.layers.text(setting))
    }

    pub(crate) fn of(self, mechanism: Mechanism) -> MechanismSettings<'a> {
        MechanismSettings(self, mechanism)
    }
}

impl<'a> MechanismSettings<'a> {
    /// The value under `listener.name.<name>.<mechanism>.`, or else under `listener.name.<name>.`.
    pub(crate) fn own(self, setting: &Setting) -> Option<&'a str> {
        let Self(ListenerSettings { layers, listener }, mechanism) = self;
        let of_mechanism = layers.of_listener(&format!("{listener}.{}", mechanism.name()), setting);
        of_mechanism.or_else(|| layers.of_listener(listener, setting))
    }

    pub(crate) fn text(self, setting: &Setting) -> &'a str {
        self.own(setting).unwrap_or_else(|| self.0.layers.text(setting))
    }

    pub(crate) fn number(self, setting: &Setting) -> u64 {
        self.text(setting).parse().expect("a number that cannot be negative was validated")
    }
}
