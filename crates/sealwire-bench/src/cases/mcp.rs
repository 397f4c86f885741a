//! One MCP client and one echo server: joined directly, by the `mcp-proxy` crate, and by the gateway.

mod client;
pub mod echo;

use std::net::{SocketAddr, TcpListener};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use rand::distr::{Alphanumeric, SampleString};
use serde_json::{Value, json};
use tokio::net::TcpStream;
use tokio::process::Command;

use super::Case;
use crate::harness::child::Child;
use crate::harness::load::{Load, Measured, nothing_left};
use crate::harness::pair::Pair;
use crate::harness::workload::PAYLOAD_BYTES;
use crate::harness::{Bench, Report, sealwire_command};
use client::Client;

pub const CASES: &[Case] = &[
    Case {
        name: "mcp",
        about: "tool calls through the gateway to a stdio server, beside mcp-proxy; latencies are with one in flight",
        run: |bench| Box::pin(run(bench, Behind::Stdio)),
        roles: &[echo::HTTP],
    },
    Case {
        name: "mcp-http",
        about: "the same with the server on HTTP",
        run: |bench| Box::pin(run(bench, Behind::Http)),
        roles: &[],
    },
];

/// Names the `mcp-proxy` program, if it is not on the PATH.
const PROXY_VARIABLE: &str = "SEALWIRE_MCP_PROXY";
const WINDOW: usize = 64;

/// How the proxy and the gateway reach the server. The client always speaks HTTP, as the proxy needs.
enum Behind {
    Stdio,
    Http,
}

async fn run(bench: &Bench, behind: Behind) -> Result<Report> {
    let (proxy, sealwire) = (find_proxy().await?, text(sealwire_command()?)?);
    let server = Child::start(&echo::HTTP, &())?;
    let url = format!("http://{}/mcp", server.receive::<SocketAddr>().await?);
    let entry = match behind {
        Behind::Stdio => json!({"command": std::env::current_exe()?, "args": [echo::STDIO_FLAG]}),
        Behind::Http => json!({"url": url}),
    };

    let direct = measure(bench, Client::connect(&url, None).await?, "echo").await?;
    let proxied = through_proxy(bench, &proxy, &entry).await?;
    let ours = through_gateway(bench, &sealwire, &entry).await?;
    let pair = Pair::start(bench).await?;
    let lone_call = pair.measure(bench, 1, async |number| pair.call(number).await).await?;

    let added = |through: Measured| through.p50_us - direct.p50_us;
    Ok(Report::from(ours)
        .beside("baseline", proxied)
        .beside("direct", direct)
        .with("lone_call_p50_us", lone_call.p50_us)
        .with("added_us", added(ours))
        .with("baseline_added_us", added(proxied))
        .with("allowed_added_us", lone_call.p50_us + added(proxied) / 2.0))
}

/// Latencies with one call in flight, and the rate with a window of them.
async fn measure(bench: &Bench, client: Client, tool: &str) -> Result<Measured> {
    let filler = Alphanumeric.sample_string(&mut bench.random("mcp"), PAYLOAD_BYTES - 16);
    let call = async |number| client.echo(tool, &format!("{number:016x}{filler}")).await;
    let lone = Load::new(1, &call, nothing_left).measure(bench).await?;
    let busy = Load::new(bench.sized(WINDOW), &call, nothing_left).measure(bench).await?;
    Ok(Measured { per_second: busy.per_second, ..lone })
}

async fn through_proxy(bench: &Bench, proxy: &str, entry: &Value) -> Result<Measured> {
    let address = free_address()?;
    let backend = match entry.get("url") {
        Some(url) => format!("transport = 'http'\nurl = {url}"),
        None => {
            format!("transport = 'stdio'\ncommand = {}\nargs = {}", entry["command"], entry["args"])
        }
    };
    let settings = format!(
        "[proxy]\nname = 'bench'\nlisten = {{ host = '127.0.0.1', port = {} }}\n\
         [[backends]]\nname = 'bench'\n{backend}\n",
        address.port()
    );
    let file = path(bench, "proxy.toml")?;
    std::fs::write(&file, settings)?;
    let _proxy = listening(proxy, &["--config", &file], address).await?;
    measure(bench, Client::connect(&format!("http://{address}/"), None).await?, "bench/echo").await
}

/// By the commands of `docs/mcp.md`, and with no other setting.
async fn through_gateway(bench: &Bench, sealwire: &str, entry: &Value) -> Result<Measured> {
    let (directory, file) = (path(bench, "gateway")?, path(bench, "servers.json")?);
    std::fs::write(&file, json!({"mcpServers": {"bench": entry}}).to_string())?;
    let mcp = async |words: &[&str]| {
        let mut command = Command::new(sealwire);
        command.args(["-d", &directory, "mcp"]).args(words).stdin(std::process::Stdio::null());
        let ran = command.kill_on_drop(true).output().await?;
        ensure!(ran.status.success(), "mcp {words:?}: {}", String::from_utf8_lossy(&ran.stderr));
        Ok(String::from_utf8(ran.stdout)?)
    };
    mcp(&["import", &file]).await?;
    mcp(&["review"]).await?;
    mcp(&["approve", "bench.echo", "--labels", "untrusted"]).await?;
    let token = mcp(&["token", "client", "--allow", "bench.*"]).await?;

    let address = free_address()?;
    let serve = ["-d", &directory, "mcp", "serve", "--http", &address.to_string()];
    let _gateway = listening(sealwire, &serve, address).await?;
    let client = Client::connect(&format!("http://{address}/mcp"), Some(token.trim())).await?;
    measure(bench, client, "bench__echo").await
}

async fn find_proxy() -> Result<String> {
    let proxy = std::env::var(PROXY_VARIABLE).unwrap_or("mcp-proxy".into());
    Command::new(&proxy).arg("--help").output().await.with_context(|| {
        format!(
            "this case needs mcp-proxy on the PATH or named in {PROXY_VARIABLE}; install it with \
             `cargo install mcp-proxy@0.6.0 --locked --no-default-features`"
        )
    })?;
    Ok(proxy)
}

fn path(bench: &Bench, name: &str) -> Result<String> {
    text(bench.path(name))
}

fn text(path: PathBuf) -> Result<String> {
    Ok(path.to_str().with_context(|| format!("{} is not UTF-8", path.display()))?.into())
}

fn free_address() -> Result<SocketAddr> {
    Ok(TcpListener::bind("127.0.0.1:0")?.local_addr()?)
}

async fn listening(program: &str, arguments: &[&str], address: SocketAddr) -> Result<Child> {
    let process = Child::program(program, arguments).await?;
    for _ in 0..3000 {
        if TcpStream::connect(address).await.is_ok() {
            return Ok(process);
        }
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    bail!("{program} did not start listening within 30 seconds")
}
