//! Each verdict, with its words, and no handler behind any refusal.

use sealwire::internal::SwarmExt;
use sealwire::internal::explain_refusal;
use sealwire::internal::log::internal::ReaderExt;
use sealwire::internal::proto::envelope::Stream;
use sealwire::internal::proto::grant::Terms;
use sealwire::internal::proto::internal::GrantExt;
use sealwire::internal::{Captured, Carrier};
use sealwire::log::Direction;
use sealwire::{Code, Grant, GrantBuilder, Node, hours, minutes};
use serde_json::{Value, json};

use crate::support::*;

#[tokio::test]
async fn each_refusal_says_what_failed_and_what_to_do_and_runs_nothing() -> Outcome {
    let w = world().await?;
    let worker = w.worker().start().await?;
    let grant = || w.task.grant(&worker).allow("count");
    let expect = async |grant: Grant, args: Value, code, reason, hint| {
        let task = worker.join(&grant).unwrap();
        let refusal = refused(task.call::<u64>("tools", "count", &args).await);
        assert_says(&refusal, &format!("tools refused count: {code}\n"));
        assert_says(refusal.reason(), reason);
        assert_says(refusal.hint(), hint);
        assert_eq!(
            (refusal.code(), received(&w.tools).await.pop().unwrap().verdict),
            (code, Some(code))
        );
    };
    let plain = async |grant: GrantBuilder, code, reason, hint| {
        expect(grant.issue().unwrap(), json!(null), code, reason, hint).await;
    };

    let own = worker.grant(&worker).task("own").allow("*").ttl(hours(1));
    plain(own, Code::UntrustedRoot, "root (you) for count", "sealwire trust add did:key:").await;
    plain(w.task.grant(&w.tools), Code::WrongHolder, "not held by the sender", "of your own").await;
    let narrow = w.task.grant(&worker).allow("echo");
    plain(narrow, Code::NotGranted, "2 of 2 (alice → you) allows only echo", "ask alice").await;
    plain(grant().at(&w.alice), Code::WrongAudience, "only at alice", "a grant for tools").await;
    let later = grant().not_before(w.swarm.now() + minutes(5));
    plain(later, Code::NotYetValid, "starts 5m ahead", "clocks").await;
    let watched = grant().approvers(1, [&w.alice]);
    plain(watched, Code::ApprovalRequired, "by 1 of: alice", "sealwire approve").await;

    let under = grant().when("path under /srv/a").issue()?;
    let exact = grant().payload(&json!({"path": "/srv/a"})).issue()?;
    for (grant, args, reason) in [
        (&under, json!({"path": "/srv/a/../b"}), "allows only `path under /srv/a`"),
        (&under, json!({"path": "/srv/a", "\u{1b}c": 1}), "does not list the argument"),
        (&under, json!([1]), "must be a JSON object"),
        (&exact, json!({"path": "/srv/b"}), "one exact payload"),
    ] {
        expect(grant.clone(), args, Code::ConstraintFailed, reason, "these arguments").await;
    }
    let budget = grant().at(&w.tools).budget("cost", 1).issue()?;
    expect(
        budget,
        json!({"cost": 2}),
        Code::Exhausted,
        "1 left of its budget of 1 for `cost`",
        "spend less",
    )
    .await;

    let parent = grant().issue()?;
    let own = worker.identity();
    let terms = Terms { issuer: own, parent: Some(parent.digest()), ..parent.terms().clone() };
    let too_deep = Grant::forge(&w.swarm.key(&worker), terms, Some(parent.clone()));
    expect(too_deep, json!(null), Code::BrokenChain, "its parent (depth)", "a new one").await;
    // The receiver's own, of which the worker hears nothing.
    let parent = grant().at(&w.tools).issue()?;
    w.tools.revoke(&parent).await?;
    expect(parent, json!(null), Code::Revoked, "has been revoked", "ask alice").await;
    let brief = grant().ttl(minutes(1)).issue()?;
    w.swarm.advance(minutes(3));
    expect(brief, json!(null), Code::Expired, "had expired 2m before", "ask alice").await;

    let call = |capability| w.task.call::<u64>(&w.tools, capability, &());
    let other_task = w.alice.task("other").open()?;
    for (call, code, words) in [
        (call("count").grant(&other_task.grants()[0]), Code::WrongTask, "not bound to this call's"),
        (call("count").deadline(hours(31 * 24)), Code::DeadlineTooFar, "within 30 days"),
        (call("cuont"), Code::NoHandler, "check the spelling"),
    ] {
        let refusal = refused(call.await);
        assert_eq!(refusal.code(), code);
        assert_says(refusal, words);
    }
    w.tools.shutdown().await?;
    assert_eq!(w.runs.count(), 0);
    w.assert_logs_verify();
    Ok(())
}

