use sealwire::audit::{self, Local, RemnantKind, Subject};
use sealwire::internal::Captured;
use sealwire::internal::EvidenceExt;
use sealwire::internal::SwarmExt;
use sealwire::internal::log::internal::{MemoryDiskExt, ReaderExt};
use sealwire::internal::log::{Log, Storage};
use sealwire::log::{Erasure, Filter};
use sealwire::testing::{Fault, MemoryDisk, Swarm};
use sealwire::{Code, Keypair, Node, Time, hours};
use serde_json::Value;

use super::{Chain, blocking, contains, is_on_disk, kinds, live, settle, verify};
use crate::support::{Outcome, refusal};

/// Fills journal files, whose deadlines then pass.
pub(super) async fn fill(swarm: &Swarm, chain: &Chain, calls: usize) -> Outcome {
    for _ in 0..calls {
        chain.export("filler", &"old secret".repeat(100)).await?;
    }
    for node in chain.nodes() {
        settle(node).await;
    }
    swarm.advance(hours(25));
    Ok(())
}

/// The ledger that the journal alone gives.
fn rebuilt(disk: &MemoryDisk) -> Vec<u8> {
    let copy = disk.duplicate();
    copy.pages().clear();
    Log::open(Storage::memory(copy)).unwrap().1.unwrap().snapshot()
}

#[tokio::test]
async fn nothing_archived_is_admitted_again_even_without_the_index() -> Outcome {
    let swarm = crate::support::swarm();
    let to = tempfile::tempdir()?;
    let mut chain = Chain::start(|_| swarm.node()).await?;
    let mut bob = swarm.node().start().await?;
    let bob_key = swarm.key(&bob);
    let long = hours(24 * 20);
    let grant = || chain.alice.grant(&bob).allow("notes.*").task("long").ttl(long);
    let open = grant().issue()?;
    let once = grant().at(&chain.tools).uses(1).issue()?;
    let revoked = grant().issue()?;
    let tools = chain.tools.peer();
    let call = |bob: &Node, grant| bob.join(grant).unwrap().call::<Value>(&tools, "notes.add", &1);
    call(&bob, &open).key("step").await?;
    call(&bob, &once).await?;
    chain.alice.revoke(&revoked).notify(&chain.tools).await?;
    _ = chain.tools.compare_and_set("lock", None, "held", long).await?;
    let first = chain.tools.query(Filter::default()).await?.remove(0).position;
    let captured =
        Captured::from(chain.tools.reader().await?.entry(first.entry())?.burst().unwrap());
    let own = chain.alice.task("own").ttl(long).open()?;
    let step = || own.call::<Value>(&tools, "notes.add", &1).key("step");
    step().await?;

    assert_eq!(chain.tools.archive(to.path(), Time::NEVER).await?.entries, 0);
    fill(&swarm, &chain, 30).await?;
    assert_eq!(chain.tools.archive(to.path(), swarm.now() - hours(26)).await?.entries, 0);
    for node in chain.nodes() {
        assert!(node.archive(to.path(), Time::NEVER).await?.entries > first.entry());
        let disk = swarm.disk(node);
        assert!(!contains(&disk.files().pop_first().unwrap().1, "old secret"));
        assert!(
            rebuilt(&disk) == Log::open(Storage::memory(disk.duplicate()))?.1.unwrap().snapshot()
        );
    }
    assert!(is_on_disk(to.path(), "old secret"));
    assert_eq!(refusal(step().await), Code::Erased);
    let erasure = Erasure { task: Some(sealwire::TaskId::uuid_of("long")), ..Erasure::default() };
    let left = chain.tools.erase(erasure).await?.left;
    assert!(left.iter().any(|remnant| remnant.kind == RemnantKind::Archived), "{left:?}");

    for has_index in [true, false] {
        if !has_index {
            swarm.crash(&chain.tools).await;
            swarm.disk(&chain.tools).pages().clear();
            chain.tools = swarm.restart(&chain.tools).await?;
        }
        bob = swarm.restart_on(&bob, MemoryDisk::default()).await?;
        assert_eq!(refusal(call(&bob, &open).key("step").await), Code::Erased);
        assert_eq!(refusal(call(&bob, &once).await), Code::Exhausted);
        assert_eq!(refusal(call(&bob, &revoked).await), Code::Revoked);
        call(&bob, &open).await?;
        for (key, code) in [(&bob_key, Code::Erased), (&Keypair::from_seed(&[9; 32]), Code::Replay)]
        {
            let verdicts = swarm.carrier(key, &chain.tools).await?.deliver(&captured).await?;
            assert_eq!(verdicts[0].code, code);
        }
        assert_eq!(chain.tools.register("lock").await?.as_deref(), Some("held"));
        // Each peer asks for proof that the log extends a head from before.
        chain.export("new", "text").await?;
        assert!(verify(live(chain.nodes())).await.is_sound());
    }

    let archives: Vec<_> = std::fs::read_dir(to.path())?.map(|file| file.unwrap().path()).collect();
    let joined = chain.nodes().map(|node| Local::of(node).with_archives(archives.clone()).shared());
    let bare = live(chain.nodes());
    let local = Local::of(&chain.tools);
    for node in chain.nodes() {
        node.head().await?;
    }
    let report = verify(joined.to_vec()).await;
    assert!(
        report.is_sound() && report.logs.iter().all(|log| log.report.archived == 0),
        "{report:?}"
    );
    blocking(move || {
        assert_eq!(local.prove(first, false).unwrap().inclusions().count(), 1);
        let [bare, joined] =
            [&bare[..], &joined].map(|it| audit::trace(it, &Subject::named("filler")));
        assert!(
            bare.steps.len() < 120 && bare.warnings.iter().any(|it| it.contains("are archived"))
        );
        assert_eq!((joined.steps.len(), joined.warnings), (120, vec![]));
    })
    .await;
    Ok(())
}

