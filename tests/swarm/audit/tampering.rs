use std::path::Path;
use std::sync::Arc;

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use sealwire::audit::{Finding, Kind, Local, Source};
use sealwire::internal::NodeBuilderExt;
use sealwire::internal::log::internal::ReaderExt;
use sealwire::internal::log::{Backend, MemoryDisk, Record, Storage};
use sealwire::internal::proto::internal::HeadExt;
use sealwire::internal::proto::merkle;
use sealwire::internal::proto::record::{Entry, Event};
use sealwire::log::Problem;
use sealwire::{Code, Directory, Head, Node, Position, Time, seconds};
use serde_json::json;

use super::{Chain, Sources, contents, kinds, live, settle, verify};
use crate::support::{Outcome, eventually};

/// Three stopped nodes, each with the logs of eight tasks.
async fn history() -> anyhow::Result<tempfile::TempDir> {
    let root = tempfile::tempdir()?;
    let chain = Chain::in_directories(root.path()).await?;
    for number in 0..8 {
        chain.export(&format!("task-{number}"), "text").await?;
    }
    chain.shutdown().await?;
    Ok(root)
}

fn open(root: &Path, names: &[&str]) -> Sources {
    names.iter().map(|name| Local::open(root.join(name)).unwrap().shared()).collect()
}

fn entries(directory: &Path) -> Vec<Entry> {
    let entries = Local::open(directory).unwrap().reader().unwrap().scan(0).map(Result::unwrap);
    entries.map(|(_, entry)| Arc::into_inner(entry).unwrap()).collect()
}

/// The number of the `nth` entry that holds a received request.
fn request(entries: &[Entry], nth: usize) -> usize {
    let is_request = |entry: &Entry| matches!(entry.event(), Event::Received(it) if it.burst.route.lane.stream.carries_requests());
    (0..entries.len()).filter(|&number| is_request(&entries[number])).nth(nth).unwrap()
}

/// A node's log as whoever can write its files could leave it, with its key or without.
fn rewrite(directory: &Path, has_key: bool, change: impl FnOnce(&mut Vec<Entry>)) -> MemoryDisk {
    let mut entries = entries(directory);
    let disk = MemoryDisk::default();
    let mut head = Local::open(directory).unwrap().reader().unwrap().head().unwrap();
    change(&mut entries);
    if has_key {
        let leaves: Vec<_> = entries.iter().map(|entry| entry.leaf().hash()).collect();
        let key = Directory::new(directory).key().unwrap();
        head = Head::sign(&key, head.log, leaves.len() as u64, merkle::root(&leaves));
    }
    let record = |it: &Entry| Record { encoding: it.bytes().clone(), payloads: it.payloads() };
    let journal = disk.open_journal().unwrap();
    journal.append(0, &entries.iter().map(record).collect::<Vec<_>>()).unwrap();
    journal.keep_head(&head).unwrap();
    disk
}

fn source(disk: MemoryDisk) -> Arc<dyn Source> {
    sealwire::internal::local_log("rewritten", Storage::memory(disk)).shared()
}

fn refuse(entry: &mut Entry) {
    let (time, mut event): (Time, Event) =
        sealwire::internal::proto::cbor::Wire::decode(entry.bytes()).unwrap();
    let Event::Received(received) = &mut event else { panic!() };
    received.judgement.verdicts[0] = Code::NotGranted.into();
    *entry = Entry::decode(Entry::new(time, event).bytes().clone(), entry.payloads()).unwrap();
}

/// A change that no check of the log by itself can see.
fn delay(entry: &mut Entry) {
    let (time, event): (Time, Event) =
        sealwire::internal::proto::cbor::Wire::decode(entry.bytes()).unwrap();
    let later = Entry::new(Time(time.0 + 1), event);
    *entry = Entry::decode(later.bytes().clone(), entry.payloads()).unwrap();
}

