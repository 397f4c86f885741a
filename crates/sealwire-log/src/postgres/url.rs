//! Reads a database's URL. No error quotes it, since a mistyped password may be in any part.

use std::net::IpAddr;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use tokio_postgres::config::{Config, Host, SslMode, TargetSessionAttrs};

use super::Database;
use super::tls::Certificates;
use crate::error::{LogError, Result};

const LEASE: Duration = Duration::from_secs(3);
const LEASE_SECONDS: std::ops::RangeInclusive<f64> = 1.0..=3600.0;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// A server's machine may die without closing its connections. By default TCP finds out in two hours.
const SILENCE_MAX: Duration = Duration::from_secs(60);
const PROBE_INTERVAL: Duration = Duration::from_secs(10);

const OWN_PARAMETERS: &str = "sslmode sslrootcert sslcert sslkey lease identity";
const CLIENT_PARAMETERS: &str = "host hostaddr port user password dbname options connect_timeout \
    channel_binding sslnegotiation target_session_attrs";

fn invalid(why: impl std::fmt::Display) -> LogError {
    LogError::InvalidUrl(why.to_string())
}

impl std::str::FromStr for Database {
    type Err = LogError;

    fn from_str(url: &str) -> Result<Self> {
        let (base, query) = split(url.trim())?;
        let (mut certificates, mut wants_tls) = (Certificates::default(), None);
        let (mut lease, mut identity, mut passed_on) = (LEASE, None, Vec::new());
        for (number, parameter) in (1..).zip(query.split('&').filter(|it| !it.is_empty())) {
            let (name, value) = parameter.split_once('=').unwrap_or_default();
            let value = percent_decode_str(value).decode_utf8_lossy();
            match name {
                "sslmode" => wants_tls = Some(parse_mode(&value)?),
                "sslrootcert" => certificates.roots = Some((*value).into()),
                "sslcert" => certificates.own = Some((*value).into()),
                "sslkey" => certificates.key = Some((*value).into()),
                "lease" => lease = parse_lease(&value)?,
                "identity" => {
                    let unfit = |_| invalid("`identity` is not of the form did:key:z6Mk…");
                    identity = Some(value.parse().map_err(unfit)?);
                }
                _ if CLIENT_PARAMETERS.split(' ').any(|it| it == name) => passed_on.push(parameter),
                _ => {
                    return Err(invalid(format_args!(
                        "its parameter number {number} is none of: {OWN_PARAMETERS} {CLIENT_PARAMETERS}"
                    )));
                }
            }
        }
        if certificates.own.is_some() != certificates.key.is_some() {
            return Err(invalid("`sslcert` and `sslkey` go together"));
        }
        let mut config = parse_config(&format!("postgres://{base}?{}", passed_on.join("&")))?;
        let uses_tls = wants_tls.unwrap_or(certificates.are_named() || !is_local(&config));
        config.ssl_mode(if uses_tls { SslMode::Require } else { SslMode::Disable });
        let database = Self { config, tls: uses_tls.then_some(certificates), lease, identity };
        // A parameter in the wrong place, which may be the password, has become part of a name.
        if database.to_string().contains('=') {
            return Err(invalid("its parameters must begin with ? and be joined by &"));
        }
        Ok(database)
    }
}

/// What follows the scheme, before and after the `?`.
fn split(url: &str) -> Result<(&str, &str)> {
    let is_ours = |scheme: &str| ["postgres", "postgresql"].contains(&&*scheme.to_lowercase());
    let Some((_, rest)) = url.split_once("://").filter(|(scheme, _)| is_ours(scheme)) else {
        return Err(invalid("it begins with neither `postgres` nor `postgresql` and `://`"));
    };
    // Otherwise a part of the password would be taken for a host or a user, and be shown as one.
    if rest.rsplit_once('@').is_some_and(|(login, _)| login.contains(['@', '/', '?'])) {
        return Err(invalid("in a password or a parameter, write @ as %40, / as %2F and ? as %3F"));
    }
    Ok(rest.split_once('?').unwrap_or((rest, "")))
}

fn parse_config(url: &str) -> Result<Config> {
    let mut config: Config =
        url.parse().map_err(|error| invalid(super::database::cause(&error)))?;
    if config.get_hosts().is_empty() {
        return Err(invalid("it names no host; for a Unix socket, add ?host=/var/run/postgresql"));
    }
    if config.get_connect_timeout().is_none() {
        config.connect_timeout(CONNECT_TIMEOUT);
    }
    config.tcp_user_timeout(SILENCE_MAX);
    config.keepalives_idle(PROBE_INTERVAL).keepalives_interval(PROBE_INTERVAL);
    if config.get_hosts().len() > 1 && config.get_target_session_attrs() == TargetSessionAttrs::Any
    {
        config.target_session_attrs(TargetSessionAttrs::ReadWrite);
    }
    Ok(config)
}

fn parse_mode(mode: &str) -> Result<bool> {
    match mode {
        "disable" => Ok(false),
        "require" | "verify-ca" | "verify-full" => Ok(true),
        _ => Err(invalid(
            "`sslmode` must be verify-full, or disable; no mode falls back to plain text by itself",
        )),
    }
}

fn parse_lease(text: &str) -> Result<Duration> {
    let seconds = text.strip_suffix('s').unwrap_or(text).parse().ok();
    let seconds = seconds.filter(|seconds| LEASE_SECONDS.contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or_else(|| invalid("`lease` is 1 to 3600 seconds"))
}

fn is_local(config: &Config) -> bool {
    let is_here = |host: &Host| match host {
        Host::Unix(_) => true,
        Host::Tcp(name) => {
            name.eq_ignore_ascii_case("localhost")
                || name.parse().is_ok_and(|address: IpAddr| address.is_loopback())
        }
    };
    config.get_hosts().iter().all(is_here) && config.get_hostaddrs().iter().all(IpAddr::is_loopback)
}
