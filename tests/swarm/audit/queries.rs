//! Arguments, errors and names in an auditor's answers, and what those say that they lack.

use std::sync::Arc;

use sealwire::audit::{self, Details, Local, Remote, Source, Subject};
use sealwire::log::{Direction, EnvelopeKind, Erasure, Filter, Omissions, Row};
use sealwire::testing::Swarm;
use sealwire::{Aliases, Code, HandlerError, Node, Payload, Position, Request, Time, hours};
use serde_json::{Value, json};

use super::{Chain, blocking, contains, is_on_disk, live, settle, verify};
use crate::support::{Outcome, assert_says, refusal, requests, swarm};

/// The desk has the bank refund, which fails for order 0.
struct Shop {
    desk: Node,
    bank: Node,
}

impl Shop {
    async fn start(swarm: &Swarm) -> Outcome<Self> {
        let desk = swarm.node().start().await?;
        let refund = |request: Request<Payload>| async move {
            if request.args.decode::<Value>().is_some_and(|args| args.unwrap()["order"] == 0) {
                return Err(std::io::Error::other("not in shard eu-3").into());
            }
            Ok::<_, HandlerError>("refunded")
        };
        let bank =
            swarm.node().trust(&desk, "*").trust(&desk, "sealwire.*").handle("pay.*", refund);
        let shop = Self { bank: bank.start().await?, desk };
        for (task, user, cents) in
            [("ticket-1", "ada", 12_000), ("ticket-2", "bob", 15_000), ("ticket-3", "ada", 900)]
        {
            shop.refund(task, user, json!({ "order": 7, "cents": cents })).await?;
        }
        Ok(shop)
    }

    async fn refund(&self, task: &str, user: &str, args: Value) -> sealwire::Result<String> {
        let task = self.desk.task(task).principal(user).open()?;
        task.call(&self.bank, "pay.refund", &args).key("refund").await
    }

    async fn remote(&self, swarm: &Swarm, pattern: &str) -> Outcome<(Node, Arc<dyn Source>)> {
        let auditor = swarm.node().start().await?;
        let grant = self.desk.grant(&auditor).allow(pattern).ttl(hours(1)).issue()?;
        let remote = Remote::new(&auditor, &self.bank, Some(&grant))?.shared();
        Ok((auditor, remote))
    }
}

fn over(cents: u64) -> Filter {
    Filter { conditions: vec![format!("cents > {cents}").parse().unwrap()], ..Filter::default() }
}

async fn answer(
    source: &Arc<dyn Source>,
    filter: Filter,
) -> sealwire::Result<(Vec<Row>, Omissions)> {
    let source = source.clone();
    blocking(move || {
        let mut rows = source.rows(&filter)?;
        Ok((rows.by_ref().collect::<Result<_, _>>()?, rows.omissions()))
    })
    .await
}

async fn show(sources: super::Sources, position: Position) -> sealwire::Result<Details> {
    let filter = Filter { payloads: true, ..Filter::default() };
    blocking(move || audit::show(&sources[0], position, &filter, &sources, &Aliases::default()))
        .await
}

async fn task_names(sources: super::Sources) -> Vec<Option<String>> {
    let found =
        move || audit::query(&sources, &requests(Direction::In)).unwrap().collect::<Vec<_>>();
    blocking(found).await.into_iter().map(|found| found.unwrap().row.task_name).collect()
}

