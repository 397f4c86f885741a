//! The messages on a member's link, and on a link to a relay. An input's first byte says which.

use bytes::Bytes;
use sealwire::internal::link::{Down, Frames, Hello, Up, Wait};
use sealwire::internal::{check_form, relay};
use sealwire_proto::Verifier;
use sealwire_proto::burst::Unsealed;
use sealwire_proto::cbor::{Wire, put_array};
use sealwire_proto::grant::bundle::LoneChain;
use sealwire_proto::internal::PayloadExt;
use sealwire_proto::payload::Slot;
use sealwire_proto::record::{Copies, Entry, Event, Logged};
use sealwire_proto::{Ending, Outcome, Payload, Position, Time};

use crate::node::Who;
use crate::wire::{entries_of_members, story};

const HELLO: u8 = 0;
const UP: u8 = 1;
const DOWN: u8 = 2;
const RELAY: u8 = 3;
const DIRECT: u8 = 4;

pub fn run(input: &[u8]) -> bool {
    let Some((kind, frame)) = input.split_first() else { return false };
    let frame = Bytes::copy_from_slice(frame);
    match kind % 5 {
        RELAY => read::<relay::Frame>(&frame, |frame| {
            let relay::Frame::Hello { hello, signature } = frame else { return };
            let _ = (hello.is_signed(&[0; 32], signature), hello.route());
            let chain = hello.grant.as_ref().and_then(|grant| LoneChain::decode(grant).ok());
            chain.inspect(|LoneChain(chain)| _ = (chain.check_links(), chain.expires()));
        }),
        DIRECT => relay::read_direct(&frame),
        HELLO => read::<Hello>(&frame, |hello| _ = (hello.member.name(), hello.member.expires())),
        UP => read::<Up>(&frame, |up| _ = check_form(up, &Verifier::default())),
        _ => read::<Down>(&frame, |down| {
            let Down::Jobs { requests, .. } = down else { return };
            for message in requests.0.iter().map(Logged::message) {
                drop((message.digest(), message.payload(), message.approvals().count()));
                message.delegated_grants().for_each(drop);
            }
        }),
    }
}

/// Does to each message what its receiver does first.
fn read<T: Wire>(frame: &Bytes, receive: impl Fn(&T)) -> bool {
    let Ok(messages) = Frames::read::<T>(frame) else { return false };
    for message in &messages {
        receive(message);
        let again = Bytes::from(message.encode());
        assert_eq!(T::decode(&again).expect("it reads back").encode(), again);
    }
    true
}

/// For messages whose parts are private to the library.
fn array<const N: usize>(items: [Vec<u8>; N]) -> Vec<u8> {
    let mut out = Vec::new();
    put_array(&mut out, N);
    [out, items.concat()].concat()
}

pub fn seeds() -> Vec<Vec<u8>> {
    let seed = |kind, message: Vec<u8>| [vec![kind], message].concat();
    let mut seeds = Vec::new();
    for entry in entries_of_members() {
        if let Event::Joined(member) = Entry::decode(entry.into(), Bytes::new()).unwrap().event() {
            let (member, listen) = ((**member).clone(), Some(("[::]:7401".into(), true)));
            let hello = Hello {
                member,
                serves: true,
                at_once: 8,
                per_task: 4,
                listen,
                relays: Some(Default::default()),
            };
            seeds.push(seed(HELLO, hello.encode()));
        }
    }
    let request = Position::new(3, 0);
    let slot = Slot::new(Payload::bytes("text").view(), &[1; 16], &[]);
    let wait = Wait {
        is_stream: true,
        wants_only_logged: false,
        wants_ending: false,
        withdraws: true,
        until: Time::NEVER,
    };
    for (number, entry) in (0..).zip(story()) {
        let Some(logged) = Logged::new(Position::new(number, 0), entry) else { continue };
        let message = logged.message();
        let (scope, envelope) = (message.scope.clone(), message.envelope);
        let unsealed = Unsealed::new(scope, envelope.kind.clone(), envelope.deadline, slot.clone());
        let peer = Who::Tools.id().to_string();
        let name = "report".to_owned().encode();
        let submit = array([vec![0], peer.encode(), unsealed.encode(), request.encode(), name]);
        seeds.push(seed(UP, array([vec![7], number.encode(), submit, wait.encode()])));
        let (requests, renewals) = (Copies(vec![logged.clone()]), vec![(request, logged)]);
        seeds.push(seed(DOWN, Down::Jobs { requests, renewals }.encode()));
    }
    let ended = (1_u8, Ending::from(Outcome::Done));
    let ups = [
        Up::Resume { holding: vec![(request, 2)], unsure: vec![(1, Default::default())], from: 3 }
            .encode(),
        array([
            vec![4],
            array([request.encode(), slot.encode(), ended.encode(), "why".to_owned().encode()]),
        ]),
        array([vec![9], vec![1], array([vec![2], vec![1], vec![2]])]),
        Up::Leave(vec![request]).encode(),
        Up::Describe { pattern: "pay.*".parse().unwrap(), json: "{}".into() }.encode(),
    ];
    seeds.extend(ups.map(|up| seed(UP, up)));
    let downs = [Down::Dismissed("why".into()), Down::Placed { id: 1, position: request }];
    seeds.extend(downs.map(|down| seed(DOWN, down.encode())));

    let chain = story().iter().find_map(|entry| entry.burst()?.message(0)?.scope.chain.clone());
    let hello = relay::Hello::new(Who::Tools.id(), &"https://relay.test:8/a".parse().unwrap());
    let hello =
        relay::Hello { grant: chain.map(|chain| LoneChain(chain).encode().into()), ..hello };
    let frames = [
        relay::Frame::Hello { hello: Box::new(hello), signature: [1; 64] },
        relay::Frame::Datagrams { route: u64::MAX, stride: 2, bytes: "abc".into() },
        relay::Frame::Welcome { token: [1; 16], ip: "::1".into() },
        relay::Frame::Refused("why".into()),
        relay::Frame::Vouch(7),
    ];
    seeds.extend(frames.map(|frame| seed(RELAY, frame.encode())));
    let address = "[::ffff:10.0.0.1]:1".to_owned().encode();
    seeds.push(seed(DIRECT, array([true.encode(), true.encode(), 1_u64.encode()])));
    seeds.push(seed(DIRECT, array([address])));
    seeds
}
