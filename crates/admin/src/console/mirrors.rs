//! The mirrors, and how far each is behind its source.

use maud::{Markup, html};
use raftsman_rpc::admin::{Mirror, MirrorState};

use super::frame::{Tone, badge, scrolling};
use crate::figures::{count, span, visible};

const PROBLEMS_SHOWN: usize = 5;

/// The table of mirrors, or nothing if there are none.
pub(super) fn table(mirrors: &[Mirror]) -> Markup {
    html! {
        @if !mirrors.is_empty() {
            section.card #mirrors {
                h2 { "Mirrors" }
                (scrolling("Mirrors", html! {
                    table {
                        thead {
                            tr {
                                th { "Mirror" }
                                th.wide { "State" }
                                th.number { "Topics" }
                                th.number { "Lag" }
                                th.number { "Behind by" }
                                th.number { "Time left" }
                            }
                        }
                        tbody { @for mirror in mirrors { (row(mirror)) } }
                    }
                }))
            }
        }
    }
}

fn row(mirror: &Mirror) -> Markup {
    let tone = match mirror.state() {
        MirrorState::Unspecified | MirrorState::Promoted => Tone::Plain,
        MirrorState::Copying => Tone::Good,
        MirrorState::Checking => Tone::Notice,
        MirrorState::Waiting => Tone::Warning,
        MirrorState::Stopped => Tone::Bad,
    };
    html! {
        tr {
            td { span.text { (mirror.name) span.quiet { " from " (mirror.source_addresses.join(", ")) } } }
            td {
                (badge(tone, mirror.state().word()))
                @for problem in mirror.all_problems().iter().take(PROBLEMS_SHOWN) { div.quiet { span.text { (visible(problem)) } } }
            }
            td.number { (count(mirror.mirrored_topics)) }
            td.number { (count(mirror.lag_records)) }
            td.number { (span(mirror.lag_ms)) }
            td.number { (span(mirror.time_left_ms)) }
        }
    }
}
