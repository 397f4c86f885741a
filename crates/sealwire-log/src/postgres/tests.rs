use std::sync::Arc;

use sealwire_proto::{Identity, Keypair};
use sealwire_test_postgres::{PASSWORD, Pooler, Relay, Server};

use super::Database;
use super::backend::Postgres;
use super::pieces::STATEMENT_BYTES;
use crate::journal::contract;
use crate::journal::tests::{append, assert_whole, read_all};
use crate::{Backend, LogError, PageId, Record};

fn identity(number: u8) -> Identity {
    Keypair::from_seed(&[number; 32]).identity()
}

fn place(url: &str, number: u8) -> Arc<dyn Backend> {
    Arc::new(Postgres::new(&url.parse().unwrap(), identity(number), 40 << 10).unwrap())
}

/// What it says, which must not hold the password.
#[track_caller]
fn refusal<T>(result: Result<T, LogError>) -> String {
    let error = result.err().expect("it is refused");
    assert!(!format!("{error} {error:?}").contains("hush"), "{error:?}");
    error.to_string()
}

#[test]
fn postgres_keeps_the_contract() {
    let server = Server::start().unwrap();
    contract::check(&|number| place(&server.url(), number));
}

#[test]
fn through_a_pooler_it_keeps_the_contract_and_leaves_nothing_in_any_session() {
    let server = Server::start().unwrap();
    let pooler = Pooler::start(&server).unwrap();
    contract::check(&|number| place(&format!("{}?lease=1", pooler.url()), number));
    let open = place(&pooler.url(), 99);
    let journal = open.open_journal().unwrap();
    append(&*journal, 2).unwrap();
    let pages = open.open_pages(true).unwrap();
    pages.put(PageId { object: 1, number: 0 }, vec![1]).and_then(|()| pages.sync()).unwrap();
    pooler.check_sessions_are_clean().unwrap();
}

#[test]
fn through_a_pooler_a_crash_of_the_database_loses_no_commit() {
    let forgetful = ["shared_buffers = 16MB", "synchronous_commit = off", "wal_writer_delay = 10s"];
    let mut server = Server::start_in(&std::env::temp_dir(), &forgetful).unwrap();
    let pooler = Pooler::start(&server).unwrap();
    let journal = place(&format!("{}?lease=600", pooler.url()), 1).open_journal().unwrap();
    for size in [7, 14] {
        for _ in 0..7 {
            append(&*journal, 1).unwrap();
            assert!(place(&pooler.url(), 1).is_active_elsewhere().unwrap());
        }
        server.crash().and_then(|()| server.resume()).unwrap();
        let reader = place(&server.url(), 1).read_journal().unwrap();
        assert_eq!(reader.size(), size);
        assert_whole(&*reader);
    }
}

#[test]
fn through_a_pooler_only_a_silent_writer_is_replaced_and_by_one_of_many() {
    let server = Server::start().unwrap();
    let pooler = Pooler::start(&server).unwrap();
    let journal = place(&pooler.url(), 1).open_journal().unwrap();
    let contend = |urls: &[String]| {
        std::thread::scope(|scope| {
            let open = |url| scope.spawn(move || place(url, 1).open_journal());
            let tries = Vec::from_iter(urls.iter().map(String::as_str).map(open));
            let is_lost = |result: &Result<_, _>| matches!(result, Err(LogError::ActiveElsewhere));
            let results = tries.into_iter().map(|it| it.join().unwrap());
            Vec::from_iter(results.filter(|it| !is_lost(it)).map(Result::unwrap))
        })
    };
    let urls = [pooler.url(), pooler.url(), pooler.url(), pooler.url(), server.url()];
    assert_eq!(contend(&urls).len(), 0);
    append(&*journal, 2).unwrap();

    journal.abandon();
    let successors = contend(&urls);
    assert_eq!(Vec::from_iter(successors.iter().map(|it| it.size())), [2]);
}

#[test]
fn a_pooler_that_allows_no_transaction_is_refused() {
    let server = Server::start().unwrap();
    let pooler = Pooler::start_in_mode(&server, "statement").unwrap();
    let said = refusal(place(&pooler.url(), 1).open_journal());
    assert!(said.contains("statement pooling mode"), "{said}");
}

