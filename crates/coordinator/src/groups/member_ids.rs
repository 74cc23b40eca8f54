//! The ids of new members, under either group protocol.

use std::sync::Arc;

use uuid::Uuid;

/// How much of a client's name goes into its member id, which must fit a record however long the name is.
const MAX_ID_PREFIX: usize = 255;

/// Makes member ids that look like Kafka's: the client's name and a UUID.
#[derive(Debug)]
pub(crate) struct MemberIds(u128);

impl MemberIds {
    pub(crate) fn starting_at(unique: u128) -> Self {
        Self(unique)
    }

    /// A number of 63 bits that no coordinator has given before, for a share partition's state epoch.
    pub(crate) fn next_number(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(1);
        self.0 as u64 & (u64::MAX >> 1)
    }

    pub(crate) fn next(&mut self, instance_id: Option<&str>, client_id: &str) -> Arc<str> {
        self.0 = self.0.wrapping_add(1);
        let name = instance_id.unwrap_or(client_id);
        format!("{}-{}", &name[..name.floor_char_boundary(MAX_ID_PREFIX)], Uuid::from_u128(self.0)).into()
    }
}
