//! Meeting a node of Sealwire 1, with which there is no session. Both ends learn which to upgrade.

use quinn::Connection;

use super::{close, tls};

/// Closes the connection if its other end is Sealwire 1, which shows the reason to its user.
pub fn turn_away(connection: &Connection) -> bool {
    let is_outdated = tls::is_outdated(connection);
    if is_outdated {
        close(
            connection,
            "it runs Sealwire 2; upgrade Sealwire on this node, which runs version 1",
        );
    }
    is_outdated
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use tokio::sync::mpsc::unbounded_channel;
    use tokio::time::timeout;

    use super::*;
    use crate::net::socket::Sockets;
    use crate::testing::Swarm;
    use crate::{Error, NodeBuilder, Request};

    /// Only turns a hang into a failure.
    const TIMEOUT: Duration = Duration::from_secs(60);

    /// The handshake of Sealwire 1, with this node's key and network.
    fn version_1(node: &NodeBuilder) -> Sockets {
        let mut sockets = Sockets::new(node.key.as_ref().unwrap(), node.fabric.clone());
        sockets.tls.protocols = vec![b"sealwire/1".to_vec()];
        sockets
    }

    #[tokio::test]
    async fn a_call_to_version_1_fails_and_a_post_waits_for_its_upgrade() {
        let swarm = Swarm::new();
        let alice = swarm.node().start().await.unwrap();
        let tools = swarm.node().trust(&alice, "note");
        let address = tools.options.listen.clone().unwrap();
        let peer = format!("{}@{address}", tools.key.as_ref().unwrap().identity());
        let old = version_1(&tools).listen(address.parse().unwrap()).unwrap();
        tokio::spawn(async move {
            while let Some(incoming) = old.accept().await {
                if let Ok(connection) = incoming.await {
                    connection.closed().await;
                }
            }
        });

        let task = alice.task("job").allow("note").open().unwrap();
        task.post(peer.as_str(), "note", "posted").await.unwrap();
        // The swarm's clock stands still, so this is no time-out.
        let call = timeout(TIMEOUT, task.call::<()>(peer.as_str(), "note", "called"));
        let error: Error = call.await.unwrap().unwrap_err();
        assert!(error.to_string().contains("runs Sealwire 1, and must be upgraded"), "{error}");

        let (notes, mut noted) = unbounded_channel();
        let tools = tools.handle("note", move |request: Request<String>| {
            notes.send(request.args).unwrap();
            async { Ok(()) }
        });
        let _tools = tools.start().await.unwrap();
        assert_eq!(timeout(TIMEOUT, noted.recv()).await.unwrap().unwrap(), "posted");
    }

    #[tokio::test]
    async fn a_caller_of_version_1_is_told_to_upgrade() {
        let swarm = Swarm::new();
        let tools = swarm.node().start().await.unwrap();
        let old = version_1(&swarm.node());
        let endpoint = old.listen("127.0.0.1:999".parse().unwrap()).unwrap();
        let check = tls::KeyCheck::expecting(tools.identity());
        let config = quinn::ClientConfig::new(old.tls.client(check));
        let connecting = endpoint.connect_with(config, tools.address().unwrap(), "sealwire");
        let connection = connecting.unwrap().await.unwrap();
        let reason = timeout(TIMEOUT, connection.closed()).await.unwrap().to_string();
        assert!(reason.contains("upgrade Sealwire on this node"), "{reason}");
        assert!(tools.connected_peers().is_empty());
    }
}