#[tokio::test]
async fn conditions_choose_by_arguments_and_payloads_come_only_when_asked_for() -> Outcome {
    let swarm = swarm();
    let shop = Shop::start(&swarm).await?;
    let opaque = Payload::bytes(vec![7; 300_000]);
    shop.desk.task("scan").open()?.call::<String>(&shop.bank, "pay.scan", &opaque).await?;
    let (_auditor, remote) = shop.remote(&swarm, "sealwire.payloads.*").await?;
    for source in [Local::of(&shop.bank).shared(), remote] {
        let adas = Filter { principal: Some("ada".into()), ..over(10_000) };
        let (rows, omissions) = answer(&source, adas.clone()).await?;
        assert!(rows.len() == 1 && rows[0].payload.is_none() && omissions.is_empty());
        let (rows, _) = answer(&source, Filter { payloads: true, ..adas }).await?;
        assert_eq!(json!(rows[0])["payload"], json!({ "order": 7, "cents": 12_000 }));

        let scans =
            Filter { capability: Some("pay.scan".parse()?), payloads: true, ..Filter::default() };
        let (rows, _) = answer(&source, scans).await?;
        let payloads =
            Vec::from_iter(rows.into_iter().map(|row| (row.is_opaque, row.payload.unwrap())));
        assert_eq!(payloads, [(true, opaque.clone()), (false, Payload::value("refunded")?)]);
    }
    Ok(())
}

#[tokio::test]
async fn an_audit_grant_alone_learns_nothing_of_payloads_or_names() -> Outcome {
    let swarm = swarm();
    let shop = Shop::start(&swarm).await?;
    let (auditor, remote) = shop.remote(&swarm, "sealwire.audit.*").await?;
    assert_eq!(refusal(answer(&remote, over(10_000)).await), Code::NotGranted);
    let grant = shop.desk.grant(&auditor).allow("sealwire.audit.*").ttl(hours(1)).issue()?;
    let task = auditor.new_task().under(&grant).open()?;
    for args in [json!({ "where": ["cents > 10000"] }), json!({ "payloads": true })] {
        let asked = task.call::<Value>(&shop.bank, "sealwire.audit.query", &args).await;
        assert_says(asked.unwrap_err(), "only `sealwire.payloads.*`");
    }
    shop.desk.trust(&shop.desk, "sealwire.audit.*").await?;
    let desk = Remote::new(&auditor, &shop.desk, Some(&grant))?.shared();
    let (rows, _) = answer(&desk, Filter::default()).await?;
    assert!(rows.len() > 6 && rows.iter().all(|row| row.task_name.is_none()));
    assert!(verify(vec![desk]).await.is_sound());
    assert!(!swarm.disk(&auditor).files().values().any(|file| contains(file, "ticket-")));
    Ok(())
}

#[tokio::test]
async fn a_tasks_name_stays_in_its_originators_log_and_goes_with_its_erasure() -> Outcome {
    let root = tempfile::tempdir()?;
    let chain = Chain::in_directories(root.path()).await?;
    let name = "refund for ada@example.com";
    chain.export(name, "text").await?;
    chain.export("other", "text").await?;
    settle(&chain.alice).await;
    let named = [name, name, "other", "other"].map(|name| Some(name.to_owned()));
    assert_eq!(task_names(live(chain.nodes())).await, named);
    assert_eq!(task_names(live([&chain.worker, &chain.tools])).await, [const { None }; 4]);
    let sources = live(chain.nodes());
    let trace = blocking(move || audit::trace(&sources, &Subject::named(name))).await;
    assert!(trace.warnings.is_empty(), "{:?}", trace.warnings);
    assert!(trace.steps.iter().all(|step| step.task_name.as_deref() == Some(name)));
    let has_name = |node| is_on_disk(&root.path().join(node), name);
    assert_eq!(["alice", "worker", "tools"].map(has_name), [true, false, false]);

    let erasure = Erasure { task: Some(Subject::named(name).uuid), ..Erasure::default() };
    assert_eq!(chain.alice.erase(erasure).await?.payloads, 2);
    assert!(!has_name("alice"));
    assert_eq!(task_names(live(chain.nodes())).await[1..3], [None, Some("other".into())]);
    assert_eq!(super::kinds(&verify(live(chain.nodes())).await), []);
    chain.alice.erase(Erasure { before: Some(Time::NEVER), ..Erasure::default() }).await?;
    assert_eq!(task_names(live(chain.nodes())).await, [const { None }; 4]);
    Ok(chain.shutdown().await?)
}