#[test]
fn a_direct_writer_is_missed_as_soon_as_its_connection_closes() {
    let server = Server::start().unwrap();
    let url = format!("{}?lease=3600", server.url());
    place(&url, 1).open_journal().unwrap().abandon();
    assert_eq!(server.sql("SELECT client FROM sealwire.leases").unwrap(), "attached");
    place(&url, 1).open_journal().unwrap();
}

#[test]
fn a_lost_commit_or_answer_is_found_out_and_stored_once() {
    let mut server = Server::start().unwrap();
    // Ours must override this, or the crash below would lose the last commits.
    server.configure(&["synchronous_commit = off", "wal_writer_delay = 10s"]).unwrap();
    server.stop().and_then(|()| server.resume()).unwrap();
    let relay = Relay::start(&server).unwrap();
    let journal = place(&format!("{}?lease=600", relay.url()), 1).open_journal().unwrap();
    for round in 0..12 {
        match round % 3 {
            0 => relay.lose_answer(),
            1 => relay.lose_request(),
            _ => (relay.lose_request(), relay.lose_answer(), relay.lose_answer()).0,
        }
        append(&*journal, 3).unwrap();
        assert!(relay.is_spent());
    }
    server.crash().unwrap();
    std::thread::scope(|scope| {
        let waiting = scope.spawn(|| append(&*journal, 1));
        server.resume().unwrap();
        waiting.join().unwrap().unwrap();
    });
    let reader = place(&server.url(), 1).read_journal().unwrap();
    assert_eq!(reader.size(), 37);
    assert_whole(&*reader);
}

#[test]
fn a_writer_that_was_replaced_changes_nothing() {
    let server = Server::start().unwrap();
    check_fence(&server, &server.url());
}

#[test]
fn through_a_pooler_a_writer_that_was_replaced_changes_nothing() {
    let server = Server::start().unwrap();
    check_fence(&server, &Pooler::start(&server).unwrap().url());
}

/// The lease is long, so that it is the database that refuses, and no beat that finds out first.
fn check_fence(server: &Server, url: &str) {
    let url = format!("{url}?lease=3600");
    type Change = fn(&dyn crate::Journal) -> Result<(), LogError>;
    let changes: [Change; 4] = [
        |old| append(old, 1).map(drop),
        |old| old.append(2, &large_records(2)).map(drop),
        |old| old.set_backup_mark(true),
        |old| {
            let blank = |stored| crate::Stored { record: Record::default(), ..stored };
            old.replace_payloads(&mut old.scan(0, None).map(|stored| stored.map(blank)))
        },
    ];
    for (number, change) in (0..).zip(changes) {
        let (old, new) = (place(&url, number), place(&url, number));
        let (journal, pages) = (old.open_journal().unwrap(), old.open_pages(false).unwrap());
        append(&*journal, 2).unwrap();
        server.sql("UPDATE sealwire.leases SET writer = NULL").unwrap();
        let successor = new.open_journal().unwrap();

        let id = PageId { object: 1, number: 0 };
        let put = pages.put(id, vec![1]).and_then(|()| pages.sync());
        let mark = old.set_mark(Some(crate::Mark::Left(1)));
        for result in [change(&*journal), put, old.open_pages(true).map(drop), mark, old.clear()] {
            assert!(matches!(result, Err(LogError::ActiveElsewhere)), "{result:?}");
        }
        append(&*successor, 1).unwrap();
        let reader = new.read_journal().unwrap();
        assert_eq!((reader.size(), reader.is_backup(), new.mark().unwrap()), (3, false, None));
        assert_whole(&*reader);
        assert_eq!(new.open_pages(false).unwrap().get(id).unwrap(), None);
    }
}

