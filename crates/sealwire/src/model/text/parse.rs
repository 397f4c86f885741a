//! Spans, sizes, times, grants and settings' names, as people write them.

use std::time::Duration;

use bytesize::ByteSize;
use jiff::civil::{Date, DateTime};
use jiff::fmt::strtime::BrokenDownTime;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Span, SpanRelativeTo, Timestamp, ZonedDateTime};
use sealwire_proto::grant::Grant;
use sealwire_proto::{ParseError, Time};

/// Reads `30s`, `5 minutes`, `1h30m`, `2d`, `PT5M`, or a bare number of seconds.
pub fn parse_span(text: &str) -> Result<Duration, ParseError> {
    check_unit(text)?;
    let span = match text.trim().parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => signed_span(text).and_then(|span| span.try_into().ok()),
    };
    span.ok_or_else(|| {
        let is_calendar = |span: Span| span.get_years() != 0 || span.get_months() != 0;
        ParseError(match text.trim().to_lowercase().parse().is_ok_and(is_calendar) {
            true => {
                format!("months and years differ in length, so write {text:?} in days, as in 30d")
            }
            false => format!("{text:?} is not a span of time: write it as in 30s, 5m, 1h30m or 7d"),
        })
    })
}

/// Letter case is ignored, but many tools read a lone capital M as months.
fn check_unit(text: &str) -> Result<(), ParseError> {
    let span = text.trim().trim_start_matches("in ").trim_end_matches("ago").trim_end();
    match span.strip_suffix('M').is_some_and(|number| number.trim().parse::<f64>().is_ok()) {
        true => Err(ParseError(format!(
            "{text:?} may mean minutes or months: write it as in 5m or 150d"
        ))),
        false => Ok(()),
    }
}

/// Refuses an age that is easily meant as longer than it reads, since erasing cannot be undone.
pub fn check_age(text: &str) -> Result<&str, ParseError> {
    let number = text.trim().trim_end_matches("ago").trim_end().trim_end_matches(['m', 'M']);
    match number.trim_end().parse::<f64>() {
        // A larger number is a Unix time.
        Ok(number) if number < 1e9 => Err(ParseError(format!(
            "{text:?} needs a unit that cannot be mistaken: write it as in 30d, 12h or 5 minutes"
        ))),
        _ => Ok(text),
    }
}

/// Reads `500MB`, `1.5 GiB`, `10g`, or a bare number of bytes.
pub fn parse_size(text: &str) -> Result<u64, ParseError> {
    let size = text.trim().parse::<ByteSize>().map(|size| size.as_u64());
    size.map_err(|_| ParseError(format!("{text:?} is not a size: write it as in 500MB or 1.5GiB")))
}

fn signed_span(text: &str) -> Option<SignedDuration> {
    let span: Span = text.trim().to_lowercase().replace(" and ", " ").parse().ok()?;
    span.to_duration(SpanRelativeTo::days_are_24_hours()).ok()
}

/// Reads a time in RFC 3339 or RFC 2822, `now`, Unix seconds or milliseconds, a day (`2027-01-31`,
/// `31 Jan 2027`, `yesterday`), a time of day (`09:30`, `9pm`) or both, or a span: `10m` and `10m ago`
/// are past, and `in 10m` is to come. With no offset it is local time.
pub fn parse_time(text: &str, now: Time) -> Result<Time, ParseError> {
    check_unit(text)?;
    let time = instant(&text.trim().to_lowercase(), Timestamp::from(now));
    time.map(Time::from).ok_or_else(|| {
        ParseError(format!(
            "{text:?} is not a time: write it year first, as in 2027-01-31 or \
             2027-01-31T09:30+01:00, or as in 09:30, yesterday, `10m ago` or `in 2h`"
        ))
    })
}

fn instant(text: &str, now: Timestamp) -> Option<Timestamp> {
    let dashed = text.replace('/', "-");
    let digits = text.trim_start_matches('@');
    let iso = dashed.replace(" utc", "z").replace(" +", "+").replace(" -", "-");
    let (civil, zone) = match dashed.strip_suffix(" utc").or(dashed.strip_suffix(" gmt")) {
        Some(civil) => (civil, TimeZone::UTC),
        None => (&*dashed, TimeZone::system()),
    };
    let today = now.to_zoned_datetime(zone.clone()).date();
    let is_unix = |length| digits.len() == length && digits.bytes().all(|it| it.is_ascii_digit());
    let civil: DateTime = match text {
        "now" => return Some(now),
        _ if is_unix(10) => return Timestamp::from_second(digits.parse().ok()?).ok(),
        _ if is_unix(13) => return Timestamp::from_millisecond(digits.parse().ok()?).ok(),
        _ if let Ok(time) = iso.parse() => return Some(time),
        _ if let Ok(time) = text.parse::<ZonedDateTime>() => return Some(time.timestamp()),
        _ if let Ok(time) = jiff::fmt::rfc2822::parse(text) => return Some(time.timestamp()),
        _ if let Ok(time) = civil.parse() => time,
        _ if let Some(time) = day_and_time(&civil.replace(',', ""), today) => time,
        _ if let Some(span) = text.strip_prefix("in ").or(text.strip_prefix('+')) => {
            return now.checked_add(signed_span(span)?).ok();
        }
        _ => return now.checked_sub(signed_span(text)?.abs()).ok(),
    };
    Some(civil.to_zoned_datetime(zone).ok()?.timestamp())
}

