//! Long lists, a page at a time.

use maud::{Markup, html};
use serde::Deserialize;

use super::query;
use crate::figures::{count, counted};

const PAGE_SIZE: usize = 50;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Paging {
    /// The search text, which matches part of a name.
    q: String,
    /// The page number, from 1. A number past the end gives the last page.
    page: usize,
}

impl Paging {
    pub(super) fn matches(&self, name: &str) -> bool {
        self.q.is_empty() || name.to_lowercase().contains(&self.search_text().to_lowercase())
    }

    pub(super) fn search_text(&self) -> &str {
        self.q.trim()
    }

    /// A search box, which keeps the query parameters in `kept`.
    pub(super) fn search(&self, placeholder: &str, kept: &[(&str, &str)]) -> Markup {
        html! {
            form role="search" {
                input type="search" name="q" value=(self.q) placeholder=(placeholder) aria-label=(placeholder);
                @for (name, value) in kept.iter().filter(|(_, value)| !value.is_empty()) {
                    input type="hidden" name=(name) value=(value);
                }
            }
        }
    }

    /// Returns this page's items, and links to the other pages. The links carry the query parameters in `kept`.
    pub(super) fn cut<'a, T>(&self, all: &'a [T], noun: &str, kept: &[(&str, &str)]) -> (&'a [T], Markup) {
        let last = all.len().div_ceil(PAGE_SIZE).max(1);
        let page = self.page.clamp(1, last);
        let (start, end) = ((page - 1) * PAGE_SIZE, all.len().min(page * PAGE_SIZE));
        let link = |to: usize, text: &str| {
            let address = query(&[kept, &[("q", &self.q), ("page", &to.to_string())]].concat());
            html! { a.button href=[(to != page).then_some(address)] { (text) } }
        };
        let links = html! {
            footer {
                span { @if last > 1 { (count(start + 1)) " to " (count(end)) " of " } (counted(all.len(), noun)) }
                @if last > 1 {
                    (link(1, "First")) (link((page - 1).max(1), "Previous"))
                    (link((page + 1).min(last), "Next")) (link(last, "Last"))
                }
            }
        };
        (&all[start..end], links)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_page_number_gives_a_page() {
        let all: Vec<usize> = (0..120).collect();
        let cut = |all, page| Paging { q: "a&b".into(), page }.cut(all, "item", &[]);
        let firsts = [0, 1, 2, usize::MAX].map(|page| (cut(&all, page).0[0], cut(&all, page).0.len()));
        assert_eq!(firsts, [(0, 50), (0, 50), (50, 50), (100, 20)]);
        assert!(cut(&[], 3).0.is_empty());
        assert!(cut(&all, 1).1.0.contains(r#"href="?q=a%26b&amp;page=2">Next"#));
    }
}
