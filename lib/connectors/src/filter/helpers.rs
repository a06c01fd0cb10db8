//! The functions that Hookmill adds to jq. Nearly every provider's filter calls them, so they are native.

use hookmill_model::EventTime;
use hookmill_model::json::check_depth;
use jaq_core::data::JustLut;
use jaq_core::native::{Fun, bome, run, v};
use jaq_json::{Error, Map, Val, read};

/// The jaq built-ins that are overridden. They give several values for text such as `2025-06-10`, where jq gives an
/// error.
pub const REPLACED: [&str; 2] = ["fromjson", "tonumber"];

const ENTITY: [&str; 2] = ["entityType", "entityId"];
const TARGET: [&str; 2] = ["targetEntityType", "targetEntityId"];

pub fn natives() -> [Fun<JustLut<Val>>; 7] {
    [
        run(("text", v(0), |(_, input)| bome(Ok(text(input).unwrap_or_default())))),
        run(("fromjson", v(0), |(_, input)| bome(from_json(&input).ok_or_else(|| cannot_parse(&input, "JSON"))))),
        run(("tonumber", v(0), |(_, input)| bome(to_number(&input).ok_or_else(|| cannot_parse(&input, "a number"))))),
        run(("time", v(0), |(_, input)| bome(Ok(time(input).unwrap_or_default())))),
        run(("entity", v(2), |(mut context, _)| bome(Ok(reference(ENTITY, context.pop_var(), context.pop_var()))))),
        run(("target", v(2), |(mut context, _)| bome(Ok(reference(TARGET, context.pop_var(), context.pop_var()))))),
        run(("system", v(1), |(mut context, _)| {
            bome(Ok(reference(ENTITY, context.pop_var(), "system".to_owned().into())))
        })),
    ]
}

fn from_json(value: &Val) -> Option<Val> {
    let Val::TStr(text) = value else { return None };
    check_depth(str::from_utf8(text).ok()?).ok()?;
    read::parse_single(text).ok()
}

fn to_number(value: &Val) -> Option<Val> {
    match (value, from_json(value)) {
        (Val::Num(_), _) => Some(value.clone()),
        (_, Some(number @ Val::Num(_))) => Some(number),
        // Spellings that JSON lacks, such as `-08.50` and `.5`.
        (Val::TStr(text), _) => {
            str::from_utf8(text).ok()?.trim().parse().ok().filter(|number: &f64| number.is_finite()).map(Val::from)
        }
        _ => None,
    }
}

fn cannot_parse(value: &Val, expected: &str) -> Error {
    Error::str(format_args!("cannot parse {value} as {expected}"))
}

fn text(value: Val) -> Option<Val> {
    match &value {
        Val::TStr(text) if !text.is_empty() => Some(value),
        Val::Num(number) => Some(number.to_string().into()),
        _ => None,
    }
}

fn time(value: Val) -> Option<Val> {
    let Val::TStr(text) = text(value)? else { return None };
    Some(EventTime::parse_assuming_utc(str::from_utf8(&text).ok()?).ok()?.to_string().into())
}

/// `id` comes before `kind` because callers pop the jq arguments in reverse order.
fn reference(names: [&'static str; 2], id: Val, kind: Val) -> Val {
    let names = names.map(Val::utf8_str);
    text(kind)
        .zip(text(id))
        .map_or(Val::Null, |(kind, id)| Val::obj(names.into_iter().zip([kind, id]).collect::<Map>()))
}
