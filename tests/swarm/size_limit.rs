//! Nodes with `max_log_size`, on real files.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use sealwire::audit::{Local, RemnantKind};
use sealwire::internal::log::Storage;
use sealwire::internal::log::internal::ReaderExt;
use sealwire::log::{Direction, Erasure, LogError};
use sealwire::{Code, Config, Error, Node, NodeBuilder, Payload, Request, State, Task, TaskId};

use crate::support::*;

const LIMIT: u64 = 32_000_000;
const BULK_BYTES: usize = 240_000;
/// Of `bulk`, for three times the limit.
const PLENTY: usize = 400;

fn bulk() -> Payload {
    Payload::bytes(vec![7; BULK_BYTES])
}

struct Place {
    scratch: tempfile::TempDir,
    runs: Runs,
    alice: Node,
    task: Task,
}

impl Place {
    async fn new(alice: impl FnOnce(NodeBuilder) -> NodeBuilder) -> Outcome<Self> {
        let scratch = tempfile::tempdir()?;
        let alice = alice(Node::builder(scratch.path().join("alice"))).start().await?;
        let task = alice.task("job").allow("*").open()?;
        Ok(Self { scratch, runs: Runs::default(), alice, task })
    }

    fn path(&self, name: &str) -> PathBuf {
        self.scratch.path().join(name)
    }

    fn tools(&self) -> NodeBuilder {
        serving(Node::builder(self.path("tools")).listen("127.0.0.1:0"), &self.alice, &self.runs)
            .handle("put", async |_: Request<Payload>| Ok(()))
            .handle("get", async |_: Request<()>| Ok(bulk()))
    }

    fn used(&self, name: &str) -> u64 {
        let files = files_under(&self.path(name).join("log")).into_iter();
        files.filter_map(|file| file.metadata().ok()).map(|file| file.blocks() * 512).sum()
    }

    /// Sends with the default deadline of a day, and holds the log of `name` to the limit throughout.
    async fn fill(&self, tools: &Node, name: &str) -> Outcome {
        for _ in 0..PLENTY / 8 {
            let put = || self.task.send(tools, "put", &bulk()).into_future();
            futures_util::future::try_join_all((0..8).map(|_| put())).await?;
            let used = self.used(name);
            assert!(used <= LIMIT, "{name} takes {used} bytes");
        }
        Ok(())
    }

