//! `/metrics`. A scrape gathers what the other crates have counted, and keeps nothing.
//!
//! Each series about the cluster comes from one node, so that sums are right: a partition's from its leader, a group's
//! from its coordinator, and the rest from the node with the lowest id that is up.

mod broker;
mod bucket;
mod certificates;
mod clients;
mod cluster;
mod groups;
mod mirrors;
mod page;
mod partitions;
mod process;

use std::fmt;
use std::sync::Arc;

use axum::extract::{Extension, State};
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, prometheus_text};
use prometheus_client::registry::Registry;
use raftsman_host::task::spawn_blocking;
use raftsman_security::ListenerSecurity;
use tokio::sync::Semaphore;

use crate::admin::Admin;
use crate::lag::Monitor;
use page::Page;

/// Limits concurrent scrapes, since a page for tens of thousands of partitions is many megabytes.
static SCRAPE_PERMITS: Semaphore = Semaphore::const_new(2);

struct Scrape {
    cluster: cluster::ClusterMetrics,
    partitions: partitions::PartitionMetrics,
    broker: Option<broker::BrokerMetrics>,
    clients: Option<clients::ClientMetrics>,
    groups: groups::GroupMetrics,
    mirrors: mirrors::MirrorMetrics,
    bucket: bucket::BucketMetrics,
    process: process::ProcessMetrics,
    certificates: certificates::CertificateMetrics,
}

pub(crate) async fn scrape(
    State((admin, lag)): State<(Admin, Arc<Monitor>)>,
    Extension(security): Extension<Arc<ListenerSecurity>>,
) -> Response {
    let permit = SCRAPE_PERMITS.acquire().await;
    let of_cluster = async {
        let cluster = cluster::ClusterMetrics::gather(&admin).await;
        let (partitions, bucket) = tokio::join!(
            partitions::PartitionMetrics::gather(&admin, cluster.reports_cluster()),
            bucket::BucketMetrics::gather(&admin, cluster.reports_cluster())
        );
        (partitions, bucket, cluster)
    };
    let ((partitions, bucket, cluster), broker, clients, groups, mirrors) = tokio::join!(
        of_cluster,
        broker::BrokerMetrics::gather(&admin),
        clients::ClientMetrics::gather(&admin),
        groups::GroupMetrics::gather(&lag),
        mirrors::MirrorMetrics::gather(&admin)
    );
    let written = spawn_blocking(move || {
        let (_permit, mut registry, mut text) = (permit, Registry::default(), String::new());
        let process = process::ProcessMetrics::gather();
        let certificates = certificates::CertificateMetrics::gather(&security);
        let scrape = Scrape { cluster, partitions, broker, clients, groups, mirrors, bucket, process, certificates };
        registry.register_collector(Box::new(scrape));
        prometheus_text::encode(&mut text, &registry).expect("a string takes any text");
        text
    });
    let page = written.await.map(|text| ([(CONTENT_TYPE, prometheus_text::CONTENT_TYPE)], text));
    page.map_err(|_| StatusCode::SERVICE_UNAVAILABLE).into_response()
}

impl Collector for Scrape {
    fn encode(&self, encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let page = &mut Page(encoder);
        self.cluster.write(page)?;
        self.process.write(page)?;
        self.certificates.write(page)?;
        self.broker.iter().try_for_each(|broker| broker.write(page))?;
        self.clients.iter().try_for_each(|clients| clients.write(page))?;
        self.groups.write(page)?;
        self.mirrors.write(page)?;
        self.bucket.write(page)?;
        self.partitions.write(page)
    }
}

impl fmt::Debug for Scrape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Scrape")
    }
}
