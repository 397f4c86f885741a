//! Requests to URLs that a server or an identity provider chose. They reach only public HTTPS
//! addresses, and places that the user named.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use http_body_util::{BodyExt, Limited};
use hyper::header::ACCEPT;
use hyper::{Method, StatusCode};
use ipnet::IpNet;
use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use reqwest::redirect::Policy;
use reqwest::{Client, RequestBuilder};
use serde::de::DeserializeOwned;
use url::{Host, Url};

use crate::descriptor::visible;
use crate::host::http::{client_builder, root_cause};
use crate::limits::{OAUTH_BYTES_MAX, OAUTH_TIMEOUT, REDIRECTS_MAX};

/// IANA's special-purpose ranges that are not the public internet, or that tunnel to IPv4.
static NOT_PUBLIC: LazyLock<Vec<IpNet>> = LazyLock::new(|| {
    let ranges = "0.0.0.0/8 10.0.0.0/8 100.64.0.0/10 127.0.0.0/8 169.254.0.0/16 172.16.0.0/12 \
        192.0.0.0/24 192.0.2.0/24 192.168.0.0/16 198.18.0.0/15 198.51.100.0/24 203.0.113.0/24 \
        224.0.0.0/3 ::/3 2001::/23 2001:db8::/32 2002::/16 4000::/2 8000::/1";
    ranges.split_whitespace().map(|range| range.parse().expect("it is a range")).collect()
});

pub struct Web {
    named: Named,
    /// Follows redirects, for documents that anyone may read.
    reader: Client,
    /// Follows none, for requests that carry credentials.
    poster: Client,
}

/// The URLs that the user wrote in `mcp.toml`.
#[derive(Clone)]
struct Named {
    urls: Arc<[Url]>,
    /// How to name another.
    remedy: &'static str,
}

impl Web {
    pub fn new(named: Vec<Url>, remedy: &'static str) -> Result<Self, String> {
        let named = Named { urls: named.into(), remedy };
        let guard = named.clone();
        let follow = Policy::custom(move |next| match guard.check(next.url()) {
            Err(refusal) => next.error(refusal),
            Ok(()) if next.previous().len() > REDIRECTS_MAX => next.stop(),
            Ok(()) => next.follow(),
        });
        let client = |redirects| {
            let client = client_builder().redirect(redirects).referer(false).timeout(OAUTH_TIMEOUT);
            client.dns_resolver(named.clone()).build().map_err(cause)
        };
        Ok(Self { reader: client(follow)?, poster: client(Policy::none())?, named })
    }

    fn url(&self, text: &str) -> Result<Url, String> {
        let url = Url::parse(text).map_err(|_| format!("\"{}\" is not a URL", visible(text)))?;
        self.named.check(&url).map(|()| url)
    }

    /// For a URL that the browser will open. Its name is looked up, and nothing is sent to it.
    pub async fn vet(&self, text: &str) -> Result<Url, String> {
        let url = self.url(text)?;
        if let Some(Host::Domain(name)) = url.host() {
            // With no browser here, a name may be known only where the browser is.
            self.named.check_addresses(name, &look_up(name).await.unwrap_or_default())?;
        }
        Ok(url)
    }

    pub fn request(&self, method: Method, url: &str) -> Result<RequestBuilder, String> {
        Ok(self.poster.request(method, self.url(url)?))
    }

    /// `None` if there is no JSON object at `url`. Many sites answer any path with a page or a 401.
    pub async fn document<T: DeserializeOwned>(&self, url: &str) -> Result<Option<T>, String> {
        let url = self.url(url)?;
        let (status, body) = send(self.reader.get(url.clone())).await?;
        if status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS {
            return Err(format!("{url} answered HTTP {status}"));
        }
        if !status.is_success() || !body.trim_ascii_start().starts_with(b"{") {
            return Ok(None);
        }
        let unfit =
            |error: serde_json::Error| format!("{url} is invalid: {}", visible(&error.to_string()));
        serde_json::from_slice(&body).map(Some).map_err(unfit)
    }
}

/// Asks for JSON, and reads the whole answer.
pub async fn send(request: RequestBuilder) -> Result<(StatusCode, Bytes), String> {
    let response = request.header(ACCEPT, "application/json").send().await.map_err(cause)?;
    let status = response.status();
    let origin = origin(response.url());
    let body = Limited::new(reqwest::Body::from(response), OAUTH_BYTES_MAX).collect().await;
    let body = body.map_err(|error| format!("the answer of {origin} cannot be read: {error}"))?;
    Ok((status, body.to_bytes()))
}

/// The innermost cause. Of the URL, which may hold a secret, it has only the origin.
pub fn cause(error: reqwest::Error) -> String {
    let to = error.url().map(|url| format!(" to {}", origin(url))).unwrap_or_default();
    format!("a request{to} failed: {}", root_cause(error))
}

