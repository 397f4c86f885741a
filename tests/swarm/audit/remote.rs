use sealwire::audit::{self, Evidence, Remote, Source, Subject};
use sealwire::internal::control;
use sealwire::internal::log::ExportHeader;
use sealwire::internal::log::internal::ReaderExt;
use sealwire::log::{EnvelopeKind, Filter, Row};
use sealwire::testing::Swarm;
use sealwire::{Code, Grant, Node, Payload, TaskId, hours};
use serde_json::{Value, json};

use super::evidence::bytes_of;
use super::{Chain, blocking, contains, kinds, settle, verify};
use crate::support::{Outcome, eventually, refusal};

/// Two tasks, and an auditor. All nodes trust Alice to grant audits.
async fn audited(swarm: &Swarm) -> sealwire::Result<(Chain, Node)> {
    let chain = Chain::start(|_| swarm.node()).await?;
    for node in [&chain.worker, &chain.tools] {
        node.trust(&chain.alice, "sealwire.*").await?;
    }
    chain.export("report", "first secret").await?;
    chain.export("other", "second secret").await?;
    Ok((chain, swarm.node().start().await?))
}

fn grant(chain: &Chain, auditor: &Node, pattern: &str) -> sealwire::GrantBuilder {
    chain.alice.grant(auditor).allow(pattern).ttl(hours(1))
}

fn remotes(chain: &Chain, auditor: &Node, grant: &Grant) -> super::Sources {
    chain.nodes().map(|node| Remote::new(auditor, node, Some(grant)).unwrap().shared()).into()
}

async fn rows(remote: &Remote, filter: Filter) -> sealwire::Result<Vec<Row>> {
    let remote = remote.clone();
    blocking(move || remote.rows(&filter)?.collect()).await
}

#[tokio::test]
async fn an_audit_grant_verifies_traces_and_queries_but_reads_no_payload() -> Outcome {
    let (chain, auditor) = audited(&crate::support::swarm()).await?;
    let ungranted = Remote::new(&auditor, &chain.tools, None)?;
    assert_eq!(refusal(rows(&ungranted, Filter::default()).await), Code::UntrustedRoot);
    let everything =
        Remote::new(&auditor, &chain.tools, Some(&grant(&chain, &auditor, "*").issue()?))?;
    assert_eq!(refusal(rows(&everything, Filter::default()).await), Code::NotGranted);

    let grant = grant(&chain, &auditor, "sealwire.audit.*").issue()?;
    let sources = remotes(&chain, &auditor, &grant);
    let report = verify(sources.clone()).await;
    assert_eq!(kinds(&report), []);
    assert!(report.logs.len() == 3 && report.logs[2].receipts_matched >= 2);
    let (trace, open) = blocking(move || {
        let task = Subject::named("report");
        (audit::trace(&sources, &task), Evidence::gather(&sources, &task, true).err().unwrap())
    })
    .await;
    assert_eq!((trace.steps.len(), trace.warnings), (4, vec![]));
    assert!(open.to_string().contains("not_granted"), "{open}");

    let remote = Remote::new(&auditor, &chain.tools, Some(&grant))?;
    let filter = Filter { capability: "notes.*".parse().ok(), ..Filter::default() };
    settle(&chain.tools).await;
    assert_eq!(rows(&remote, filter.clone()).await?, chain.tools.query(filter).await?);
    let reads = Filter {
        sender: Some(auditor.identity()),
        verdict: Some(Code::Admitted),
        ..Filter::default()
    };
    let reads = chain.tools.query(reads).await?;
    for read in ["sealwire.audit.export", "sealwire.audit.task", "sealwire.audit.query"] {
        assert!(reads.iter().any(|row| row.capability.as_ref().unwrap().as_str() == read));
    }
    let auditor = auditor.reader().await?.scan(0).map(|entry| entry.unwrap().1.payloads());
    assert!(!contains(&auditor.collect::<Vec<_>>().concat(), "secret"));
    Ok(())
}