#[test]
fn a_writer_that_hangs_within_a_commit_is_evicted() {
    let server = Server::start().unwrap();
    let relay = Relay::start(&server).unwrap();
    let journal = place(&format!("{}?lease=60", relay.url()), 1).open_journal().unwrap();
    append(&*journal, 2).unwrap();
    relay.stall_commit();
    let hanging = std::thread::spawn(move || append(&*journal, 1));
    let running = "SELECT count(backend_xid) FROM pg_stat_activity WHERE query LIKE '%unnest%'";
    while server.sql(running).unwrap() == "0" {}
    server.sql("UPDATE sealwire.leases SET milliseconds = 0").unwrap();

    let successor = place(&server.url(), 1).open_journal().unwrap();
    assert_eq!(successor.size(), 2);
    assert!(matches!(hanging.join().unwrap(), Err(LogError::ActiveElsewhere)));
}

#[test]
fn through_a_pooler_a_writer_that_is_cut_off_within_a_commit_is_evicted() {
    let server = Server::start().unwrap();
    let pooler = Pooler::start(&server).unwrap();
    let relay = Relay::start_before(pooler.port()).unwrap();
    let journal = place(&format!("{}?lease=3600", relay.url()), 1).open_journal().unwrap();
    let held = Transaction::begin(&server, "TABLE sealwire.logs FOR UPDATE");
    std::thread::spawn(move || journal.append(0, &large_records(2)));
    while server.sql("SELECT count(*) FROM pg_locks WHERE NOT granted").unwrap() == "0" {}
    relay.fall_silent();
    drop(held);
    let hanging =
        "SELECT count(*) FROM pg_stat_activity WHERE state ~ '^idle in' AND query ~ 'unnest'";
    while server.sql(hanging).unwrap() == "0" {}
    server.sql("UPDATE sealwire.leases SET milliseconds = 0").unwrap();
    assert_eq!(place(&pooler.url(), 1).open_journal().unwrap().size(), 0);
}

/// Another client's, which lasts until it is dropped.
struct Transaction {
    _connection: super::Connection,
    _runtime: tokio::runtime::Runtime,
}

impl Transaction {
    fn begin(server: &Server, statement: &str) -> Self {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let database: Database = server.url().parse().unwrap();
        let connection = runtime.block_on(database.connect()).unwrap();
        let begin = format!("BEGIN ISOLATION LEVEL REPEATABLE READ; {statement}");
        runtime.block_on(connection.batch_execute(&begin)).unwrap();
        Self { _connection: connection, _runtime: runtime }
    }
}

/// Each takes a statement of its own.
fn large_records(count: usize) -> Vec<Record> {
    vec![Record { encoding: vec![1].into(), payloads: vec![2; STATEMENT_BYTES].into() }; count]
}

#[test]
fn a_large_commit_is_many_statements_and_is_stored_whole_or_not_at_all() {
    let server = Server::start().unwrap();
    let pooler = Pooler::start(&server).unwrap();
    let records = large_records(3);
    for (number, url) in (0..).zip([server.url(), pooler.url()]) {
        let journal = place(&format!("{url}?lease=60"), number).open_journal().unwrap();
        journal.append(0, &records).unwrap();
        let shape =
            "SELECT count(DISTINCT xmin::text), count(DISTINCT cmin::text) FROM sealwire.pieces
            WHERE log = (SELECT max(log) FROM sealwire.logs)";
        assert_eq!(server.sql(shape).unwrap(), "1|3");

        server.sql("ALTER TABLE sealwire.pieces ADD CHECK (entry < 4) NOT VALID").unwrap();
        assert!(refusal(journal.append(3, &records)).contains("violates check constraint"));
        let stored = read_all(&*place(&url, number).read_journal().unwrap()).unwrap();
        assert!(stored.iter().map(|stored| &stored.record).eq(&records));
    }
}

#[test]
fn under_a_long_snapshot_commits_leave_no_trail_of_versions() {
    let server = Server::start().unwrap();
    let relay = Relay::start(&server).unwrap();
    let place = Postgres::new(&relay.url().parse().unwrap(), identity(1), u64::MAX).unwrap();
    let journal = place.open_journal().unwrap();
    let _dump = Transaction::begin(&server, "SELECT 1");
    for _ in 0..600 {
        append(&*journal, 1).unwrap();
    }
    let pages = server.sql("SELECT pg_relation_size('sealwire.logs') / 8192").unwrap();
    assert!(pages.parse::<u32>().unwrap() <= 4, "{pages}");

    // These go by the row's address, and not through its size.
    relay.lose_answer();
    append(&*journal, 1).unwrap();
    server.sql("UPDATE sealwire.logs SET size = size").unwrap();
    append(&*journal, 1).unwrap();
    server.sql("UPDATE sealwire.logs SET fence = 1").unwrap();
    assert!(matches!(append(&*journal, 1), Err(LogError::ActiveElsewhere)));
    let reader = place.read_journal().unwrap();
    assert_eq!(reader.size(), 602);
    assert_whole(&*reader);
}