/// What the other two logs show against the tools' rewritten one.
async fn witnessed(root: &Path, disk: MemoryDisk) -> Finding {
    let report = verify([open(root, &["alice", "worker"]), vec![source(disk)]].concat()).await;
    assert!(!report.is_sound());
    let is_witnessed = |it: &Finding| it.witness.is_some() && it.kind != Kind::Unlogged;
    let finding = report.findings.into_iter().find(is_witnessed).expect("a witness shows it");
    let identity = |name| Directory::new(root.join(name)).key().ok().map(|key| key.identity());
    assert_eq!((finding.node, finding.witness), (identity("tools"), identity("worker")));
    finding
}

fn alone(disk: &MemoryDisk) -> Vec<(usize, Problem)> {
    let findings =
        sealwire::internal::log::verify(Storage::memory(disk.clone()), |_, _| ()).findings;
    findings.into_iter().map(|it| (it.entry as usize, it.problem)).collect()
}

#[tokio::test]
async fn whole_logs_are_witnessed_and_left_unchanged_and_a_missing_node_is_named() -> Outcome {
    let root = history().await?;
    let before = contents(root.path());
    let report = verify(open(root.path(), &["alice", "worker", "tools"])).await;
    assert_eq!(kinds(&report), []);
    let tools = &report.logs[2];
    assert_eq!((tools.receipts_matched, tools.witness), (8, report.logs[1].report.identity));
    let last = request(&entries(&root.path().join("tools")), 7) as u64;
    assert!(tools.witnessed > last && tools.report.signed == tools.report.size);

    let partial = verify(open(root.path(), &["alice", "worker"])).await;
    assert!(partial.is_sound() && !partial.is_complete());
    let [missing] = &partial.findings[..] else { panic!("{partial:?}") };
    assert_eq!((missing.kind, missing.node), (Kind::Missing, tools.report.identity));
    assert!(before == contents(root.path()));
    Ok(())
}

#[tokio::test]
async fn a_log_rewritten_without_its_key_fails_by_itself() -> Outcome {
    let root = history().await?;
    let tools = &root.path().join("tools");
    let size = entries(tools).len();
    let at = request(&entries(tools), 3);
    assert_eq!(alone(&rewrite(tools, false, |_| ())), []);

    let changed = alone(&rewrite(tools, false, |log| refuse(&mut log[at])));
    assert_eq!(changed[0], (at, Problem::VerdictDiffers(Position::new(at as u64, 0))));
    let delayed = alone(&rewrite(tools, false, |log| delay(&mut log[at])));
    assert_eq!(delayed, [(size - 1, Problem::Rewritten)]);
    let cut = alone(&rewrite(tools, false, |log| log.truncate(at)));
    assert_eq!(cut, [(at, Problem::Cut(size as u64))]);
    let blanked = alone(&rewrite(tools, false, |log| {
        log[at] = Entry::decode(log[at].bytes().clone(), log[at].erase(|_| true).into()).unwrap();
    }));
    assert_eq!(blanked, [(at, Problem::ErasedInSecret)]);
    let summarized = alone(&rewrite(tools, false, |log| {
        let part = sealwire::internal::proto::record::Part { first: at as u64, end: at as u64 + 1 };
        log[at] = log[at].summarize(at as u64, part);
    }));
    assert_eq!(summarized, [(at, Problem::ForgedSummaries)]);

    std::fs::remove_file(tools.join("log/journal/head"))?;
    let report = sealwire::internal::log::verify(Storage::directory(tools.join("log")), |_, _| ());
    assert_eq!(report.findings[0].problem, Problem::NoHead);
    Ok(())
}

#[tokio::test]
async fn a_node_does_not_sign_over_a_log_that_was_cut() -> Outcome {
    let root = history().await?;
    let tools = &root.path().join("tools");
    let disk = rewrite(tools, false, |log| log.truncate(request(log, 3)));
    let node = Node::builder(tools).storage(Storage::memory(disk.clone())).start().await?;
    assert!(node.is_rolled_back().await?);
    node.head().await?;
    assert!(matches!(alone(&disk)[..], [(_, Problem::Cut(_))]));
    node.recover().await?;
    eventually(async || node.head().await.is_ok()).await;
    assert_eq!(alone(&disk), []);
    Ok(())
}

