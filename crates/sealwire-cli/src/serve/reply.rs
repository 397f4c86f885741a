//! A shell command's output as a reply, with no number changed.

use sealwire::internal::proto::internal::PayloadExt;
use sealwire::{Payload, PayloadType};

/// Bytes are answered with bytes. Output is read as JSON only if nothing is lost by that, so a short
/// hash such as `8412e17`, a version such as `3.10` and a repeated key all stay text.
pub fn from_stdout(stdout: Vec<u8>, asked_in: PayloadType) -> Payload {
    let value = match std::str::from_utf8(&stdout) {
        _ if asked_in == PayloadType::Bytes => None,
        Ok("") => Some(Payload::null()),
        Ok(text) => exact_json(text).or_else(|| Payload::value(text).ok()),
        Err(_) => None,
    };
    value.unwrap_or_else(|| Payload::bytes(stdout))
}

fn exact_json(text: &str) -> Option<Payload> {
    let payload = Payload::from_json(text).ok()?;
    let json = text.trim_start_matches('\u{feff}').trim();
    // A lone number may not be meant as one, so it must print exactly as it was written.
    let is_exact = if json.starts_with(begins_number) {
        payload.view().as_value()?.to_string() == json
    } else {
        numbers(json).into_iter().all(keeps_its_digits)
    };
    is_exact.then_some(payload)
}

fn begins_number(c: char) -> bool {
    c == '-' || c.is_ascii_digit()
}

/// The numbers in valid JSON, as they are written.
fn numbers(json: &str) -> Vec<&str> {
    let mut numbers = Vec::new();
    let mut chars = json.char_indices();
    while let Some((start, c)) = chars.next() {
        if c == '"' {
            while let Some((_, c)) = chars.next().filter(|(_, c)| *c != '"') {
                if c == '\\' {
                    chars.next();
                }
            }
        } else if begins_number(c) {
            let end = chars.find(|(_, c)| !c.is_ascii_digit() && !"+-.eE".contains(*c));
            numbers.push(&json[start..end.map_or(json.len(), |(end, _)| end)]);
        }
    }
    numbers
}

/// Whether it is an integer, or a float as JSON libraries write it. They agree on the digits, but not
/// on when to use an exponent or how to spell it: `1e-07`, `1e-7`, `1.0E-7` or `0.0000001`.
fn keeps_its_digits(number: &str) -> bool {
    if !number.contains(['.', 'e', 'E']) {
        return number != "-0";
    }
    let Ok(float) = number.parse::<f64>() else { return false };
    match number.split_once(['e', 'E']) {
        Some((digits, exponent)) => exponent.parse::<i32>().is_ok_and(|exponent| {
            format!("{float:e}") == format!("{}e{exponent}", without_trailing_zeros(digits))
        }),
        None => float.to_string() == without_trailing_zeros(number),
    }
}

/// Within JSON, `12.50` is the number 12.5. Otherwise `printf '%.2f'` would give an object for some
/// amounts and text for others.
fn without_trailing_zeros(digits: &str) -> &str {
    if digits.contains('.') { digits.trim_end_matches('0').trim_end_matches('.') } else { digits }
}
