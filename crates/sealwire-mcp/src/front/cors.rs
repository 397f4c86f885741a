//! What a browser needs to hear before it lets a page of an allowed origin call the endpoint.

use hyper::header::{self, HeaderMap, HeaderValue};
use hyper::{Method, StatusCode};

use super::http::{Response, empty};

pub fn is_preflight(method: &Method, headers: &HeaderMap) -> bool {
    method == Method::OPTIONS && headers.contains_key(header::ACCESS_CONTROL_REQUEST_METHOD)
}

/// A preflight carries no token, and its answer grants nothing.
pub fn preflight(request: &HeaderMap) -> Response {
    let mut response = empty(StatusCode::NO_CONTENT);
    let headers = response.headers_mut();
    let methods = HeaderValue::from_static("POST, GET, DELETE");
    headers.insert(header::ACCESS_CONTROL_ALLOW_METHODS, methods);
    // Each tool names its own `Mcp-Param-*` headers, so there is no fixed list.
    for wanted in request.get_all(header::ACCESS_CONTROL_REQUEST_HEADERS) {
        headers.append(header::ACCESS_CONTROL_ALLOW_HEADERS, wanted.clone());
    }
    response
}

pub fn allow(origin: HeaderValue, response: &mut HeaderMap) {
    let exposed = HeaderValue::from_static("Mcp-Session-Id, WWW-Authenticate");
    response.insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, origin);
    response.insert(header::ACCESS_CONTROL_EXPOSE_HEADERS, exposed);
    response.append(header::VARY, HeaderValue::from_static("Origin"));
}
