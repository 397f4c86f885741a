use sealwire::audit::{self, Evidence, Group, Local, Source, Step, Subject};
use sealwire::internal::Captured;
use sealwire::internal::EvidenceExt;
use sealwire::internal::SwarmExt;
use sealwire::internal::log::internal::ReaderExt;
use sealwire::internal::proto::grant::encode_text;
use sealwire::log::{Direction, EnvelopeKind, Filter};
use sealwire::{Code, Keypair, Node, Request, TaskId};
use serde_json::{Value, json};

use super::{Chain, blocking, contains, live, settle};
use crate::support::{Outcome, Runs, eventually};

/// An encoding, whatever it holds.
pub struct Raw(pub Vec<u8>);

impl sealwire::internal::proto::cbor::Wire for Raw {
    fn put(&self, out: &mut Vec<u8>) {
        out.extend(&self.0);
    }

    fn take(
        _: &mut sealwire::internal::proto::cbor::Reader<'_>,
    ) -> Result<Self, sealwire::internal::proto::cbor::Malformed> {
        unreachable!("it is only written")
    }
}

pub fn bytes_of(evidence: &Evidence) -> Vec<u8> {
    use base64::Engine;
    let text = evidence.to_string();
    base64::engine::general_purpose::URL_SAFE_NO_PAD
        .decode(text.split_once(':').unwrap().1)
        .unwrap()
}

async fn gather<const N: usize>(
    nodes: [&Node; N],
    task: &'static str,
    with_payloads: bool,
) -> Evidence {
    let sources = live(nodes);
    blocking(move || Evidence::gather(&sources, &Subject::named(task), with_payloads))
        .await
        .unwrap()
}

fn outline(steps: &[Step]) -> Vec<String> {
    steps.iter().map(|it| format!("{} {} {}", it.depth, it.kind, it.capability)).collect()
}

#[tokio::test]
async fn a_trace_is_the_causal_tree_with_grants_verdicts_and_replays() -> Outcome {
    let swarm = crate::support::swarm();
    let chain = Chain::start(|_| swarm.node()).await?;
    chain.export("other", "text").await?;
    chain.export("report", "text").await?;
    let filter = Filter { task: Some(TaskId::uuid_of("report")), ..Filter::default() };
    let request = chain.tools.query(filter).await?.remove(0);
    let captured = Captured::from(
        chain.tools.reader().await?.entry(request.position.entry())?.burst().unwrap(),
    );
    let mut thief = swarm.carrier(&Keypair::from_seed(&[9; 32]), &chain.tools).await?;
    thief.deliver(&captured).await?;
    let mut forged = captured.clone();
    forged.burst = [&forged.burst[..forged.burst.len() - 8], &[0; 8]].concat().into();
    thief.deliver(&forged).await?;

    let sources = live(chain.nodes());
    let trace = blocking(move || audit::trace(&sources, &Subject::named("report"))).await;
    assert_eq!(trace.warnings, [""; 0]);
    let expected = [
        "0 request work.export",
        "1 request notes.export",
        "2 reply notes.export",
        "1 reply work.export",
    ];
    assert_eq!(outline(&trace.steps), expected);
    let export = &trace.steps[1];
    assert_eq!(
        (export.sender, export.originator),
        (chain.worker.identity(), chain.alice.identity())
    );
    assert_eq!((export.principal.as_deref(), export.is_authentic), (Some("ada"), true));
    assert_eq!(
        (export.verdict, export.outcome),
        (Some(Code::Admitted), Some(sealwire::Outcome::Done))
    );
    assert_eq!(export.grants, trace.steps[0].delegated[0]);
    assert!(
        export.grants[1].rules[0].starts_with("notes.export one exact payload, 1 use, at did:")
    );
    let verdicts: Vec<_> = export.sightings.iter().map(|it| it.verdict).collect();
    assert_eq!(
        verdicts,
        [None, Some(Code::Admitted), Some(Code::Replay), Some(Code::BadSignature)]
    );
    assert!(export.sightings.iter().all(|it| it.is_proven));
    let evidence: Evidence = gather(chain.nodes(), "report", false).await.to_string().parse()?;
    assert_eq!(outline(&evidence.trace().steps), expected);
    Ok(())
}

#[tokio::test]
async fn a_trace_follows_causes_into_other_tasks_and_no_further() -> Outcome {
    let swarm = crate::support::swarm();
    let runs = Runs::default();
    let alice = swarm.node().start().await?;
    let relay = |request: Request<String>| async move {
        let task = request.own_task(&request.args).open()?;
        Ok(task.send("tools", "pay.send", &1).await?)
    };
    let worker = swarm.node().trust(&alice, "work.*").handle("work.relay", relay).start().await?;
    let tools =
        swarm.node().trust(&worker, "pay.*").handler("pay.send", runs.counter()).start().await?;
    worker.add_peer("tools", &tools).await?;
    for own in ["payment", "unrelated"] {
        alice.task("order").open()?.call::<()>(&worker, "work.relay", own).await?;
    }
    let done = Filter { outcome: Some(sealwire::Outcome::Done), ..Filter::default() };
    eventually(async || tools.query(done.clone()).await.unwrap().len() == 2).await;

    let sources = live([&alice, &worker, &tools]);
    let trace = move |task| audit::trace(&sources, &Subject::named(task)).steps;
    let [payment, order] = blocking(move || ["payment", "order"].map(trace)).await;
    assert_eq!(outline(&payment), ["0 request work.relay", "1 request pay.send"]);
    assert_eq!((payment[0].sender, payment[1].originator), (alice.identity(), worker.identity()));
    assert_eq!(payment.iter().map(|it| it.outcome).collect::<Vec<_>>(), [done.outcome; 2]);
    assert_eq!(order.len(), 6);
    Ok(())
}

