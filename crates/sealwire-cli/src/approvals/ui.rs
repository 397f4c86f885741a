//! `sealwire approvals ui`, and the same view on the gateway's page.

use std::sync::Arc;

use anyhow::{Result, ensure};
use sealwire::internal::control::{self, Decide, ListWaiting};
use serde_json::{Value, from_value, json};
use tokio::runtime::Handle;

use super::{NEEDS_PROGRAM, items, serve_unless_served};
use crate::Setting;
use crate::page::{Action, Asset, Port, Site, assets};

/// Serve a page on which you answer them as they come
///
/// It listens on this machine only, and prints the address to open. That holds a token, which is new
/// each time and lets whoever has it approve calls, so never show it to a model. In a gateway's
/// directory it is the page of `mcp ui`.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  sealwire -d manager approvals ui")]
pub struct Ui {
    #[command(flatten)]
    port: Port,
}

pub struct Page(pub Setting);

impl Ui {
    pub async fn run(self, setting: &Setting) -> Result<()> {
        if crate::mcp::is_gateway(setting)? {
            return crate::mcp::ui::serve(setting, &self.port).await;
        }
        let node = serve_unless_served(setting).await?;
        let served = self.port.serve(Arc::new(Page(setting.clone()))).await;
        if let Some(node) = node {
            node.shutdown().await?;
        }
        served
    }
}

impl Site for Page {
    const COMMAND: &str = "approvals ui";
    const ASSETS: &[Asset] = assets!("ui/": "style.css", "main.js");
    const POST: Option<Action<Self>> = Some(Self::post);

    fn get(&self, path: &str, _: Option<&str>) -> Result<Option<Value>> {
        if path != "api/approvals" {
            return Ok(None);
        }
        let waiting =
            Handle::current().block_on(control::ask(&self.0.directory()?, ListWaiting))?;
        ensure!(waiting.is_serving || !waiting.has_program, NEEDS_PROGRAM);
        ensure!(waiting.is_serving, "the node has stopped; start `sealwire approvals ui` again");
        Ok(Some(json!(items(&waiting, &self.0.explainer()?)?)))
    }
}

impl Page {
    pub fn post(&self, path: &str, body: Value) -> Result<Option<Value>> {
        if path != "api/decide" {
            return Ok(None);
        }
        let (directory, decision) = (self.0.directory()?, from_value::<Decide>(body)?);
        Ok(Some(json!(Handle::current().block_on(control::ask(&directory, decision))?)))
    }
}