#[tokio::test]
async fn a_repeated_step_does_not_bring_an_erased_name_back() -> Outcome {
    let swarm = swarm();
    let shop = Shop::start(&swarm).await?;
    settle(&shop.desk).await;
    let task = Some(Subject::named("ticket-1").uuid);
    shop.desk.erase(Erasure { task, ..Erasure::default() }).await?;
    let again = shop.refund("ticket-1", "ada", json!({ "order": 7, "cents": 12_000 })).await;
    assert_eq!(refusal(again), Code::Erased);
    shop.refund("ticket-4", "ada", json!({ "order": 8 })).await?;
    assert!(!swarm.disk(&shop.desk).files().values().any(|file| contains(file, "ticket-1")));
    Ok(())
}

#[tokio::test]
async fn a_task_that_was_only_granted_has_its_name_too() -> Outcome {
    let swarm = swarm();
    let shop = Shop::start(&swarm).await?;
    let worker = swarm.node().start().await?;
    let grant = shop.desk.grant(&worker).allow("pay.*").task("by hand").ttl(hours(1)).issue()?;
    worker.join(&grant)?.call::<String>(&shop.bank, "pay.refund", &json!({ "order": 1 })).await?;
    let name = async || task_names(live([&shop.desk, &shop.bank])).await.pop().unwrap();
    crate::support::eventually(async || name().await.as_deref() == Some("by hand")).await;
    let task = Subject::named("by hand");
    let sources = live([&shop.desk, &worker, &shop.bank]);
    assert_eq!(blocking(move || audit::trace(&sources, &task)).await.warnings, [""; 0]);
    shop.desk.erase(Erasure { task: Some(task.uuid), ..Erasure::default() }).await?;
    assert_eq!(name().await, None);
    Ok(())
}

