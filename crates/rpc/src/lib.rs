//! The messages, clients and servers generated from `proto/`.

mod enum_names;
#[cfg(test)]
mod frozen;
mod mirrors;

/// The public API, `raftsman.admin.v1`. Its messages implement `Serialize`.
pub mod admin {
    tonic::include_proto!("raftsman.admin.v1");

    /// The largest message, for both ends. It has room for a million partitions, where gRPC's usual 4 MiB ends near 30,000.
    pub const MAX_MESSAGE_BYTES: usize = 256 << 20;

    /// A reply's header that says why the reply may be out of date, for a person to read.
    pub const WARNING_HEADER: &str = "raftsman-warning";

    /// This package's files with their comments, encoded for gRPC reflection.
    pub const FILE_DESCRIPTOR_SET: &[u8] = tonic::include_file_descriptor_set!("admin_descriptors");

    impl Group {
        /// The state of a group that has nothing but configs. It is Kafka's state for a group that does not exist.
        pub const DEAD: &str = "Dead";
        /// The `group_protocol` of a share group.
        pub const SHARE: &str = "share";
    }

    impl LagHealth {
        /// The health as the command line, the metrics and the console spell it.
        pub fn word(self) -> &'static str {
            match self {
                Self::Unspecified => "unknown",
                Self::Ok => "ok",
                Self::FallingBehind => "falling-behind",
                Self::Stalled => "stalled",
                Self::Stopped => "stopped",
                Self::Rewound => "rewound",
            }
        }
    }
}

/// What nodes store and say to each other, `raftsman.internal.v2`.
#[expect(
    clippy::large_enum_variant,
    reason = "prost boxes nothing, and these values live only while they are converted"
)]
pub mod internal {
    tonic::include_proto!("raftsman.internal.v2");
}
