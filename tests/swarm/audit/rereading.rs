//! Reading the same logs again: only what is new, and never past a loss.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use sealwire::audit::{Audit, Kind, Local, Source, SwarmReport};
use sealwire::log::Filter;
use sealwire::{Node, hours};

use super::{Chain, blocking, kinds, settle, verify};
use crate::support::Outcome;

fn on_disk(root: &Path) -> super::Sources {
    ["alice", "worker", "tools"].map(|name| Local::open(root.join(name)).unwrap().shared()).into()
}

/// Also gives how many logs were read at all.
async fn news(mut audit: Audit) -> (Audit, SwarmReport, usize) {
    blocking(move || {
        let mut read = std::collections::BTreeSet::new();
        let report = audit.verify_news(|index, _, _| _ = read.insert(index));
        (audit, report, read.len())
    })
    .await
}

fn copy(from: &Path, to: &Path) {
    std::fs::create_dir_all(to).unwrap();
    for file in std::fs::read_dir(from).unwrap().map(|file| file.unwrap()) {
        std::fs::copy(file.path(), to.join(file.file_name())).unwrap();
    }
}

#[tokio::test]
async fn verifying_what_is_new_finds_what_verifying_all_does_and_any_loss_since() -> Outcome {
    let root = tempfile::tempdir()?;
    let root = root.path();
    let mut audit = Audit::new(&[]);
    for round in 0..3 {
        let chain = Chain::in_directories(root).await?;
        if round == 0 {
            audit = Audit::new(&on_disk(root));
        }
        for step in 0..3 {
            chain.export(&format!("task {round} {step}"), "text").await?;
            let report;
            (audit, report, _) = news(audit).await;
            assert_eq!(kinds(&report), []);
        }
        futures_util::future::join_all(chain.nodes().map(settle)).await;
        chain.shutdown().await?;
        if round == 1 {
            copy(&root.join("tools/log/journal"), &root.join("older"));
        }
    }
    let (audit, report, _) = news(audit).await;
    assert_eq!(serde_json::json!(report), serde_json::json!(verify(on_disk(root)).await));
    let (_, _, read) = news(audit).await;
    assert_eq!(read, 0);

    // No witness is among these, and the older journal has a head of its own.
    let alone = || Audit::new(&on_disk(root)[2..]);
    let (watching, before, _) = news(alone()).await;
    assert!(before.is_sound());
    std::fs::rename(root.join("tools/log/journal"), root.join("newest"))?;
    let (watching, removed, _) = news(watching).await;
    assert!(kinds(&removed).contains(&Kind::Cut));
    copy(&root.join("older"), &root.join("tools/log/journal"));
    assert!(news(alone()).await.1.is_sound());
    assert!(kinds(&news(watching).await.1).contains(&Kind::Cut));

    let files = std::fs::read_dir(root.join("tools/log/journal"))?.map(|it| it.unwrap().path());
    let segment = files.max_by_key(|file| file.metadata().unwrap().len()).unwrap();
    let mut bytes = std::fs::read(&segment)?;
    bytes[5000] ^= 1;
    std::fs::write(&segment, bytes)?;
    let (watching, damaged, _) = news(alone()).await;
    assert!(!damaged.is_sound());
    copy(&root.join("newest"), &root.join("tools/log/journal"));
    assert!(news(watching).await.1.is_sound());
    Ok(())
}

#[tokio::test]
async fn a_stopped_directory_is_indexed_once_and_again_only_when_it_is_replaced() -> Outcome {
    let root = tempfile::tempdir()?;
    let (path, journal) = (root.path().join("node"), root.path().join("node/log/journal"));
    let grow = async |entries: usize| -> Outcome {
        let node = Node::builder(&path).start().await?;
        for _ in 0..entries {
            let name = format!("register {}", rand::random::<u64>());
            _ = node.compare_and_set(&name, None, "set", hours(1)).await?;
        }
        Ok(node.shutdown().await?)
    };
    let indexed = async || {
        let count = Arc::new(AtomicU64::new(0));
        let counted = count.clone();
        let progress = Arc::new(move |_, _| _ = counted.fetch_add(1, Ordering::Relaxed));
        let log = Local::open(&path).unwrap().with_progress(progress);
        blocking(move || assert_eq!(log.rows(&Filter::default()).unwrap().count(), 0)).await;
        count.load(Ordering::Relaxed)
    };
    grow(300).await?;
    copy(&journal, &root.path().join("older"));
    let files = super::contents(&path);
    assert!(indexed().await > 300);
    assert_eq!(indexed().await, 0);
    assert!(super::contents(&path) == files);
    grow(100).await?;
    assert!((100..150).contains(&indexed().await));
    std::fs::remove_dir_all(&journal)?;
    copy(&root.path().join("older"), &journal);
    assert!((300..350).contains(&indexed().await));
    Ok(())
}
