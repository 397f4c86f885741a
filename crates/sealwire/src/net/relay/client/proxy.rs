//! The proxy that the environment names, and its tunnel.

use hyper::header::{self, HeaderValue};
use hyper::{Request, StatusCode, Uri};
use hyper_util::client::proxy::matcher::Matcher;
use hyper_util::rt::TokioIo;

use super::{Failure, switch};
use crate::model::relay::RelayUrl;
use crate::net::relay::websocket::Transport;

/// In order of precedence. A WebSocket always needs a tunnel, so even a plain one prefers the proxy
/// for HTTPS (RFC 6455 §4.1).
const FOR_HTTPS: [&str; 4] = ["HTTPS_PROXY", "https_proxy", "ALL_PROXY", "all_proxy"];
const FOR_HTTP: [&str; 6] =
    ["HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "http_proxy", "ALL_PROXY", "all_proxy"];
const EXCEPTIONS: [&str; 2] = ["NO_PROXY", "no_proxy"];

pub struct Proxy {
    /// Without its credentials.
    pub url: RelayUrl,
    authorization: Option<HeaderValue>,
}

impl Proxy {
    pub fn from_environment(relay: &RelayUrl) -> Result<Option<Self>, Failure> {
        Self::choose(relay, |name| Some(std::env::var_os(name)?.to_string_lossy().into()))
    }

    /// A proxy that cannot be used is an error, since going round it might break a company's rules.
    fn choose(
        relay: &RelayUrl,
        variable: impl Fn(&str) -> Option<String>,
    ) -> Result<Option<Self>, Failure> {
        let first_of = |names: &[&'static str]| {
            let set =
                names.iter().filter_map(|name| Some((*name, variable(name)?.trim().to_owned())));
            set.into_iter().find(|(_, value)| !value.is_empty())
        };
        let Some((name, value)) = first_of(if relay.is_secure { &FOR_HTTPS } else { &FOR_HTTP })
        else {
            return Ok(None);
        };
        let target: Uri = relay.to_string().parse().map_err(Failure::new)?;
        let exceptions = first_of(&EXCEPTIONS).unwrap_or_default().1.to_ascii_lowercase();
        // The matcher drops a value that it cannot parse, so the exceptions are asked about first.
        let any = Matcher::builder().all("http://proxy").no(exceptions).build_lossy();
        if any.intercept(&target).is_none() {
            return Ok(None);
        }
        let proxy =
            Matcher::builder().all(value).build_lossy().intercept(&target).and_then(|found| {
                let url = found.uri().to_string().parse().ok()?;
                Some(Self { url, authorization: found.basic_auth().cloned() })
            });
        // The value is not quoted, since it may hold a password.
        proxy.map(Some).ok_or_else(|| {
            Failure::new(format_args!(
                "{name} names no HTTP proxy: write it as in http://user:password@proxy:3128, with \
                 a password's special characters percent-encoded"
            ))
        })
    }

    /// The proxy looks the relay's name up, since a host behind one often cannot.
    pub async fn tunnel(
        &self,
        transport: Box<dyn Transport>,
        relay: &RelayUrl,
    ) -> Result<Box<dyn Transport>, String> {
        let target = format!("{}:{}", relay.host, relay.port);
        let mut request = Request::connect(&target).header(header::HOST, &target);
        if let Some(authorization) = &self.authorization {
            request = request.header(header::PROXY_AUTHORIZATION, authorization);
        }
        match switch(transport, request).await? {
            Ok((tunnel, _)) => Ok(Box::new(TokioIo::new(tunnel))),
            Err(
                status @ (StatusCode::PROXY_AUTHENTICATION_REQUIRED | StatusCode::UNAUTHORIZED),
            ) => Err(format!("it answered {status}; check the user and password in its URL")),
            Err(status) => Err(format!("it answered {status} to CONNECT {target}")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn choose(relay: &str, variables: &[(&str, &str)]) -> Result<Option<String>, String> {
        let variable = |name: &str| Some(variables.iter().find(|it| it.0 == name)?.1.to_owned());
        let chosen = Proxy::choose(&relay.parse().unwrap(), variable);
        Ok(chosen.map_err(|failure| failure.cause)?.map(|proxy| proxy.url.to_string()))
    }

    #[test]
    fn the_variables_work_as_people_set_them_and_a_bad_one_is_never_passed_over() {
        let proxy = Ok(Some("http://proxy:3128".into()));
        for value in ["http://proxy:3128", "proxy:3128", " HTTP://u:p@Proxy:3128/\r"] {
            assert_eq!(
                choose("https://r.test", &[("HTTPS_PROXY", ""), ("https_proxy", value)]),
                proxy
            );
        }
        assert_eq!(choose("http://r.test", &[("HTTPS_PROXY", "proxy:3128")]), proxy);
        assert_eq!(choose("http://r.test", &[("http_proxy", "proxy:3128")]), proxy);
        assert_eq!(choose("https://r.test", &[("HTTP_PROXY", "proxy:3128")]), Ok(None));
        for exceptions in ["*", "localhost, .TEST", "r.test"] {
            let variables = [("ALL_PROXY", "socks5://proxy"), ("no_proxy", exceptions)];
            assert_eq!(choose("https://r.test", &variables), Ok(None));
        }
        for value in
            ["socks5://u:secret@proxy:1080", "http://u:secret @proxy", "http://u:a@secret@p"]
        {
            let error = choose("https://r.test", &[("HTTPS_PROXY", value)]).unwrap_err();
            assert!(error.contains("HTTPS_PROXY names no") && !error.contains("secret"), "{error}");
        }
    }
}