pub fn origin(url: &Url) -> String {
    url.origin().ascii_serialization()
}

pub fn is_loopback(url: &Url) -> bool {
    url.host_str().is_some_and(is_loopback_name)
}

fn is_loopback_name(host: &str) -> bool {
    matches!(host, "localhost" | "127.0.0.1" | "[::1]")
}

fn is_public(address: IpAddr) -> bool {
    let address = match address.to_canonical() {
        // NAT64 leads to the IPv4 address at its end.
        IpAddr::V6(v6) if v6.segments()[..6] == [0x64, 0xff9b, 0, 0, 0, 0] => {
            Ipv4Addr::from_bits(v6.to_bits() as u32).into()
        }
        other => other,
    };
    !NOT_PUBLIC.iter().any(|range| range.contains(&address))
}

async fn look_up(name: &str) -> std::io::Result<Vec<SocketAddr>> {
    Ok(tokio::net::lookup_host((name, 0)).await?.collect())
}

impl Named {
    fn has_host(&self, host: &str) -> bool {
        let is_same = |named| named == host || (is_loopback_name(named) && is_loopback_name(host));
        self.urls.iter().filter_map(Url::host_str).any(is_same)
    }

    /// A name's addresses are checked when it is resolved.
    fn check(&self, url: &Url) -> Result<(), String> {
        let Some(host) = url.host_str().filter(|_| matches!(url.scheme(), "http" | "https")) else {
            return Err(format!("a `{}:` URL is refused", url.scheme()));
        };
        let is_named = self.urls.iter().any(|named| named.origin() == url.origin());
        if is_named || (is_loopback(url) && self.has_host(host)) {
            return Ok(());
        }
        if url.scheme() == "http" {
            return Err(format!("{} is refused: it is plain HTTP; {}", origin(url), self.remedy));
        }
        match url.host() {
            Some(Host::Ipv4(address)) => self.check_addresses(host, &[(address, 0).into()]),
            Some(Host::Ipv6(address)) => self.check_addresses(host, &[(address, 0).into()]),
            _ => Ok(()),
        }
    }

    fn check_addresses(&self, host: &str, addresses: &[SocketAddr]) -> Result<(), String> {
        match self.has_host(host) || addresses.iter().all(|address| is_public(address.ip())) {
            true => Ok(()),
            false => Err(format!("{host} is refused: it is a private address; {}", self.remedy)),
        }
    }
}

/// The addresses that are checked are the ones that are dialled, so a name cannot change in between.
impl Resolve for Named {
    fn resolve(&self, name: Name) -> Resolving {
        let named = self.clone();
        Box::pin(async move {
            let addresses = look_up(name.as_str()).await?;
            named.check_addresses(name.as_str(), &addresses)?;
            Ok(Box::new(addresses.into_iter()) as Addrs)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Judges the text alone, and sends nothing.
    fn allows(named: &str, url: &str) -> bool {
        let named = Named { urls: [named.parse().unwrap()].into(), remedy: "" };
        named.check(&url.parse().unwrap()).is_ok()
    }

    #[test]
    fn a_public_server_leads_only_to_public_https() {
        let server = "https://mcp.example/mcp";
        for host in ["login.example", "11.0.0.1", "[2600::1]", "[64:ff9b::b00:1]"] {
            assert!(allows(server, &format!("https://{host}/")), "{host}");
            assert!(!allows(server, &format!("http://{host}/")), "{host}");
        }
        let private = "127.0.0.1 2130706433 0x7f.1 0.0.0.0 10.1.2.3 100.64.0.1 169.254.0.1 172.31.0.1 \
            192.168.0.1 255.255.255.255 [::] [::1] [::ffff:10.0.0.1] [64:ff9b::a00:1] [2002:a00:1::] \
            [fd00::1] [fe80::1]";
        for host in private.split_whitespace() {
            assert!(!allows(server, &format!("https://{host}/")), "{host}");
        }
        for url in ["http://mcp.example/", "http://localhost/", "file:///x", "javascript:0"] {
            assert!(!allows(server, url), "{url}");
        }
    }

    #[test]
    fn naming_a_place_opens_only_that_place() {
        assert!(allows("http://10.0.0.1:8000/mcp", "http://10.0.0.1:8000/token"));
        assert!(allows("http://10.0.0.1:8000/mcp", "https://10.0.0.1/token"));
        assert!(!allows("http://10.0.0.1:8000/mcp", "http://10.0.0.1:9000/token"));
        assert!(!allows("http://10.0.0.1:8000/mcp", "https://10.0.0.2/token"));
        assert!(allows("http://127.0.0.1:8000/mcp", "http://localhost:9000/token"));
        assert!(!allows("http://127.0.0.1:8000/mcp", "https://10.0.0.1/token"));
    }
}
