//! A relay, and clients that speak its protocol by hand.

use std::num::{NonZeroU64, NonZeroUsize};
use std::time::Duration;

use bytes::Bytes;
use sealwire_proto::cbor::Wire;
use sealwire_proto::grant::bundle::LoneChain;
use sealwire_proto::internal::GrantExt;
use sealwire_proto::{Identity, Keypair};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpStream, UdpSocket};
use tokio::time::{sleep, timeout};

use super::client::{Admission, Client};
use super::frame::{Frame, Hello};
use super::server::Relay;
use super::websocket::WebSocket;
use crate::model::limits::relay::{DATAGRAM_BYTES, FRAME_BYTES_MAX, GUEST_BYTES_PER_SECOND};
use crate::model::options::relay::RelayOptions;
use crate::{Aliases, Grant, GrantBuilder, Issuer, hours};

/// Only turns a hang into a failure.
const TIMEOUT: Duration = Duration::from_secs(120);
const BATCH_BYTES: usize = 10 * DATAGRAM_BYTES;

fn key(number: u8) -> Keypair {
    Keypair::from_seed(&[number; 32])
}

fn id(number: u8) -> Identity {
    key(number).identity()
}

/// It allows keys 1 and 2.
async fn relay(options: RelayOptions) -> Relay {
    let (listen, allow) = ("127.0.0.1:0".into(), vec![id(1), id(2)]);
    Relay::start(RelayOptions { listen, allow, ..options }).await.unwrap()
}

fn hello(relay: &Relay, number: u8) -> Hello {
    Hello::new(id(number), &format!("http://{}", relay.address()).parse().unwrap())
}

async fn greet(signer: u8, hello: Hello) -> Result<(WebSocket, Admission), String> {
    let client = Client::new(&key(signer));
    *client.ignores_proxy.lock() = true;
    client.connect(hello).await.map_err(|failure| failure.cause)
}

async fn host(relay: &Relay, number: u8, grant: Option<&Grant>) -> Result<WebSocket, String> {
    let grant = grant.map(|grant| LoneChain(grant.chain().clone()).encode().into());
    Ok(greet(number, Hello { grant, ..hello(relay, number) }).await?.0)
}

async fn call(relay: &Relay, number: u8, callee: u8) -> Result<(WebSocket, u64), String> {
    let hello = Hello { callee: Some(id(callee)), ..hello(relay, number) };
    Ok((greet(number, hello.clone()).await?.0, hello.route()))
}

fn issuer(number: u8) -> Issuer {
    Issuer::new(key(number), Aliases::default())
}

fn grant(from: u8, holder: u8) -> GrantBuilder {
    issuer(from).grant(id(holder)).allow("relay.use").ttl(hours(1))
}

fn datagrams(route: u64, bytes: impl Into<Bytes>) -> Frame {
    Frame::Datagrams { route, stride: DATAGRAM_BYTES as u16, bytes: bytes.into() }
}

async fn next(socket: &mut WebSocket) -> Frame {
    loop {
        match timeout(TIMEOUT, socket.receive()).await.unwrap().unwrap() {
            Frame::Pong | Frame::Opened(_) => {}
            frame => return frame,
        }
    }
}

#[track_caller]
fn assert_refused<T>(result: Result<T, String>, words: &str) {
    let cause = result.err().expect("it was admitted");
    assert!(cause.contains(words), "{cause}");
}

async fn assert_ends(socket: &mut WebSocket, words: &str) {
    let frame = next(socket).await;
    assert!(matches!(&frame, Frame::Refused(why) if why.contains(words)), "{frame:?}");
}

async fn metric(relay: &Relay, name: &str) -> u64 {
    let mut stream = TcpStream::connect(relay.address()).await.unwrap();
    stream.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").await.unwrap();
    let mut text = String::new();
    stream.read_to_string(&mut text).await.unwrap();
    let value = text.lines().find_map(|line| line.strip_prefix(&format!("sealwire_relay_{name} ")));
    value.expect(&text).parse().unwrap()
}

async fn await_metric(relay: &Relay, name: &str, least: u64) {
    let wait = async {
        while metric(relay, name).await < least {
            sleep(Duration::from_millis(5)).await;
        }
    };
    timeout(TIMEOUT, wait).await.expect(name);
}

