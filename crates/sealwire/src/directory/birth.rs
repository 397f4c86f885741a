//! The entries by which a log begins, or begins again under a new id.

use std::sync::Arc;

use sealwire_log::{Log, LogError};
use sealwire_proto::ledger::Ledger;
use sealwire_proto::record::{Entry, Event};
use sealwire_proto::{Identity, LogId, Time};

/// Begins an empty log. `with_key`: the identity never had another.
pub fn begin_log(
    log: &mut Log,
    identity: Identity,
    with_key: bool,
    now: Time,
) -> Result<Ledger, LogError> {
    let born = Arc::new(Entry::new(now, Event::Born { identity, log: new_log_id(now), with_key }));
    log.push(born.clone());
    let ledger = Ledger::new(&born)?;
    log.commit(&ledger)?;
    Ok(ledger)
}

/// Gives a new id to a restored log that has no engine yet.
pub fn recover_log(
    log: &mut Log,
    ledger: &mut Ledger,
    keeps_grants: bool,
    now: Time,
) -> Result<(), LogError> {
    for event in recovery(ledger.identity(), true, keeps_grants, now) {
        let entry = Arc::new(Entry::new(now, event));
        ledger.replay(&entry);
        log.push(entry);
    }
    // A crash before the mark is cleared only means one more new id.
    log.commit(ledger)?;
    if log.is_backup() {
        log.clear_backup_mark()?;
    }
    Ok(())
}

pub fn recovery(
    identity: Identity,
    is_new_restore: bool,
    keeps_grants: bool,
    now: Time,
) -> Vec<Event> {
    let mut events = vec![Event::Born { identity, log: new_log_id(now), with_key: false }];
    if is_new_restore {
        events.push(Event::Restored { keeps_grants: false });
    }
    if keeps_grants {
        events.push(Event::Restored { keeps_grants: true });
    }
    events
}

/// It ends in its time, by which a later log of this identity can be told from an earlier one.
fn new_log_id(now: Time) -> LogId {
    let mut id: [u8; 16] = rand::random();
    id[8..].copy_from_slice(&now.0.to_be_bytes());
    LogId(id)
}

/// An id of Sealwire 1 is all random, and so gives a time far in the future.
pub fn birth_of(log: LogId) -> Time {
    Time(u64::from_be_bytes(*log.0.last_chunk().expect("an id is longer")))
}
