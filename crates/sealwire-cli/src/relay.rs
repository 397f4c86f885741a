//! `sealwire relay`

use std::num::{NonZeroU64, NonZeroUsize};
use std::path::PathBuf;

use anyhow::{Context, Result};
use sealwire::Identity;
use sealwire::internal::relay::{Relay, RelayOptions};
use sealwire::internal::text::parse_size;

use crate::serve::Stop;
use crate::{Setting, exit, input, output};

/// Run a relay, through which nodes behind NAT, proxies or networks without UDP reach each other
///
/// It carries their encrypted packets over WebSocket on one TCP port, and needs no directory or key.
/// It serves the keys that it is given, those who hold a grant from them, and their callers. Without
/// --tls-cert it speaks plain HTTP, as behind a reverse proxy.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  sealwire relay --listen 127.0.0.1:8080 --allow $(sealwire -d tools id) --url https://relay.example.com
  sealwire relay --listen [::]:443 --allow-file keys.txt --tls-cert fullchain.pem --tls-key privkey.pem")]
pub struct Run {
    /// The TCP address to listen on
    #[arg(long, value_name = "ADDR")]
    listen: String,
    /// Serve these keys, and those who hold a grant from them
    #[arg(long, value_name = "ID", num_args = 1.., value_delimiter = ',')]
    #[arg(required_unless_present = "allow_file")]
    allow: Vec<String>,
    /// A file of such keys, one a line. A `#` begins a comment
    #[arg(long, value_name = "FILE")]
    allow_file: Option<PathBuf>,
    /// Refuse these keys, and all grants that have passed through them
    #[arg(long, value_name = "ID", num_args = 1.., value_delimiter = ',')]
    deny: Vec<String>,
    /// What nodes call this relay. It refuses those that call it anything else [default: its own port, at its certificate's names or else its IP address]
    #[arg(long, value_name = "URL")]
    url: Vec<String>,
    /// Its certificate chain, in PEM. A renewed file is read within seconds
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// That certificate's private key, in PEM
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// The UDP address at which it sees nodes' public addresses. They send to the port of its URL [default: that of --listen]
    #[arg(long, value_name = "ADDR")]
    udp: Option<String>,
    /// Answer /metrics at this TCP address only [default: that of --listen]
    #[arg(long, value_name = "ADDR")]
    monitor: Option<String>,
    /// The connections of one key's callers, and of those to whom it has passed its grant [default: 8192]
    #[arg(long, value_name = "N")]
    connections_per_key: Option<NonZeroUsize>,
    /// What one connection may send in a second [default: 250MB]
    #[arg(long, value_name = "SIZE", value_parser = parse_rate)]
    rate: Option<NonZeroU64>,
}

fn parse_rate(text: &str) -> Result<NonZeroU64> {
    let size = text.trim();
    let bytes = parse_size(size.strip_suffix("/s").unwrap_or(size))?;
    NonZeroU64::new(bytes).filter(|_| bytes >= 16_000).context("a handshake needs at least 16kB")
}

/// Each line begins with a key. A key may have its addresses, a name or more keys after it.
fn parse_keys(text: &str) -> Result<Vec<Identity>> {
    let mut keys = Vec::new();
    for (line, number) in text.replace("\r\n", "\n").split(['\n', '\r']).zip(1..) {
        let line = line.split('#').next().unwrap_or_default().replace(',', " ");
        for (place, word) in line.split_whitespace().enumerate() {
            if place == 0 || word.starts_with("did:") {
                let key = word.split('@').next().unwrap_or_default();
                keys.push(key.parse().with_context(|| format!("line {number}"))?);
            }
        }
    }
    Ok(keys)
}

impl Run {
    pub async fn run(self, setting: &Setting) -> Result<()> {
        let names = setting.explainer()?.names;
        let resolve = |keys: &[String]| {
            let keys = keys.iter().map(|key| names.resolve(key).map_err(exit::usage));
            keys.map(|peer| Ok(peer?.identity())).collect::<Result<Vec<_>>>()
        };
        let mut allow = resolve(&self.allow)?;
        if let Some(path) = &self.allow_file {
            allow.extend(input::parse(path, parse_keys)?);
        }
        let urls = self.url.iter().map(|url| url.parse().map_err(exit::usage));
        let options = RelayOptions {
            listen: self.listen,
            allow,
            deny: resolve(&self.deny)?,
            urls: urls.collect::<Result<_>>()?,
            tls: self.tls_cert.zip(self.tls_key),
            udp: self.udp,
            monitor: self.monitor,
            connections_per_key: self.connections_per_key,
            bytes_per_second: self.rate,
        };
        // Each client takes a descriptor, and the usual limit is 1,024.
        sealwire_os::descriptor::raise_limit();
        let mut stop = Stop::watch()?;
        let relay = Relay::start(options).await?;
        // Nobody need be reading.
        output::line(format_args!("listening on {}", relay.url())).ok();
        if !relay.url().ends_with(&format!("/{}", relay.address())) {
            output::line(format_args!("its own address is {}", relay.address())).ok();
        }
        if let Some(address) = relay.monitor_address() {
            output::line(format_args!("metrics at http://{address}/metrics")).ok();
        }
        stop.asked().await;
        Ok(())
    }
}
