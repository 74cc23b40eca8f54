//! One member of the queue's share group, in a process of its own so that it can be killed and frozen.
//!
//! All workers append to one journal, before each request and after each response. So its order is that of their steps,
//! and it has every acknowledgement that a killed worker may have sent.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Write;
use std::net::SocketAddr;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Context;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::FindCoordinatorRequest;
use kafka_protocol::messages::share_fetch_request::ForgottenTopic;
use raftsman_queue_history::{Acquired, Event, Verdict};
use raftsman_tests::Client;
use raftsman_tests::requests::{self, text};
use raftsman_tests::shares::{self, Delivery, ShareSession, outcome};
use uuid::Uuid;

use crate::time_of_day;

/// The first argument that makes `chaos` a queue worker.
pub(crate) const COMMAND: &str = "--queue-worker";
pub(crate) const GROUP: &str = "queue";
pub(crate) const TOPIC: &str = "jobs";
const POISON_INTERVAL: i64 = 400;
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(1);
/// How long a call may take. It is short, so that a worker soon turns from a node that is cut off.
const PATIENCE: Duration = Duration::from_secs(3);
const RETRY_PAUSE: Duration = Duration::from_millis(100);
const MAX_RECORDS: i32 = 200;
/// The longest that a worker spends on several records. Most of its time goes there, so most faults find it with locks.
const LONGEST_WORK_MS: u64 = 200;

struct Worker {
    id: String,
    journal: File,
    servers: Vec<SocketAddr>,
    coordinator: Option<Client>,
    epoch: i32,
    next_heartbeat: Instant,
    assigned: Vec<i32>,
    topic: Uuid,
    leaders: BTreeMap<i32, SocketAddr>,
    sessions: BTreeMap<SocketAddr, ShareSession>,
}

pub(crate) fn run(servers: &str, id: &str, journal: &str) -> ! {
    let mut worker = Worker {
        id: id.into(),
        journal: File::options().create(true).append(true).open(journal).unwrap(),
        servers: servers.split(',').map(|server| server.parse().unwrap()).collect(),
        coordinator: None,
        epoch: 0,
        next_heartbeat: Instant::now(),
        assigned: Vec::new(),
        topic: Uuid::nil(),
        leaders: BTreeMap::new(),
        sessions: BTreeMap::new(),
    };
    loop {
        // A worker whose coordinator is away goes on with the partitions that it has.
        let stayed = if Instant::now() < worker.next_heartbeat { Ok(()) } else { worker.heartbeat() };
        if let Err(error) = stayed.and(worker.work()) {
            eprintln!("{} {id}: {error:#}", time_of_day());
            worker.leaders.clear();
            thread::sleep(RETRY_PAUSE);
        }
    }
}

impl Worker {
    fn heartbeat(&mut self) -> anyhow::Result<()> {
        let mut coordinator = self.coordinator.take().map_or_else(|| self.find_coordinator(), Ok)?;
        let request = shares::heartbeat(GROUP, &self.id, TOPIC).with_member_epoch(self.epoch);
        let response = coordinator.try_call_at(1, &request)?;
        if let Err(ResponseError::UnknownMemberId | ResponseError::FencedMemberEpoch) = outcome(response.error_code) {
            self.epoch = 0;
        }
        outcome(response.error_code).context("a heartbeat")?;
        (self.epoch, self.coordinator) = (response.member_epoch, Some(coordinator));
        self.next_heartbeat = Instant::now() + HEARTBEAT_INTERVAL;
        if let Some(assignment) = response.assignment {
            self.assigned = assignment.topic_partitions.into_iter().flat_map(|topic| topic.partitions).collect();
        }
        Ok(())
    }

    /// Works on one partition until it is empty or a heartbeat is due. After an error it forgets what it holds.
    fn work(&mut self) -> anyhow::Result<()> {
        let index = *fastrand::choice(&self.assigned).context("it has no partitions")?;
        let leader = self.leader(index)?;
        let mut session = match self.sessions.remove(&leader) {
            Some(session) => session,
            None => ShareSession::new(Client::try_connect_within(leader, PATIENCE)?, GROUP, &self.id, self.topic),
        };
        let mut held = self.fetch(&mut session, index, &[])?;
        while !held.is_empty() {
            if held.len() > 1 {
                thread::sleep(Duration::from_millis(fastrand::u64(..LONGEST_WORK_MS)));
            }
            if fastrand::u8(..10) == 0 {
                self.acknowledge(&mut session, &Vec::from_iter(held.iter().map(|offset| (*offset, Verdict::Renew))))?;
            }
            let judge = |offset: &i64| (*offset, Verdict::choose(*offset, POISON_INTERVAL, fastrand::u8(..100)));
            let verdicts = Vec::from_iter(held.iter().map(judge));
            if Instant::now() >= self.next_heartbeat || fastrand::u8(..4) == 0 {
                self.acknowledge(&mut session, &verdicts)?;
                break;
            }
            held = self.fetch(&mut session, index, &verdicts)?;
        }
        self.sessions.insert(leader, session);
        Ok(())
    }

