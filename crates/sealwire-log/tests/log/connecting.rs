//! URLs and certificates, held against what `psql` makes of the same ones.

use std::net::TcpListener;

use sealwire_log::postgres::Database;
use sealwire_log::{LogError, Storage};
use sealwire_proto::Keypair;
use sealwire_test_postgres::{PASSWORD, Server, psql};

/// The port of the server that `url` leads to, and what that calls the connection.
const WHERE: &str = "SELECT current_setting('port') || ' ' || current_setting('application_name')";

fn reach(url: &str) -> Result<String, LogError> {
    let database: Database = url.parse()?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(async {
        Ok(database.connect().await?.query_one(WHERE, &[]).await.unwrap().get(0))
    })
}

/// Both reach the server at `port`, or both refuse, and then ours says `expected`'s words.
#[track_caller]
fn assert_as_psql(url: &str, expected: Result<u16, &str>) {
    let url = format!("postgres://sealwire:{PASSWORD}@{url}&application_name=my%20app");
    match (expected, reach(&url), psql(&url, WHERE)) {
        (Ok(port), Ok(ours), Ok(theirs)) if ours == theirs && ours == format!("{port} my app") => {}
        (Err(words), Err(ours), Err(_)) if ours.to_string().contains(words) => {}
        outcomes => panic!("{url}: {outcomes:?}"),
    }
}

#[test]
fn hosts_ports_and_targets_are_read_as_psql_reads_them() {
    let primary = Server::start().unwrap();
    let mut standby = Server::start().unwrap();
    standby.stop().unwrap();
    standby.write("data/standby.signal", "").unwrap();
    standby.resume().unwrap();
    let (p, s) = (primary.port(), standby.port());
    let standby_first = format!("127.0.0.1:{s},127.0.0.1:{p}/postgres?target_session_attrs");
    let primary_first = format!("127.0.0.1:{p},127.0.0.1:{s}/postgres?target_session_attrs");
    let hosts = "host=127.0.0.1,localhost";
    for (url, expected) in [
        (format!("127.0.0.1/postgres?port={p}"), Ok(p)),
        (format!("127.0.0.1:{s}/other?port={p}&dbname=postgres"), Ok(p)),
        (format!(":{p}/postgres?hostaddr=127.0.0.1"), Ok(p)),
        (format!("/postgres?hostaddr=127.0.0.1&port={p}"), Ok(p)),
        (format!("/postgres?{hosts}&port={p}"), Ok(p)),
        (format!("/postgres?{hosts}&port={s},{p}&target_session_attrs=primary"), Ok(p)),
        (format!("/postgres?{hosts}&port={s}%2C{p}&target_session_attrs=read-write"), Ok(p)),
        (format!("{standby_first}=any"), Ok(s)),
        (format!("{primary_first}=standby"), Ok(s)),
        (format!("{primary_first}=read-only"), Ok(s)),
        (format!("{primary_first}=prefer-standby"), Ok(s)),
        (format!("127.0.0.1:{p}/postgres?target_session_attrs=prefer-standby"), Ok(p)),
        (format!("127.0.0.1:{s}/postgres?target_session_attrs=primary"), Err("is a hot standby")),
        (format!("{primary_first}=master"), Err("must be one of: any read-write")),
        (format!("127.0.0.1/postgres?port={s},{p}"), Err("one for each host")),
        (format!("/postgres?{hosts}&hostaddr=127.0.0.1&port={p}"), Err("one address for each")),
    ] {
        assert_as_psql(&url, expected);
    }
}

#[test]
fn a_host_that_accepts_and_says_nothing_is_passed_over() {
    let server = Server::start().unwrap();
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let first = silent.local_addr().unwrap();
    let url = server.url().replace('@', &format!("@{first},")) + "?connect_timeout=2";
    let identity = Keypair::from_seed(&[1; 32]).identity();
    let storage = Storage::postgres(&url.parse().unwrap(), identity).unwrap();
    storage.backend().open_journal().unwrap();
    // The second connection went straight to the host that had answered.
    silent.set_nonblocking(true).unwrap();
    assert_eq!(silent.incoming().map_while(Result::ok).count(), 1);

    let said = reach(&url.replace(PASSWORD, "wrong")).unwrap_err().to_string();
    assert!(said.contains(&format!("{first}: it does not answer; ")), "{said}");
    assert!(said.contains("password authentication failed"), "{said}");
}