    /// How many of the requests in the log and its archives still have their payloads.
    fn archived_payloads(&self, archives: &Path) -> Outcome<usize> {
        let archives = files_under(archives);
        assert_verifies(Storage::directory(self.path("tools/log")).with_archives(archives.clone()));
        let reader = Local::open(self.path("tools"))?.with_archives(archives).reader()?;
        let mut count = 0;
        for row in reader.query(&requests(Direction::In)) {
            let position = row?.position;
            let entry = reader.entry(position.entry())?;
            let payload = entry.burst().unwrap().message(position.index()).unwrap().payload_ref();
            count += usize::from(payload.is_some_and(|payload| payload.data == [7; BULK_BYTES]));
        }
        Ok(count)
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn what_has_ended_is_dropped_before_its_deadline_and_never_runs_again() -> Outcome {
    let place = Place::new(|alice| alice).await?;
    let tools = place.tools().max_log_size("32MB").start().await?;
    let step = |task: &Task, tools: &Node| task.call::<u64>(tools, "count", &()).key("step");
    assert_eq!(step(&place.task, &tools).await?, 1);
    place.fill(&tools, "tools").await?;
    let disk = tools.status().await?.disk.unwrap();
    assert_eq!(disk.max_log_bytes, Some(LIMIT));
    assert!((LIMIT / 2..LIMIT).contains(&disk.log_bytes.unwrap()), "{disk:?}");
    tools.shutdown().await?;
    assert_verifies(Storage::directory(place.path("tools/log")));

    // The journal alone refuses the key, also from a sender that has no record of it.
    std::fs::remove_dir_all(place.path("tools/log/sled"))?;
    let tools = place.tools().start().await?;
    let bob = Node::builder(place.path("bob")).start().await?;
    let grant = place.alice.grant(&bob).allow("count").task("job").ttl(sealwire::hours(1));
    assert_eq!(refusal(step(&bob.join(&grant.issue()?)?, &tools).await), Code::Erased);
    assert_eq!(place.runs.count(), 1);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_sender_keeps_its_own_log_within_the_size_and_no_send_fails() -> Outcome {
    let place = Place::new(|alice| alice.max_log_size(LIMIT)).await?;
    let tools = place.tools().start().await?;
    place.fill(&tools, "alice").await?;
    for _ in 0..PLENTY / 2 {
        assert_eq!(place.task.call::<Payload>(&tools, "get", &()).await?, bulk());
        assert!(place.used("alice") <= LIMIT);
    }
    place.alice.shutdown().await?;
    assert_verifies(Storage::directory(place.path("alice/log")));
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn an_open_request_holds_back_no_later_payload_and_the_archives_have_them_all() -> Outcome {
    let place = Place::new(|alice| alice).await?;
    let archives = place.path("archives");
    let start = || place.tools().max_log_size(LIMIT).archive_to(&archives).start();
    let tools = start().await?;
    let held = place.task.call::<u64>(&tools, "hold", &bulk()).start().await?;
    let other = place.alice.task("other").allow("*").open()?;
    other.call::<()>(&tools, "put", &bulk()).await?;
    place.fill(&tools, "tools").await?;
    let erasure = Erasure { task: Some(TaskId::uuid_of("other")), ..Erasure::default() };
    let left = tools.erase(erasure).await?.left;
    assert!(left.iter().any(|remnant| remnant.kind == RemnantKind::Archived), "{left:?}");
    place.runs.release();
    held.reply::<u64>().await?;

    // The files that have lost payloads now leave the log, and must not replace their archives.
    tools.shutdown().await?;
    let tools = start().await?;
    place.fill(&tools, "tools").await?;
    assert!(received(&tools).await.len() < PLENTY / 2);
    tools.shutdown().await?;
    assert_eq!(place.archived_payloads(&archives)?, 2 * PLENTY + 2);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_request_goes_with_its_reply_so_that_its_key_promises_none() -> Outcome {
    let place = Place::new(|alice| alice).await?;
    let tools = place.tools().max_log_size(LIMIT).start().await?;
    let _held = place.task.call::<u64>(&tools, "hold", &()).start().await?;
    let get = |task: &Task| task.call::<Payload>(&tools, "get", &()).key("step");
    get(&place.task).await?;
    place.fill(&tools, "tools").await?;
    let bob = Node::builder(place.path("bob")).start().await?;
    let grant = place.alice.grant(&bob).allow("get").task("job").ttl(sealwire::hours(1));
    assert_eq!(refusal(get(&bob.join(&grant.issue()?)?).await), Code::Erased);
    place.runs.release();
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_backlog_that_fills_the_size_stops_admission_and_all_of_it_runs() -> Outcome {
    let place = Place::new(|alice| alice).await?;
    let tools = place.tools().max_log_size(LIMIT).handlers_at_once(2).start().await?;
    for _ in 0..PLENTY / 2 {
        place.task.post(&tools, "hold", &bulk()).await?;
    }
    eventually(async || tools.status().await.unwrap().state == State::OutOfRoom).await;
    let status = tools.status().await?;
    assert_says(
        status.shortage.unwrap(),
        "max_log_size, because the rest is held by work that is open",
    );
    assert!(status.disk.unwrap().is_low);
    assert!(place.used("tools") <= LIMIT);
    let own = tools.new_task().open()?.post(&place.alice, "count", &()).await;
    assert_is!(own, Err(Error::Log(LogError::AtLimit(_))));

    place.runs.release();
    place.runs.reach_ended(PLENTY as u64 / 2).await;
    eventually(async || !tools.status().await.unwrap().disk.unwrap().is_low).await;
    assert_eq!(place.runs.count(), PLENTY as u64 / 2);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn nothing_is_dropped_while_the_archives_cannot_be_written() -> Outcome {
    let place = Place::new(|alice| alice).await?;
    let archives = place.path("archives");
    let tools = place.tools().max_log_size(LIMIT).archive_to(&archives).start().await?;
    std::fs::remove_dir(&archives)?;
    std::fs::write(&archives, "in the way")?;
    for _ in 0..PLENTY / 2 {
        place.task.post(&tools, "count", &bulk()).await?;
    }
    eventually(async || tools.status().await.unwrap().state == State::OutOfRoom).await;
    assert_says(tools.status().await?.shortage.unwrap(), &archives.display().to_string());

    std::fs::remove_file(&archives)?;
    place.runs.reach(PLENTY as u64 / 2).await;
    tools.shutdown().await?;
    assert_eq!(place.archived_payloads(&archives)?, PLENTY / 2);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_log_with_nothing_to_trim_warns_then_waits_and_goes_on_under_a_larger_size() -> Outcome {
    let place = Place::new(|alice| alice).await?;
    let tools = place.tools().start().await?;
    let limit = |bytes| {
        tools.configure(move |config: &mut Config| {
            config.max_log_size = Some(bytes);
            Ok(())
        })
    };
    // It stands for an index that has grown over many requests.
    std::fs::write(place.path("tools/log/sled/ballast"), vec![1; LIMIT as usize])?;
    limit(place.used("tools") * 5 / 4).await?;
    eventually(async || tools.status().await.unwrap().disk.unwrap().is_low).await;
    assert_eq!(place.task.call::<u64>(&tools, "count", &()).await?, 1);

    limit(LIMIT).await?;
    eventually(async || tools.status().await.unwrap().state == State::OutOfRoom).await;
    assert_says(tools.status().await?.shortage.unwrap(), "what the log keeps for good");
    let waiting = place.task.call::<u64>(&tools, "count", &()).start().await?;
    limit(2 * LIMIT).await?;
    assert_eq!(waiting.reply::<u64>().await?, 2);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_size_that_is_set_while_it_runs_shrinks_a_log_of_one_large_file() -> Outcome {
    let place = Place::new(|alice| alice).await?;
    let tools = place.tools().start().await?;
    for _ in 0..PLENTY / 2 {
        place.task.call::<()>(&tools, "put", &bulk()).await?;
    }
    assert!(place.used("tools") > LIMIT);
    let limit = |config: &mut Config| {
        config.max_log_size = Some(LIMIT);
        Ok(())
    };
    tools.configure(limit).await?;
    eventually(async || place.used("tools") < LIMIT / 2).await;
    assert_eq!(sealwire::Directory::new(place.path("tools")).config()?.max_log_size, Some(LIMIT));
    Ok(())
}

#[tokio::test]
async fn sizes_are_read_as_people_write_them_and_mistakes_are_named() -> Outcome {
    let read = |text: &str| text.parse::<Config>().map(|config| config.max_log_size);
    for (size, bytes) in [
        ("'10GB'", 10_000_000_000),
        ("' 10 gb '", 10_000_000_000),
        ("'10G'", 10_000_000_000),
        ("'1.5GiB'", 3 << 29),
        ("'64000000'", 64_000_000),
        ("64_000_000", 64_000_000),
    ] {
        assert_eq!(read(&format!("max_log_size = {size}"))?, Some(bytes), "{size}");
    }
    for (text, cause) in [
        ("max_log_size = '1,5GB'", "is not a size"),
        ("max_log_size = '80%'", "is not a size"),
        ("max_log_size = '-1GB'", "is not a size"),
        ("max_log_size = ''", "is not a size"),
        ("max_log_size = 500", "at least 32MB"),
        ("max_log_size = 0", "at least 32MB"),
        ("max_log_size = true", "a size in quotes"),
        ("archive_to = '/archives'", "needs max_log_size"),
        ("max_log_size = '1GB'\narchive_to = '~/archives'", "not an absolute path"),
        ("max_log_size = '1GB'\n[peers]\narchive_to = '/archives'", "above the first [section]"),
    ] {
        assert_says(read(text).unwrap_err(), cause);
    }

    let scratch = tempfile::tempdir()?;
    let node = || Node::builder(scratch.path().join("tools")).max_log_size("1GB");
    std::os::unix::fs::symlink("tools", scratch.path().join("link"))?;
    for inside in ["tools/old", "link/old"] {
        let started = node().archive_to(scratch.path().join(inside)).start().await;
        assert_says(started.unwrap_err(), "outside the node's directory");
    }
    let database = format!("postgres:///db?host={}", scratch.path().display());
    assert_says(node().postgres(database).start().await.unwrap_err(), "bounds a log in files");
    Ok(())
}