#[tokio::test]
async fn forged_altered_and_misdirected_bytes_run_nothing() -> Outcome {
    let w = world().await?;
    let key = w.swarm.key(&w.alice);
    let thief = new_key();
    let forgery = || Forgery::new(&w.task.grants()[0], w.tools.identity(), w.swarm.now());
    let honest = forgery();
    let mut misdirected = forgery();
    misdirected.route.receiver = thief.identity();
    let sealed = honest.seal(&key);
    let with_burst = |burst: Vec<u8>| Captured { burst: burst.into(), ..sealed.clone() };
    let mut newer = sealed.burst.to_vec();
    newer[2] = 2;

    let mut carrier = w.swarm.carrier(&key, &w.tools).await?;
    for (bytes, code, words) in [
        (honest.seal(&thief), Code::BadSignature, "seal"),
        (misdirected.seal(&key), Code::WrongReceiver, "addressed to another"),
        (with_burst(b"hello".into()), Code::Malformed, "not well formed"),
        (with_burst(newer), Code::UnsupportedVersion, "upgrade"),
    ] {
        let verdict = carrier.deliver(&bytes).await?.remove(0);
        assert_eq!((verdict.code, count_verdicts(&w.tools, code).await), (code, 1));
        let sender = w.alice.identity();
        let receiver = w.tools.identity();
        let names = w.alice.aliases();
        assert_says(explain_refusal(verdict, sender, receiver, &honest.scope, &names), words);
    }
    for at in 0..sealed.burst.len() + sealed.payloads.len() {
        let mut all = [&sealed.burst[..], &sealed.payloads].concat();
        all[at] ^= 1;
        let payloads = all.split_off(sealed.burst.len()).into();
        let verdicts = carrier.deliver(&Captured { payloads, ..with_burst(all) }).await?;
        assert!(verdicts[0].refusal().is_some(), "byte {at} was changed unnoticed");
    }
    assert_eq!(w.runs.count(), 0);

    let again =
        [(&sealed, Code::Admitted), (&sealed, Code::Retry), (&honest.seal(&key), Code::Conflict)];
    for (bytes, code) in again {
        assert_eq!(carrier.deliver(bytes).await?[0].code, code);
    }
    carrier.write_raw(Stream::Requests, &[0xff; 8]).await?;
    eventually(async || count_verdicts(&w.tools, Code::TooLarge).await == 1).await;
    w.tools.shutdown().await?;
    assert_eq!(w.runs.count(), 1);
    w.assert_logs_verify();
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn captured_bytes_stay_a_replay_after_a_restart_and_without_sled() -> Outcome {
    let scratch = tempfile::tempdir()?;
    let runs = Runs::default();
    let key = new_key();
    let sled = scratch.path().join("tools/log/sled");
    let alice = Node::builder(scratch.path().join("alice")).key(key.clone());
    let alice = alice.new_log_if_missing().start().await?;
    let builder = serving(Node::builder(scratch.path().join("tools")), &alice, &runs);
    let builder = builder.listen("127.0.0.1:0");

    let tools = builder.clone().start().await?;
    let task = alice.task("job").open()?;
    let once = task.grant(&alice).allow("count").at(&tools).uses(1).issue()?;
    task.call::<u64>(&tools, "count", &()).grant(&once).key("step").await?;
    let captured = capture(&alice).await?;
    let first = received(&tools).await.remove(0);
    let mut forgery = Forgery::new(&once, tools.identity(), alice.issuer().now());
    alice.shutdown().await?;
    tools.shutdown().await?;

    let damage = || {
        for file in files_under(&sled) {
            let mut bytes = std::fs::read(&file).unwrap();
            bytes.iter_mut().step_by(61).for_each(|byte| *byte ^= 0x55);
            std::fs::write(file, bytes).unwrap();
        }
    };
    let harms: [&dyn Fn(); 3] = [&|| {}, &damage, &|| std::fs::remove_dir_all(&sled).unwrap()];
    for harm in harms {
        harm();
        let tools = builder.clone().start().await?;
        forgery.route.lane.run = rand::random();
        for (carrier, bytes, code) in [
            (&new_key(), &captured, Code::Replay),
            (&key, &captured, Code::Retry),
            (&key, &forgery.seal(&key), Code::Exhausted),
        ] {
            let mut carrier = Carrier::connect(carrier, &tools.peer()).await?;
            assert_eq!(carrier.deliver(bytes).await?[0].code, code);
        }
        let rows = received(&tools).await;
        assert_eq!((&rows[0], rows[rows.len() - 3].about), (&first, Some(first.position)));
        tools.shutdown().await?;
    }
    assert_eq!(runs.count(), 1);
    Ok(())
}

#[tokio::test]
async fn a_sender_keeps_each_receipt_and_it_proves_the_verdict() -> Outcome {
    let mut w = world().await?;
    w.task.send(&w.tools, "count", &()).await?;
    assert_eq!(refusal(w.call(&w.task, "absent").await), Code::NoHandler);
    w.restart_alice().await?;

    let reader = w.alice.reader().await?;
    let theirs = w.tools.reader().await?;
    let sent = w.alice.query(requests(Direction::Out)).await?;
    assert_eq!(sent.len(), 2);
    for (row, code) in sent.iter().zip([Code::Admitted, Code::NoHandler]) {
        let entry = reader.entry(row.receipt.unwrap())?;
        let sealwire::internal::proto::record::Event::Receipted { receipt, .. } = entry.event()
        else {
            panic!("{entry:?} is no receipt")
        };
        assert!(receipt.is_valid(&w.tools.identity(), &Default::default()));
        assert_eq!(receipt.bursts[0].leaf.verdicts[0].code, code);
        assert_eq!(theirs.root(receipt.head.size)?, receipt.head.root);
    }
    Ok(())
}
