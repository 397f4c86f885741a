//! One admitted call, from its envelope to its server and back.

use std::io::ErrorKind;
use std::sync::Arc;

use sealwire::{Context, HandlerError, Payload};
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokio::sync::mpsc;

use super::inbox::Heard;
use super::pool::{Answered, Pool, Rooted};
use super::server::{Connection, Event, Server};
use super::{Host, roots};
use crate::binding::{CARRIED, Carried, SUBSCRIBE, Stopped, put_arguments};
use crate::hide::Hide;
use crate::oauth::Need;
use crate::rpc::{self, CLIENT_CAPABILITIES, Fault, Fields, LOG_LEVEL, Message, Object, severity};
use crate::uri::fits_template;
use crate::{Kind, old_era};

pub const CHANGED: &str = "it has changed since it was approved; run `sealwire mcp review`";

/// An error means that the server never saw the call.
pub async fn serve(
    host: &Host,
    pool: &Pool,
    context: &Context,
    body: Object,
) -> Result<Payload, HandlerError> {
    let (carried, arguments) = open(&pool.name, context, body)?;
    let hide = Hide { server: &pool.name, patterns: &pool.settings.hide };
    let is_hidden = |uri| hide.read(&carried.name, uri);
    if carried.kind == Kind::Template && arguments["uri"].as_str().is_some_and(is_hidden) {
        return Err(Stopped::because("its host does not offer it"));
    }
    check_links(context, &arguments)?;

    let rooted = Box::pin(roots_of(pool, context, &carried)).await?;
    let server = pool.choose(carried.client, &*host.client(carried.client)?, rooted);
    let server = &server.map_err(Stopped::because)?;
    Box::pin(server.settle()).await?;
    // A server need not announce a change, so it is asked anew.
    let (connection, listing) = super::lookup::list(server, &carried).await?;
    let pinned =
        listing.pinned.get(&carried.name).filter(|now| now.descriptor.has_pin(carried.pin));
    let pinned = pinned.ok_or_else(|| {
        if listing.pinned.contains_key(&carried.name) {
            pool.changes.report(Arc::downgrade(server), "");
        }
        Stopped::because(CHANGED)
    })?;
    let schema = pinned.schema()?;
    if carried.method != "completion/complete" {
        schema.check(&arguments).map_err(Stopped::because)?;
    }

    if connection.starter.is_misled_by(&arguments) {
        return Err(Stopped::because("an argument leads to the gateway's own files"));
    }

    let Carried { method, params, nonce, client, .. } = carried;
    let mut params = params.into_owned();
    if let Some(nonce) = nonce {
        // A crash from here on leaves the nonce spent and the request `interrupted`.
        super::claim(context.node(), &nonce, "used").await?;
    }
    if method == SUBSCRIBE {
        return follow(server, context, &connection, arguments["uri"].as_str().unwrap_or_default())
            .await;
    }
    put_arguments(&method, &mut params, arguments);
    let least = severity(rpc::meta(&params, LOG_LEVEL));
    let mut exchange = connection
        .send(&method, params, &schema.mirrors, Some((context.task_id(), client)))
        .await?;
    let mut questions = Vec::new();
    let (answers, mut answered) = mpsc::unbounded_channel();
    loop {
        let heard = tokio::select! {
            heard = exchange.next() => heard,
            Some(Answered { id, is_roots, answer }) = answered.recv() => {
                // The server may keep them, so from now on it serves only clients that have them.
                if is_roots && let Ok(roots) = &answer {
                    server.roots.set(Some(roots.clone()));
                    server.roots.answer(roots::LIST);
                }
                connection.link.tell(rpc::response(&id, &answer)).await.ok();
                continue;
            }
        };
        let message = match heard {
            Heard::Response(response) => return Ok(bytes(response)),
            Heard::Lost(why) if Need::is_all_of(&why) => return Err(why.into()),
            Heard::Lost(why) => {
                tracing::warn!("{}: {}", server.name, crate::secrets::mask(why));
                let fault = Fault::internal(
                    "the server did not answer; the call may have run, and is not sent again",
                );
                return Ok(bytes(rpc::response("0", &Err(fault))));
            }
            Heard::Log(level, _) if least.is_none_or(|least| level < least) => continue,
            Heard::Log(_, message) | Heard::Progress(message) => message,
            Heard::Question(id, message) => {
                let Ok(mut fields) = serde_json::from_str::<Fields>(&message) else { continue };
                let is_roots = Message::parse(&message)
                    .is_ok_and(|asked| asked.method.as_deref() == Some(roots::LIST));
                let question = pool.await_answer(context.sender(), (id, is_roots), answers.clone());
                let own_id = RawValue::from_string(question.id.clone()).expect("it is a number");
                fields.insert("id".into(), &own_id);
                questions.push(question);
                rpc::text(&fields)
            }
        };
        // If the call has been cancelled, this handler is about to be dropped.
        context.emit(&bytes(message)).await.ok();
    }
}

