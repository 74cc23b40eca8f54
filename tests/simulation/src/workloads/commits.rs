//! Offsets that are committed once, each by a group of its own, so that no later commit hides a lost one (rule 10).

use kafka_protocol::messages::DeleteGroupsRequest;

use super::Context;
use crate::chance::{number, percent};
use crate::client::{Key, Membership, Partition, check, text};
use crate::trace::tally;

pub(super) async fn run(cx: Context) {
    let (mut client, partition) = (cx.client(), Partition::new(&cx.cluster.plan.topics[0].name, 0));
    let (mut committed, mut deleted, mut last) = (Vec::new(), Vec::new(), 0);
    let group = |number: i64| format!("once{number}");
    while cx.goes_on_after(0..=800).await {
        last += 1;
        let outcome = if committed.is_empty() || percent(75) {
            client.commit(&group(last), &Membership::NONE, &partition, last).await.map(|()| committed.push(last))
        } else {
            let doomed = committed.swap_remove(number(0..=committed.len() - 1));
            let request = DeleteGroupsRequest::default().with_groups_names(vec![text(&group(doomed)).into()]);
            let response = client.call_coordinator(Key::Group(&group(doomed)), 2, &request).await;
            response.and_then(|response| check(response.results[0].error_code)).map(|()| deleted.push(doomed))
        };
        if outcome.is_err() {
            client.back_off().await;
        }
    }
    let expected = committed.into_iter().map(|number| (number, Some(number)));
    for (number, offset) in expected.chain(deleted.into_iter().map(|number| (number, None))) {
        assert_eq!(cx.committed(&group(number), &partition).await, offset, "the offset of group {}", group(number));
        tally("offsets checked");
    }
}