/// A day, a time of day, or both. No format leaves it open which number is the month.
fn day_and_time(text: &str, today: Date) -> Option<DateTime> {
    const DATES: [&str; 5] = ["%Y-%m-%d", "%d %B %Y", "%d %b %Y", "%B %d %Y", "%b %d %Y"];
    const TIMES: [&str; 4] = ["%H:%M:%S%.f", "%H:%M", "%I:%M %p", "%I %p"];
    let named =
        [("today", Ok(today)), ("yesterday", today.yesterday()), ("tomorrow", today.tomorrow())];
    let named = named.into_iter().find_map(|(name, day)| day.ok().zip(text.strip_prefix(name)));
    let written = DATES.iter().find_map(|format| {
        let (fields, length) = BrokenDownTime::parse_prefix(format, text).ok()?;
        // A year of two digits would be one of the first century.
        fields.to_date().ok().filter(|day| day.year() >= 1970).zip(text.get(length..))
    });
    let (day, time) = match named.or(written) {
        Some((day, "")) => return Some(day.into()),
        Some((day, rest)) => (day, rest.strip_prefix(' ')?.trim_start()),
        None => (today, text),
    };
    let time = TIMES.iter().find_map(|format| jiff::civil::Time::strptime(format, time).ok());
    Some(day.to_datetime(time?))
}

/// Reads one grant or several, one after another, however their lines were wrapped.
pub fn parse_grants(text: &str) -> Result<Vec<Grant>, ParseError> {
    let text: String = text.chars().filter(|&c| !c.is_whitespace() && c != '\u{feff}').collect();
    // Only a label has a colon.
    let starts = text.match_indices(':').skip(1).map(|(at, _)| at);
    let starts =
        starts.map(|at| text.floor_char_boundary(at.saturating_sub("sealwire-grant".len())));
    let bounds: Vec<_> = [0].into_iter().chain(starts).chain([text.len()]).collect();
    bounds.windows(2).map(|bounds| text[bounds[0]..bounds[1]].parse()).collect()
}

/// Fails at the first key that is not `known`, and suggests the nearest that is.
pub fn check_keys<'a>(
    keys: impl IntoIterator<Item = &'a String>,
    known: &[&str],
) -> Result<(), ParseError> {
    let Some(unknown) = keys.into_iter().find(|key| !known.contains(&key.as_str())) else {
        return Ok(());
    };
    let likeness = |known: &str| strsim::jaro_winkler(known, &unknown.to_lowercase());
    let nearest = known.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
    Err(ParseError(match nearest.filter(|nearest| likeness(nearest) > 0.7) {
        Some(nearest) => format!("there is no setting {unknown:?}; did you mean {nearest:?}?"),
        None => format!("there is no setting {unknown:?}; there are {}", known.join(", ")),
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spans_have_many_spellings() {
        for text in ["90m", "1h30m", "1h 30m", "1.5h", " 90 Minutes\r\n", "PT1H30M", "5400"] {
            assert_eq!(parse_span(text), Ok(Duration::from_mins(90)), "{text}");
        }
        assert_eq!(parse_span("1 hour and 30 minutes"), Ok(Duration::from_mins(90)));
        assert!(parse_span("1y").unwrap_err().0.contains("in days"));
        assert_eq!(parse_span("2d"), Ok(Duration::from_hours(48)));
        for text in ["", "-5m", "5m ago", "1 month", "6M", "soon", "inf", "nan"] {
            assert!(parse_span(text).is_err(), "{text}");
        }
    }

    #[test]
    fn times_have_many_spellings() {
        let time: Time = "2027-01-31T09:30:00Z".parse().unwrap();
        let now = time + Duration::from_mins(10);
        for text in [
            "2027-01-31T09:30Z",
            "2027-01-31 09:30:00 UTC",
            "2027/01/31 10:30 +01:00",
            "2027-01-31 04:30:00 -0500",
            "Sun, 31 Jan 2027 09:30:00 GMT",
            "1801387800",
            "1801387800000",
            "2027-1-31 9:30 GMT",
            "January 31, 2027 9:30 AM UTC",
            "31 Jan 2027 09:30 UTC",
            "9:30am UTC",
            "10m",
            "10 minutes ago",
        ] {
            assert_eq!(parse_time(text, now), Ok(time), "{text}");
        }
        assert_eq!(parse_time("in 10m", time), Ok(now));
        assert_eq!(parse_time("2027-01-31", now), parse_time("2027-01-31 00:00", now));
        assert_eq!(parse_time("0:00", now), parse_time("today", now));
        assert_eq!(parse_time("Jan 31 2027", now), parse_time("2027-01-31", now));
        let evening = "2027-01-30T21:00:00Z".parse();
        assert_eq!(parse_time("yesterday 9pm UTC", now).ok(), evening.ok());
        let unclear = ["01/02/2027", "01/02/27", "31 Jan 27", "31.01.2027", "2027-01-31 09:30 EST"];
        for text in unclear.into_iter().chain(["2027", "09:30+01:00", "2027-02-30", "6M ago", ""]) {
            assert!(parse_time(text, now).is_err(), "{text}");
        }
    }
}
