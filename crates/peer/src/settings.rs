//! The call for what a node was started with. The image holds the rest of its settings.

use std::time::Duration;

use raftsman_codec::structs;
use raftsman_metadata::settings::Configs;

use crate::service;

service! {
    pub trait SettingsService = Settings(SettingsCall in settings_call) {
        DescribeSettings -> StartupSettings as DescribeSettingsReply { settings }, Duration::from_secs(2);
    }
}

pub struct DescribeSettings;

#[derive(Clone)]
pub struct StartupSettings {
    /// A secret's value is empty, so that it never leaves its node.
    pub values: Configs,
    /// The file, flag or variable that gave each value. One that the node worked out by itself has none.
    pub origins: Configs,
}

structs! {
    DescribeSettings;
    StartupSettings { values, origins };
}
