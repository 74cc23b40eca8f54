//! The console's pages of records.

use raftsman_tests::requests::keyed;
use raftsman_tests::{Cluster, until};

use super::{ORDERS, orders_in, write_ledger, write_orders};
use crate::running;

/// A page's orders, each once, and the address of the next page.
fn page(cluster: &Cluster, query: &str) -> (Vec<i64>, Option<String>) {
    let body = until("a page has all its records", || {
        let body = cluster[1].get(&format!("/topics/orders/records{query}")).body;
        anyhow::ensure!(!body.contains(r#"data-stage="searching""#), "it is still searching");
        Ok(body)
    });
    let mut orders = orders_in(&body);
    orders.dedup();
    let next = body.split_once(r#"rel="next" href=""#).and_then(|(_, rest)| rest.split('"').next());
    (orders, next.map(|address| address.replace("&amp;", "&")))
}

fn all_pages(cluster: &Cluster, query: &str) -> Vec<i64> {
    let pages = std::iter::successors(Some(page(cluster, query)), |(_, next)| Some(page(cluster, next.as_ref()?)));
    pages.flat_map(|(orders, _)| orders).collect()
}

#[test]
fn the_partitions_are_paged_together_and_a_wrong_address_is_explained() {
    let cluster = running(1, &[]);
    write_orders(&cluster, "1,1,1");
    assert_eq!(all_pages(&cluster, ""), Vec::from_iter((0..ORDERS).rev()));
    assert_eq!(all_pages(&cluster, "?order=oldest&grep=%5B02468%5D%24"), Vec::from_iter((0..ORDERS).step_by(2)));
    assert_eq!(all_pages(&cluster, "?key=k1&header=lucky&partition=&order=newest"), [231, 161, 91, 21]);
    assert_eq!(all_pages(&cluster, "?partition=2&offset=97&time="), [293, 296, 299]);
    assert_eq!(all_pages(&cluster, "?time=1970-01-01T00:09&until=1970-01-01+00:12"), [9, 10, 11]);
    assert_eq!(all_pages(&cluster, "?partition=0&offset=-9223372036854775808")[0], 0);
    assert_eq!(all_pages(&cluster, "?offset=9223372036854775807&past=0:9223372036854775807"), [0; 0]);

    write_ledger(&cluster);
    cluster.create_topic("large", "1", &[]);
    cluster[1].client().append("large", keyed("k", Some(&format!(r#"{{"a":["{}"]}}"#, "v".repeat(900_000)))));
    for (path, status, text) in [
        ("/topics/ledger/records/0/2", 200, ">aborted<"),
        ("/topics/ledger/records/0/5", 200, ">not yet stable<"),
        ("/topics/ledger/records/0/1", 404, "a transaction's marker"),
        ("/topics/ledger/records/0/9223372036854775807", 404, "the next to be written is 6"),
        ("/topics/ledger/records/0/x", 400, "a partition and an offset"),
        ("/topics/large/records", 200, "cut from 900 kB"),
        ("/topics/large/records/0/0", 200, "vvv&quot;</span>\n  ]\n}"),
        ("/topics/orders/records?partition=3", 404, "has no partition 3"),
        ("/topics/orders/records?offset=%3Cb%3E", 400, "&lt;b&gt;&quot; cannot be an offset"),
        ("/topics/orders/records?grep=(", 400, "unclosed group"),
        ("/topics/orders/records?time=soon", 400, "is no time"),
        ("/topics/orders/records?past=x", 400, "is not where a page ends"),
    ] {
        assert_eq!(cluster[1].see(path, text).status, status, "{path}");
    }
}
