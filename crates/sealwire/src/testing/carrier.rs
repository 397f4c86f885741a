//! A client with no log, which delivers whatever bytes it is given.

use std::collections::hash_map::{Entry, HashMap};
use std::io;

use bytes::Bytes;
use quinn::{Connection, RecvStream, SendStream};
use sealwire_proto::burst::Burst;
use sealwire_proto::envelope::Stream;
use sealwire_proto::session::{Answer, Hello};
use sealwire_proto::{Keypair, Verdict, Verifier};

use super::Swarm;
use crate::model::limits::ANSWER_BYTES_MAX;
use crate::net::socket::{Fabric, Sockets, udp};
use crate::net::{dial, frame, sending};
use crate::{Error, Node, Peer, Result};

/// A burst's bytes as they travel.
#[derive(Clone, Debug)]
pub struct Captured {
    /// The stream that carries it.
    pub stream: Stream,
    /// Its seal and headers.
    pub burst: Bytes,
    /// Its payloads.
    pub payloads: Bytes,
}

impl From<&Burst> for Captured {
    fn from(burst: &Burst) -> Self {
        Self {
            stream: burst.route.lane.stream,
            burst: burst.bytes().clone(),
            payloads: burst.payloads().bytes().clone(),
        }
    }
}

/// Shows what a node of yours does with captured, altered or forged bytes.
pub struct Carrier {
    peer: Peer,
    connection: Connection,
    answers: RecvStream,
    streams: HashMap<Stream, SendStream>,
    _hello: SendStream,
    _sockets: Sockets,
}

/// More of [`Swarm`].
pub trait SwarmExt {
    /// A [`Carrier`] on the swarm's network.
    fn carrier(&self, key: &Keypair, to: &Node) -> impl Future<Output = Result<Carrier>> + Send;
}

impl SwarmExt for Swarm {
    async fn carrier(&self, key: &Keypair, to: &Node) -> Result<Carrier> {
        Carrier::connect_over(key, &to.peer(), self.wire.fabric()).await
    }
}

impl Carrier {
    /// Connects as the identity of `key`.
    pub async fn connect(key: &Keypair, to: &Peer) -> Result<Self> {
        Self::connect_over(key, to, udp()).await
    }

    async fn connect_over(key: &Keypair, to: &Peer, fabric: Fabric) -> Result<Self> {
        let sockets = Sockets::new(key, fabric);
        let greet = async {
            let dialled = dial(&sockets, to.identity(), to.addresses()).await;
            let connection = dialled.map_err(|failure| io::Error::other(failure.cause))?;
            let (mut hello, mut answers) = connection.open_bi().await?;
            frame::write_words(&mut hello, &Hello::new(None)).await?;
            frame::read_words::<Answer>(&mut answers, ANSWER_BYTES_MAX).await?;
            Ok((connection, hello, answers))
        };
        let (connection, _hello, answers) = greet.await.map_err(Error::io("open a session"))?;
        Ok(Self {
            peer: to.clone(),
            connection,
            answers,
            streams: HashMap::new(),
            _hello,
            _sockets: sockets,
        })
    }

    /// Delivers one burst. Returns a verdict for each envelope from its verified receipt, or the one
    /// verdict on the whole if it earned no receipt.
    pub async fn deliver(&mut self, captured: &Captured) -> Result<Vec<Verdict>> {
        let exchange = async {
            let stream = self.stream(captured.stream).await?;
            frame::write_burst(stream, captured.burst.clone(), captured.payloads.clone()).await?;
            loop {
                match frame::read_words(&mut self.answers, ANSWER_BYTES_MAX).await?.0 {
                    Answer::Rejected(verdict) => return Ok(vec![verdict]),
                    Answer::Receipt(receipt)
                        if receipt.is_valid(&self.peer.identity(), &Verifier::default()) =>
                    {
                        return Ok(receipt
                            .bursts
                            .into_iter()
                            .flat_map(|burst| burst.leaf.verdicts)
                            .collect());
                    }
                    Answer::Pause(_) | Answer::Resume(_) | Answer::Endings(_) => {}
                    _ => return Err(io::Error::other("it gave no valid answer")),
                }
            }
        };
        exchange.await.map_err(Error::io("deliver the burst"))
    }

    /// Writes bytes with no framing, and waits for no answer.
    pub async fn write_raw(&mut self, stream: Stream, bytes: &[u8]) -> Result<()> {
        let write = async { Ok(self.stream(stream).await?.write_all(bytes).await?) };
        write.await.map_err(Error::io("write to the stream"))
    }

    async fn stream(&mut self, stream: Stream) -> io::Result<&mut SendStream> {
        Ok(match self.streams.entry(stream) {
            Entry::Occupied(open) => open.into_mut(),
            Entry::Vacant(place) => {
                place.insert(sending::open_stream(&self.connection, stream).await?)
            }
        })
    }
}
