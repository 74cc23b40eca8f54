//! The node's budgets for groups: who is refused, who goes on, and that all is given back.

use super::*;
use crate::groups::GroupError::*;

const LIMIT: usize = 1 << 20;
static LARGE: [u8; 20_000] = [0; _];

fn limited() -> World {
    World::with(|config| (config.offsets_budget, config.members_budget) = (Budget::new(LIMIT), Budget::new(LIMIT)))
}

/// Leaks a name, as `World` needs.
fn numbered(prefix: &str, number: usize) -> &'static str {
    format!("{prefix}{number}").leak()
}

/// Makes attempts until one is refused. Returns how many were not, and the error.
fn until_refused(mut attempt: impl FnMut(usize) -> Result<(), GroupError>) -> (usize, GroupError) {
    (0..100_000).find_map(|number| Some((number, attempt(number).err()?))).expect("nothing was refused")
}

impl World {
    fn used(&self) -> [usize; 2] {
        [self.config.offsets_budget.used(), self.config.members_budget.used()]
    }

    fn commit_in(&mut self, group: &str) -> Result<(), GroupError> {
        let (requester, partitions) = (RequestingMember::non_member(group), vec![commit_of("a-0", 1)]);
        let outcomes = self.shard.handle_commit(self.now, &CommitRequest { requester, retention: None, partitions });
        self.settle();
        outcomes.value[0]
    }

    /// Joins a group of the client's own name.
    fn join_alone(&mut self, name: &'static str, metadata: &'static [u8]) -> Result<(), GroupError> {
        self.join_with(name, |join| (join.group, join.protocols[0].1) = (name, metadata));
        self.joined(name).map(drop)
    }

    fn subscribe(&mut self, group: &str, topics: Vec<&str>, pattern: Option<&str>) -> Result<(), GroupError> {
        let request = HeartbeatRequest {
            group,
            member_id: "m",
            member_epoch: 0,
            instance_id: None,
            rack: None,
            client_id: "",
            client_host: "",
            connected: self.now.instant,
            authorizer: None,
            rebalance_timeout: Some(REBALANCE),
            topics: Some(topics),
            pattern,
            assignor: None,
            owned: None,
        };
        let answer = self.shard.handle_consumer_heartbeat(self.now, &request);
        self.settle();
        answer.value.map(drop).map_err(|refused| refused.error)
    }
}

#[test]
fn new_groups_are_refused_while_those_that_exist_go_on() {
    let mut world = limited();
    world.form(&["ann"]);
    let (admitted, error) = until_refused(|number| world.commit_in(numbered("g", number)));
    assert!(admitted > 200 && error == InvalidCommitOffsetSize && world.used()[0] < LIMIT, "{admitted}: {error}");
    assert_eq!(world.join_alone("newcomer", SUBSCRIPTION), Err(GroupMaxSizeReached));
    assert_eq!(world.subscribe("newcomer", vec!["a"], None), Err(GroupMaxSizeReached));
    assert_eq!((world.shard.list().value.len(), world.config.offsets_budget.take_refusals()), (admitted + 1, 3));

    world.form(&["ann", "bob"]);
    assert_eq!((world.commit("bob", "b-3", 7), world.commit_in("g0")), (Ok(()), Ok(())));
    world.shard.handle_delete_group(world.now, "g0").value.unwrap();
    world.shard.handle_delete_group(world.now, "g1").value.unwrap();
    assert_eq!(world.commit_in("newcomer"), Ok(()));
}

#[test]
fn stored_groups_load_and_go_on_under_any_limit() {
    let mut world = World::new();
    world.form(&["ann"]);
    world.commit("ann", "a-0", 1).unwrap();
    let used = world.used();
    (world.config.offsets_budget, world.config.members_budget) = (Budget::new(1), Budget::new(1));
    world.fail_over();
    assert_eq!(world.used(), used);

    world.form(&["ann", "bob"]);
    assert_eq!((world.commit("ann", "a-0", 2), world.commit("bob", "b-0", 3)), (Ok(()), Ok(())));
    assert_eq!(world.commit_in("newcomer"), Err(InvalidCommitOffsetSize));
}

#[test]
fn large_members_are_refused_before_small_ones() {
    let mut world = limited();
    let (admitted, error) = until_refused(|number| world.join_alone(numbered("large", number), &LARGE));
    assert!(admitted > 20 && error == GroupMaxSizeReached && world.used()[1] < LIMIT, "{admitted}: {error}");
    world.form(&["ann", "bob"]);

    world.join("ann");
    world.join("bob");
    world.sync_with("ann", |sync| sync.assignments[0].1 = &[0; LIMIT / 2]);
    assert_eq!(world.synced("ann"), Err(GroupMaxSizeReached));
}

#[test]
fn a_member_that_could_never_be_stored_is_refused_as_it_joins() {
    let mut world = World::with(|config| config.max_batch_bytes = LARGE.len() - 1);
    assert_eq!(world.join_alone("ann", &LARGE), Err(InvalidRequest));
    world.join_with("bob", |join| join.protocols = vec![("range", SUBSCRIPTION); 101]);
    assert_eq!((world.joined("bob"), world.used()), (Err(InvalidRequest), [0, 0]));
}

#[test]
fn member_ids_that_are_never_used_cannot_fill_the_node() {
    let mut world = limited();
    world.form(&["ann"]);
    let (_, error) = until_refused(|number| {
        let name = numbered("ghost", number);
        world.join_with(name, |join| join.require_member_id = true);
        world.joined(name).map(drop).or_else(|error| if error == MemberIdRequired { Ok(()) } else { Err(error) })
    });
    assert_eq!((error, world.join_alone("other", SUBSCRIPTION)), (GroupMaxSizeReached, Ok(())));
}

#[test]
fn subscriptions_and_regular_expressions_count() {
    let mut world = limited();
    let names = Vec::from_iter((0..500).map(|number| numbered("t", number)));
    let (admitted, error) = until_refused(|number| world.subscribe(numbered("g", number), names.clone(), None));
    assert!((5..30).contains(&admitted) && error == GroupMaxSizeReached, "{admitted}: {error}");
    assert_eq!(world.subscribe("captures", vec![], Some(&"(a)".repeat(300))), Err(GroupMaxSizeReached));
    assert_eq!(world.subscribe("plain", vec![], Some("a.*")), Ok(()));
}

#[test]
fn what_expires_is_given_back() {
    let mut world = limited();
    world.form(&["ann", "static1"]);
    world.commit("ann", "a-0", 1).unwrap();
    world.subscribe("consumers", vec!["a"], Some("b.*")).unwrap();
    world.join_with("ghost", |join| join.require_member_id = true);
    assert!(world.used().iter().all(|used| *used > 0));
    world.pass(2 * RETENTION, &[]);
    assert_eq!(world.used(), [0, 0]);
}
