//! Nodes' calls, over loopback.

use std::time::Duration;

use bytes::Bytes;
use raftsman_codec::MalformedProto;
use raftsman_host::net::BoundPort;
use raftsman_ids::{DirectoryId, Timestamp};
use raftsman_metadata::{Change, Node};

use super::*;
use crate::broker::ListGroups;
use crate::controller::{
    CheckClock, CheckIn, CheckInResponse, ControllerService, DescribeProgress, NodeProgress, ReadClocks, ReadImage,
};
use crate::{Failure, Handler, PeerRequest};

const CLUSTER: ClusterId = ClusterId::from_u128(1);

struct Answers;

impl Handler<CheckClock> for Answers {
    async fn handle(self: Arc<Self>, _: CheckClock) -> Result<Option<String>, Failure> {
        Ok(Some("fast".into()))
    }
}

impl Handler<ReadClocks> for Answers {
    async fn handle(self: Arc<Self>, _: ReadClocks) -> Result<Vec<(NodeId, Timestamp)>, Failure> {
        Err(Failure::NotFound("no clock".into()))
    }
}

impl Handler<DescribeProgress> for Answers {
    async fn handle(self: Arc<Self>, _: DescribeProgress) -> Result<NodeProgress, Failure> {
        std::future::pending().await
    }
}

impl Handler<CheckIn> for Answers {
    async fn handle(self: Arc<Self>, _: CheckIn) -> Result<CheckInResponse, Failure> {
        Err(Failure::NotFound("no news".into()))
    }
}

impl Handler<ReadImage> for Answers {
    async fn handle(self: Arc<Self>, _: ReadImage) -> Result<Image, Failure> {
        Ok(Image::default())
    }
}

fn peers(key: NodeKey, cluster: ClusterId, image: &Image) -> Peers {
    let peers = Peers::new(PeersConfig {
        own_key: key,
        configured_voters: BTreeMap::new(),
        connector: Connector::default(),
        images: watch::channel(image.clone()).1,
        runtime: Handle::current(),
    });
    peers.enter_cluster(cluster);
    peers
}

/// Node 2, which provides the controller's service, and an image that has it.
async fn serving_node() -> (Peers, Image) {
    let (node, image) = listening_node(2, Image::default()).await;
    Arc::new(Answers).provide(&node);
    (node, image)
}

/// A node that provides no service, and the image with it added.
async fn listening_node(id: i32, mut image: Image) -> (Peers, Image) {
    let listener = BoundPort::bind("127.0.0.1", 0).await.unwrap().listen(16).unwrap();
    let peer_address = listener.local_addr().unwrap().to_string().parse().unwrap();
    image.apply(&Change::PutNode(Node { id: NodeId(id), peer_address, ..Node::default() }));
    let node = peers(NodeKey::from(id as u64), CLUSTER, &image);
    let connections = futures_util::stream::unfold(listener, async |listener| {
        Some((listener.accept().await.ok()?.0.into(), listener))
    });
    let server = node.clone();
    tokio::spawn(async move { server.serve(connections).await });
    (node, image)
}

fn unavailable<T>(outcome: Result<T, Failure>) -> String {
    let Err(Failure::Unavailable(why)) = outcome else { panic!("the call was answered") };
    why
}

#[tokio::test]
async fn a_node_answers_another_as_it_answers_itself() {
    let (callee, image) = serving_node().await;
    for caller in [peers(NodeKey::from(1), CLUSTER, &image), callee] {
        assert_eq!(caller.call(NodeId(2), CheckClock).await, Ok(Some("fast".into())));
        assert_eq!(caller.call(NodeId(2), ReadClocks).await, Err(Failure::NotFound("no clock".into())));
        assert!(unavailable(caller.call(NodeId(2), DescribeProgress).await).ends_with("it took too long"));
        assert!(unavailable(caller.call(NodeId(2), ListGroups).await).ends_with("or is not a broker"));
        assert!(unavailable(caller.call(NodeId(3), CheckClock).await).ends_with("it has not registered"));
    }
}

#[tokio::test]
async fn a_relay_passes_on_the_calls_that_a_link_does_not_carry() {
    let (_callee, image) = serving_node().await;
    let (_relay, image) = listening_node(3, image).await;
    let (caller, deaf) =
        (peers(NodeKey::from(1), CLUSTER, &image), std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    caller.set_address(NodeId(2), deaf.local_addr().unwrap().to_string().parse().unwrap());
    caller.set_relay(NodeId(2), Some(NodeId(3)));
    assert_eq!(caller.call(NodeId(2), CheckClock).await, Ok(Some("fast".into())));
    assert!(unavailable(caller.call_directly(NodeId(2), CheckClock).await).ends_with("it took too long"));
}

/// A call that only a later release has. Its kind is dropped as it is decoded.
struct FromLaterRelease;

impl PeerRequest for FromLaterRelease {
    type Reply = ();
    const TIMEOUT: Duration = Duration::from_secs(60);

    fn encode(&self) -> pb::peer_call::Service {
        pb::peer_call::Service::Controller(pb::ControllerCall { kind: None })
    }

    fn decode_reply(_: Bytes) -> Result<(), MalformedProto> {
        Ok(())
    }
}

#[tokio::test]
async fn a_call_that_a_node_does_not_know_is_told_from_one_that_it_misses() {
    let (_callee, image) = serving_node().await;
    let outcome = peers(NodeKey::from(1), CLUSTER, &image).call(NodeId(2), FromLaterRelease).await;
    assert!(matches!(&outcome, Err(Failure::Unsupported(why)) if why.ends_with("does not know")), "{outcome:?}");
}

#[tokio::test]
async fn a_call_for_another_cluster_or_a_former_disk_is_refused() {
    let (_callee, image) = serving_node().await;
    let stranger = peers(NodeKey::from(1), ClusterId::from_u128(2), &image);
    assert!(unavailable(stranger.call(NodeId(2), CheckClock).await).ends_with("not in the sender's cluster"));

    let (caller, address) = (peers(NodeKey::from(1), CLUSTER, &image), &image.node(NodeId(2)).unwrap().peer_address);
    let former = NodeKey { node: NodeId(2), directory: DirectoryId::from_u128(9) };
    assert!(unavailable(caller.call_at(former, address, CheckClock).await).ends_with("not the one addressed"));
}