#[test]
fn a_database_that_was_set_back_takes_no_entry_past_its_end() {
    let server = Server::start().unwrap();
    let journal = place(&server.url(), 1).open_journal().unwrap();
    append(&*journal, 3).unwrap();
    server.sql("DELETE FROM sealwire.pieces WHERE entry = 2").unwrap();
    let reader = place(&server.url(), 1).read_journal().unwrap();
    assert!(matches!(read_all(&*reader), Err(LogError::Damaged(it)) if it.entry == 2));
    server.sql("UPDATE sealwire.logs SET size = 2").unwrap();
    assert!(matches!(append(&*journal, 1), Err(LogError::Diverged { expected: 3, size: 2 })));
}

#[test]
fn a_read_that_waits_does_not_cost_the_lease() {
    let server = Server::start().unwrap();
    let journal = place(&server.url(), 1).open_journal().unwrap();
    append(&*journal, 1).unwrap();
    let held = Transaction::begin(&server, "LOCK sealwire.pieces");
    let beat = || server.sql("SELECT beat FROM sealwire.leases").unwrap().parse::<u64>().unwrap();
    std::thread::scope(|scope| {
        let reading = scope.spawn(|| read_all(&*journal));
        let first = beat();
        while beat() < first + 5 && !reading.is_finished() {
            std::thread::sleep(super::session::RETRY_INTERVAL);
        }
        drop(held);
        assert_eq!(reading.join().unwrap().unwrap().len(), 1);
    });
    journal.check_writer().unwrap();
}

#[test]
fn the_schema_is_made_once_by_a_crowd_and_a_newer_one_is_left_alone() {
    let server = Server::start().unwrap();
    assert_eq!(place(&server.url(), 0).read_journal().unwrap().size(), 0);
    assert_eq!(server.sql("SELECT to_regnamespace('sealwire')").unwrap(), "");
    let together = std::sync::Barrier::new(12);
    let opened: Vec<_> = std::thread::scope(|scope| {
        let open = |number: u8| {
            let (place, together) = (place(&server.url(), number / 2), &together);
            scope.spawn(move || (together.wait(), place.open_journal()).1)
        };
        Vec::from_iter((0..12).map(open)).into_iter().map(|it| it.join().unwrap()).collect()
    });
    for pair in opened.chunks(2) {
        use LogError::ActiveElsewhere;
        assert!(matches!(pair, [Ok(_), Err(ActiveElsewhere)] | [Err(ActiveElsewhere), Ok(_)]));
    }
    opened.iter().flatten().for_each(|journal| journal.close().unwrap());

    server.sql("INSERT INTO sealwire.versions VALUES (3)").unwrap();
    let state = || server.sql("TABLE sealwire.logs; TABLE sealwire.versions").unwrap();
    let before = state();
    for place in [place(&server.url(), 0), place(&server.url(), 99)] {
        for opened in [place.open_journal(), place.read_journal()] {
            assert!(refusal(opened).contains("has format version 3"));
        }
    }
    assert_eq!(state(), before);
}

#[test]
fn a_changed_or_missing_row_is_damage() {
    let server = Server::start().unwrap();
    let harms = [
        "DELETE FROM sealwire.pieces WHERE entry = 1",
        "DELETE FROM sealwire.pieces WHERE entry >= 1",
        "DELETE FROM sealwire.pieces WHERE entry = 1 AND piece = 0",
        "DELETE FROM sealwire.pieces WHERE entry = 1 AND piece = 2",
        "UPDATE sealwire.pieces SET bytes = set_byte(bytes, 99, 0) WHERE entry = 1 AND piece = 1",
        "DELETE FROM sealwire.pieces WHERE entry = 1; UPDATE sealwire.pieces SET entry = 1 WHERE entry = 2",
    ];
    for (number, harm) in (0..).zip(harms) {
        let journal = place(&server.url(), number).open_journal().unwrap();
        let record = Record { encoding: vec![1; 10].into(), payloads: vec![2; 20_000].into() };
        journal.append(0, &vec![record; 3]).unwrap();
        server.sql(harm).unwrap();
        assert!(
            matches!(read_all(&*journal), Err(LogError::Damaged(it)) if it.entry == 1),
            "{harm}"
        );
    }
}