/// Nothing here connects.
#[test]
fn what_a_url_leaves_out_has_its_default() {
    for (url, shown) in [
        ("postgres://u@a.test,b.test:1/d", "u@a.test:5432,b.test:1/d"),
        ("postgres://u@a.test,b.test/d?port=1,", "u@a.test:1,b.test:5432/d"),
        ("postgres://u@a.test:1/d?host=b.test&user=v", "v@b.test:1/d"),
        ("postgres://[::1]?dbname=a%20b&sslmode=", "[::1]:5432/a b"),
        ("postgres:///d?hostaddr=::1,192.0.2.1", "[::1]:5432,192.0.2.1:5432/d"),
    ] {
        assert_eq!(url.parse::<Database>().unwrap().to_string(), format!("postgres://{shown}"));
    }
}

const NEW_KEY: &str = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes";

/// Signs `NAME.crt` as PostgreSQL's manual does, which gives it no extension.
fn sign_bare(server: &Server, name: &str, subject: &str, root: &str, days: i32) {
    let request = format!("req -new {NEW_KEY} -subj /CN={subject} -keyout {name}.key -out csr");
    let sign = format!("x509 -req -in csr -CA {root}.crt -CAkey {root}.key -days {days}");
    server.openssl(&request).unwrap();
    server.openssl(&format!("{sign} -out {name}.crt")).unwrap();
}

#[test]
fn certificates_are_judged_as_psql_judges_them() {
    let mut server = Server::start().unwrap();
    server.turn_on_tls().unwrap();
    let make = |name: &str, subject: &str, options: &str| {
        let files = format!("-keyout {name}.key -out {name}.crt");
        server
            .openssl(&format!("req -x509 {NEW_KEY} -subj /CN={subject} {files} {options}"))
            .unwrap();
    };
    let signed = "-CA root.crt -CAkey root.key -addext basicConstraints=CA:FALSE";
    make("twin", "root", "");
    make("self", "localhost", "");
    make("nameless", "project:instance", signed);
    make("misnamed", "localhost", &format!("{signed} -addext subjectAltName=DNS:db.test"));
    sign_bare(&server, "bare", "localhost", "root", 1);
    sign_bare(&server, "expired", "localhost", "root", -1);
    sign_bare(&server, "upstart", "localhost", "nameless", 1);

    let port = server.port();
    let check =
        |server: &Server, host: &str, mode: &str, root: &str, expected: Result<(), &str>| {
            let root = server.path(&format!("{root}.crt"));
            let url =
                format!("{host}:{port}/postgres?sslmode={mode}&sslrootcert={}", root.display());
            assert_as_psql(&url, expected.map(|()| port));
        };
    let cases = [
        ("nameless", "localhost", "verify-ca", "root", Ok(())),
        ("nameless", "localhost", "verify-ca", "twin", Err("`sslrootcert`")),
        ("nameless", "localhost", "verify-full", "root", Err("sslmode=verify-ca")),
        ("misnamed", "localhost", "verify-full", "root", Err("not valid for name")),
        ("self", "localhost", "verify-full", "self", Ok(())),
        ("self", "127.0.0.1", "verify-ca", "self", Ok(())),
        ("self", "127.0.0.1", "verify-full", "self", Err("NotValidForName")),
        ("self", "localhost", "verify-ca", "root", Err("`sslrootcert`")),
        ("expired", "localhost", "verify-ca", "root", Err("Expired")),
        ("upstart", "localhost", "verify-ca", "nameless", Err("UnknownIssuer")),
        ("bare", "127.0.0.1", "verify-ca", "root", Ok(())),
        ("bare", "localhost", "verify-full", "root", Ok(())),
        ("bare", "localhost", "verify-ca", "twin", Err("UnknownIssuer")),
    ];
    for cases in cases.chunk_by(|a, b| a.0 == b.0) {
        server.show_certificate(cases[0].0).unwrap();
        for (_, host, mode, root, expected) in cases {
            check(&server, host, mode, root, *expected);
        }
    }
    server.configure(&["ssl_max_protocol_version = 'TLSv1.2'"]).unwrap();
    server.show_certificate("bare").unwrap();
    check(&server, "localhost", "verify-full", "root", Ok(()));

    // Where psql checks nothing, or only that some public root has signed it.
    for mode in ["require", "verify-ca", "verify-ca&sslrootcert=system"] {
        let said = reach(&format!("{}?sslmode={mode}", server.url())).unwrap_err().to_string();
        assert!(said.contains("set `sslrootcert`"), "{said}");
    }
}