#[tokio::test]
async fn a_grant_for_one_task_reads_that_task_and_nothing_else() -> Outcome {
    let (chain, auditor) = audited(&crate::support::swarm()).await?;
    let whose = format!("originator = {}", chain.alice.identity());
    let limited = || grant(&chain, &auditor, "sealwire.*").when("task = report").when(&whose);
    for grant in [limited().issue()?, limited().other_arguments().issue()?] {
        let sources = remotes(&chain, &auditor, &grant);
        let task = TaskId::uuid_of("report");
        let (evidence, trace, other, whole) = blocking(move || {
            let evidence = Evidence::gather(&sources, &task.into(), true).unwrap();
            let other = sources[2].excerpt(&Subject::named("other"), false).map(drop);
            (
                evidence,
                audit::trace(&sources, &task.into()),
                other,
                sources[2].whole(false).map(drop),
            )
        })
        .await;
        assert_eq!((evidence.disclosure().payloads, trace.warnings), (4, vec![]));
        assert!(!contains(&bytes_of(&evidence), "second secret"));
        assert_eq!([refusal(other), refusal(whole)], [Code::ConstraintFailed; 2]);

        let remote = Remote::new(&auditor, &chain.worker, Some(&grant))?;
        let all = rows(&remote, Filter::default()).await?;
        assert!(all.len() == 4 && all.iter().all(|row| row.task == Some(task)));
        let kind = Some(EnvelopeKind::Reply);
        let limit = Some(1);
        let replies = rows(&remote, Filter { kind, limit, ..Filter::default() }).await?;
        assert!(replies.iter().map(|row| row.position).eq([all[2].position]));

        // Naming the task does not open what would ignore it.
        let direct = auditor.new_task().under(&grant).open()?;
        for name in ["audit.export", "payloads.export", "audit.head", "audit.related"] {
            let name = format!("sealwire.{name}");
            let args = json!({ "task": "report" });
            let mut answers = direct.stream::<Payload>(&chain.tools, &name, &args).await?;
            assert!(answers.next().await.unwrap().is_err(), "{name}");
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_grant_for_a_task_does_not_read_its_namesakes() -> Outcome {
    let (chain, auditor) = audited(&crate::support::swarm()).await?;
    let alice = chain.alice.identity();
    let worker = chain.worker.identity();
    // Refused, and logged all the same.
    let namesake = chain.worker.task("report").allow("notes.*").open()?;
    assert!(namesake.call::<Value>(&chain.tools, "notes.export", "private").await.is_err());

    let limited = || grant(&chain, &auditor, "sealwire.*");
    let by_name = json!({ "task": "report" });
    let of_worker = json!({ "task": "report", "originator": worker });
    let uuid = TaskId::uuid_of("report");
    let open = chain.alice.grant(&chain.worker).allow("sealwire.*").when("task = report");
    let open = open.other_arguments().depth(2).ttl(hours(1)).issue()?;
    let chosen_below = chain.worker.grant(&auditor).from(&open).allow("sealwire.*");
    let chosen_below = chosen_below.when("task = report").when(&format!("originator = {worker}"));
    for (grant, args) in [
        (limited().when("task = report"), &by_name),
        (limited().when(&format!("task = \"{uuid}\"")), &json!({ "task": uuid })),
        (limited().when("task = report").other_arguments(), &of_worker),
        (chosen_below, &of_worker),
        (limited().payload(&by_name), &by_name),
    ] {
        let task = auditor.new_task().under(&grant.issue()?).open()?;
        for name in ["audit.query", "audit.follow", "audit.task", "payloads.task"] {
            let name = format!("sealwire.{name}");
            let mut answers = task.stream::<Payload>(&chain.tools, &name, args).await?;
            let error = answers.next().await.unwrap().err().unwrap().to_string();
            assert!(error.contains("`originator = ID`"), "{name} {args}: {error}");
        }
    }

    let pair = limited().when("task = report").when(&format!("originator = {alice}")).issue()?;
    let filter = Filter { task: Some(uuid), ..Filter::default() };
    for (grant, originators) in [(pair, vec![alice]), (limited().issue()?, vec![alice, worker])] {
        let remote = Remote::new(&auditor, &chain.tools, Some(&grant))?;
        let rows = rows(&remote, filter.clone()).await?;
        let mut seen: Vec<_> = rows.iter().filter_map(|row| row.originator).collect();
        seen.dedup();
        assert_eq!(seen, originators);
    }
    Ok(())
}

#[tokio::test]
async fn what_an_auditor_reads_is_not_stored_again_and_a_restart_goes_on() -> Outcome {
    let swarm = crate::support::swarm();
    let (mut chain, auditor) = audited(&swarm).await?;
    let grant = grant(&chain, &auditor, "sealwire.*").issue()?;
    let copies = |node: &Node| {
        let files = swarm.disk(node).files().into_values().collect::<Vec<_>>().concat();
        files.windows(12).filter(|bytes| bytes == b"first secret").count()
    };
    let before = copies(&chain.tools);
    let sources = remotes(&chain, &auditor, &grant);
    blocking(move || {
        sources[2].whole(true)?;
        Evidence::gather(&sources, &Subject::named("report"), true)
    })
    .await?;
    assert!(copies(&chain.tools) == before && copies(&auditor) > before);

    // The answer is logged, and the node crashes before the auditor has it.
    settle(&chain.tools).await;
    let end = chain.tools.head().await?.size;
    let task = auditor.new_task().under(&grant).open()?;
    task.call::<Value>(
        &chain.tools,
        "sealwire.audit.export",
        &json!({ "from": end, "wait": true }),
    )
    .deadline(hours(1) / 12)
    .start()
    .await?;
    settle(&auditor).await;
    swarm.isolate(&auditor, true);
    let answers = Filter { receiver: Some(auditor.identity()), ..Filter::default() };
    let lost = async |node: &Node| node.query(answers.clone()).await.unwrap().pop().unwrap();
    swarm.advance(hours(1) / 6);
    eventually(async || lost(&chain.tools).await.verdict.is_none()).await;
    let position = lost(&chain.tools).await.position;
    chain.tools = swarm.restart(&chain.tools).await?;
    swarm.isolate(&auditor, false);
    let remote = Remote::new(&auditor, &chain.tools, Some(&grant))?;
    assert_eq!(rows(&remote, Filter { limit: Some(2), ..Filter::default() }).await?.len(), 2);
    let answers = chain.tools.query(answers).await?;
    assert!(answers.iter().any(|row| row.position == position && row.loss.is_some()));
    assert_eq!(kinds(&verify(super::live(chain.nodes().into_iter().chain([&auditor]))).await), []);
    Ok(())
}

#[tokio::test]
async fn followers_do_not_feed_on_their_own_traffic() -> Outcome {
    let (chain, auditor) = audited(&crate::support::swarm()).await?;
    let grant = grant(&chain, &auditor, "sealwire.audit.*").issue()?;
    let remote = Remote::new(&auditor, &chain.tools, Some(&grant))?;
    let is_new = |row: &Row| row.task == Some(TaskId::uuid_of("new"));
    let follower = remote.clone();
    let collector = remote.clone();
    let followed = tokio::task::spawn_blocking(move || {
        let rows = follower.follow(&Filter::default()).unwrap().map(Result::unwrap);
        rows.take_while(|row| !is_new(row))
            .filter(|row| row.capability.as_ref().unwrap().reads_log())
            .collect::<Vec<_>>()
    });
    let collected = tokio::task::spawn_blocking(move || {
        let file = tempfile::NamedTempFile::new().unwrap();
        let from = collector.size().unwrap();
        collector.export(from, true, false, &mut file.as_file()).unwrap();
        ExportHeader::read(file.path()).unwrap()
    });
    // Several of their polls pass, and the log comes to rest.
    let mut size = 0;
    eventually(async || {
        tokio::time::sleep(std::time::Duration::from_millis(500)).await;
        let reads = Filter { sender: Some(auditor.identity()), ..Filter::default() };
        let now = chain.tools.head().await.unwrap().size;
        std::mem::replace(&mut size, now) == now
            && chain.tools.query(reads).await.unwrap().len() == 3
    })
    .await;
    assert!(!collected.is_finished());
    chain.export("new", "text").await?;
    assert!(followed.await?.iter().map(|row| row.kind).eq([Some(EnvelopeKind::Request); 3]));
    assert!(collected.await?.end > size);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_directory_its_socket_and_a_remote_auditor_give_the_same_rows() -> Outcome {
    let scratch = tempfile::tempdir()?;
    let chain = Chain::in_directories(scratch.path()).await?;
    chain.tools.trust(&chain.alice, "sealwire.audit.*").await?;
    chain.export("report", "first").await?;
    chain.export("other", "second").await?;
    let task = Some(TaskId::uuid_of("report"));
    let filter = Filter { task, kind: Some(EnvelopeKind::Request), ..Filter::default() };
    let expected: Vec<_> =
        chain.tools.query(filter.clone()).await?.iter().map(|row| row.position).collect();
    assert_eq!(expected.len(), 1);

    let directory = sealwire::Directory::new(scratch.path().join("tools"));
    let page = control::ask(&directory, control::Query::new(filter.clone())).await?;
    let rows = page.rows.lines().map(serde_json::from_str).collect::<Result<Vec<Row>, _>>()?;
    assert_eq!(rows.iter().map(|row| row.position).collect::<Vec<_>>(), expected);

    let local = audit::Local::in_directory(&directory)?.shared();
    let remote = Remote::new(&chain.alice, &chain.tools, None)?.shared();
    for source in [local, remote] {
        let filter = filter.clone();
        let read = move || source.rows(&filter)?.collect::<sealwire::Result<Vec<_>>>();
        let rows = tokio::task::spawn_blocking(read).await??;
        assert_eq!(rows.iter().map(|row| row.position).collect::<Vec<_>>(), expected);
    }
    Ok(chain.shutdown().await?)
}

#[tokio::test]
async fn a_handler_cannot_replace_a_built_in_one() {
    for name in ["sealwire.audit.query", sealwire::COMPARE_AND_SET] {
        let node = Swarm::new().node().handle(name, |_: sealwire::Request<()>| async { Ok(()) });
        let error = node.start().await.unwrap_err();
        assert_eq!(error.to_string(), format!("{name} has two handlers"));
    }
}
