//! Has the brokers search what is already in the topic, so that only the matches cross the network.

use anyhow::{Context, anyhow, ensure};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use raftsman_ids::LeaderEpoch;
use raftsman_records::Criteria;
use raftsman_rpc::admin::cluster_service_client::ClusterServiceClient;
use raftsman_rpc::admin::record_service_client::RecordServiceClient;
use raftsman_rpc::admin::{
    DescribeClusterRequest, HeaderFilter, MAX_MESSAGE_BYTES, Record, SearchRange, SearchRecordsRequest,
    SearchRecordsResponse,
};
use rdkafka::consumer::Consumer as _;
use rdkafka::{ClientConfig, Timestamp};
use tokio::time::timeout;
use tonic::{Code, Status, Streaming};

use super::{Reader, format};
use crate::admin_client::{AdminClient, DEV_ADDRESSES, Refusal};
use crate::client_commands::interrupt::CHECK_INTERVAL;
use crate::client_commands::kafka_client::{Brokers, CONTACT_TIMEOUT};
use crate::output::{self, byte_size};

impl Reader<'_> {
    /// Prints the matches that the brokers find, and moves the extent past what they have searched. If they cannot
    /// search, or break off, the rest is left for the consumer, which gives the same result more slowly.
    #[tokio::main(flavor = "current_thread")]
    pub(super) async fn search(&mut self, brokers: &Brokers, config: &ClientConfig) -> anyhow::Result<()> {
        let failure = match self.begin_search(brokers, config).await {
            // Only while the client lives is its connection pinged, by which a node that has frozen is noticed.
            Ok((_admin, steps)) => self.print_steps(steps).await?.map(|status| anyhow!("{}", status.message())),
            Err(error) => Some(error),
        };
        // The consumer would be refused too, and says so itself.
        if let Some(error) = failure.filter(|error| !Refusal::is(error, Code::PermissionDenied)) {
            let cause = format!("{error:#}");
            let cause = cause.lines().next().unwrap_or_default();
            output::note(format_args!("Reading every record, since the brokers cannot search them: {cause}."));
        }
        self.sink.flush()
    }

    async fn begin_search(
        &self,
        brokers: &Brokers,
        config: &ClientConfig,
    ) -> anyhow::Result<(AdminClient, Streaming<SearchRecordsResponse>)> {
        // A login that is meant for another cluster must not go to whatever listens on this machine.
        let addresses = match &self.args.admin[..] {
            [] if brokers.are_default() => DEV_ADDRESSES.split(',').map(String::from).collect(),
            [] => return Err(anyhow!("neither --admin nor RAFTSMAN_ADMIN gives their admin addresses")),
            given => given.to_vec(),
        };
        let mut admin = brokers.direct_connector()?.admin_client(addresses)?;
        let describe =
            async |channel| ClusterServiceClient::new(channel).describe_cluster(DescribeClusterRequest {}).await;
        let own_id = self.consumer.client().fetch_cluster_id(CONTACT_TIMEOUT).context("they gave no cluster id")?;
        ensure!(admin.read(describe).await?.cluster_id == own_id, "the admin addresses are those of another cluster");

        let Criteria { key, headers, pattern, since, until } = self.matcher.criteria().clone();
        let range = |(partition, start_offset, end_offset)| SearchRange { partition, start_offset, end_offset };
        let request = SearchRecordsRequest {
            topic: self.args.topic.to_string(),
            partitions: self.extent.backlog().map(range).collect(),
            key,
            headers: headers.into_iter().map(|(name, value)| HeaderFilter { name, value }).collect(),
            pattern,
            since: since.map(|time| time.0),
            until: until.map(|time| time.0),
            read_uncommitted: !super::reads_committed(config),
            max_records: self.args.max_messages.unwrap_or_default(),
            client_id: config.get("client.id").unwrap_or_default().into(),
        };
        let search = async |channel| {
            let mut client = RecordServiceClient::new(channel).max_decoding_message_size(MAX_MESSAGE_BYTES);
            client.search_records(request.clone()).await
        };
        let steps = admin.read(search).await?;
        Ok((admin, steps))
    }

    /// Returns why the search broke off, if it did.
    async fn print_steps(&mut self, mut steps: Streaming<SearchRecordsResponse>) -> anyhow::Result<Option<Status>> {
        let style = ProgressStyle::with_template("{bar:30} {percent}%  {wide_msg}")?;
        let bar = ProgressBar::new(1).with_style(style).with_finish(ProgressFinish::AndClear);
        while self.wants_more() {
            let step = match timeout(CHECK_INTERVAL, steps.message()).await {
                Ok(Ok(Some(step))) => step,
                Ok(Ok(None)) => break,
                Ok(Err(status)) => return Ok(Some(status)),
                Err(_) => continue,
            };
            let waits = if step.throttle_time_ms > 0 { ", waiting for a quota" } else { "" };
            bar.set_message(format!("searched {}{waits}", byte_size(step.searched_bytes)));
            bar.set_length(step.total_offsets.unsigned_abs());
            bar.set_position(step.searched_offsets.unsigned_abs());
            if !step.records.is_empty() {
                bar.suspend(|| self.print_matches(step.partition, step.records))?;
            }
            self.extent.advance(step.partition, step.next_offset);
        }
        Ok(None)
    }

    fn print_matches(&mut self, partition: i32, records: Vec<Record>) -> anyhow::Result<()> {
        for record in records {
            let timestamp = match record.timestamp {
                -1 => Timestamp::NotAvailable,
                millis if record.has_log_append_time => Timestamp::LogAppendTime(millis),
                millis => Timestamp::CreateTime(millis),
            };
            self.sink.write(&format::Record {
                partition,
                offset: record.offset,
                epoch: self.args.prints_epochs().then_some(LeaderEpoch(record.leader_epoch)),
                timestamp,
                headers: record.headers.iter().map(|header| (&header.name[..], header.value.as_deref())).collect(),
                key: record.key.as_deref(),
                value: record.value.as_deref(),
            })?;
        }
        self.sink.flush()
    }
}