#[tokio::test]
async fn a_burst_with_no_receipt_holds_its_file_back_until_its_deadline() -> Outcome {
    let swarm = crate::support::swarm();
    let to = tempfile::tempdir()?;
    let chain = Chain::start(|_| swarm.node()).await?;
    let away = swarm.node().start().await?;
    chain.alice.connect(&away, hours(1)).await?;
    swarm.isolate(&away, true);
    chain.alice.task("held").open()?.post(&away, "notes.stuck", &1).deadline(hours(26)).await?;
    for _ in 0..40 {
        chain.export("filler", &"text".repeat(300)).await?;
    }
    swarm.advance(hours(25));
    assert_eq!(chain.alice.archive(to.path(), Time::NEVER).await?.entries, 0);
    swarm.advance(hours(2));
    assert!(chain.alice.archive(to.path(), Time::NEVER).await?.entries > 0);
    assert_eq!(chain.alice.status().await?.backlog.unreceipted, 0);
    Ok(())
}

#[tokio::test]
async fn a_crash_anywhere_in_an_archiving_loses_nothing() -> Outcome {
    let swarm = crate::support::swarm();
    let mut chain = Chain::start(|_| swarm.node()).await?;
    fill(&swarm, &chain, 12).await?;
    let rows = chain.tools.query(Filter::default()).await?;
    swarm.isolate(&chain.tools, true);
    chain.tools.shutdown().await?;
    let original = swarm.disk(&chain.tools);
    for operation in 0.. {
        let disk = original.duplicate();
        let to = tempfile::tempdir()?;
        chain.tools = swarm.restart_on(&chain.tools, disk.clone()).await?;
        disk.fail_operation(operation, Fault::ALL[operation as usize % 3]);
        let has_finished = chain.tools.archive(to.path(), Time::NEVER).await.is_ok();
        disk.heal();
        chain.tools = swarm.restart(&chain.tools).await?;
        chain.tools.archive(to.path(), Time::NEVER).await?;
        assert_eq!(kinds(&verify(live([&chain.tools])).await), [audit::Kind::Missing]);
        assert!(!contains(&disk.files().pop_first().unwrap().1, "old secret"));

        let archives = std::fs::read_dir(to.path())?.map(|file| file.unwrap().path()).collect();
        let joined = Local::of(&chain.tools).with_archives(archives).reader()?;
        assert_eq!(joined.query(&Filter::default()).collect::<Result<Vec<_>, _>>()?, rows);
        if has_finished {
            assert!(operation > 6);
            break;
        }
    }
    Ok(())
}
