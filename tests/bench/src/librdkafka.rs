//! Real clients: `raftsman bench`, in a process of its own, against either product.

use std::process::Command;

use raftsman_tests::Process;
use rustix::process::Signal;
use serde_json::Value;

use crate::cluster::{Cluster, NODES};
use crate::plan::Plan;
use crate::topic::{CONFIGS, PARTITIONS, Topic};

pub(crate) struct Clients {
    process: Process,
    /// The topic, which the clients create.
    pub(crate) topic: Topic,
}

/// What `raftsman bench --output json` printed.
pub(crate) struct Results(Value);

impl Clients {
    pub(crate) fn start(cluster: &Cluster, plan: &Plan, flags: &str) -> Self {
        let (topic, servers) = (Topic::planned(PARTITIONS), NODES.map(|node| cluster.address(node).to_string()));
        let line = format!(
            "bench --bootstrap-server {} --output json --keep --topic {} -p {PARTITIONS} -r {} -c {} {flags}",
            servers.join(","),
            topic.name,
            NODES.len(),
            CONFIGS.join(" -c ")
        );
        let mut command = Command::new(&plan.binary);
        Self { process: cluster.spawn(command.args(line.split(' ')).envs(cluster.credentials.variables())), topic }
    }

    pub(crate) fn assert_running(&mut self) {
        assert_eq!(self.process.status(), None, "raftsman bench has ended: {}", self.process.output());
    }

    pub(crate) fn interrupt(&self) {
        self.process.signal(Signal::INT);
    }

    /// Waits for the clients to end, and notes in the topic how many records it acknowledged.
    pub(crate) fn wait(&mut self) -> Results {
        let (status, output) = (self.process.wait(), self.process.output());
        assert!(status.success(), "raftsman bench failed: {output}");
        // Warnings are in the same output as the report.
        let report = &output[output.find("{\n").expect(&output)..];
        let results = Results(serde_json::Deserializer::from_str(report).into_iter().next().unwrap().expect(report));
        self.topic.records = results.get("/acknowledged") as u64;
        results
    }
}

impl Results {
    pub(crate) fn get(&self, pointer: &str) -> f64 {
        self.0.pointer(pointer).and_then(Value::as_f64).unwrap_or_else(|| panic!("{pointer} is not in {}", self.0))
    }
}
