//! The bucket: the last backup, and how far uploads are behind.

use maud::{Markup, html};
use raftsman_rpc::admin::Bucket;

use super::frame::{Tone, badge, stat};
use crate::figures::{bytes, span, visible};
use crate::views::bucket_health;

pub(super) fn card(bucket: &Bucket) -> Markup {
    let last_backup = bucket.last_backup.as_ref().map_or("none".into(), |last| span(last.age_ms) + " ago");
    let problems = bucket_health::problems(bucket);
    let state = if problems.is_empty() { badge(Tone::Good, "working") } else { badge(Tone::Warning, "has problems") };
    html! {
        section.card #bucket {
            h2 { "Bucket " span.quiet { (visible(&bucket.url)) } }
            dl.stats {
                (stat("State", state))
                (stat("Last backup", last_backup))
                (stat("Upload lag", span(bucket.upload_lag_ms)))
                (stat("Left to upload", bytes(bucket.upload_lag_bytes)))
                (stat("Tiered", bytes(bucket.remote_bytes)))
            }
            @for problem in &problems { div.quiet { (visible(&problem.message)) } }
        }
    }
}