#[tokio::test]
async fn only_allowed_keys_their_grants_holders_and_their_callers_get_in() {
    let relay = relay(RelayOptions { deny: vec![id(9)], ..RelayOptions::default() }).await;
    assert_refused(host(&relay, 3, None).await, "is not allowed");
    assert_refused(greet(3, hello(&relay, 1)).await, "not signed by its key");
    // An allowed key that is away, and a key that is not allowed, look the same.
    assert_refused(call(&relay, 3, 1).await, "the peer is not connected here");
    assert_refused(call(&relay, 3, 4).await, "the peer is not connected here");
    let _one = host(&relay, 1, None).await.unwrap();
    call(&relay, 3, 1).await.unwrap();
    assert_refused(call(&relay, 9, 1).await, "is denied");

    let given = grant(1, 3).depth(2).issue().unwrap();
    let pass_on =
        |from, to, parent| grant(from, to).ttl(hours(1) / 2).from(parent).issue().unwrap();
    let _three = host(&relay, 3, Some(&given)).await.unwrap();
    call(&relay, 5, 3).await.unwrap();
    host(&relay, 4, Some(&pass_on(3, 4, &given))).await.unwrap();
    assert_refused(host(&relay, 4, Some(&given)).await, "is for another key");
    assert_refused(host(&relay, 4, Some(&grant(3, 4).issue().unwrap())).await, "is from no key");
    let denied = grant(1, 9).depth(1).issue().unwrap();
    assert_refused(host(&relay, 4, Some(&pass_on(9, 4, &denied))).await, "a key that is denied");
    let later = grant(1, 4).not_before(issuer(1).now() + hours(1)).issue().unwrap();
    assert_refused(host(&relay, 4, Some(&later)).await, "not valid yet");
    let member = issuer(1).grant(id(4)).member("job.*").ttl(hours(1)).issue().unwrap();
    assert_refused(host(&relay, 4, Some(&member)).await, "a member grant");

    let mut forged = LoneChain(given.chain().clone()).encode();
    let signature = given.chain().seal().signature;
    let place = forged.windows(64).position(|bytes| bytes == signature).unwrap();
    forged[place] ^= 1;
    let forged = Hello { grant: Some(forged.into()), ..hello(&relay, 3) };
    assert_refused(greet(3, forged).await, "not signed by its issuer");
}

#[tokio::test]
async fn a_holder_is_cut_off_when_its_grant_expires() {
    let relay = relay(RelayOptions::default()).await;
    let brief = grant(1, 3).ttl(Duration::from_secs(2)).issue().unwrap();
    // On a busy machine it may have expired already.
    if let Ok(mut holder) = host(&relay, 3, Some(&brief)).await {
        assert_ends(&mut holder, "the grant expired").await;
    }
    assert_refused(host(&relay, 3, Some(&brief)).await, "the grant expired");
}

#[tokio::test]
async fn a_proof_holds_for_one_challenge_and_one_relay() {
    let urls = vec!["https://relay.test".parse().unwrap()];
    let relay = relay(RelayOptions { urls, ..RelayOptions::default() }).await;
    assert_refused(host(&relay, 1, None).await, "goes by https://relay.test");

    let signed = hello(&relay, 1).sign(&key(1), &[7; 32]);
    let Frame::Hello { hello, signature } = signed else { unreachable!() };
    assert!(hello.is_signed(&[7; 32], &signature) && !hello.is_signed(&[8; 32], &signature));
    let moved = Hello { url: "https://relay.test".parse().unwrap(), ..*hello };
    assert!(!moved.is_signed(&[7; 32], &signature));
}

#[tokio::test]
async fn a_caller_reaches_only_its_host_and_under_its_own_route() {
    let relay = relay(RelayOptions::default()).await;
    let mut one = host(&relay, 1, None).await.unwrap();
    let mut two = host(&relay, 2, None).await.unwrap();
    let (mut honest, honest_route) = call(&relay, 3, 1).await.unwrap();
    let (mut liar, liars_route) = call(&relay, 4, 1).await.unwrap();
    liar.send(&datagrams(honest_route, "forged")).await.unwrap();
    assert_eq!(next(&mut one).await, datagrams(liars_route, "forged"));

    two.send(&datagrams(honest_route, "not its caller")).await.unwrap();
    await_metric(&relay, "dropped_bytes_total", 1).await;
    one.send(&datagrams(honest_route, "answer")).await.unwrap();
    assert_eq!(next(&mut honest).await, datagrams(0, "answer"));

    liar.send(&Frame::Vouch(liars_route)).await.unwrap();
    assert_ends(&mut liar, "out of turn").await;
    // With its route, this would be too large for the host, which would end its link.
    honest.send(&datagrams(0, vec![0; FRAME_BYTES_MAX - 10])).await.unwrap();
    assert_ends(&mut honest, "out of turn").await;

    let (mut last, _) = call(&relay, 5, 1).await.unwrap();
    let _twin = host(&relay, 1, None).await.unwrap();
    assert_eq!(next(&mut one).await, Frame::Displaced);
    assert_ends(&mut last, "not connected here").await;
}

