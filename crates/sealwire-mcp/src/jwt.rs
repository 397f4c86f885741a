//! JWTs from an identity provider, which name the principals of HTTP callers.

mod keys;

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::{Algorithm, AlgorithmFamily, Validation};
use serde::Deserialize;
use serde_json::{Value, json};

pub(crate) use keys::Keys;

use crate::limits::JWT_CLOCK_SKEW;
use crate::oauth::discovery::{PROTECTED_RESOURCE, well_known};
use crate::oauth::settings::{check_scopes, http_url};
use crate::oauth::web::is_loopback;

/// The `jwt` table of `mcp.toml`.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    issuer: String,
    /// The gateway's URL, as clients know it.
    resource: String,
    /// For a provider that does not put `resource` in `aud`.
    audience: Option<String>,
    /// The claim that names the principal: `sub` by default.
    claim: Option<String>,
    /// The URL or file of a JWK set, if not the one in the issuer's metadata.
    keys: Option<String>,
    /// By default, all that have public keys.
    algorithms: Option<Vec<Algorithm>>,
    /// A token needs all of these.
    #[serde(default)]
    scopes: Vec<String>,
}

/// A token that the provider made for this gateway, and that holds now.
pub(crate) struct Verified {
    pub name: String,
    pub expires: Option<SystemTime>,
}

/// No reason quotes the token.
pub(crate) enum Rejection {
    Invalid(&'static str),
    Scopes,
    /// The provider's keys cannot be had.
    Unavailable,
}

impl Settings {
    pub(crate) fn check(&self) -> Result<(), String> {
        http_url("jwt.resource", &self.resource)?;
        check_scopes("jwt.scopes", &self.scopes)?;
        let sources = [("jwt.issuer", Some(self.issuer.as_str())), ("jwt.keys", self.keys_url())];
        for (key, text) in sources {
            let url = text.map(|text| http_url(key, text)).transpose()?;
            if url.is_some_and(|url| url.scheme() == "http" && !is_loopback(&url)) {
                return Err(format!(
                    "`{key}` must be https, or anyone on the way could swap its keys"
                ));
            }
        }
        if [&self.audience, &self.claim].into_iter().flatten().any(|text| text.trim().is_empty()) {
            return Err("`jwt.audience` and `jwt.claim` cannot be empty".into());
        }
        match &self.algorithms {
            Some(listed) if listed.is_empty() || !listed.iter().all(|one| is_public(*one)) => {
                Err("`jwt.algorithms` takes algorithms with public keys, such as RS256".into())
            }
            _ => Ok(()),
        }
    }

    pub(crate) fn keys_file(&self) -> Option<&str> {
        self.keys.as_deref().filter(|_| self.keys_url().is_none())
    }

    fn keys_url(&self) -> Option<&str> {
        self.keys.as_deref().filter(|keys| keys.contains("://"))
    }

    /// RFC 9728, which tells clients where to sign in.
    pub(crate) fn metadata(&self) -> Value {
        let mut metadata = json!({
            "resource": self.resource,
            "authorization_servers": [self.issuer],
            "bearer_methods_supported": ["header"],
        });
        if !self.scopes.is_empty() {
            metadata["scopes_supported"] = json!(self.scopes);
        }
        metadata
    }

    /// The parameters of `WWW-Authenticate` that lead to the metadata.
    pub(crate) fn challenge(&self) -> Vec<(&'static str, String)> {
        let metadata = self.resource.parse().map(|url| well_known(&url, PROTECTED_RESOURCE));
        let mut params = Vec::from_iter(metadata.map(|url| ("resource_metadata", url)));
        params.extend((!self.scopes.is_empty()).then(|| ("scope", self.scopes.join(" "))));
        params
    }

    pub(crate) async fn verify(&self, keys: &Keys, token: &str) -> Result<Verified, Rejection> {
        use Rejection::Invalid;
        let header =
            jsonwebtoken::decode_header(token).map_err(|_| Invalid("the token is unknown"))?;
        let is_listed = self.algorithms.as_ref().is_none_or(|all| all.contains(&header.alg));
        if !is_public(header.alg) || !is_listed {
            return Err(Invalid("the token's algorithm is not accepted"));
        }
        let mut validation = Validation::new(header.alg);
        validation.set_required_spec_claims(&["exp", "iss", "aud"]);
        validation.set_issuer(&[&self.issuer]);
        validation.set_audience(&[self.audience.as_ref().unwrap_or(&self.resource)]);
        validation.validate_nbf = true;
        // The two cancel out for `exp`, so that only `nbf` has leeway.
        validation.leeway = JWT_CLOCK_SKEW.as_secs();
        validation.reject_tokens_expiring_in_less_than = JWT_CLOCK_SKEW.as_secs();

        let claims = keys.decode(self, &header, token, &validation).await?.map_err(|error| {
            Invalid(match error.kind() {
                ErrorKind::ExpiredSignature => "the token has expired",
                ErrorKind::ImmatureSignature => "the token is not valid yet",
                ErrorKind::InvalidIssuer => "the token is from another issuer",
                ErrorKind::InvalidAudience => "the token is for another audience",
                ErrorKind::MissingRequiredClaim(_) => "the token needs exp, iss and aud",
                _ => "the token is malformed",
            })
        })?;
        self.read(&claims)
    }

    fn read(&self, claims: &Value) -> Result<Verified, Rejection> {
        use Rejection::Invalid;
        let claim = self.claim.as_deref().unwrap_or("sub");
        let name = claims[claim]
            .as_str()
            .ok_or(Invalid("the token lacks the claim that names its principal"))?;
        let verified = &claims["email_verified"];
        if claim == "email" && (verified == false || verified == "false") {
            return Err(Invalid("the token's email address is not verified"));
        }
        if claims.get("cnf").is_some() {
            return Err(Invalid("the token is bound to a key, and is not a bearer token"));
        }
        let has = |wanted: &String| {
            [&claims["scope"], &claims["scp"]].into_iter().any(|held| match held {
                Value::String(held) => held.split(' ').any(|one| one == wanted),
                Value::Array(held) => held.iter().any(|one| one == wanted.as_str()),
                _ => false,
            })
        };
        if !self.scopes.iter().all(has) {
            return Err(Rejection::Scopes);
        }
        let expires = claims["exp"].as_f64().and_then(|exp| Duration::try_from_secs_f64(exp).ok());
        Ok(Verified {
            name: name.into(),
            expires: expires.and_then(|exp| UNIX_EPOCH.checked_add(exp)),
        })
    }
}

/// With a shared secret, whoever can check a token can make one.
fn is_public(algorithm: Algorithm) -> bool {
    algorithm.family() != AlgorithmFamily::Hmac
}
