//! The slips that people make when they paste a secret.

/// The error never echoes the secret.
pub fn check_pasting(secret: &str) -> Result<(), String> {
    match Vec::from_iter(secret.chars())[..] {
        [] => Err("the secret is empty".to_owned()),
        ['"', .., '"'] | ['\'', .., '\''] | ['`', .., '`'] | ['“', .., '”'] | ['‘', .., '’'] => {
            Err("the secret has quotes around it: remove them".to_owned())
        }
        _ if secret.contains('\n') && !secret.starts_with("-----BEGIN") => {
            Err("the secret has several lines, expected one".to_owned())
        }
        _ if secret.contains(|c: char| {
            c.is_control() && !c.is_whitespace() || matches!(c, '\u{200b}'..='\u{200f}' | '\u{feff}')
        }) =>
        {
            Err("the secret has an invisible character: copy it again, and save it as UTF-8".to_owned())
        }
        _ if is_assignment(secret) => {
            Err("the secret starts with a variable's name: give only what follows the `=`".to_owned())
        }
        _ => Ok(()),
    }
}

/// Whether the secret looks like `NAME=value` from a `.env` file. Base64 does not, as it has `=` only at its end.
fn is_assignment(secret: &str) -> bool {
    let (name, value) = secret.strip_prefix("export ").unwrap_or(secret).split_once('=').unwrap_or_default();
    let is_name = name.bytes().all(|byte| byte.is_ascii_uppercase() || byte == b'_');
    is_name && ["SECRET", "TOKEN", "KEY"].iter().any(|word| name.contains(word)) && !value.trim_matches('=').is_empty()
}
