//! Shows a record's key, value and headers: as laid-out JSON, as text, or in hexadecimal.

use std::fmt::Write;

use maud::{Markup, html};
use raftsman_peer::records::{Clipped, MatchedRecord, Visibility};

use super::json;
use crate::console::frame::{Tone, badge};
use crate::figures::{bytes, count, visible};

/// More than the widest line of a list can show.
const PREVIEW_CHARS: usize = 160;
/// How many bytes of a field that is not text are shown, in a list's line and in full.
const PREVIEW_HEX_BYTES: usize = 48;
const HEX_BYTES: usize = 4096;

/// The badge of a record that consumers with `read_committed` do not see.
pub(super) fn marks(record: &MatchedRecord) -> Markup {
    match record.visibility {
        Visibility::Committed => html! {},
        Visibility::Aborted => badge(Tone::Bad, "aborted"),
        Visibility::Unstable => badge(Tone::Warning, "not yet stable"),
    }
}

/// The start of a field, on one line.
pub(super) fn preview(field: Option<&Clipped>, absent: &str) -> Markup {
    let Some(field) = field else { return html! { span.quiet { (absent) } } };
    html! {
        @match text(field) {
            Some("") => span.quiet { "empty" },
            Some(text) => code { (visible(&text.chars().take(PREVIEW_CHARS).collect::<String>())) },
            None => { (badge(Tone::Plain, "binary")) code { (hex(field, PREVIEW_HEX_BYTES)) } },
        }
    }
}

/// All that the leader has sent of a record.
pub(super) fn details(record: &MatchedRecord) -> Markup {
    html! {
        dl.record {
            @match record.visibility {
                Visibility::Committed => {},
                Visibility::Aborted => {
                    dt { "State" } dd { "Its transaction was aborted, so consumers with read_committed skip it." }
                },
                Visibility::Unstable => {
                    dt { "State" } dd { "An open transaction holds it back from consumers with read_committed." }
                },
            }
            dt { "Key" } dd { (whole(record.key.as_ref(), "none")) }
            dt { "Value" } dd { (whole(record.value.as_ref(), "none: the record is a tombstone")) }
            @if record.header_count > 0 {
                dt { "Headers" }
                dd {
                    dl.headers {
                        @for (name, value) in &record.headers {
                            dt { code { (visible(&String::from_utf8_lossy(&name.head))) } }
                            dd { (whole(value.as_ref(), "null")) }
                        }
                    }
                    @if record.header_count > record.headers.len() {
                        (badge(Tone::Plain, format!("cut from {} headers", count(record.header_count))))
                    }
                }
            }
        }
    }
}

fn whole(field: Option<&Clipped>, absent: &str) -> Markup {
    let Some(field) = field else { return html! { span.quiet { (absent) } } };
    let size = bytes(field.length);
    html! {
        @match text(field) {
            Some("") => span.quiet { "empty" },
            Some(text) if text.len() < field.length => { pre { (lines(text)) } (badge(Tone::Plain, format!("cut from {size}"))) },
            Some(text) => pre { (json::lay_out(text).unwrap_or_else(|| lines(text))) },
            None => {
                pre { (hex(field, HEX_BYTES)) }
                (badge(Tone::Plain, format!("binary, {}{size}", if field.length > HEX_BYTES { "cut from " } else { "" })))
            },
        }
    }
}

fn lines(text: &str) -> Markup {
    html! { @for (index, line) in text.split('\n').enumerate() { @if index > 0 { br; } (visible(line)) } }
}

/// The field if it is UTF-8, less a character that the cut has split.
fn text(Clipped { head, length }: &Clipped) -> Option<&str> {
    match str::from_utf8(head) {
        Err(error) if error.error_len().is_none() && *length > head.len() => {
            str::from_utf8(&head[..error.valid_up_to()]).ok()
        }
        whole => whole.ok(),
    }
}

fn hex(field: &Clipped, limit: usize) -> String {
    let mut digits = String::new();
    field.head.iter().take(limit).for_each(|byte| _ = write!(digits, "{byte:02x} "));
    digits
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_field_is_text_or_hex_and_never_markup() {
        let shown = |head: &[u8], length| whole(Some(&Clipped { head: head.to_vec().into(), length }), "").0;
        assert_eq!(shown(b"<b>\r\nx", 6), "<pre>&lt;b&gt;\\r<br>x</pre>");
        assert!(shown(&"aé".as_bytes()[..2], 3000).starts_with("<pre>a</pre><span"));
        assert!(shown(b"a\xc3", 2).starts_with("<pre>61 c3 </pre>"));
    }
}
