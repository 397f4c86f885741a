//! Issuing grants from a command that a member's handler has started. That member may lack its
//! service's key, and the directory's key is then another identity's.

use std::sync::{Arc, OnceLock};

use sealwire_proto::cbor::Wire;
use sealwire_proto::grant::Chain;
use sealwire_proto::grant::bundle::LoneChain;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::{Command, Host, Output, ask};
use crate::engine::queue::Queue;
use crate::issuer::Signer;
use crate::model::clock::Clock;
use crate::{Digest, Directory, Error, Identity, Issuer, Result, Role};

/// The issuer that commands in `directory` act as. Signing blocks, so the runtime needs a second thread.
pub async fn issuer(directory: &Directory) -> Result<Issuer> {
    let service = match directory.given_socket {
        Some(_) => ask(directory, ShowService).await?,
        None => None,
    };
    let Some((identity, secret)) = service else { return directory.issuer() };
    let (asked, runtime) = (directory.clone(), tokio::runtime::Handle::current());
    let notary = move |chains: Vec<Chain>| {
        let (directory, request) = (asked.clone(), Notarize(encode(chains)));
        let asking = runtime.spawn(async move { ask(&directory, request).await });
        decode(Queue::block_on(asking).map_err(|_| Error::Stopped)??)
    };
    let count_secret = Arc::new(OnceLock::from(secret));
    let signer = Signer::Service { identity, count_secret, notary: Box::new(notary) };
    Ok(Issuer::with_signer(signer, directory.config()?.peers, Clock::system(), None))
}

fn encode(chains: Vec<Chain>) -> ByteBuf {
    Vec::from_iter(chains.into_iter().map(LoneChain)).encode().into()
}

fn decode(bytes: ByteBuf) -> Result<Vec<Chain>> {
    let chains = Vec::<LoneChain>::decode(&bytes.into_vec().into());
    let chains = chains.map_err(|malformed| Error::Invalid(malformed.0.into()))?;
    Ok(chains.into_iter().map(|chain| chain.0).collect())
}

/// Yields a remote member's service, and the secret that names its counts.
#[derive(Serialize, Deserialize)]
pub struct ShowService;

impl Command for ShowService {
    const NAME: &str = "service";
    type Item = Option<(Identity, Digest)>;

    async fn run(self, host: &mut Host, output: Output<Self::Item>) -> Result<()> {
        let node = host.running().filter(|node| node.role() == Some(Role::Remote));
        output.send(node.map(|node| (node.identity(), node.issuer().count_secret()))).await
    }
}

/// Has the service sign these chains.
#[derive(Serialize, Deserialize)]
pub struct Notarize(ByteBuf);

impl Command for Notarize {
    const NAME: &str = "notarize";
    type Item = ByteBuf;

    async fn run(self, host: &mut Host, output: Output<ByteBuf>) -> Result<()> {
        let node = host.running().ok_or(Error::Stopped)?;
        output.send(encode(node.queue().sign(decode(self.0)?).await?)).await
    }
}
