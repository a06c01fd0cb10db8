//! Parses and validates a provider's TOML file into a `Provider`. Errors name the line at fault.

use hookmill_proto::quote;
use http::header::{AUTHORIZATION, CONTENT_TYPE};
use http::{HeaderValue, StatusCode};
use toml::Spanned;

use super::definition::{Get, Mapping, Provider};
use super::fields::{self, Alternative, Checked, File, Format, Signature, Status};
use super::handshake::{Guard, Handshake};
use crate::builtin::converter;
use crate::filter::check_filter_at;
use crate::place::Place;
use crate::request::Reply;
use crate::signature::algorithm::Algorithm;
use crate::signature::method::Method;
use crate::signature::scheme::Encoding;
use crate::signature::verifier::Verifier;
use crate::template::{Piece, Template};

/// The name and the file of each folder in `providers/`, in order of name.
pub static BUILT_IN_FILES: &[(&str, &str)] = &include!(concat!(env!("OUT_DIR"), "/providers.rs"));

/// A byte offset in the file, and what is wrong there.
struct Problem(usize, String);

fn problem<T>(at: usize, cause: impl ToString) -> Result<T, Problem> {
    Err(Problem(at, cause.to_string()))
}

fn start<T>(field: &Spanned<T>) -> usize {
    field.span().start
}

/// Whether the source is a provider's file and not a jq filter. A file's first line, comments aside, is `name = …` or
/// `[name]`, which would be useless in jq.
pub fn is_provider_file(source: &str) -> bool {
    let mut lines = source.trim_start_matches('\u{feff}').lines().map(str::trim);
    let first = lines.find(|line| !line.is_empty() && !line.starts_with('#')).unwrap_or_default();
    let is_name = |text: &str| {
        text.starts_with(char::is_alphabetic)
            && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
    };
    match first.split_once('=') {
        Some((name, value)) => is_name(name.trim()) && !value.starts_with('='),
        None => first.starts_with('[') && first.ends_with(']') && is_name(first.trim_matches(['[', ']'])),
    }
}

/// Parses a provider's file without compiling its filter. `check_provider_file` checks the filter too.
pub fn parse(source: &str) -> Result<Provider, String> {
    read(source).and_then(provider).map_err(|problem| explained(source, problem))
}

pub fn check_provider_file(source: &str) -> Result<(), String> {
    let file = read(source).map_err(|problem| explained(source, problem))?;
    if let Some(filter) = &file.filter {
        // TOML drops a line break that follows the opening quotes.
        let written = &source[filter.span()];
        let first_line = line_of(source, start(filter))
            + usize::from(written.get(3..).is_some_and(|text| text.starts_with(['\r', '\n'])));
        check_filter_at(filter.get_ref(), first_line)?;
    }
    provider(file).map(drop).map_err(|problem| explained(source, problem))
}

fn read(source: &str) -> Result<File, Problem> {
    toml::from_str(source).or_else(|error| {
        let is_single_table = error.message() == "invalid type: map, expected a sequence";
        let hint = if is_single_table { ": write [[handshake]] and [[alternative]] with two brackets" } else { "" };
        problem(error.span().map_or(0, |span| span.start), [error.message(), hint].concat())
    })
}

fn line_of(source: &str, byte: usize) -> usize {
    source.bytes().take(byte).filter(|byte| *byte == b'\n').count() + 1
}

fn explained(source: &str, Problem(byte, cause): Problem) -> String {
    format!("line {}: {cause}", line_of(source, byte))
}

