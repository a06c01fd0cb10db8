//! Words, numbers and times.

use hookmill_admin::Time;
use hookmill_clock::now;
use hookmill_model::{EventTime, Millis};
use maud::{Markup, Render, html};

/// Untrusted text. Characters that would hide or reorder it are rendered as escapes.
pub struct Text<'a>(pub &'a str);

fn is_hidden(c: char) -> bool {
    c.is_control() && !matches!(c, '\n' | '\t')
        || matches!(c, '\u{ad}' | '\u{61c}' | '\u{180e}' | '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}')
        || matches!(c, '\u{2060}'..='\u{206f}' | '\u{feff}' | '\u{fff9}'..='\u{fffb}' | '\u{e0000}'..='\u{e007f}')
}

/// Finds the invisible characters. Zero-width joiners and non-joiners are allowed after non-ASCII text, since Persian
/// words and emoji need them.
fn hidden_in(text: &str) -> impl Iterator<Item = (usize, char)> {
    let joins = |at: usize, c| {
        matches!(c, '\u{200c}' | '\u{200d}')
            && text[..at].ends_with(|before: char| !before.is_ascii() && !is_hidden(before))
    };
    text.char_indices().filter(move |(at, c)| is_hidden(*c) && !joins(*at, *c))
}

impl Render for Text<'_> {
    fn render_to(&self, page: &mut String) {
        let mut shown = 0;
        for (at, hidden) in hidden_in(self.0) {
            self.0[shown..at].render_to(page);
            page.push_str(&format!("<i>U+{:04X}</i>", u32::from(hidden)));
            shown = at + hidden.len_utf8();
        }
        self.0[shown..].render_to(page);
    }
}

/// Escapes invisible characters as plain text, for places that allow no markup, such as an option or a title.
pub fn plain(text: &str) -> String {
    let mut plain = text.to_owned();
    for (at, hidden) in Vec::from_iter(hidden_in(text)).into_iter().rev() {
        plain.replace_range(at..at + hidden.len_utf8(), &hidden.escape_unicode().to_string());
    }
    plain
}

/// A field's name as a form shows it: `rateLimit` becomes `Rate limit`.
pub fn label_of(name: &str) -> String {
    let word_start = |(at, c): (usize, char)| match (at, c.is_uppercase()) {
        (0, _) => c.to_uppercase().to_string(),
        (_, true) => format!(" {}", c.to_lowercase()),
        _ => c.into(),
    };
    name.char_indices().map(word_start).collect()
}

pub fn clipped(text: &str, max_bytes: usize) -> Markup {
    let end = text.floor_char_boundary(max_bytes);
    html! { bdi { (Text(&text[..end])) @if end < text.len() { "…" } } }
}

/// Renders a message, with backticked names as code. Text from the first `"` on may be a sender's, so it gets no
/// formatting.
pub fn sentence(message: &str) -> Markup {
    let (ours, rest) = message.split_at(message.find('"').unwrap_or(message.len()));
    if ours.matches('`').count() % 2 == 1 {
        return Text(message).render();
    }
    html! {
        @for (at, part) in ours.split('`').enumerate() {
            @if at % 2 == 1 { code { (Text(part)) } } @else { (Text(part)) }
        }
        (Text(rest))
    }
}

pub fn number(count: u64) -> String {
    let digits = count.to_string();
    let groups = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy);
    Vec::from_iter(groups).join(",")
}

pub fn counted(count: u64, noun: &str) -> String {
    format!("{} {}", number(count), hookmill_admin::noun_for(count, noun))
}

/// Formats a number, to one decimal place if it is below 10.
pub fn amount(value: f64) -> String {
    if value < 10.0 { ((value * 10.0).round() / 10.0).to_string() } else { number(value.round() as u64) }
}

pub fn duration(seconds: f64) -> String {
    match seconds {
        ..90.0 => format!("{} s", amount(seconds)),
        ..5400.0 => format!("{:.0} min", seconds / 60.0),
        ..172_800.0 => format!("{:.0} h", seconds / 3600.0),
        _ => format!("{:.0} days", seconds / 86_400.0),
    }
}

/// Formats a time in ISO 8601, which the command line and the forms accept.
pub fn iso(time: Millis) -> String {
    EventTime::utc(time).to_string()
}

pub fn clock(time: Millis) -> String {
    iso(time)[11..19].to_owned()
}

pub fn timestamp(Time(time): Time) -> Markup {
    html! { time datetime=(iso(time)) { (iso(time)[..10]) " " (clock(time)) " UTC" } }
}

pub fn ago(Time(time): Time) -> Markup {
    let seconds = (now() - time).max(0) / 1000;
    html! { time datetime=(iso(time)) title=(iso(time)) { (duration(seconds as f64)) " ago" } }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn markup_is_escaped_and_hidden_characters_are_spelled_out() {
        let shown = Text("<b a=\"&\">\u{202e}é\0\n").render().into_string();
        assert_eq!(shown, "&lt;b a=&quot;&amp;&quot;&gt;<i>U+202E</i>é<i>U+0000</i>\n");
    }

    #[test]
    fn a_senders_backticks_stay() {
        assert_eq!(sentence("`a` is \"`b`\"").into_string(), "<code>a</code> is &quot;`b`&quot;");
        assert_eq!(sentence("a ` b").into_string(), "a ` b");
    }

    #[test]
    fn digits_go_in_threes() {
        assert_eq!([0, 999, 1000, 12_345_678].map(number), ["0", "999", "1,000", "12,345,678"]);
    }

    #[test]
    fn joiners_show_only_where_they_join_nothing() {
        for ordinary in ["می\u{200c}خواهم", "👩\u{200d}💻"] {
            assert_eq!((Text(ordinary).render().into_string(), plain(ordinary)), (ordinary.into(), ordinary.into()));
        }
        assert_eq!(Text("a\u{200d}b").render().into_string(), "a<i>U+200D</i>b");
    }
}
