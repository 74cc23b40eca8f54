//! What is compared: each product, with stock settings or with the other's way of committing.

use std::fmt;

use clap::ValueEnum;

/// One column of the report.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub(crate) enum Contender {
    /// Stock settings, which sync every write before it is acknowledged
    Raftsman,
    /// With log.write.caching=true, which commits from memory as Kafka does
    RaftsmanCaching,
    /// Stock settings
    Kafka,
    /// With log.flush.interval.messages=1, which syncs every write as Raftsman does
    KafkaFlushing,
}

impl Contender {
    pub(crate) fn is_kafka(self) -> bool {
        matches!(self, Self::Kafka | Self::KafkaFlushing)
    }

    pub(crate) fn setting(self) -> Option<&'static str> {
        match self {
            Self::Raftsman | Self::Kafka => None,
            Self::RaftsmanCaching => Some("log.write.caching=true"),
            Self::KafkaFlushing => Some("log.flush.interval.messages=1"),
        }
    }
}

impl fmt::Display for Contender {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Raftsman => "Raftsman",
            Self::RaftsmanCaching => "Raftsman, `write.caching`",
            Self::Kafka => "Kafka",
            Self::KafkaFlushing => "Kafka, `flush.messages=1`",
        })
    }
}