fn provider(file: File) -> Result<Provider, Problem> {
    let verifier = verifier(&file)?;
    let mapping = match (file.filter, file.converter) {
        (Some(filter), None) => Mapping::Filter(filter.into_inner(), file.ids),
        (None, Some(name)) => match converter(name.get_ref()) {
            Some(converter) => Mapping::Converter(converter),
            None => return problem(start(&name), format!("there is no built-in converter {}", quote(name.get_ref()))),
        },
        (Some(_), Some(name)) => return problem(start(&name), "give `filter` or `converter`, not both"),
        (None, None) => return problem(0, "the file has no `filter`, which turns a body into events"),
    };
    let (mut blank_headers, mut blank_paths) = (Vec::new(), Vec::new());
    for place in &file.blank {
        match place.get_ref().clone() {
            Place::Header(name) => blank_headers.push(name),
            Place::Json(path) => blank_paths.push(path),
            _ => return problem(start(place), "only a header: or a json: place can be blanked"),
        }
    }
    // Whoever reads a token can forge deliveries with it.
    for method in verifier.methods.iter().filter(|method| method.algorithm == Algorithm::Token) {
        for place in method.from.iter().cloned() {
            match place {
                Place::Header(name) | Place::HeaderPart(name, _) => blank_headers.push(name),
                Place::Query(name) if file.get == Get::Deliver => blank_paths.push(name),
                Place::Json(path) => blank_paths.push(
                    Vec::from_iter(method.each.iter().filter(|each| !each.is_empty()).cloned().chain([path])).join("."),
                ),
                _ => {}
            }
        }
    }
    let fields::Replies { status, content_type, body, receipt, refusal } = file.reply;
    if let Some(status) = status.as_ref().filter(|status| !status.get_ref().0.is_success()) {
        return problem(start(status), "the answer to a delivery must be a 2xx");
    }
    Ok(Provider {
        description: file.description,
        format: match file.format {
            Format::Json => "json",
            Format::Form => "form",
        },
        about: file.about,
        reply: reply(status.map_or(StatusCode::OK, |status| status.get_ref().0), content_type, body),
        receipt,
        refusal: refusal
            .map(|it| reply(it.status.map_or(StatusCode::UNAUTHORIZED, |status| status.0), it.content_type, it.body)),
        blank_headers,
        blank_paths,
        verifier,
        handshakes: file.handshake.into_iter().map(handshake).collect::<Result<_, _>>()?,
        get: file.get,
        mapping,
    })
}

fn content_type(given: Option<Checked<HeaderValue>>, has_body: bool) -> Option<HeaderValue> {
    given.map(|given| given.0).or(has_body.then_some(HeaderValue::from_static("text/plain")))
}

fn reply(status: StatusCode, given_type: Option<Checked<HeaderValue>>, body: String) -> Reply {
    let headers = content_type(given_type, !body.is_empty()).map(|kind| (CONTENT_TYPE, kind)).into_iter().collect();
    Reply { status, headers, body: body.into() }
}

fn handshake(fields: Spanned<fields::Handshake>) -> Result<Handshake, Problem> {
    let (at, fields) = (start(&fields), fields.into_inner());
    let handshake = Handshake {
        method: fields.method.map_or(http::Method::POST, |method| method.0),
        conditions: fields.conditions.into_iter().collect(),
        guard: fields.guard,
        status: fields.status.map_or(StatusCode::OK, |Status(status)| status),
        content_type: content_type(fields.content_type, !fields.body.0.is_empty()),
        body: fields.body,
        headers: fields.headers.into_iter().map(|(name, template)| (name.0, template)).collect(),
        hold: fields.hold,
    };
    let templates = || handshake.headers.iter().map(|(_, template)| template).chain([&handshake.body]);
    let is_inert = |kind: &HeaderValue| {
        ["text/plain", "application/json"].iter().any(|inert| kind.as_bytes().starts_with(inert.as_bytes()))
    };
    if handshake.conditions.is_empty() && handshake.method == http::Method::POST {
        problem(at, "this handshake has no `match`, so it would swallow every delivery")
    } else if handshake.method.as_str().contains(char::is_lowercase) {
        problem(at, "this handshake's `method` must be in capitals")
    } else if handshake.guard != Guard::Signature && templates().any(Template::has_hmac) {
        problem(at, "{hmac:…} needs the guard `signature`, or it would sign any text for a stranger")
    } else if templates().any(|template| template.0.contains(&Piece::Timestamp)) {
        problem(at, "{timestamp} belongs in `signed`: here, name its place")
    } else if handshake.body.places().next().is_some() && !handshake.content_type.as_ref().is_some_and(is_inert) {
        problem(at, "an echo must be text/plain or application/json, or a browser could run it")
    } else {
        Ok(handshake)
    }
}

