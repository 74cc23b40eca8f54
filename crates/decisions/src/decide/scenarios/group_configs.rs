//! Which configs a group can be given, and how they follow a mirror's source.

use super::*;

fn configs(pairs: &str) -> Configs {
    let pairs = pairs.split_whitespace().map(|pair| pair.split_once('=').unwrap());
    pairs.map(|(key, value)| (key.to_owned(), value.to_owned())).collect()
}

impl Cluster {
    fn at_latest_level() -> Self {
        let mut cluster = Self::with_partition(&[1], 1);
        cluster.image.apply(&Change::SetLevel(Level::LATEST));
        cluster
    }

    fn replace_group_configs(&mut self, group: &str, pairs: &str) -> Result<(), Cause> {
        let edits = configs(pairs).into_iter().map(|(key, value)| (key, ConfigEdit::Set(value))).collect();
        let target = ConfigTarget::Group(group.into());
        let outcome = self.submit(Configure { target, edits, replace_all: true, validate_only: false });
        outcome.map(drop).map_err(|refusal| refusal.cause)
    }

    fn copy_configs_of_g(&mut self, pairs: &str) -> Configs {
        let groups = BTreeMap::from_iter((!pairs.is_empty()).then(|| ("g".to_owned(), configs(pairs))));
        assert_eq!(self.submit(CopyGroupConfigs { mirror: "m".into(), groups }), Ok(Vec::new()));
        self.image.group_configs("g").clone()
    }
}

#[test]
fn only_so_many_groups_have_configs_and_one_without_any_makes_room() {
    let (mut cluster, some) = (Cluster::at_latest_level(), "share.delivery.count.limit=3");
    for id in [String::new(), "g".repeat(1001)] {
        assert_eq!(cluster.replace_group_configs(&id, some), Err(Cause::InvalidRequest));
    }
    (0..MAX_CONFIGURED_GROUPS).for_each(|n| cluster.image.apply(&Change::ConfigureGroup(n.to_string(), configs(some))));
    assert_eq!(cluster.replace_group_configs("g", some), Err(Cause::InvalidRequest));
    assert_eq!(cluster.replace_group_configs("0", "share.delivery.count.limit=4"), Ok(()));
    assert_eq!(cluster.replace_group_configs("0", ""), Ok(()));
    assert_eq!(cluster.replace_group_configs("g", some), Ok(()));
}

#[test]
fn copied_configs_follow_the_source_and_those_given_here_stay() {
    let mut cluster = Cluster::at_latest_level();
    cluster.image.apply(&Change::PutMirror(Arc::new(Mirror { name: "m".into(), ..Mirror::default() })));
    cluster.replace_group_configs("g", "share.delivery.count.limit=3").unwrap();
    assert_eq!(
        cluster.copy_configs_of_g("share.delivery.count.limit=4 share.record.lock.duration.ms=1000"),
        configs("share.delivery.count.limit=3 share.record.lock.duration.ms=1000")
    );
    assert_eq!(
        cluster.copy_configs_of_g("share.delivery.count.limit=5 share.record.lock.duration.ms=2000"),
        configs("share.delivery.count.limit=3 share.record.lock.duration.ms=2000")
    );
    assert_eq!(cluster.copy_configs_of_g(""), configs("share.delivery.count.limit=3"));
    assert!(cluster.image.mirror("m").unwrap().copied_group_configs.is_empty());
}

#[test]
fn a_dead_letter_topic_that_lacks_the_prefix_is_warned_of() {
    let warnings = ["dlq.jobs", "jobs"].map(|topic| {
        let edits = vec![("errors.deadletterqueue.topic.name".into(), ConfigEdit::Set(topic.into()))];
        let target = ConfigTarget::Group("g".into());
        Cluster::at_latest_level()
            .submit(Configure { target, edits, replace_all: false, validate_only: false })
            .unwrap()
    });
    assert!(warnings[0].is_empty() && warnings[1][0].contains(r#"does not begin with "dlq.""#), "{warnings:?}");
}
