//! A bar chart of the rates that both systems reached. Each pair has its own scale, since only ratios carry over.

use maud::html;

use crate::report::{Sheet, rounded};
use crate::{bento, hookmill};

const WIDTH: usize = 760;
const TOP: usize = 44;
const PAIR_HEIGHT: usize = 66;
const LONGEST_BAR: f64 = 520.0;

pub fn draw(sheets: &[Sheet]) -> String {
    let rate = |sheet: &Sheet, system| sheet.rows.iter().find(|row| row.name == system)?.per_second;
    let pairs: Vec<_> = sheets
        .iter()
        .filter_map(|sheet| Some((sheet.title, rate(sheet, hookmill::NAME)?, rate(sheet, bento::NAME)?)))
        .collect();
    let height = TOP + pairs.len() * PAIR_HEIGHT;
    let chart = html! {
        svg xmlns="http://www.w3.org/2000/svg" viewBox={ "0 0 " (WIDTH) " " (height) } width=(WIDTH) role="img"
            font-family="system-ui, sans-serif" font-size="13" fill="#1f2933" {
            title { "Events a second, Hookmill beside Bento" }
            rect width="100%" height="100%" fill="#ffffff" {}
            text x="16" y="26" font-size="16" font-weight="600" { "Events a second, on the same input in the same run" }
            @for (index, &(title, ours, theirs)) in pairs.iter().enumerate() {
                g transform={ "translate(16 " (TOP + index * PAIR_HEIGHT) ")" } {
                    text y="12" font-weight="600" { (title) ": " (format!("{:.1}×", ours / theirs)) }
                    @let bars = [(hookmill::NAME, ours, 19, "#0b6bcb"), (bento::NAME, theirs, 37, "#9aa5b1")];
                    @for (system, rate, y, colour) in bars {
                        @let length = (LONGEST_BAR * rate / ours.max(theirs)).round();
                        text y=(y + 12) { (system) }
                        rect x="72" y=(y) width=(length) height="15" rx="2" fill=(colour) {}
                        text x=(length + 78.0) y=(y + 12) { (rounded(rate)) }
                    }
                }
            }
        }
    };
    chart.into_string() + "\n"
}
