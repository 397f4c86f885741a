use std::time::Duration;

use sealwire::audit::{self, Collection, Collector, Kind, Local, Subject};
use sealwire::internal::SwarmExt;
use sealwire::internal::log::internal::ReaderExt;
use sealwire::internal::log::{Backend, ExportHeader, Frontier, Record, Stretch};
use sealwire::internal::proto::internal::HeadExt;
use sealwire::internal::proto::record::{Entry, Event};
use sealwire::log::{Filter, Problem};
use sealwire::testing::{MemoryDisk, Swarm};
use sealwire::{Code, Head, Node, Time, hours};
use sealwire_test_postgres::{Pooler, Server};
use serde_json::{Value, json};

use super::{Chain, Sources, blocking, kinds, live, settle, verify};
use crate::support::*;

/// A chain whose nodes trust `security` for auditing, and a database.
struct Fleet {
    swarm: Swarm,
    chain: Chain,
    security: Node,
    server: Server,
    collection: Collection,
}

impl Fleet {
    async fn start() -> Outcome<Self> {
        let swarm = swarm();
        let server = Server::start()?;
        let security = swarm.node().start().await?;
        let node = || {
            swarm
                .node()
                .trust(&security, "sealwire.audit.*")
                .trust(&security, "sealwire.payloads.*")
        };
        let chain = Chain::start(|_| node()).await?;
        let collection = Collection::create(&server.url()).await?;
        Ok(Self { swarm, chain, security, server, collection })
    }

    /// A collector on a new node, which holds no head of its own.
    async fn collector(&self, pattern: &str) -> Outcome<(Node, Collector)> {
        let node = self.swarm.node().peer("tools", &self.chain.tools).start().await?;
        let grant = self.security.grant(&node).allow(pattern).ttl(hours(100)).issue()?;
        let collector = Collector::new(&node, self.collection.clone()).under(&grant);
        Ok((node, collector.interval(Duration::ZERO)))
    }

    async fn catch_up(&self, collector: &Collector) -> Outcome {
        for node in self.chain.nodes() {
            settle(node).await;
        }
        for node in self.chain.nodes() {
            collector.catch_up(node).await?;
        }
        Ok(())
    }

    fn sql(&self, statements: &str) -> String {
        self.server.sql(&format!("SET search_path = sealwire_audit; {statements}")).unwrap()
    }

    fn findings(&self) -> String {
        self.sql("SELECT string_agg(kind, ' ' ORDER BY found_at) FROM findings")
    }

    async fn logs(&self) -> Sources {
        let collection = self.collection.clone();
        blocking(move || collection.logs().unwrap().into_iter().map(Local::shared).collect()).await
    }

    /// The rows of `node`'s business in the tables, and those that its own log gives.
    async fn both_accounts(&self, node: &Node) -> (Vec<Value>, Vec<Value>) {
        let plain = "position, direction, kind, sender, receiver, originator, principal, task, \
            capability, sequence, root, verdict, outcome, carrier, key, about, link, field, loss, \
            stopped_by, safe_to_retry";
        let table = self.sql(&format!(
            "SELECT to_jsonb(it) FROM (SELECT {plain}, encode(grant_digest, 'hex') AS grant, \
                encode(cause, 'hex') AS cause, encode(digest, 'hex') AS digest, \
                to_char(time AT TIME ZONE 'UTC', 'YYYY-MM-DD\"T\"HH24:MI:SS.US\"Z\"') AS time \
            FROM envelopes JOIN logs USING (log) \
            WHERE node = '{}' AND coalesce(capability, '') NOT LIKE 'sealwire.%' ORDER BY position) it",
            node.identity()
        ));
        let mut rows = node.query(Filter::default()).await.unwrap();
        rows.retain(|row| !row.capability.as_ref().is_some_and(|it| it.reads_log()));
        let own = rows.iter().map(|row| {
            let Value::Object(mut row) = json!(row) else { unreachable!() };
            row.retain(|name, _| {
                !["deadline", "receipt", "payload_bytes", "member", "member_key", "task_name"]
                    .contains(&name.as_str())
            });
            Value::Object(row)
        });
        (table.lines().map(|line| line.parse().unwrap()).collect(), own.collect())
    }

