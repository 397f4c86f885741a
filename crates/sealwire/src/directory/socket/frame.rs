//! What passes over the control socket: CBOR values, each after its length.
//!
//! A greeting is answered with whether the command will be run. Then come the command, and its answers.

use std::io;

use sealwire_os::local_socket;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::{ErrorKind, Failure, Identity};

#[derive(Serialize, Deserialize)]
pub struct Greeting {
    pub command: String,
    /// Whom the client takes the node for, if it was given a key.
    pub identity: Option<Identity>,
}

/// Why a greeting's command will never be run. Its form is the same in every release, since a client
/// that cannot read it would wait for ever.
#[derive(Serialize, Deserialize)]
pub struct Declined {
    kind: String,
    message: String,
}

impl Declined {
    pub fn new(message: String) -> Self {
        Self { kind: "Other".into(), message }
    }
}

impl From<Declined> for Failure {
    fn from(declined: Declined) -> Self {
        Self::new(ErrorKind::Invalid, declined.message)
    }
}

#[derive(Serialize, Deserialize)]
pub enum Answer<T> {
    Item(T),
    End(Result<(), Failure>),
}

pub fn write<'a, T: Serialize>(
    stream: &'a mut local_socket::Stream,
    value: &T,
) -> impl Future<Output = io::Result<()>> + use<'a, T> {
    let mut frame = vec![0; size_of::<u64>()];
    let encoded = ciborium::into_writer(value, &mut frame).map_err(io::Error::other);
    let (length, body) = frame.split_at_mut(size_of::<u64>());
    length.copy_from_slice(&(body.len() as u64).to_be_bytes());
    async move {
        encoded?;
        stream.write_all(&frame).await
    }
}

pub async fn read<T: DeserializeOwned>(stream: &mut local_socket::Stream) -> io::Result<T> {
    let length = stream.read_u64().await?;
    let mut body = Vec::new();
    stream.take(length).read_to_end(&mut body).await?;
    ciborium::from_reader(&body[..]).map_err(io::Error::other)
}

/// For `#[serde(with)]`. A payload has no serde form of its own, or it could be sent as a value.
pub mod payload {
    use sealwire_proto::cbor::Wire;
    use serde::{Deserializer, Serializer, de::Error};

    use crate::Payload;

    pub fn serialize<S: Serializer>(payload: &Payload, output: S) -> Result<S::Ok, S::Error> {
        output.serialize_bytes(&payload.encode())
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(input: D) -> Result<Payload, D::Error> {
        let bytes: Vec<u8> = serde_bytes::deserialize(input)?;
        <Payload as Wire>::decode(&bytes.into()).map_err(Error::custom)
    }
}
