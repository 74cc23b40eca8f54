//! The console's actions and the pages around them, in Chromium and over plain HTTP.

mod actions;
mod guards;
mod pages;
pub(crate) mod writing;

use raftsman_tests::requests::batch;
use raftsman_tests::{Browser, Cluster, Credentials};
use serde_json::json;

use crate::groups::{commit, committed};

/// The address of each action on the topic `orders` and the group `billing`, with a form that asks for it.
const ACTIONS: [(&str, &str); 6] = [
    ("/create-topic", "name=forged"),
    ("/topics/orders/configure", "id=ID&config.flush.ms=7&step=apply"),
    ("/topics/orders/write", "value=forged"),
    ("/group/reset?id=billing", "to=earliest"),
    ("/rebalance", "plan="),
    ("/topics/orders/delete", "id=ID&name=orders"),
];

/// Makes what [`ACTIONS`] act on, and returns them with the topic's id filled in.
fn prepare_actions(cluster: &Cluster) -> [(&'static str, String); 6] {
    cluster.create_topic("orders", "1", &[]);
    cluster.leader("orders").client().append("orders", batch("first"));
    commit(cluster, "billing", "orders", 1);
    let id = topic_id(cluster, "orders");
    ACTIONS.map(|(path, form)| (path, form.replace("ID", &id)))
}

fn topic_id(cluster: &Cluster, topic: &str) -> String {
    raftsman_ids::TopicId(cluster[1].client().topic(topic).topic_id).to_string()
}

/// All that one of [`ACTIONS`] could have changed.
fn state(cluster: &Cluster) -> String {
    ["topic list", "topic describe orders"].map(|line| cluster.run(line)).concat()
        + &committed(cluster, "billing").concat()
}

fn logged_in(cluster: &Cluster, credentials: Credentials) -> Browser {
    let mut browser = Browser::start(cluster);
    browser.log_in(credentials.login.unwrap());
    browser
}

/// Has the open page send a form of its own making, and waits for the answer.
fn send_form(browser: &mut Browser, url: &str, fields: &str) {
    let script = format!(
        "const form = Object.assign(document.createElement('form'), {{ method: 'post', action: {} }});
         for (const [name, value] of new URLSearchParams({})) {{
             form.append(Object.assign(document.createElement('input'), {{ name, value }}));
         }}
         document.body.appendChild(form).submit()",
        json!(url),
        json!(fields)
    );
    browser.leave_by(|browser| _ = browser.evaluate(&script).unwrap());
}