    async fn assert_tables_match(&self) {
        for node in self.chain.nodes() {
            let (table, own) = self.both_accounts(node).await;
            assert!(!own.is_empty());
            assert_eq!(table, own);
        }
    }

    /// Adds entries to a log that no peer witnesses.
    async fn grow(&self, node: &Node, entries: usize) -> Outcome {
        for _ in 0..entries {
            node.trust(new_key().identity(), "x").await?;
        }
        Ok(())
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_tables_say_what_the_logs_do_also_of_what_ends_after_it_was_collected() -> Outcome {
    check_tables(&Fleet::start().await?).await
}

#[tokio::test(flavor = "multi_thread")]
async fn through_a_pooler_a_collector_is_durable_and_leaves_nothing_in_any_session() -> Outcome {
    let mut f = Fleet::start().await?;
    f.server.configure(&["synchronous_commit = off", "wal_writer_delay = 10s"])?;
    f.sql("DROP SCHEMA sealwire_audit CASCADE");
    f.server.stop().and_then(|()| f.server.resume())?;
    let pooler = Pooler::start(&f.server)?;
    f.collection = Collection::create(&pooler.url()).await?;
    check_tables(&f).await?;
    pooler.check_sessions_are_clean()?;

    let (_node, collector) = f.collector("sealwire.audit.*").await?;
    collector.catch_up(&f.chain.tools).await?;
    let heads = f.sql("SELECT count(*) FROM heads");
    f.server.crash().and_then(|()| f.server.resume())?;
    assert_eq!(f.sql("SELECT count(*) FROM heads"), heads);
    Ok(())
}

async fn check_tables(f: &Fleet) -> Outcome {
    let ((_node, collector), runs) = (f.collector("sealwire.audit.*").await?, Runs::default());
    let alice = &f.chain.alice;
    let tools = &f.chain.tools;
    f.chain.export("report", "a secret").await?;
    let task = alice.task("late").open()?;
    refused(task.send(tools, "pay.send", &()).await);
    let mut carrier = f.swarm.carrier(&new_key(), tools).await?;
    carrier.deliver(&capture(&f.chain.worker).await?).await?;
    carrier.write_raw(sealwire::internal::proto::envelope::Stream::Requests, &[0xff; 8]).await?;
    eventually(async || count_verdicts(tools, Code::TooLarge).await == 1).await;

    let slow = serving(f.swarm.node(), alice, &runs).trust(&f.security, "sealwire.audit.*");
    let slow = slow.start().await?;
    let away = f.swarm.node().start().await?;
    let held = task.call::<u64>(&slow, "hold", &()).start().await?;
    task.send(&slow, "hold", &()).await?;
    task.send(&slow, "hold", &()).deadline(sealwire::seconds(1)).await?;
    runs.reach(3).await;
    f.catch_up(&collector).await?;
    collector.catch_up(&slow).await?;
    [tools, &away].into_iter().for_each(|node| f.swarm.isolate(node, true));
    let narrow = task.grant(alice).allow("notes.*").when("path under /srv").issue()?;
    task.post(tools, "notes.add", &json!({ "path": "/etc" })).grant(narrow).await?;
    task.post(&away, "count", &()).deadline(sealwire::seconds(1)).await?;
    collector.catch_up(alice).await?;
    let open = "SELECT count(*) FROM envelopes WHERE verdict IS NULL AND capability !~ '^sealwire'";
    assert_eq!(f.sql(open), "2");

    f.swarm.isolate(tools, false);
    f.swarm.advance(sealwire::seconds(2));
    runs.reach_ended(1).await;
    runs.release();
    held.reply::<u64>().await?;
    for node in [&slow, alice] {
        eventually(async || node.status().await.unwrap().backlog == Default::default()).await;
    }
    f.catch_up(&collector).await?;
    collector.catch_up(&slow).await?;
    f.assert_tables_match().await;
    let (table, own) = f.both_accounts(&slow).await;
    assert_eq!(table, own);
    let late = "SELECT count(*) FROM envelopes WHERE direction = 'out' \
        AND (loss = 'undelivered' OR field = 'path' OR capability = 'hold' AND outcome = 'done')";
    assert_eq!(f.sql(late), "4");
    assert_eq!(f.sql("SELECT count(*) FROM envelopes WHERE stopped_by = 'deadline'"), "2");
    let stored = "SELECT count(*) FROM entries WHERE payloads <> '' UNION ALL \
        SELECT count(payload) FROM envelopes";
    assert_eq!(f.sql(stored), "0\n0");

    let logs = f.logs().await;
    assert!(verify(logs.clone()).await.is_sound());
    let trace =
        |logs: Sources| blocking(move || json!(audit::trace(&logs, &Subject::named("report"))));
    let mut named = trace(live(f.chain.nodes())).await;
    // Names come only with payloads.
    for step in named["steps"].as_array_mut().unwrap() {
        assert_eq!(step["task_name"].take(), "report");
    }
    assert_eq!(trace(logs).await, named);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_peers_text_stays_text_and_payloads_need_their_own_grant() -> Outcome {
    let f = Fleet::start().await?;
    let odd = "a\0b\u{1b}[2J\t'); DROP TABLE logs; --\\u{0} CORP\\नमस्ते";
    let task = f.chain.alice.task("odd").principal(odd).open()?;
    task.call::<Value>(&f.chain.tools, "notes.add", "x\0y").key(odd).await?;
    let mut last = Forgery::new(&task.grants()[0], f.chain.tools.identity(), Time::NEVER);
    last.key = Some("at the end of time".into());
    let key = f.swarm.key(&f.chain.alice);
    f.swarm.carrier(&key, &f.chain.tools).await?.deliver(&last.seal(&key)).await?;

    let (_node, collector) = f.collector("sealwire.audit.*").await?;
    assert_eq!(refusal(collector.with_payloads().catch_up("tools").await), Code::NotGranted);
    assert_says(f.sql("SELECT trouble FROM nodes WHERE name = 'tools'"), "not_granted");
    let report = verify(f.logs().await).await;
    assert_eq!(kinds(&report), [Kind::Unreadable]);
    assert_says(&report.findings[0].text, "not_granted");

    let (_node, collector) = f.collector("sealwire.payloads.*").await?;
    collector.with_payloads().catch_up("tools").await?;
    let stored = r"a\u{0}b\u{1b}[2J\u{9}'); DROP TABLE logs; --\u{5c}u{0} CORP\नमस्ते";
    let first = "SELECT principal, key, payload FROM envelopes ORDER BY position LIMIT 1";
    assert_eq!(f.sql(first), format!(r#"{stored}|{stored}|"x\u0000y""#));
    let year = "SELECT extract(year FROM deadline) FROM envelopes WHERE key = 'at the end of time'";
    assert_eq!(f.sql(year), "9999");
    assert_eq!(f.sql("SELECT count(trouble) FROM nodes"), "0");
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_head_that_does_not_extend_the_last_is_an_alarm_and_changes_nothing() -> Outcome {
    let mut f = Fleet::start().await?;
    let old = f.swarm.disk(&f.chain.tools).duplicate();
    f.grow(&f.chain.tools, 40).await?;
    let (first, collector) = f.collector("sealwire.audit.*").await?;
    collector.catch_up("tools").await?;
    first.shutdown().await?;
    let state =
        "SELECT head, (SELECT count(*) FROM entries), (SELECT count(*) FROM envelopes) FROM logs";
    let before = f.sql(state);

    // A collector with a new key holds no head, so only the database can tell.
    f.chain.tools = f.swarm.restart_on(&f.chain.tools, old.duplicate()).await?;
    let (second, collector) = f.collector("sealwire.audit.*").await?;
    assert_says(collector.catch_up("tools").await.unwrap_err(), "alarm, cut");
    f.grow(&f.chain.tools, 60).await?;
    for _ in 0..2 {
        assert_says(collector.catch_up("tools").await.unwrap_err(), "alarm, rewritten");
    }
    assert_eq!((f.findings(), f.sql(state)), ("cut rewritten".into(), before));
    for column in ["held_head", "shown_head"] {
        let note = f.sql(&format!("SELECT {column} FROM findings WHERE kind = 'rewritten'"));
        assert_eq!(Head::from_note(&note)?.owner, f.chain.tools.identity());
    }
    assert_eq!(kinds(&verify(f.logs().await).await), [Kind::Rewritten, Kind::Cut]);

    // One that does hold a head halts the node, and then gets no export at all.
    f.sql("DELETE FROM findings");
    second.shutdown().await?;
    f.chain.tools = f.swarm.restart_on(&f.chain.tools, old).await?;
    let second = f.swarm.restart(&second).await?;
    let collector = Collector::new(&second, f.collection.clone());
    assert_says(collector.catch_up("tools").await.unwrap_err(), "log recover");
    assert_eq!(f.findings(), "cut");
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_signed_entry_that_is_unsound_and_a_row_that_was_changed_are_alarms() -> Outcome {
    let f = Fleet::start().await?;
    let (_node, collector) = f.collector("sealwire.audit.*").await?;
    f.chain.export("report", "text").await?;
    f.catch_up(&collector).await?;
    let tools = "log = (SELECT log FROM logs JOIN nodes USING (node) WHERE name = 'tools')";
    f.sql(&format!("UPDATE entries SET encoding = set_byte(encoding, 9, get_byte(encoding, 9) # 1) WHERE {tools} AND entry = 1"));
    assert!(kinds(&verify(f.logs().await).await).contains(&Kind::Rewritten));
    f.sql(&format!("DELETE FROM entries WHERE {tools} AND entry = 1"));
    assert!(kinds(&verify(f.logs().await).await).contains(&Kind::Unsound));

    let worker = &f.chain.worker;
    let disk = f.swarm.disk(&f.chain.worker);
    let head = Box::new(Head { size: 99, ..f.chain.alice.head().await? });
    worker.shutdown().await?;
    let journal = disk.open_journal()?;
    let entry = Entry::new(f.swarm.now(), Event::Forked { head });
    journal.append(
        journal.size(),
        &[Record { encoding: entry.bytes().clone(), ..Record::default() }],
    )?;
    journal.close()?;
    let worker = f.swarm.restart(worker).await?;
    let before = f.sql("SELECT count(*) FROM entries");
    eventually(async || {
        collector.catch_up(&worker).await.unwrap_err().to_string().contains("alarm")
    })
    .await;
    assert_says(f.sql("SELECT kind, text FROM findings"), "a head is not signed by its owner");
    assert_eq!((f.findings(), f.sql("SELECT count(*) FROM entries")), ("unsound".into(), before));
    Ok(())
}

#[tokio::test]
async fn a_stretch_counts_only_under_its_owners_head_of_its_last_birth() -> Outcome {
    let w = world().await?;
    let head = w.tools.head().await?;
    let reader = w.tools.reader().await?;
    let key = w.swarm.key(&w.tools);
    let check = |head: Head, end| {
        let header =
            ExportHeader { head: Some(head), taken: Time(0), first: 0, end, has_payloads: false };
        let mut file = tempfile::tempfile().unwrap();
        let mut frontier = Frontier::default();
        reader.export(&header, &mut file).unwrap();
        let mut stretch = Stretch::open(file, &key.identity(), 0).map_err(|it| it.problem)?;
        while stretch.next(&mut frontier).map_err(|it| it.problem)?.is_some() {}
        Ok(frontier.size())
    };
    assert_eq!(check(head, head.size), Ok(head.size));
    assert_is!(check(head, head.size - 1), Err(Problem::Invalid(_)));
    let signed = |key: &_, log| check(Head::sign(key, log, head.size, head.root), head.size);
    assert_eq!(signed(&new_key(), head.log), Err(Problem::ForgedHead));
    assert_eq!(signed(&key, sealwire::internal::proto::LogId([7; 16])), Err(Problem::WrongLog));
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn it_follows_a_node_that_is_recovered_restored_or_begun_anew_and_repeats_no_envelope()
-> Outcome {
    let mut f = Fleet::start().await?;
    let (_node, collector) = f.collector("sealwire.audit.*").await?;
    let following = tokio::spawn(async move { collector.follow("tools").await });
    let calls = "SELECT string_agg(key, ' ' ORDER BY log, position) FROM envelopes";
    let call = async |f: &Fleet, key: &str, expected: &str| {
        // A new caller each time, since one that holds a head would halt a restored node.
        let caller = f.swarm.node().start().await.unwrap();
        f.chain.tools.trust(&caller, "notes.*").await.unwrap();
        let task = caller.task("notes").open().unwrap();
        task.call::<Value>(&f.chain.tools, "notes.add", &1).key(key).await.unwrap();
        caller.shutdown().await.unwrap();
        eventually(async || f.sql(calls) == expected).await;
    };
    call(&f, "a", "a").await;
    f.chain.tools.recover().await?;
    call(&f, "b", "a b").await;
    assert_eq!(f.sql("SELECT cardinality(log_ids) FROM logs"), "2");

    let backup = MemoryDisk::default();
    let storage = sealwire::internal::log::Storage::memory;
    storage(f.swarm.disk(&f.chain.tools).duplicate()).backup_to(&storage(backup.clone()))?;
    call(&f, "c", "a b c").await;
    f.chain.tools = f.swarm.restart_on(&f.chain.tools, backup).await?;
    call(&f, "d", "a b c d").await;
    f.chain.tools = f.swarm.restart_on(&f.chain.tools, MemoryDisk::default()).await?;
    call(&f, "e", "a b c d e").await;
    following.abort();
    assert_eq!(f.findings(), "recovered recovered");
    let report = verify(f.logs().await).await;
    assert!(report.is_sound() && report.logs.len() == 3, "{report:?}");
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_long_log_is_taken_in_stretches_that_outlast_an_interruption() -> Outcome {
    let f = Fleet::start().await?;
    let tools = &f.chain.tools;
    let task = f.chain.alice.new_task().open()?;
    let grow_to = async |size| {
        while tools.head().await.unwrap().size < size {
            task.call::<Value>(tools, "notes.add", &1).await.unwrap();
        }
    };
    grow_to(1100).await;
    // A reply that has no receipt at a recovery never gets one.
    settle(tools).await;
    tools.recover().await?;
    let reborn = tools.reader().await?.scan(1).map(Result::unwrap);
    let mut reborn = reborn.filter(|(_, it)| matches!(it.event(), Event::Born { .. }));
    let first = reborn.next().unwrap().0 + 1;
    // A call that still leaves on the session with the old log has an unknown outcome.
    eventually(async || task.call::<Value>(tools, "notes.add", &1).await.is_ok()).await;
    grow_to(first + 1100).await;

    let (_node, collector) = f.collector("sealwire.audit.*").await?;
    f.swarm.advance(sealwire::minutes(1));
    f.sql(&format!("ALTER TABLE heads ADD CONSTRAINT hitch CHECK (entries <= {first} + 1024)"));
    assert_says(collector.catch_up(tools).await.unwrap_err(), "hitch");
    let heads = "SELECT string_agg(entries::text, ' ' ORDER BY entries) FROM heads";
    assert_eq!(f.sql(heads), format!("{first} {}", first + 1024));
    // Alice holds receipts for entries that are still to come.
    let report = verify([f.logs().await, live([&f.chain.alice])].concat()).await;
    assert!(report.is_sound() && kinds(&report).contains(&Kind::Behind), "{report:?}");

    f.sql("ALTER TABLE heads DROP CONSTRAINT hitch");
    settle(tools).await;
    collector.catch_up(tools).await?;
    let (table, own) = f.both_accounts(tools).await;
    assert!(table == own && f.findings().is_empty());
    Ok(())
}

#[tokio::test]
async fn an_export_does_not_wait_for_news_of_a_log_that_is_gone() -> Outcome {
    let w = world().await?;
    w.tools.trust(&w.alice, "sealwire.audit.*").await?;
    let task = w.alice.new_task().allow("sealwire.audit.*").open()?;
    for (beyond, log) in [(1000, None), (0, Some(sealwire::internal::proto::LogId([7; 16])))] {
        let args = json!({ "from": w.tools.head().await?.size + beyond, "wait": true, "log": log });
        let replies = task.stream::<sealwire::Payload>(&w.tools, "sealwire.audit.export", &args);
        assert!(replies.await?.next().await.unwrap()?.data().starts_with(b"sealwire export"));
    }
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn what_was_archived_before_it_was_collected_is_a_gap_and_no_alarm() -> Outcome {
    let f = Fleet::start().await?;
    let to = tempfile::tempdir()?;
    let (_node, collector) = f.collector("sealwire.audit.*").await?;
    f.chain.export("early", "text").await?;
    f.catch_up(&collector).await?;
    super::archive::fill(&f.swarm, &f.chain, 30).await?;
    f.swarm.advance(hours(25));
    let archived = f.chain.tools.archive(to.path(), Time::NEVER).await?.entries;
    let task = f.security.new_task().allow("sealwire.audit.*").open()?;
    let size = f.chain.tools.head().await?.size;
    let file = to.path().join("export");
    for (from, ends) in [(archived - 1, size..u64::MAX), (size - 2, size - 1..size)] {
        let args = json!({ "from": from, "limit": 1 });
        let mut replies = task
            .stream::<sealwire::Payload>(&f.chain.tools, "sealwire.audit.export", &args)
            .await?;
        std::fs::write(&file, replies.next().await.unwrap()?.data())?;
        assert!(ends.contains(&ExportHeader::read(&file)?.end), "from {from}");
    }
    f.catch_up(&collector).await?;
    let report = verify(f.logs().await).await;
    assert!(report.is_sound() && kinds(&report).contains(&Kind::Archived), "{report:?}");
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn collectors_that_race_through_a_restart_of_the_database_leave_one_whole_copy() -> Outcome {
    let mut f = Fleet::start().await?;
    let mut running = tokio::task::JoinSet::new();
    let mut nodes = Vec::new();
    for _ in 0..2 {
        let (node, collector) = f.collector("sealwire.audit.*").await?;
        for peer in f.chain.nodes().map(Node::peer) {
            let collector = collector.clone();
            running.spawn(async move { collector.follow(peer).await });
        }
        nodes.push(node);
    }
    for number in 0..30 {
        f.chain.export(&format!("task-{number}"), "text").await?;
        if number == 15 {
            eventually(async || f.sql("SELECT count(*) FROM logs") == "3").await;
            f.server.crash()?;
            f.server.resume()?;
        }
    }
    for node in f.chain.nodes() {
        settle(node).await;
        eventually(async || matches!(f.both_accounts(node).await, (table, own) if table == own))
            .await;
    }
    running.shutdown().await;
    let report = verify(f.logs().await).await;
    assert!(report.is_sound() && report.logs.len() == 3, "{report:?}");
    assert_eq!(f.findings(), "");

    f.sql("INSERT INTO versions VALUES (3)");
    assert_says(Collection::create(&f.server.url()).await.err().unwrap(), "format version 3");
    Ok(())
}

#[tokio::test]
async fn with_payloads_the_tables_have_values_and_names_to_select_by() -> Outcome {
    let fleet = Fleet::start().await?;
    fleet.chain.export("report", "a NUL \0, and \\u0000").await?;
    let (_node, collector) = fleet.collector("sealwire.*").await?;
    fleet.catch_up(&collector.with_payloads()).await?;
    let select = "SELECT DISTINCT task_name || ': ' || (value(payload) ->> 'text') \
        FROM envelopes JOIN task_names USING (task) WHERE capability = 'notes.export' AND kind = 'request'";
    assert_eq!(fleet.sql(select), "report: a NUL \u{fffd}, and \\u0000");
    let logs = fleet.logs().await;
    let filter = Filter { conditions: vec!["text length >= 5".parse()?], ..Filter::default() };
    let found: Vec<_> = blocking(move || audit::query(&logs, &filter).unwrap().collect()).await;
    assert_eq!(found.len(), 4);
    assert!(
        found.into_iter().all(|found| found.unwrap().row.task_name.as_deref() == Some("report"))
    );
    Ok(())
}

#[tokio::test]
async fn a_node_cannot_make_a_collector_take_more_than_its_share_of_a_day() -> Outcome {
    let fleet = Fleet::start().await?;
    fleet.chain.export("large", &"x".repeat(3 << 20)).await?;
    let (node, collector) = fleet.collector("sealwire.*").await?;
    let collector = collector.with_payloads().max_per_day(1 << 20);
    for _ in 0..3 {
        assert_says(collector.catch_up("tools").await.unwrap_err(), "1.0 MiB for today");
    }
    assert_eq!(fleet.sql("SELECT count(*) FROM entries"), "0");
    assert_says(fleet.sql("SELECT trouble FROM nodes"), "for today");
    let asked = node.query(requests(sealwire::log::Direction::Out)).await?;
    assert_eq!(asked.len(), 1);
    fleet.sql("UPDATE nodes SET day = day - 1");
    collector.max_per_day(7 << 20).catch_up("tools").await?;
    assert_ne!(fleet.sql("SELECT count(*) FROM entries"), "0");
    Ok(())
}
