//! The reassignments under way, and how far each has got.

use maud::{Markup, html};
use raftsman_rpc::admin::Reassignment;

use super::frame::{Tone, badge, scrolling, topic_link};
use crate::figures::{bytes, counted, listed};

const SHOWN_AT_MOST: usize = 20;

/// The table of reassignments, or nothing if there are none.
pub(super) fn table(moves: &[Reassignment]) -> Markup {
    html! {
        @if !moves.is_empty() {
            section.card #moves {
                h2 { "Moves" }
                (scrolling("Moves", html! {
                    table {
                        thead {
                            tr {
                                th { "Partition" }
                                th { "Replicas" }
                                th.wide { "Copied" }
                                th.number { "Left" }
                                th.number { "Throttle" }
                            }
                        }
                        tbody { @for one in moves.iter().take(SHOWN_AT_MOST) { (row(one)) } }
                    }
                }))
                footer {
                    span {
                        (counted(moves.len(), "move")) ", with "
                        (bytes(moves.iter().map(left).sum::<i64>())) " left to copy"
                    }
                }
            }
        }
    }
}

fn row(moving: &Reassignment) -> Markup {
    let total = moving.size_bytes * moving.adding.len() as i64;
    let percent = if total > 0 { (total - left(moving)).max(0) * 100 / total } else { 0 };
    html! {
        tr {
            td.nowrap { (topic_link(&moving.topic)) span.quiet { " " (moving.partition) } }
            td.nowrap { (listed(&moving.from)) " → " (listed(&moving.to)) }
            td.nowrap {
                progress max="100" value=(percent) aria-label="Copied" {} " " (percent) "% "
                @if !moving.down.is_empty() { (badge(Tone::Bad, format!("waiting for node {}", listed(&moving.down)))) }
            }
            td.number { (bytes(if total < 0 { -1 } else { left(moving) })) }
            td.number { @if moving.throttle > 0 { (bytes(moving.throttle)) "/s" } @else { "none" } }
        }
    }
}

fn left(moving: &Reassignment) -> i64 {
    moving.adding.iter().map(|replica| replica.bytes_left.max(0)).sum()
}
