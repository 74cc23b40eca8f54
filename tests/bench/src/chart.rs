//! Raftsman's advantage in each figure, as an SVG of bars on a logarithmic axis.

use crate::report::times;

const WIDTH: f64 = 860.0;
/// Where the figures' names end, from the left.
const NAMES_END: f64 = 370.0;
/// Room for a number at either end of the bars.
const NUMBER_WIDTH: f64 = 56.0;
const TOP: f64 = 84.0;
const ROW: f64 = 20.0;
const BAR: f64 = 12.0;
const MARGIN: f64 = 16.0;

/// The chart paints its own background, since a page's theme need not be the one that the browser tells an image of.
const STYLE: &str = "\
text { font: 12px system-ui, 'Segoe UI', Helvetica, Arial, sans-serif; fill: #1f2328 }
.title { font-size: 15px; font-weight: 600 }
.note { fill: #59636e }
.page { fill: #ffffff }
.grid { stroke: #d8dee4 }
.even { stroke: #59636e }
.better { fill: #0969da }
.worse { fill: #bc4c00 }
@media (prefers-color-scheme: dark) {
  text { fill: #e6edf3 }
  .note { fill: #9198a1 }
  .page { fill: #0d1117 }
  .grid { stroke: #30363d }
  .even { stroke: #9198a1 }
  .better { fill: #4493f8 }
  .worse { fill: #f0883e }
}";

pub(crate) fn draw(advantages: &[(&str, f64)]) -> Option<String> {
    let decades = || advantages.iter().map(|(_, advantage)| advantage.log10());
    let (least, most) = (decades().reduce(f64::min)?.min(0.0), decades().fold(1.0, f64::max));
    let left = NAMES_END + if least < 0.0 { NUMBER_WIDTH } else { MARGIN };
    let x = |decade: f64| left + (decade - least) / (most - least) * (WIDTH - NUMBER_WIDTH - left);
    let bottom = TOP + ROW * advantages.len() as f64;

    let title = "How many times better Raftsman is than Apache Kafka";
    let note = "The same work on the same machine. The axis is logarithmic, and a bar to the left is a loss.";
    let mut parts = vec![
        format!(
            r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {}" width="{WIDTH}">"#,
            bottom + MARGIN
        ),
        format!("<title>{title}</title>\n<style>\n{STYLE}\n</style>"),
        r#"<rect class="page" width="100%" height="100%" rx="6"/>"#.into(),
        text("title", "start", MARGIN, 28.0, title),
        text("note", "start", MARGIN, 47.0, note),
    ];
    for decade in least.ceil() as i32..=most.floor() as i32 {
        let (at, class) = (x(decade.into()), if decade == 0 { "even" } else { "grid" });
        let label = if decade == 0 { "the same".into() } else { times(10f64.powi(decade)) };
        parts.push(format!(r#"<line class="{class}" x1="{at:.1}" x2="{at:.1}" y1="{}" y2="{bottom}"/>"#, TOP - 4.0));
        parts.push(text("note", "middle", at, TOP - 10.0, &label));
    }
    for (row, &(name, advantage)) in advantages.iter().enumerate() {
        let (top, even, tip) = (TOP + ROW * row as f64 + (ROW - BAR) / 2.0, x(0.0), x(advantage.log10()));
        let (class, anchor, gap) = if advantage >= 1.0 { ("better", "start", 5.0) } else { ("worse", "end", -5.0) };
        let (from, length, baseline) = (even.min(tip), (tip - even).abs(), top + BAR - 2.0);
        parts.push(text("name", "end", NAMES_END, baseline, name));
        parts.push(format!(r#"<rect class="{class}" x="{from:.1}" y="{top}" width="{length:.1}" height="{BAR}"/>"#));
        parts.push(text("number", anchor, tip + gap, baseline, &times(advantage)));
    }
    Some(parts.join("\n") + "\n</svg>\n")
}

fn text(class: &str, anchor: &str, x: f64, y: f64, words: &str) -> String {
    let words = words.replace('&', "&amp;").replace('<', "&lt;");
    format!(r#"<text class="{class}" text-anchor="{anchor}" x="{x:.1}" y="{y}">{words}</text>"#)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_win_and_a_loss_of_one_size_are_mirror_images() {
        let svg = draw(&[("win", 10.0), ("p < 1", 0.1)]).unwrap();
        for part in
            [r#""better" x="615.0" y="88" width="189.0""#, r#""worse" x="426.0" y="108" width="189.0""#, "p &lt; 1"]
        {
            assert!(svg.contains(part), "{part} is not in {svg}");
        }
        assert_eq!(draw(&[]), None);
    }
}