#[tokio::test]
async fn a_log_rewritten_and_signed_again_is_located_by_its_peers() -> Outcome {
    let root = history().await?;
    let (root, tools) = (root.path(), &root.path().join("tools"));
    let [before, at, after] = [2, 3, 4].map(|nth| request(&entries(tools), nth));
    let is_near = |it: &Finding| (before as u64..=at as u64).contains(&it.entry.unwrap());

    let changed = witnessed(root, rewrite(tools, true, |log| refuse(&mut log[at]))).await;
    assert_eq!((changed.kind, changed.entry), (Kind::Rewritten, Some(at as u64)));
    assert!(changed.text.contains(&format!("the verdict at position {at}000")), "{changed:?}");

    let delayed = rewrite(tools, true, |log| delay(&mut log[at]));
    assert_eq!(alone(&delayed), []);
    let removed = rewrite(tools, true, |log| drop(log.remove(at)));
    let reordered = rewrite(tools, true, |log| log.swap(at, after));
    for disk in [delayed, removed, reordered] {
        let finding = witnessed(root, disk).await;
        assert!(finding.kind == Kind::Rewritten && is_near(&finding), "{finding:?}");
        assert!(finding.text.starts_with(&format!("entry {at} is not")), "{finding:?}");
    }

    let cut = rewrite(tools, true, |log| log.truncate(at));
    assert_eq!(alone(&cut), []);
    let finding = witnessed(root, cut).await;
    assert_eq!((finding.kind, finding.entry), (Kind::Cut, Some(at as u64)));

    // A new log id is no cover for a changed verdict.
    let covered = rewrite(tools, true, |log| {
        refuse(&mut log[at]);
        let &Event::Born { identity, .. } = log[0].event() else { panic!() };
        let born = Event::Born {
            identity,
            log: sealwire::internal::proto::LogId([7; 16]),
            with_key: false,
        };
        log.push(Entry::new(log[log.len() - 1].time(), born));
    });
    let finding = witnessed(root, covered).await;
    assert_eq!((finding.kind, finding.entry), (Kind::Rewritten, Some(at as u64)));
    Ok(())
}

#[tokio::test]
async fn a_sender_that_drops_what_it_sent_is_found() -> Outcome {
    let root = history().await?;
    let is_sent = |entry: &Entry| matches!(entry.event(), Event::Sent(_));
    let disk = rewrite(&root.path().join("alice"), true, |log| {
        log.truncate(log.iter().rposition(is_sent).unwrap());
    });
    let report =
        verify([open(root.path(), &["worker", "tools"]), vec![source(disk)]].concat()).await;
    let unlogged = report.findings.iter().find(|it| it.kind == Kind::Unlogged).unwrap();
    assert_eq!(unlogged.node, report.logs[2].report.identity);
    Ok(())
}

#[tokio::test]
async fn a_clone_that_serves_other_peers_is_a_fork() -> Outcome {
    let swarm = crate::support::swarm();
    let alice = swarm.node().start().await?;
    let bob = swarm.node().start().await?;
    let tools = swarm.node().trust(&alice, "*").trust(&bob, "*");
    let tools = tools.handler("count", crate::support::Runs::default().counter()).start().await?;
    let copy = swarm.disk(&tools).duplicate();
    alice.task("a").open()?.send(&tools, "count", &1).await?;
    swarm.isolate(&alice, true);
    let clone = swarm.restart_on(&tools, copy).await?;
    for _ in 0..4 {
        bob.task("b").open()?.send(&clone, "count", &1).await?;
    }
    let report = verify(live([&alice, &bob, &clone])).await;
    let [fork] = &report.findings[..] else { panic!("{report:?}") };
    assert_eq!((fork.kind, fork.node), (Kind::Forked, Some(clone.identity())));
    assert_eq!(fork.witness, Some(alice.identity()));
    Ok(())
}

