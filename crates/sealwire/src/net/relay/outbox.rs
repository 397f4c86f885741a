//! The frames that wait to be written to one WebSocket.

use std::collections::VecDeque;
use std::task::{Context, Poll, Waker};
use std::time::Instant;

use bytes::Bytes;
use parking_lot::Mutex;
use sealwire_proto::cbor::Wire;
use tokio::sync::OwnedSemaphorePermit;

use super::frame::Frame;
use crate::model::limits::relay::{DATAGRAM_WAIT_MAX, FRAME_COST_MIN, OUTBOX_BYTES};

#[derive(Default)]
pub struct Outbox(Mutex<Queue>);

#[derive(Default)]
struct Queue {
    frames: VecDeque<Waiting>,
    cost: usize,
    writer: Option<Waker>,
}

struct Waiting {
    bytes: Bytes,
    /// Only datagrams expire.
    expires: Option<Instant>,
    _room: Room,
}

/// A frame's places in the limits that it counts against.
pub type Room = [Option<OwnedSemaphorePermit>; 2];

/// What so many bytes count for.
pub fn cost(bytes: usize) -> usize {
    bytes.max(FRAME_COST_MIN)
}

impl Outbox {
    /// Returns whether there was room.
    pub fn push(&self, frame: &Frame) -> bool {
        self.push_holding(frame, Room::default())
    }

    /// `room` is given back once the frame has left the queue.
    pub fn push_holding(&self, frame: &Frame, room: Room) -> bool {
        // Datagrams leave room for the other frames, which nobody would send again.
        let (limit, expires) = match frame {
            Frame::Datagrams { .. } => (OUTBOX_BYTES, Some(Instant::now() + DATAGRAM_WAIT_MAX)),
            _ => (2 * OUTBOX_BYTES, None),
        };
        let bytes = Bytes::from(frame.encode());
        let mut queue = self.0.lock();
        if queue.cost >= limit {
            return false;
        }
        queue.cost += cost(bytes.len());
        queue.frames.push_back(Waiting { bytes, expires, _room: room });
        let writer = queue.writer.take();
        drop(queue);
        writer.into_iter().for_each(Waker::wake);
        true
    }

    /// Gives back the room of datagrams that a blocked socket has kept waiting too long.
    pub fn drop_expired(&self) {
        let Queue { frames, cost: total, .. } = &mut *self.0.lock();
        let is_late = |frame: &Waiting| frame.expires.map(|expires| expires <= Instant::now());
        if frames.iter().find_map(is_late) == Some(true) {
            frames.retain(|frame| is_late(frame) != Some(true));
            *total = frames.iter().map(|frame| cost(frame.bytes.len())).sum();
        }
    }

    /// Of all that waits.
    pub fn cost(&self) -> usize {
        self.0.lock().cost
    }

    /// Only the last task to ask is woken.
    pub fn poll_pop(&self, context: &mut Context<'_>) -> Poll<Bytes> {
        let mut queue = self.0.lock();
        while let Some(Waiting { bytes, expires, .. }) = queue.frames.pop_front() {
            queue.cost -= cost(bytes.len());
            if expires.is_none_or(|expires| Instant::now() < expires) {
                return Poll::Ready(bytes);
            }
        }
        queue.writer = Some(context.waker().clone());
        Poll::Pending
    }
}
