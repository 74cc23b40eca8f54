//! The controller's latest decisions, each with its reason.

use maud::{Markup, html};
use raftsman_decisions::events::{Event, HistoryEntry};
use raftsman_metadata::{INTERNAL_TOPICS, NodeState};

use super::frame::{Tone, nothing};
use crate::admin::Admin;
use crate::figures::{ago, counted, utc, visible};

const DECISIONS: usize = 12;
const EVENTS_OF_EACH: usize = 3;

pub(super) fn recent(admin: &Admin) -> Markup {
    let entries: Vec<_> = admin.controller.history().borrow().after(0).rev().take(DECISIONS).cloned().collect();
    html! {
        section.card #events {
            h2 { "Recent events" }
            @if entries.is_empty() { (nothing("Nothing has happened since this node started.")) }
            ol.events { @for entry in &entries { (decision(entry)) } }
        }
    }
}

fn decision(HistoryEntry { at, reason, author, events, .. }: &HistoryEntry) -> Markup {
    let is_internal =
        |event: &&Event| matches!(event, Event::Partition { name, .. } if INTERNAL_TOPICS.contains(&&*name.topic));
    let shown: Vec<&Event> = events.iter().filter(|event| !is_internal(event)).take(EVENTS_OF_EACH).collect();
    let rest = events.len() - shown.len();
    html! {
        li.(events.iter().map(tone).max().unwrap_or(Tone::Plain)) {
            time title={ (utc(*at)) " UTC" } { (ago(*at)) }
            div {
                @for event in &shown { p { (event.to_string().replace("->", "→")) } }
                @if shown.is_empty() { p { (counted(rest, "internal partition")) " changed" } }
                p.quiet {
                    @if rest > 0 && !shown.is_empty() { "and " (counted(rest, "more change")) ", " } "because " (reason)
                    @if let Some(author) = author { ", by " (visible(&author.principal)) " from " (author.host.to_string()) }
                }
            }
        }
    }
}

fn tone(event: &Event) -> Tone {
    match event {
        Event::Node { state: NodeState::Fenced, .. } | Event::ManyPartitions { offline: 1.., .. } => Tone::Bad,
        Event::Node { state: NodeState::Stopped, .. } => Tone::Warning,
        Event::Node { state: NodeState::Active, .. } => Tone::Good,
        Event::RaftLeader { .. } => Tone::Notice,
        Event::Partition { after, .. } if after.leader.is_none() => Tone::Bad,
        Event::Partition { before, after, .. } if after.isr.len() > before.isr.len() => Tone::Good,
        Event::Partition { before, after, .. }
            if after.isr.len() < before.isr.len() && after.replicas == before.replicas =>
        {
            Tone::Warning
        }
        _ => Tone::Plain,
    }
}
