//! Reads a database's URL as libpq does. No error quotes it, since a mistyped password may be in any
//! part.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use tokio_postgres::config::{ChannelBinding, Config, SslNegotiation};

use super::database::{Database, Host, Target};
use super::tls::Certificates;
use crate::error::{LogError, Result};

const PORT: u16 = 5432;
const LEASE: Duration = Duration::from_secs(3);
const LEASE_SECONDS: std::ops::RangeInclusive<f64> = 1.0..=3600.0;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// A server's machine may die without closing its connections. By default TCP finds out in two hours.
const SILENCE_MAX: Duration = Duration::from_secs(60);
const PROBE_INTERVAL: Duration = Duration::from_secs(10);

const PARAMETERS: &str = "sslmode sslrootcert sslcert sslkey lease identity host hostaddr port user \
    password dbname options application_name connect_timeout channel_binding sslnegotiation \
    target_session_attrs";

fn invalid(why: impl std::fmt::Display) -> LogError {
    LogError::InvalidUrl(why.to_string())
}

impl std::str::FromStr for Database {
    type Err = LogError;

    fn from_str(url: &str) -> Result<Self> {
        let values = Values::read(url.trim())?;
        let hosts = values.hosts()?;
        let identity = values.text("identity")?.map(|text| text.parse()).transpose();
        let database = Self {
            config: values.config()?,
            target: values.target(hosts.len())?,
            connect_timeout: values.connect_timeout()?,
            tls: values.tls(&hosts)?,
            lease: values.text("lease")?.map_or(Ok(LEASE), |text| parse_lease(&text))?,
            identity: identity
                .map_err(|_| invalid("`identity` is not of the form did:key:z6Mk…"))?,
            hosts,
            last_host: Default::default(),
            shutdown: Default::default(),
        };
        // A parameter in the wrong place, which may be the password, has become part of a name.
        if database.to_string().contains('=') {
            return Err(invalid("its parameters must begin with ? and be joined by &"));
        }
        Ok(database)
    }
}

/// Each part of a URL under its parameter's name, still percent-encoded. A later one replaces an
/// earlier one, so the query wins over the rest.
#[derive(Default)]
struct Values<'a>(BTreeMap<&'a str, String>);

impl<'a> Values<'a> {
    fn read(url: &'a str) -> Result<Self> {
        let is_ours = |scheme: &str| ["postgres", "postgresql"].contains(&&*scheme.to_lowercase());
        let Some((_, rest)) = url.split_once("://").filter(|(scheme, _)| is_ours(scheme)) else {
            return Err(invalid("it begins with neither `postgres` nor `postgresql` and `://`"));
        };
        let (login, rest) = rest.rsplit_once('@').unwrap_or(("", rest));
        // Otherwise a part of the password would be taken for a host or a user, and be shown as one.
        if login.contains(['@', '/', '?']) {
            return Err(invalid(
                "in a password or a parameter, write @ as %40, / as %2F and ? as %3F",
            ));
        }
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (places, name) = rest.split_once('/').unwrap_or((rest, ""));
        let (user, password) = login.split_once(':').unwrap_or((login, ""));
        let places = places.split(',').map(split_port).collect::<Result<Vec<_>>>()?;
        let (hosts, ports): (Vec<_>, Vec<_>) = places.into_iter().unzip();

        let mut values = Self::default();
        values.0.insert("user", user.into());
        values.0.insert("password", password.into());
        values.0.insert("host", hosts.join(","));
        values.0.insert("port", ports.join(","));
        values.0.insert("dbname", name.into());
        for (number, parameter) in (1..).zip(query.split('&').filter(|it| !it.is_empty())) {
            let (name, value) = parameter.split_once('=').unwrap_or_default();
            if !PARAMETERS.split(' ').any(|known| known == name) {
                return Err(invalid(format_args!(
                    "its parameter number {number} is none of: {PARAMETERS}"
                )));
            }
            values.0.insert(name, value.into());
        }
        values.0.retain(|_, value| !value.is_empty());
        Ok(values)
    }

    fn bytes(&self, name: &str) -> Option<Vec<u8>> {
        self.0.get(name).map(|value| percent_decode_str(value).collect())
    }

    fn text(&self, name: &str) -> Result<Option<String>> {
        let text = self.bytes(name).map(String::from_utf8).transpose();
        text.map_err(|_| invalid(format_args!("`{name}` is not UTF-8")))
    }

    fn list(&self, name: &str) -> Result<Vec<String>> {
        let text = self.text(name)?;
        Ok(text.iter().flat_map(|text| text.split(',')).map(String::from).collect())
    }

    fn choice<T: Copy>(&self, name: &str, choices: &[(&str, T)]) -> Result<Option<T>> {
        let Some(text) = self.text(name)? else { return Ok(None) };
        match choices.iter().find(|(word, _)| *word == text) {
            Some((_, value)) => Ok(Some(*value)),
            None => {
                let words: Vec<_> = choices.iter().map(|(word, _)| *word).collect();
                Err(invalid(format_args!("`{name}` must be one of: {}", words.join(" "))))
            }
        }
    }