#[test]
fn tls_checks_the_chain_and_the_name() {
    let mut server = Server::start().unwrap();
    let (by_address, by_name) = (server.url(), server.url().replace("127.0.0.1", "localhost"));
    let open = |url: String| place(&url, 1).open_journal();
    assert!(refusal(open(format!("{by_name}?sslmode=require"))).contains("does not support TLS"));

    let [root, other] = [server.turn_on_tls().unwrap(), server.make_root("other").unwrap()];
    let (root, other) = (root.display(), other.display());
    for (url, why) in [
        (format!("{by_address}?sslrootcert={root}"), "not valid for name"),
        (format!("{by_address}?sslmode=require&sslrootcert={root}"), "not valid for name"),
        (format!("{by_name}?sslrootcert={other}"), "UnknownIssuer"),
        (format!("{by_name}?sslmode=require"), "UnknownIssuer"),
        (format!("{by_name}?sslrootcert=/absent.crt"), "cannot read /absent.crt"),
        (by_name.replace(PASSWORD, "hush"), "password authentication failed"),
    ] {
        let said = refusal(open(url));
        assert!(said.contains(why), "{said}");
    }
    let journal = open(format!("{by_name}?sslrootcert={root}")).unwrap();
    append(&*journal, 9).unwrap();
    assert_whole(&*journal);
    let encrypted = "SELECT bool_and(ssl) FROM pg_stat_ssl JOIN pg_stat_activity USING (pid)
         WHERE application_name = 'sealwire'";
    assert_eq!(server.sql(encrypted).unwrap(), "t");
    assert_eq!(server.sql("SELECT client FROM sealwire.leases").unwrap(), "attached");
    journal.close().unwrap();

    let [own, key] = server.ask_for_certificates().unwrap().map(|path| path.display().to_string());
    assert!(refusal(open(format!("{by_name}?sslrootcert={root}"))).contains("client certificate"));
    open(format!("{by_name}?sslrootcert={root}&sslcert={own}&sslkey={key}")).unwrap();
}

#[test]
fn of_several_hosts_the_one_that_can_be_written_is_used() {
    let read_only = ["shared_buffers = 16MB", "default_transaction_read_only = on"];
    let replica = Server::start_in(&std::env::temp_dir(), &read_only).unwrap();
    let primary = Server::start().unwrap();
    let both = primary.url().replace('@', &format!("@127.0.0.1:{},", replica.port()));
    append(&*place(&both, 1).open_journal().unwrap(), 2).unwrap();
    assert_eq!(primary.sql("SELECT size FROM sealwire.logs").unwrap(), "2");
}

#[test]
fn large_records_fill_their_pages() {
    let server = Server::start().unwrap();
    let record = Record { encoding: Default::default(), payloads: vec![1; 1 << 20].into() };
    place(&server.url(), 1).open_journal().unwrap().append(0, &vec![record; 4]).unwrap();
    let bytes: u64 =
        server.sql("SELECT pg_table_size('sealwire.pieces')").unwrap().parse().unwrap();
    assert!((4 << 20..(4 << 20) * 105 / 100).contains(&bytes), "{bytes}");
}