#[tokio::test]
async fn an_honest_swarm_under_crashes_raises_no_alarm() -> Outcome {
    for seed in 0..3 {
        let swarm = crate::support::swarm();
        let mut random = SmallRng::seed_from_u64(seed);
        let mut chain = Chain::start(|_| swarm.node()).await?;
        for round in 0..12 {
            let task = chain.alice.task(&format!("task-{round}")).open()?;
            for step in 0..4 {
                let args = json!({ "step": step });
                let grant = task.grant(&chain.worker).once(&chain.tools, "notes.export", &args)?;
                task.post(&chain.worker, "work.export", &args).delegate(grant).await?;
                task.post(&chain.tools, ["notes.add", "pay.send"][step % 2], &args).await?;
            }
            drop(task);
            tokio::time::sleep(std::time::Duration::from_millis(random.random_range(0..20))).await;
            swarm.advance(seconds(random.random_range(0..2)));
            let node = [&mut chain.alice, &mut chain.worker, &mut chain.tools];
            let node = node.into_iter().nth(random.random_range(0..3)).unwrap();
            *node = swarm.restart(node).await?;
            if round % 4 == 0 {
                assert_eq!(kinds(&verify(live(chain.nodes())).await), []);
            }
        }
        chain.export("last", "text").await?;
        let mut sources = Vec::new();
        for node in chain.nodes() {
            swarm.crash(node).await;
            sources.push(source(swarm.disk(node)));
        }
        let report = verify(sources).await;
        assert!(report.findings.is_empty(), "{report:?}");
        assert!(report.logs[1..].iter().all(|log| log.receipts_matched > 0));
    }
    Ok(())
}

#[tokio::test]
async fn a_restore_is_an_alarm_until_it_is_recovered_and_then_a_note() -> Outcome {
    let swarm = crate::support::swarm();
    let mut chain = Chain::start(|_| swarm.node()).await?;
    chain.export("kept", "text").await?;
    let copy = swarm.disk(&chain.tools).duplicate();
    chain.export("lost", "text").await?;
    settle(&chain.worker).await;
    swarm.advance(seconds(5));
    chain.tools = swarm.restart_on(&chain.tools, copy).await?;
    drop(chain.worker.connect(&chain.tools, seconds(0)).await);
    eventually(async || chain.tools.is_rolled_back().await.unwrap()).await;
    assert!(!verify(live(chain.nodes())).await.is_sound());

    chain.tools.recover().await?;
    swarm.advance(seconds(60));
    eventually(async || chain.export("after", "text").await.is_ok()).await;
    let report = verify(live(chain.nodes())).await;
    assert_eq!(kinds(&report), [Kind::Recovered]);
    assert!(report.findings.iter().any(|it| it.text.contains("has lost entries")), "{report:?}");

    chain.worker = swarm.restart_on(&chain.worker, MemoryDisk::default()).await?;
    assert_eq!(kinds(&verify(live(chain.nodes())).await), [Kind::Recovered]);
    Ok(())
}

#[tokio::test]
async fn an_old_export_is_behind_and_a_cut_one_is_unsound() -> Outcome {
    let root = tempfile::tempdir()?;
    let chain = Chain::in_directories(root.path()).await?;
    let export = async |node: &Node, name: &str| {
        let now = node.issuer().now();
        let path = root.path().join(name);
        node.head().await?;
        let storage = Storage::directory(root.path().join("tools/log"));
        storage.write_export(now, false, &mut std::fs::File::create(&path)?, |_, _| ())?;
        anyhow::Ok(path)
    };
    chain.export("first", "secret text").await?;
    let old = export(&chain.tools, "old").await?;
    chain.export("second", "secret text").await?;
    settle(&chain.tools).await;
    let new = export(&chain.tools, "new").await?;
    let with =
        |path| [live([&chain.alice, &chain.worker]), vec![Local::open(path).unwrap().shared()]];
    assert_eq!(kinds(&verify(with(&old).concat()).await), [Kind::Behind]);
    assert_eq!(kinds(&verify(with(&new).concat()).await), []);
    assert!(!super::is_on_disk(&new, "secret text"));

    // All but the header is signed, so no other change goes unnoticed.
    let bytes = std::fs::read(&old)?;
    for offset in (260..bytes.len()).step_by(37) {
        let mut changed = bytes.clone();
        changed[offset] ^= 1 << (offset % 8);
        for changed in [&changed[..], &bytes[..offset]] {
            std::fs::write(&old, changed)?;
            assert!(
                !sealwire::internal::log::verify(Storage::export(old.clone()), |_, _| ())
                    .is_sound()
            );
        }
    }
    Ok(())
}