#[tokio::test]
async fn evidence_shows_one_task_of_a_shared_burst_and_no_byte_of_it_can_change() -> Outcome {
    let swarm = crate::support::swarm();
    let chain = Chain::start(|_| swarm.node()).await?;
    let tasks =
        ["shown", "hidden"].map(|name| chain.alice.task(name).principal(name).open().unwrap());
    let mut shared = None;
    while shared.is_none() {
        let send = |task: usize| {
            let args = json!({ "text": (["open secret", "other secret"][task]) });
            tasks[task]
                .send(&chain.tools, ["notes.add", "notes.private"][task], &args)
                .into_future()
        };
        futures_util::future::try_join_all([send(1), send(0), send(1)]).await?;
        let rows = chain.alice.query(Filter::default()).await?;
        shared = rows.into_iter().rev().take(3).find(|it| it.task == Some(tasks[0].id().uuid));
        shared = shared.filter(|row| row.position.index() > 0);
    }
    settle(&chain.alice).await;

    let plain = gather([&chain.alice, &chain.tools], "shown", false).await;
    let open = gather([&chain.alice, &chain.tools], "shown", true).await;
    for secret in ["other secret", "hidden", "notes.private"] {
        assert!(!contains(&bytes_of(&open), secret));
    }
    assert!(!contains(&bytes_of(&plain), "open secret"));
    let args: Value = open.trace().steps[0].payload.as_ref().unwrap().decode().unwrap()?;
    assert_eq!(args, json!({ "text": "open secret" }));
    let told = plain.disclosure();
    let count = plain.trace().steps.len();
    assert_eq!((told.envelopes, told.payloads, open.disclosure().payloads), (count, 0, count));
    assert!(told.principals.iter().eq(["shown"]) && told.other_verdicts > 0);

    // The sender's log alone proves the receiver's verdict.
    let local = Local::of(&chain.alice);
    let position = shared.unwrap().position;
    let proof = blocking(move || local.prove(position, true)).await?;
    assert_eq!(
        (proof.trace().steps[0].verdict, proof.receipts().count()),
        (Some(Code::Admitted), 1)
    );
    let bytes = bytes_of(&proof);
    let parse = |bytes: &[u8]| encode_text(Evidence::LABEL, &Raw(bytes.into())).parse::<Evidence>();
    parse(&bytes)?;
    for offset in 0..bytes.len() {
        let mut changed = bytes.clone();
        changed[offset] ^= 1 << (offset % 8);
        assert!(parse(&changed).is_err() && parse(&bytes[..offset]).is_err(), "{offset}");
    }
    Ok(())
}

#[tokio::test]
async fn rows_are_counted_paged_from_the_end_and_followed() -> Outcome {
    let swarm = crate::support::swarm();
    let chain = Chain::start(|_| swarm.node()).await?;
    for number in 0..12 {
        chain.export(["even", "odd"][number % 2], "text").await?;
    }
    settle(&chain.worker).await;
    let all = chain.worker.query(Filter::default()).await?;
    let disk = sealwire::internal::log::Storage::memory(swarm.disk(&chain.worker));
    let source = sealwire::internal::local_log("worker", disk);
    let counts = audit::count(source.rows(&Filter::default())?, &[Group::Direction, Group::Kind])?;
    assert_eq!(counts[&vec![Some("in".into()), Some("reply".into())]], 12);
    assert_eq!(counts.len(), 4);
    assert_eq!(audit::newest(&source, &Filter::default(), 30)?, all[18..]);
    let before = Filter { before: Some(all[5].position), ..Filter::default() };
    assert_eq!(audit::newest(&source, &before, 30)?, all[..5]);

    // A sent request has its verdict and its outcome only after it is logged.
    let direction = Some(Direction::Out);
    let kind = Some(EnvelopeKind::Request);
    let sent = Filter { direction, kind, limit: Some(13), ..Filter::default() };
    let admitted = Filter { verdict: Some(Code::Admitted), ..sent.clone() };
    let done = Filter { outcome: Some(sealwire::Outcome::Done), ..sent.clone() };
    let mut followers = [sent, admitted, done].map(|filter| source.follow(&filter).unwrap());
    followers.iter_mut().for_each(|rows| assert_eq!(rows.take(12).count(), 12));
    let rest = tokio::task::spawn_blocking(|| {
        followers.map(|rows| Vec::from_iter(rows.map(Result::unwrap)))
    });
    chain.export("new", "text").await?;
    for rows in rest.await? {
        assert!(rows.iter().map(|row| row.task).eq([Some(TaskId::uuid_of("new"))]));
    }
    Ok(())
}