/// Nothing here connects.
#[test]
fn only_this_machine_is_reached_in_plain_text_unless_the_url_says_so() {
    for (url, uses_tls) in [
        ("postgres://u@localhost/d", false),
        (" POSTGRESQL://u@[::1]:5433,127.0.0.2/d\n", false),
        ("postgres://u@/d?host=/var/run/postgresql", false),
        ("postgres://u@db.test/d?sslmode=disable", false),
        ("postgres://u@db.test/d", true),
        ("postgres://u@localhost.test/d", true),
        ("postgres://u@localhost,db.test/d", true),
        ("postgres://u@localhost/d?host=db.test", true),
        ("postgres://u@localhost/d?hostaddr=192.0.2.1", true),
        ("postgres://u@/d?hostaddr=192.0.2.1", true),
        ("postgres://u@/d?host=/tmp&hostaddr=192.0.2.1", true),
        ("postgres://u@localhost/d?sslrootcert=system", true),
    ] {
        assert_eq!(url.parse::<Database>().unwrap().tls.is_some(), uses_tls, "{url}");
    }
}

#[test]
fn no_spelling_of_a_url_shows_its_password() {
    for url in ["postgres://u:hush%40hush@db.test/d", "postgres://db.test/d?user=u&password=hush"] {
        let database: Database = url.parse().unwrap();
        assert!(database.has_password());
        assert_eq!(database.to_string(), "postgres://u@db.test:5432/d");
        assert_eq!(format!("{database:?}"), "Database(postgres://u@db.test:5432/d)");
    }
    for (url, why) in [
        ("postgres://u:hush@hush@db.test/d", "%40"),
        ("postgres://u:hush/hush@db.test/d", "%2F"),
        ("postgres://u:hush?hush@db.test/d", "%3F"),
        ("postgres://db.test/d?password=hush@hush", "%40"),
        ("postgres://db.test/d?password=hush&hush=1", "number 2"),
        ("postgres://db.test/d&password=hush", "begin with ?"),
        ("postgres://db.test/d?user=u;password=hush", "joined by &"),
        ("postgres://u:hush/d", "port"),
        ("postgres://u:hush@/d", "no host"),
        ("postgres://u:hush@db.test/d?sslmode=prefer", "verify-full"),
        ("postgres://u:hush@db.test/d?lease=0.1", "1 to 3600"),
        ("postgres://u:hush@db.test/d?sslcert=a", "go together"),
        ("mysql://u:hush@db.test/d", "neither"),
        ("host=db.test password=hush", "neither"),
    ] {
        let said = refusal(url.parse::<Database>());
        assert!(said.contains(why), "{said}");
    }
}

#[test]
fn a_writer_upgrades_version_1_with_no_right_to_create_and_a_reader_leaves_it() {
    let server = Server::start().unwrap();
    place(&server.url(), 0).open_journal().unwrap().close().unwrap();
    let setup = format!(
        "DELETE FROM sealwire.versions WHERE version > 1;
        CREATE ROLE node LOGIN PASSWORD '{}';
        GRANT USAGE ON SCHEMA sealwire TO node;
        GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA sealwire TO node",
        sealwire_test_postgres::PASSWORD
    );
    server.sql(&setup).unwrap();
    let version = || server.sql("SELECT max(version) FROM sealwire.versions").unwrap();
    let place = place(&server.url().replace("//sealwire:", "//node:"), 0);
    place.read_journal().unwrap();
    assert_eq!(version(), "1");
    place.open_journal().unwrap();
    assert_eq!(version(), "2");
}

#[test]
fn an_append_that_lacked_room_is_tried_again_even_if_an_earlier_attempt_was_stored() {
    let server = Server::start().unwrap();
    let backend = place(&format!("{}?lease=600", server.url()), 1);
    let journal = backend.open_journal().unwrap();
    append(&*journal, 5).unwrap();
    // What an attempt leaves that has committed, and lost its answer.
    let twin = place(&server.url(), 2).open_journal().unwrap();
    append(&*twin, 7).unwrap();
    let stored =
        "UPDATE sealwire.pieces SET log = (SELECT min(log) FROM sealwire.logs) WHERE entry > 4";

    server.fill_disk(&["pieces"]).unwrap();
    assert!(matches!(append(&*journal, 2), Err(LogError::Full { .. })));
    server.free_disk().and_then(|()| server.sql(stored)).unwrap();
    append(&*journal, 4).unwrap();
    let reader = place(&server.url(), 1).read_journal().unwrap();
    assert_eq!((journal.size(), reader.size()), (9, 9));
    assert_whole(&*reader);
}
