//! What a server says in `WWW-Authenticate` when it refuses a request.

use std::collections::BTreeSet;

use http_auth::ChallengeParser;
use hyper::StatusCode;
use hyper::header::WWW_AUTHENTICATE;
use reqwest::Response;
use serde::{Deserialize, Serialize};

use super::settings::is_scope;
use crate::limits::SCOPES_MAX;

#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Challenge {
    pub resource_metadata: Option<String>,
    pub scopes: BTreeSet<String>,
}

impl Challenge {
    /// `None` unless the response is a 401, or a 403 for want of scopes.
    pub fn of(response: &Response) -> Option<Self> {
        let headers = response.headers().get_all(WWW_AUTHENTICATE);
        let bearer = headers
            .iter()
            .filter_map(|header| header.to_str().ok())
            .flat_map(|header| ChallengeParser::new(header).map_while(Result::ok))
            .find(|challenge| challenge.scheme.eq_ignore_ascii_case("bearer"));
        let param = |name| {
            let found =
                bearer.as_ref()?.params.iter().find(|(key, _)| key.eq_ignore_ascii_case(name));
            found.map(|(_, value)| value.to_unescaped())
        };
        match response.status() {
            StatusCode::UNAUTHORIZED => {}
            StatusCode::FORBIDDEN if param("error")? == "insufficient_scope" => {}
            _ => return None,
        }
        let scope = param("scope").unwrap_or_default();
        let scopes = scope.split(' ').filter(|scope| is_scope(scope)).take(SCOPES_MAX);
        Some(Self {
            resource_metadata: param("resource_metadata"),
            scopes: scopes.map(Into::into).collect(),
        })
    }

    /// This and a later one together.
    pub fn with(&self, later: &Self) -> Self {
        let mut scopes = self.scopes.clone();
        let room = SCOPES_MAX.saturating_sub(scopes.len());
        scopes.extend(later.scopes.difference(&self.scopes).take(room).cloned());
        let resource_metadata =
            later.resource_metadata.as_ref().or(self.resource_metadata.as_ref());
        Self { resource_metadata: resource_metadata.cloned(), scopes }
    }
}
