//! A peer's own capabilities, served as an MCP server's tools. The gateway reviews and pins their
//! descriptions as it does any server's.

use sealwire::tools::{Tool, Tools};
use sealwire::{Context, Digest, HandlerError, Payload};
use serde_json::json;

use super::call::{CHANGED, bytes, open};
use super::{Host, claim, decline, decode};
use crate::binding::{Catalog, DECLINE, DESCRIBE, Stopped, WATCH};
use crate::hide::Hide;
use crate::limits::{CALL_TIMEOUT, DIAL_TIMEOUT, SERVER_TIMEOUT};
use crate::lock::Publisher;
use crate::rpc::{self, Fault, Object};
use crate::schema::Pinned;
use crate::{Kind, config, files};

/// One request for such a server.
pub struct Peer<'a> {
    pub host: &'a Host,
    pub name: &'a str,
    pub settings: config::Server,
    pub context: &'a Context,
}

impl Peer<'_> {
    /// `what` is the request's capability without the server's name.
    pub async fn serve(self, what: &str, args: Payload) -> Result<Payload, HandlerError> {
        match what {
            DESCRIBE => {
                let known: Option<Digest> = decode(args)?;
                let (publisher, tools) = self.tools().await?;
                let descriptors = tools.tools.iter().map(|tool| (Kind::Tool, descriptor(tool)));
                let catalog = Catalog { publisher, descriptors: descriptors.collect() };
                Ok(Payload::value(&(known != Some(catalog.digest())).then_some(catalog))?)
            }
            // A peer announces no change. It is asked anew for each list and each call.
            WATCH => {
                self.context.emit("").await?;
                drop(self.host.0.is_stopped.subscribe().wait_for(|is_stopped| *is_stopped).await);
                Ok(Payload::null())
            }
            DECLINE => decline(self.context, args).await,
            _ => self.call(decode(args)?).await,
        }
    }

    /// In a task that stands for the request's own, and has its principal.
    async fn tools(&self) -> Result<(Publisher, Tools), HandlerError> {
        let node = self.host.0.caller.get().unwrap_or(self.context.node());
        let peer = self.settings.peer.as_deref().unwrap_or_default();
        let peer = node.resolve(peer).map_err(HandlerError::new)?;
        let asking = self.context.task_id();
        let mut task = node.task(&format!("mcp/{}/{}", asking.originator, asking.uuid));
        if let Some(principal) = self.context.principal() {
            task = task.principal(principal);
        }
        if let Some(path) = &self.settings.grant {
            let path = self.host.0.files.directory().join(path);
            let unfit =
                |error| HandlerError::new(format!("{} holds no grant: {error}", path.display()));
            task = task.under(
                &files::read(&path).map_err(HandlerError::new)?.trim().parse().map_err(unfit)?,
            );
        }
        let list = async {
            node.connect(&peer, DIAL_TIMEOUT).await?;
            task.open()?
                .tools(&peer)
                .trusted()
                .timeout(CALL_TIMEOUT)
                .wait_for_approval(CALL_TIMEOUT)
                .await
        };
        let listed = tokio::time::timeout(SERVER_TIMEOUT, list).await;
        let mut tools =
            listed.map_err(|_| "its peer does not answer")?.map_err(HandlerError::new)?;
        let hide = Hide { server: self.name, patterns: &self.settings.hide };
        tools.tools.retain(|tool| !hide.descriptor(Kind::Tool, tool.name()));
        let source = peer.identity().to_string();
        Ok((Publisher { source, version_pinned: true, claims: String::new() }, tools))
    }

    async fn call(&self, body: Object) -> Result<Payload, HandlerError> {
        let (carried, arguments) = open(self.name, self.context, body)?;
        let (_, tools) = self.tools().await?;
        let tool = tools.get(&carried.name).filter(|_| carried.kind == Kind::Tool);
        let tool = tool.ok_or_else(|| Stopped::because(CHANGED))?;
        let pinned = Pinned::parse(Kind::Tool, &descriptor(tool))?;
        if !pinned.descriptor.has_pin(carried.pin) {
            return Err(Stopped::because(CHANGED));
        }
        pinned.schema()?.check(&arguments).map_err(Stopped::because)?;
        if let Some(nonce) = &carried.nonce {
            claim(self.context.node(), nonce, "used").await?;
        }
        // No two of a client's calls are the same step.
        let step = format!("{:032x}", rand::random::<u128>());
        let answer = match tool.call(&arguments, &step, "").await {
            Ok(result) => {
                let content = json!([{"type": "text", "text": result.text}]);
                Ok(json!({"content": content, "isError": result.is_error}).to_string())
            }
            Err(_) => Err(Fault::internal(
                "its peer did not answer; the call may have run, and is not sent again",
            )),
        };
        Ok(bytes(rpc::response("0", &answer)))
    }
}

fn descriptor(tool: &Tool) -> String {
    json!({"name": tool.name(), "description": tool.description(), "inputSchema": tool.input_schema()})
        .to_string()
}