#[tokio::test]
async fn a_failed_row_leads_to_what_its_handler_kept_from_the_caller() -> Outcome {
    let swarm = swarm();
    let shop = Shop::start(&swarm).await?;
    let told = shop.refund("ticket-9", "eve", json!({ "order": 0 })).await.unwrap_err();
    assert!(!told.to_string().contains("eu-3"));
    assert!(!swarm.disk(&shop.desk).files().values().any(|file| contains(file, "eu-3")));
    let failed = Filter { outcome: Some(sealwire::Outcome::Failed), ..Filter::default() };
    let row = shop.bank.query(failed.clone()).await?.remove(0);
    assert_eq!((&row.error, &row.traceback), (&None, &None));

    let (auditor, remote) = shop.remote(&swarm, "sealwire.*").await?;
    let local = Local::of(&shop.bank).shared();
    for (bank, traceback) in [(local, Some("not in shard eu-3")), (remote.clone(), None)] {
        let details =
            show(vec![bank.clone(), Local::of(&shop.desk).shared()], row.position).await?;
        assert_eq!(details.row.traceback.as_deref(), traceback);
        assert_says(details.row.error.as_ref().unwrap(), "its operator can see why");
        assert_eq!(details.row.task_name.as_deref(), Some("ticket-9"));
        assert_eq!(details.replies[0].kind, Some(EnvelopeKind::Reply));
        assert_says(&details.summary, "its handler failed");
        assert_says(details.to_text(&Aliases::default()), r#"arguments   {"order":0}"#);
        let trace =
            blocking(move || audit::trace_with_payloads(&[bank], &Subject::named("ticket-9")));
        assert_eq!(trace.await.steps[0].traceback, details.row.traceback);
    }
    blocking(move || remote.whole(true).map(drop)).await?;
    let copied = swarm.disk(&auditor).files().into_values().collect::<Vec<_>>().concat();
    assert!(contains(&copied, "refunded") && !contains(&copied, "eu-3"));
    settle(&shop.bank).await;
    shop.bank.erase(Erasure { task: row.task, ..Erasure::default() }).await?;
    assert!(!swarm.disk(&shop.bank).files().values().any(|file| contains(file, "eu-3")));
    Ok(())
}

#[tokio::test]
async fn a_refusal_is_explained_in_its_callers_words_with_the_failing_limit() -> Outcome {
    let swarm = swarm();
    let shop = Shop::start(&swarm).await?;
    let limited = shop.desk.task("limited").allow("pay.refund").at(&shop.bank).budget("cents", 500);
    let task = limited.limit(|rule| rule.when("order <= 10")).open()?;
    for (args, reason, failing) in [
        (
            json!({ "order": 11, "cents": 1 }),
            "allows only `order <= 10`",
            &["where order <= 10"][..],
        ),
        (json!({ "order": 1, "cents": 501 }), "and the call asks for 501", &["budget cents=500"]),
        (json!({ "order": 1, "cents": 1, "to": "eve" }), "does not list the argument `to`", &[]),
    ] {
        let told = task.call::<String>(&shop.bank, "pay.refund", &args).await.unwrap_err();
        assert_says(told, reason);
        for node in [&shop.bank, &shop.desk] {
            let refused = node.query(Filter { refused: true, ..Filter::default() }).await?;
            let details = show(live([node]), refused.last().unwrap().position).await?;
            let refusal = details.refusal.unwrap();
            assert_says(&refusal.reason, reason);
            assert_eq!(
                (refusal.link, refusal.failing),
                (Some(0), Vec::from_iter(failing.iter().map(|it| it.to_string())))
            );
        }
    }
    Ok(())
}

#[tokio::test]
async fn an_answer_says_what_erasure_and_archiving_may_have_kept_from_it() -> Outcome {
    let swarm = swarm();
    let shop = Shop::start(&swarm).await?;
    let (_auditor, remote) = shop.remote(&swarm, "sealwire.payloads.*").await?;
    settle(&shop.bank).await;
    let task = Some(Subject::named("ticket-2").uuid);
    shop.bank.erase(Erasure { task, ..Erasure::default() }).await?;
    let large = Filter {
        capability: Some("pay.*".parse()?),
        kind: Some(EnvelopeKind::Request),
        ..over(10_000)
    };
    for source in [Local::of(&shop.bank).shared(), remote] {
        let (rows, omissions) = answer(&source, large.clone()).await?;
        assert_eq!((rows.len(), omissions.unjudged, omissions.archived), (1, 1, None));
    }
    let sizes = shop.bank.query(Filter { task, ..Filter::default() }).await?;
    assert!(sizes.len() == 2 && sizes.iter().all(|row| row.payload_bytes.is_none()));

    let first = shop.bank.query(Filter::default()).await?[0].position;
    for number in 0..40 {
        shop.refund(&format!("filler {number}"), "eve", json!({ "text": "x".repeat(1000) }))
            .await?;
    }
    settle(&shop.bank).await;
    swarm.advance(hours(25));
    let since = Some(shop.bank.issuer().now());
    shop.refund("ticket-5", "ada", json!({ "order": 9, "cents": 20_000 })).await?;
    let to = tempfile::tempdir()?;
    assert!(shop.bank.archive(to.path(), Time::NEVER).await?.entries > 0);

    let (_auditor, remote) = shop.remote(&swarm, "sealwire.*").await?;
    let adas = Filter { principal: Some("ada".into()), ..large };
    let of_task = |name| Filter { task: Some(Subject::named(name).uuid), ..Filter::default() };
    for source in [Local::of(&shop.bank).shared(), remote] {
        let (rows, omissions) = answer(&source, adas.clone()).await?;
        assert!(rows.len() == 1 && omissions.archived.is_some());
        assert!(answer(&source, of_task("ticket-1")).await?.1.archived.is_some());
        for whole in [of_task("ticket-5"), Filter { since, ..adas.clone() }] {
            assert!(answer(&source, whole).await?.1.is_empty());
        }
        assert_says(show(vec![source], first).await.unwrap_err(), "is archived");
    }
    let mut archives = Local::archives_in(to.path())?;
    archives.sort();
    let whole = Local::of(&shop.bank).with_archives(archives.clone()).shared();
    let (rows, omissions) = answer(&whole, adas.clone()).await?;
    assert!(rows.len() == 2 && omissions.is_empty(), "{omissions:?}");
    assert_eq!(json!(show(vec![whole], first).await?)["payload"]["cents"], 12_000);
    let partial = Local::of(&shop.bank).with_archives(archives.split_off(1)).shared();
    assert!(answer(&partial, adas).await?.1.archived.is_some());
    Ok(())
}

#[tokio::test]
async fn a_log_that_is_given_twice_is_listed_once() -> Outcome {
    let shop = Shop::start(&swarm()).await?;
    let once = task_names(live([&shop.bank, &shop.desk])).await;
    assert_eq!(once.len(), 3);
    assert_eq!(task_names(live([&shop.bank, &shop.desk, &shop.bank])).await, once);
    Ok(())
}

#[tokio::test]
async fn a_long_stream_is_shown_by_its_start_and_its_end() -> Outcome {
    let swarm = swarm();
    let desk = swarm.node().start().await?;
    let send = async |request: Request<(usize, usize)>| {
        let (parts, bytes) = request.args;
        for _ in 0..parts {
            request.emit(&"x".repeat(bytes)).await?;
        }
        Ok::<_, HandlerError>("end")
    };
    let files = swarm.node().trust(&desk, "*").handle("read", send).start().await?;
    let task = desk.task("download").open()?;
    for (args, shown, left_out) in [((3, 1), 4, 0), ((150, 1), 101, 50), ((8, 5 << 20), 4, 5)] {
        let mut replies = task.stream::<String>(&files, "read", &args).await?;
        while replies.next().await.transpose()?.is_some() {}
        let position = files.query(requests(Direction::In)).await?.last().unwrap().position;
        let details = show(live([&files]), position).await?;
        assert_eq!((details.replies.len(), details.replies_left_out), (shown, left_out));
        assert!(details.replies.iter().all(|reply| reply.payload.is_some()));
        assert_eq!(json!(details.replies.last())["payload"], "end");
    }
    Ok(())
}

#[tokio::test]
async fn an_answer_says_when_a_misspelling_or_its_grant_has_kept_rows_from_it() -> Outcome {
    let swarm = swarm();
    let shop = Shop::start(&swarm).await?;
    let (auditor, remote) = shop.remote(&swarm, "sealwire.*").await?;
    let misspelt = Filter { conditions: vec!["cent > 5".parse()?], ..Filter::default() };
    for source in [Local::of(&shop.bank).shared(), remote] {
        assert_says(&answer(&source, misspelt.clone()).await?.1.warnings()[0], "spelling");
        let (rows, omissions) = answer(&source, over(1 << 30)).await?;
        assert!(rows.is_empty() && omissions.is_empty());
    }

    let grant = shop.desk.grant(&auditor).allow("sealwire.*").when("task = ticket-1");
    let grant =
        grant.when(&format!("originator = {}", shop.desk.identity())).ttl(hours(1)).issue()?;
    let narrow = Remote::new(&auditor, &shop.bank, Some(&grant))?.shared();
    let bobs = Filter { principal: Some("bob".into()), ..Filter::default() };
    let (rows, omissions) = answer(&narrow, bobs.clone()).await?;
    assert!(rows.is_empty() && omissions.is_narrowed);
    let own = Filter { task: Some(Subject::named("ticket-1").uuid), ..Filter::default() };
    assert!(answer(&narrow, own).await?.1.is_empty());
    let position = shop.bank.query(bobs).await?[0].position;
    assert_says(show(vec![narrow], position).await.unwrap_err(), "that the audit grant allows");

    settle(&shop.bank).await;
    let task = Subject::named("ticket-2");
    let erased = shop.bank.erase(Erasure { task: Some(task.uuid), ..Erasure::default() }).await?;
    let queries = erased.left.iter().find(|left| left.kind == audit::RemnantKind::Query);
    assert_eq!(queries.map(|left| left.count), Some(2));
    let details = show(live([&shop.bank, &shop.desk]), position).await?;
    assert_eq!(json!(details)["payload"]["cents"], 15_000);
    assert_says(&details.warnings[0], "not in this log, and is from");
    let sources = live([&shop.bank]);
    let trace = blocking(move || audit::trace_with_payloads(&sources, &task)).await;
    assert_says(trace.warnings.join(" "), "in none of these logs: 2");
    Ok(())
}