    /// Acknowledges records and fetches more, from this partition alone.
    fn fetch(&self, session: &mut ShareSession, index: i32, verdicts: &[(i64, Verdict)]) -> anyhow::Result<Vec<i64>> {
        let before = Some(std::mem::replace(&mut session.partition, index)).filter(|before| *before != index);
        let forgotten =
            before.map(|before| ForgottenTopic::default().with_topic_id(self.topic).with_partitions(vec![before]));
        let request = session.fetch_request(MAX_RECORDS, &types(verdicts)).with_max_wait_ms(200);
        let request = request.with_forgotten_topics_data(Vec::from_iter(forgotten));
        let partition = || format!("{TOPIC}-{index}");
        if !verdicts.is_empty() {
            self.note(&Event::Acknowledging { partition: partition(), verdicts: verdicts.to_vec() });
        }
        self.note(&Event::Fetching);
        let data = session.send_fetch(&request)?;
        if !verdicts.is_empty() {
            self.note(&Event::Answered { partition: partition(), code: data.acknowledge_error_code });
        }
        outcome(data.error_code).context("a fetch")?;
        let acquired = |Delivery { offset, count, value }| Acquired {
            offset,
            count,
            value: String::from_utf8_lossy(&value).into(),
        };
        let records = Vec::from_iter(shares::deliveries(&data).into_iter().map(acquired));
        let offsets = records.iter().map(|record| record.offset).collect();
        self.note(&Event::Fetched { partition: partition(), records });
        Ok(offsets)
    }

    fn acknowledge(&self, session: &mut ShareSession, verdicts: &[(i64, Verdict)]) -> anyhow::Result<()> {
        let partition = format!("{TOPIC}-{}", session.partition);
        self.note(&Event::Acknowledging { partition: partition.clone(), verdicts: verdicts.to_vec() });
        let outcome = session.try_acknowledge(&types(verdicts))?;
        self.note(&Event::Answered { partition, code: outcome.err().map_or(0, |error| error.code()) });
        outcome.context("an acknowledgement")
    }

    /// Appends in one write. The line break comes first, to end a line that another worker's death has cut short.
    fn note(&self, event: &Event) {
        let line = format!("\n{}", serde_json::to_string(&(&self.id, event)).unwrap());
        assert_eq!((&self.journal).write(line.as_bytes()).unwrap(), line.len());
    }

    fn find_coordinator(&self) -> anyhow::Result<Client> {
        let found = self.any_server()?.try_call_at(3, &FindCoordinatorRequest::default().with_key(text(GROUP)))?;
        outcome(found.error_code).context("finding the coordinator")?;
        Ok(Client::try_connect_within(address(&found.host, found.port), PATIENCE)?)
    }

    fn leader(&mut self, index: i32) -> anyhow::Result<SocketAddr> {
        if !self.leaders.contains_key(&index) {
            let request = requests::metadata(TOPIC).with_allow_auto_topic_creation(false);
            let metadata = self.any_server()?.try_call_at(12, &request)?;
            outcome(metadata.topics[0].error_code).context("finding the leaders")?;
            self.topic = metadata.topics[0].topic_id;
            for partition in &metadata.topics[0].partitions {
                let leader = metadata.brokers.iter().find(|broker| broker.node_id == partition.leader_id);
                self.leaders
                    .extend(leader.map(|leader| (partition.partition_index, address(&leader.host, leader.port))));
            }
        }
        self.leaders.get(&index).copied().context("a partition has no leader")
    }

    fn any_server(&self) -> std::io::Result<Client> {
        Client::try_connect_within(self.servers[fastrand::usize(..self.servers.len())], PATIENCE)
    }
}

fn types(verdicts: &[(i64, Verdict)]) -> Vec<(i64, i8)> {
    verdicts.iter().map(|(offset, verdict)| (*offset, *verdict as i8)).collect()
}

fn address(host: &str, port: i32) -> SocketAddr {
    format!("{host}:{port}").parse().expect("the nodes advertise IP addresses")
}