fn verifier(file: &File) -> Result<Verifier, Problem> {
    if let Some(name) = &file.signed_like {
        let other = BUILT_IN_FILES.iter().find(|(found, _)| found == name.get_ref());
        return match other.and_then(|(_, source)| read(source).ok()) {
            _ if file.algorithm.is_some() => problem(start(name), "give `signed_like` or `algorithm`, not both"),
            Some(other) => verifier(&other),
            None => problem(start(name), format!("there is no built-in provider {}", quote(name.get_ref()))),
        };
    }
    let top = Alternative {
        algorithm: file.algorithm.clone(),
        key: file.key,
        key_prefix: file.key_prefix.clone(),
        signature: file.signature.clone(),
        signed: file.signed.clone(),
        timestamp: file.timestamp.clone(),
        each: file.each.clone(),
        ..Alternative::default()
    };
    let first =
        file.algorithm.as_ref().map(start).or(file.signature.as_ref().map(start)).or(file.signed.as_ref().map(start));
    let alternatives =
        file.alternative.iter().map(|own| method(start(own), inheriting(own.get_ref().clone(), top.clone())));
    Ok(Verifier {
        methods: first.map(|at| method(at, top.clone())).into_iter().chain(alternatives).collect::<Result<_, _>>()?,
        wrong_secrets: file.wrong_secrets.clone(),
        answers_webhook_challenge: file.answers_webhook_challenge,
    })
}

fn inheriting(own: Alternative, top: Alternative) -> Alternative {
    let algorithm = own.algorithm.or(top.algorithm);
    let signs = algorithm.as_ref().is_some_and(|algorithm| algorithm.get_ref().signs_a_template());
    Alternative {
        algorithm,
        key: own.key.or(top.key),
        key_prefix: own.key_prefix.or(top.key_prefix),
        signature: own.signature.or(top.signature),
        signed: own.signed.or(top.signed.filter(|_| signs)),
        timestamp: own.timestamp.or(top.timestamp.filter(|_| signs)),
        each: own.each.or(top.each),
        ..own
    }
}

fn method(at: usize, fields: Alternative) -> Result<Method, Problem> {
    let Some(algorithm) = fields.algorithm.map(Spanned::into_inner) else {
        return problem(at, "a signature needs an `algorithm`");
    };
    let signature_at = fields.signature.as_ref().map_or(at, start);
    let signature = match algorithm {
        Algorithm::Basic => Signature {
            from: vec![Place::Header(AUTHORIZATION)],
            split: None,
            prefix: vec!["Basic ".into(), "basic ".into()],
            encoding: Some(Encoding::Base64),
        },
        _ => fields.signature.map(Spanned::into_inner).unwrap_or_default(),
    };
    let signs = algorithm.signs_a_template();
    if signature.from.is_empty() && (signs || algorithm == Algorithm::Token) {
        return problem(signature_at, "this algorithm needs `signature.from`, such as \"header:X-Signature\"");
    } else if signs && signature.encoding.is_none() {
        return problem(signature_at, "this algorithm needs `signature.encoding`: hex or base64");
    }
    let signed_at = fields.signed.as_ref().map_or(at, start);
    let signed = fields.signed.map_or(Template(vec![Piece::Place(Place::Body)]), Spanned::into_inner);
    if signed.0.contains(&Piece::Timestamp) && fields.timestamp.is_none() {
        return problem(signed_at, "`signed` has {timestamp}, but no `timestamp` says where that is");
    } else if signed.has_hmac() {
        return problem(signed_at, "{hmac:…} belongs in a handshake's answer");
    } else if !signed
        .places()
        .any(|place| matches!(place, Place::Body | Place::Json(_) | Place::SortedForm | Place::Url | Place::Query(_)))
    {
        return problem(
            signed_at,
            "`signed` names nothing of what is delivered, so any body would pass: write a place in braces, as in {body}",
        );
    }
    let each = match fields.each.as_ref().filter(|each| !each.get_ref().is_empty()) {
        Some(each) => match each.get_ref().strip_prefix("json:") {
            Some(path) => Some(path.to_owned()),
            None => return problem(start(each), "`each` must be a json: place"),
        },
        None => None,
    };
    Ok(Method {
        algorithm,
        key: fields.key.unwrap_or_default(),
        key_prefix: fields.key_prefix.unwrap_or_default(),
        from: signature.from,
        split: signature.split,
        prefixes: if signature.prefix.is_empty() { vec![String::new()] } else { signature.prefix },
        encoding: signature.encoding,
        signed,
        timestamp: fields.timestamp.map(Spanned::into_inner),
        each,
        mode: fields.mode,
        for_secrets: fields.for_secrets,
    })
}