    fn hosts(&self) -> Result<Vec<Host>> {
        let names = self.list("host")?;
        let addresses = self.list("hostaddr")?;
        let ports = self.list("port")?;
        let count = names.len().max(addresses.len()).max(1);
        if !names.is_empty() && !addresses.is_empty() && names.len() != addresses.len() {
            return Err(invalid("`hostaddr` must have one address for each host"));
        }
        if ports.len() > 1 && ports.len() != count {
            return Err(invalid("it must have one port, or one for each host"));
        }
        let host = |index: usize| {
            let address = item(&addresses, index).map(str::parse).transpose();
            let address = address.map_err(|_| invalid("`hostaddr` is not an IP address"))?;
            let port = item(&ports, if ports.len() == 1 { 0 } else { index });
            let port = port.map_or(Some(PORT), |port| port.parse().ok()).filter(|port| *port != 0);
            let port = port.ok_or_else(|| invalid("a port is not a number from 1 to 65535"))?;
            let name = item(&names, index).or(item(&addresses, index)).ok_or_else(|| {
                invalid("it names no host; for a Unix socket, add ?host=/var/run/postgresql")
            })?;
            Ok(Host { name: name.into(), address, port })
        };
        (0..count).map(host).collect()
    }

    fn config(&self) -> Result<Config> {
        let mut config = Config::new();
        if let Some(user) = self.text("user")? {
            config.user(user);
        }
        if let Some(password) = self.bytes("password") {
            config.password(password);
        }
        if let Some(name) = self.text("dbname")? {
            config.dbname(name);
        }
        if let Some(options) = self.text("options")? {
            config.options(options);
        }
        config.application_name(self.text("application_name")?.as_deref().unwrap_or("sealwire"));
        let bindings = [
            ("disable", ChannelBinding::Disable),
            ("prefer", ChannelBinding::Prefer),
            ("require", ChannelBinding::Require),
        ];
        if let Some(binding) = self.choice("channel_binding", &bindings)? {
            config.channel_binding(binding);
        }
        let negotiations =
            [("postgres", SslNegotiation::Postgres), ("direct", SslNegotiation::Direct)];
        config.ssl_negotiation(self.choice("sslnegotiation", &negotiations)?.unwrap_or_default());
        config.tcp_user_timeout(SILENCE_MAX);
        config.keepalives_idle(PROBE_INTERVAL).keepalives_interval(PROBE_INTERVAL);
        Ok(config)
    }

    fn target(&self, hosts: usize) -> Result<Target> {
        let targets = [
            ("any", Target::Any),
            ("read-write", Target::ReadWrite),
            ("read-only", Target::ReadOnly),
            ("primary", Target::Primary),
            ("standby", Target::Standby),
            ("prefer-standby", Target::PreferStandby),
        ];
        let default = if hosts > 1 { Target::ReadWrite } else { Target::Any };
        Ok(self.choice("target_session_attrs", &targets)?.unwrap_or(default))
    }

    fn connect_timeout(&self) -> Result<Duration> {
        let seconds = self.text("connect_timeout")?.map_or(Ok(0), |text| text.parse::<i32>());
        match seconds.map_err(|_| invalid("`connect_timeout` is not a whole number of seconds"))? {
            ..=0 => Ok(CONNECT_TIMEOUT),
            seconds => Ok(Duration::from_secs(seconds as u64)),
        }
    }

    fn tls(&self, hosts: &[Host]) -> Result<Option<Certificates>> {
        let mode = self.text("sslmode")?;
        let roots = self.text("sslrootcert")?;
        let own = self.text("sslcert")?.map(PathBuf::from);
        let key = self.text("sslkey")?.map(PathBuf::from);
        if own.is_some() != key.is_some() {
            return Err(invalid("`sslcert` and `sslkey` go together"));
        }
        let uses_tls = match mode.as_deref() {
            None => roots.is_some() || own.is_some() || !hosts.iter().all(Host::is_local),
            Some("disable") => false,
            Some("require" | "verify-ca" | "verify-full") => true,
            Some(_) => {
                return Err(invalid(
                    "`sslmode` must be verify-full, verify-ca or disable; no mode falls back to plain text by itself",
                ));
            }
        };
        let roots = roots.filter(|roots| roots != "system").map(PathBuf::from);
        // Anyone can get a certificate from the system's roots, for some name.
        let checks_name = mode.as_deref() != Some("verify-ca") || roots.is_none();
        Ok(uses_tls.then_some(Certificates { roots, checks_name, own, key }))
    }
}

/// An empty item of a list stands for the default.
fn item(list: &[String], index: usize) -> Option<&str> {
    list.get(index).map(String::as_str).filter(|item| !item.is_empty())
}

/// `HOST:PORT` or `[ADDRESS]:PORT`, where either may be absent.
fn split_port(place: &str) -> Result<(&str, &str)> {
    let Some(bracketed) = place.strip_prefix('[') else {
        return Ok(place.split_once(':').unwrap_or((place, "")));
    };
    let split = bracketed.split_once("]:").or_else(|| Some((bracketed.strip_suffix(']')?, "")));
    split.ok_or_else(|| invalid("an IPv6 address must be written as [ADDRESS]:PORT"))
}

fn parse_lease(text: &str) -> Result<Duration> {
    let seconds = text.strip_suffix('s').unwrap_or(text).parse().ok();
    let seconds = seconds.filter(|seconds| LEASE_SECONDS.contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or_else(|| invalid("`lease` is 1 to 3600 seconds"))
}
