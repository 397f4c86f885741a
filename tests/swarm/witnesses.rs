//! Peers that hold a node's last head, so that a snapshot of its whole disk is noticed.

use sealwire::{Node, State, seconds};

use crate::support::*;

async fn becomes(node: &Node, state: State) {
    eventually(async || node.status().await.is_ok_and(|status| status.state == state)).await;
}

/// The state that follows the wait for witnesses.
async fn settled(node: &Node) -> State {
    let state = async || node.status().await.map_or(State::Starting, |status| status.state);
    eventually(async || ![State::AwaitingWitnesses, State::Starting].contains(&state().await))
        .await;
    state().await
}

/// Waits until `witness` holds a head of at least `size` entries.
async fn holds(witness: &Node, node: &Node, size: u64) {
    eventually(async || {
        let peers = node.status().await.unwrap().peers;
        peers.iter().any(|it| it.identity == witness.identity() && it.witnessed_size >= Some(size))
    })
    .await;
}

/// A world whose tool server has a witness that does not know it.
async fn witnessed() -> Outcome<(World, Node)> {
    let swarm = swarm();
    let runs = Runs::default();
    let alice = swarm.node().start().await?;
    let witness = swarm.node().start().await?;
    let tools = serving(swarm.node(), &alice, &runs).witness(&witness).start().await?;
    let task = alice.task("job").allow("*").open()?;
    holds(&witness, &tools, 1).await;
    Ok((World { swarm, runs, alice, tools, task }, witness))
}

#[tokio::test]
async fn a_snapshot_from_before_a_revocation_is_noticed_with_no_time_passing() -> Outcome {
    let (mut w, witness) = witnessed().await?;
    let snapshot = w.swarm.disk(&w.tools).duplicate();
    let before = w.tools.head().await?.size;
    w.task.revoke().notify(&w.tools).timeout(TIMEOUT).await?;
    holds(&witness, &w.tools, before + 1).await;

    w.swarm.isolate(&w.alice, true);
    w.tools = w.swarm.restart_on(&w.tools, snapshot).await?;
    assert_eq!(settled(&w.tools).await, State::RolledBack);
    w.tools.recover().await?;
    assert_eq!(settled(&w.tools).await, State::Serving);
    w.assert_logs_verify();
    Ok(())
}

#[tokio::test]
async fn a_snapshot_from_before_a_recovery_is_noticed() -> Outcome {
    let (mut w, witness) = witnessed().await?;
    let snapshot = w.swarm.disk(&w.tools).duplicate();
    for _ in 0..2 {
        w.swarm.advance(seconds(5));
        let size = w.tools.recover().await?.size;
        w.swarm.advance(seconds(5));
        holds(&witness, &w.tools, size).await;
        w.tools = w.swarm.restart_on(&w.tools, snapshot.duplicate()).await?;
        assert_eq!(settled(&w.tools).await, State::RolledBack);
    }
    w.assert_logs_verify();
    Ok(())
}

#[tokio::test]
async fn nothing_is_served_until_every_witness_has_answered() -> Outcome {
    let (mut w, witness) = witnessed().await?;
    w.swarm.isolate(&witness, true);
    w.restart_tools().await?;
    w.alice.connect(&w.tools, TIMEOUT).await?;
    let call = w.task.call::<u64>(&w.tools, "count", &()).start().await?;
    // A revocation is read meanwhile, and was sent after the request.
    let other = w.alice.task("other").allow("*").open()?;
    other.revoke().notify(&w.tools).timeout(TIMEOUT).await?;
    let status = w.tools.status().await?;
    assert_eq!(status.state, State::AwaitingWitnesses);
    assert_eq!(status.awaited_witnesses, [witness.identity()]);
    assert!(!status.state.is_ready() && received(&w.tools).await.is_empty());

    w.swarm.isolate(&witness, false);
    assert_eq!(call.reply::<u64>().await?, 1);
    Ok(())
}

#[tokio::test]
async fn a_witness_logs_nothing_for_a_stranger_and_remembers_a_peer_that_it_names() -> Outcome {
    let (mut w, witness) = witnessed().await?;
    let snapshot = w.swarm.disk(&w.tools).duplicate();
    let entries = witness.head().await?.size;
    w.call(&w.task, "count").await?;
    let size = w.tools.head().await?.size;
    w.swarm.advance(seconds(1));
    holds(&witness, &w.tools, size).await;
    assert_eq!(witness.head().await?.size, entries);
    let peers = w.tools.status().await?.peers;
    assert_says(peers.into_iter().find_map(|peer| peer.trouble).unwrap(), "peer add");

    witness.add_peer("tools", &w.tools).await?;
    w.tools.trust(new_key().identity(), "extra").await?;
    holds(&witness, &w.tools, w.tools.head().await?.size).await;
    w.swarm.crash(&w.tools).await;
    let witness = w.swarm.restart(&witness).await?;
    w.swarm.isolate(&w.alice, true);
    w.tools = w.swarm.restart_on(&w.tools, snapshot).await?;
    assert_eq!(settled(&w.tools).await, State::RolledBack);
    assert_verifies(sealwire::internal::log::Storage::memory(w.swarm.disk(&witness).duplicate()));
    Ok(())
}

#[tokio::test]
async fn two_nodes_that_witness_each_other_start_and_fall_quiet() -> Outcome {
    let swarm = swarm();
    let second = swarm.node();
    let first = swarm.node().witness(second.issuer()?.identity()).start().await?;
    let second = second.witness(&first).start().await?;
    for (node, witness) in [(&first, &second), (&second, &first)] {
        becomes(node, State::Serving).await;
        holds(witness, node, 1).await;
    }
    let mut sizes = Vec::new();
    for _ in 0..12 {
        swarm.advance(seconds(2));
        tokio::time::sleep(std::time::Duration::from_millis(50)).await;
        sizes.push(first.head().await?.size);
    }
    assert!(sizes[11] - sizes[0] < 5, "{sizes:?}");
    Ok(())
}

#[tokio::test]
async fn a_witness_must_be_another_peer() -> Outcome {
    let swarm = swarm();
    assert_says(swarm.node().witness("nobody").start().await.unwrap_err(), "witnesses: no peer");
    let node = swarm.node();
    let own = node.issuer()?.identity();
    assert_says(node.witness(own).start().await.unwrap_err(), "its own witness");
    Ok(())
}

#[tokio::test]
async fn a_witnessed_head_cannot_be_set_like_another_register() -> Outcome {
    let (w, witness) = witnessed().await?;
    let name = format!("sealwire.witness/{}", w.tools.identity());
    let error = witness.compare_and_set(&name, None, "forged", seconds(9)).await.unwrap_err();
    assert_says(&error, "the node's own");
    Ok(())
}