#[tokio::test]
async fn a_guest_is_held_to_its_rate_until_its_host_vouches_for_it() {
    let relay = relay(RelayOptions::default()).await;
    let mut host = host(&relay, 1, None).await.unwrap();
    let (mut guest, route) = call(&relay, 3, 1).await.unwrap();
    let mut pass = async |host: &mut WebSocket| {
        guest.send(&datagrams(0, vec![0; BATCH_BYTES])).await.unwrap();
        next(host).await;
    };
    let mut passed = 0;
    while metric(&relay, "throttled_frames_total").await == 0 {
        for _ in 0..10 {
            pass(&mut host).await;
        }
        passed += 10 * BATCH_BYTES as u64;
        assert!(passed < 100 * GUEST_BYTES_PER_SECOND, "it is never held back");
    }
    host.send(&Frame::Vouch(route)).await.unwrap();
    await_metric(&relay, "connections{kind=\"caller\"}", 1).await;
    // What it had spent is owed once more, at most.
    for _ in 0..100 {
        pass(&mut host).await;
    }
    assert!(metric(&relay, "throttled_frames_total").await < 30);
    host.send(&Frame::Release(route)).await.unwrap();
    assert_ends(&mut guest, "has ended the connection").await;
}

#[tokio::test]
async fn each_key_has_its_limits_and_delegating_gains_it_nothing() {
    let connections_per_key = NonZeroUsize::new(2);
    let bytes_per_second = NonZeroU64::new(2 * BATCH_BYTES as u64);
    let options = RelayOptions { connections_per_key, bytes_per_second, ..RelayOptions::default() };
    let relay = relay(options).await;
    let given = grant(1, 3).depth(1).issue().unwrap();
    let pass_on = |to| grant(3, to).ttl(hours(1) / 2).from(&given).issue().unwrap();
    let mut three = host(&relay, 3, Some(&given)).await.unwrap();
    let four = host(&relay, 4, Some(&pass_on(4))).await.unwrap();
    assert_refused(host(&relay, 5, Some(&pass_on(5))).await, "its limit of 2 connections");
    let (mut caller, route) = call(&relay, 6, 3).await.unwrap();
    three.send(&Frame::Vouch(route)).await.unwrap();
    assert_ends(&mut caller, "its limit of 2 connections").await;
    let _other = host(&relay, 5, Some(&grant(1, 5).issue().unwrap())).await.unwrap();

    drop(four);
    let fifth = pass_on(7);
    timeout(TIMEOUT, async { while host(&relay, 7, Some(&fifth)).await.is_err() {} })
        .await
        .unwrap();
    for _ in 0..4 {
        three.send(&datagrams(0, vec![0; BATCH_BYTES])).await.unwrap();
    }
    await_metric(&relay, "throttled_frames_total", 1).await;
}

#[tokio::test]
async fn a_client_that_reads_nothing_holds_up_no_other() {
    let relay = relay(RelayOptions::default()).await;
    let mut one = host(&relay, 1, None).await.unwrap();
    let mut deaf_host = host(&relay, 2, None).await.unwrap();
    let (_deaf, deaf_route) = call(&relay, 3, 1).await.unwrap();
    let (mut quick, quick_route) = call(&relay, 4, 1).await.unwrap();
    let (mut eager, eager_route) = call(&relay, 5, 2).await.unwrap();
    one.send(&Frame::Vouch(deaf_route)).await.unwrap();
    deaf_host.send(&Frame::Vouch(eager_route)).await.unwrap();
    let batch = Bytes::from(vec![0; BATCH_BYTES]);
    let flood = datagrams(0, batch.clone());
    tokio::spawn(async move { while eager.send(&flood).await.is_ok() {} });

    // It goes on until well after the deaf caller's queue has filled.
    while metric(&relay, "dropped_bytes_total").await < 1 << 20 {
        for _ in 0..20 {
            one.send(&datagrams(deaf_route, batch.clone())).await.unwrap();
        }
        one.send(&datagrams(quick_route, "there")).await.unwrap();
        assert_eq!(next(&mut quick).await, datagrams(0, "there"));
        quick.send(&datagrams(0, "back")).await.unwrap();
        assert_eq!(next(&mut one).await, datagrams(quick_route, "back"));
        assert!(metric(&relay, "forwarded_bytes_total").await < 200 << 20, "a queue has no bound");
    }
}

#[tokio::test]
async fn only_a_clients_token_is_reflected_and_only_over_its_link() {
    let relay = relay(RelayOptions::default()).await;
    let (mut socket, admission) = greet(1, hello(&relay, 1)).await.unwrap();
    let [stranger, own] =
        [UdpSocket::bind("127.0.0.1:0").await, UdpSocket::bind("127.0.0.1:0").await]
            .map(Result::unwrap);
    stranger.send_to(&[0; 16], relay.address()).await.unwrap();
    own.send_to(&admission.token, relay.address()).await.unwrap();
    assert_eq!(next(&mut socket).await, Frame::Seen(own.local_addr().unwrap().to_string()));
    assert!(stranger.try_recv(&mut [0; 64]).is_err() && own.try_recv(&mut [0; 64]).is_err());
}
