//! `raftsman apply` and `raftsman export`: a cluster's topics, configs, quotas and ACLs as a TOML file.

pub(crate) mod apply;
mod diff;
mod document;
pub(crate) mod export;
mod read;
#[cfg(test)]
mod tests;
mod write;

use raftsman_rpc::admin::MAX_MESSAGE_BYTES;
use raftsman_rpc::admin::manifest_service_client::ManifestServiceClient;

use crate::admin_client::Channel;

/// An export begins and ends with comments of its own, since TOML that is cut off between two lines still parses.
const FIRST_LINE: &str = "# Exported by raftsman. Keep the line that ends the export, which shows that it is whole.";
const LAST_LINE: &str = "# End of the export.";
/// The first line of an export by someone who could not see all of the cluster.
const FIRST_LINE_OF_PART: &str = "# Exported in part by raftsman.";

fn client(channel: Channel) -> ManifestServiceClient<Channel> {
    ManifestServiceClient::new(channel).max_decoding_message_size(MAX_MESSAGE_BYTES)
}