/// Takes a call's body apart, and checks that it is the call which its envelope authorizes.
pub fn open(
    server: &str,
    context: &Context,
    mut body: Object,
) -> Result<(Carried<'static>, Value), HandlerError> {
    let carried = body.remove(CARRIED).ok_or("the payload is not an MCP call")?;
    let carried: Carried = serde_json::from_value(carried).map_err(HandlerError::new)?;
    let arguments = Value::from(body);
    let capability = carried.kind.capability(server, &carried.name);
    if capability != context.capability().as_str() || !names_its_descriptor(&carried, &arguments) {
        return Err(Stopped::because("the body does not agree with the envelope's capability"));
    }
    Ok((carried, arguments))
}

/// Asks the client for its roots, as the server would, if the server is one that keeps them. Asking
/// at each call works in both eras, and cannot miss a change.
async fn roots_of(
    pool: &Pool,
    context: &Context,
    call: &Carried<'_>,
) -> Result<Rooted, HandlerError> {
    if !pool.wants_roots()
        || !old_era::can_ask(rpc::meta(&call.params, CLIENT_CAPABILITIES), roots::LIST, None)
    {
        return Ok(Rooted::With(None));
    }
    if ["completion/complete", SUBSCRIBE].contains(&call.method.as_str()) {
        return Ok(Rooted::AsBefore);
    }
    let (answers, mut answered) = mpsc::unbounded_channel();
    let question = pool.await_answer(context.sender(), Default::default(), answers);
    let id = question.id.parse().expect("it is a number");
    context.emit(&bytes(rpc::request(id, roots::LIST, &json!({})))).await?;
    Ok(Rooted::With(answered.recv().await.and_then(|answered| answered.answer.ok())))
}

pub fn bytes(message: String) -> Payload {
    Payload::bytes(message.into_bytes())
}

/// Whether the request that the server would get is for the descriptor that was authorized.
fn names_its_descriptor(carried: &Carried, arguments: &Value) -> bool {
    let name = carried.name.as_str();
    let param = |key| carried.params.get(key).unwrap_or(&Value::Null);
    let uri = arguments["uri"].as_str();
    // A parser that ignores letter case would read `Name` as `name`.
    let is_alias = |key: &String| {
        let folded = key.to_uppercase().to_lowercase();
        ["arguments", "uri"].contains(&&*folded)
            || (folded != *key && ["name", "ref"].contains(&&*folded))
    };
    let is_named = match (carried.method.as_str(), carried.kind) {
        ("tools/call", Kind::Tool) | ("prompts/get", Kind::Prompt) => param("name") == name,
        ("resources/read" | SUBSCRIBE, Kind::Resource) => uri == Some(name),
        ("resources/read" | SUBSCRIBE, Kind::Template) => {
            uri.is_some_and(|uri| fits_template(name, uri))
        }
        ("completion/complete", Kind::Prompt) => {
            param("ref")["type"] == "ref/prompt" && param("ref")["name"] == name
        }
        ("completion/complete", Kind::Template) => {
            *param("ref") == json!({"type": "ref/resource", "uri": name})
        }
        _ => false,
    };
    // Completion's own fields are not arguments, so none can satisfy a grant's conditions for it.
    let has_stray = carried.method == "completion/complete" && *arguments != json!({});
    is_named && !has_stray && !carried.params.keys().any(is_alias)
}

/// A `path under` condition reads only text. This refuses a path that a symbolic link leads out of
/// the granted folder, as far as can be seen before the server opens it.
fn check_links(context: &Context, value: &Value) -> Result<(), HandlerError> {
    match value {
        Value::Array(items) => items.iter().try_for_each(|item| check_links(context, item)),
        Value::Object(fields) => fields.values().try_for_each(|field| check_links(context, field)),
        Value::String(path) if path.starts_with('/') => {
            let Ok(checked) = context.checked_path(path) else { return Ok(()) };
            let (folder, below) = checked.parts();
            match folder.metadata(below) {
                Err(error) if error.kind() == ErrorKind::PermissionDenied => Err(Stopped::because(
                    "a path cannot be followed within the folder that the grant names",
                )),
                _ => Ok(()),
            }
        }
        _ => Ok(()),
    }
}

/// Emits an empty result once the server has agreed, and then each update.
async fn follow(
    server: &Server,
    context: &Context,
    connection: &Arc<Connection>,
    uri: &str,
) -> Result<Payload, HandlerError> {
    let mut events = server.events();
    let _subscription = connection.subscribe(uri).await?;
    let done = || bytes(rpc::response("0", &Ok("{}".into())));
    context
        .emit(&bytes(rpc::notification("notifications/subscriptions/acknowledged", &json!({}))))
        .await?;
    loop {
        let event = tokio::select! {
            event = events.recv() => event,
            () = connection.link.closed() => return Ok(done()),
        };
        if let Ok(Event::Updated(message)) = event
            && Message::parse(&message)
                .is_ok_and(|m| m.params().get("uri").is_some_and(|of| of == uri))
        {
            context.emit(&bytes(message)).await?;
        }
    }
}
