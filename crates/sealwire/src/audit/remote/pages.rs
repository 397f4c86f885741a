//! Reads a node's answer to a query.

use std::time::Duration;

use sealwire_log::Filter;
use sealwire_log::internal::{Omitted, RowExt};
use sealwire_proto::cbor::Wire;
use sealwire_proto::limits::PAYLOAD_BYTES_MAX;
use serde_json::{Map, Value};

use super::Remote;
use crate::audit::Rows;
use crate::audit::serving::Page;
use crate::node::call::decode;
use crate::{Payload, Result};

/// A page ends with the payload that fills it.
const PAGE_PAYLOAD_BYTES_MAX: usize = 2 * PAYLOAD_BYTES_MAX;

/// Asks, and yields each page with its payloads in their rows.
pub(super) fn pages(
    remote: Remote,
    capability: &str,
    args: Map<String, Value>,
    term: Duration,
) -> Result<impl Iterator<Item = Result<Page>> + Send + use<>> {
    let mut replies = remote.stream::<Payload>(capability, &args.into(), term)?;
    Ok(std::iter::from_fn(move || {
        let first = replies.next()?;
        Some(first.and_then(decode).and_then(|page| with_payloads(&remote, page, &mut replies)))
    }))
}

fn with_payloads(
    remote: &Remote,
    mut page: Page,
    replies: &mut impl Iterator<Item = Result<Payload>>,
) -> Result<Page> {
    let total = page.payloads.iter().fold(0, |total: usize, it| total.saturating_add(it.1));
    if total > PAGE_PAYLOAD_BYTES_MAX {
        return Err(remote.nonsense());
    }
    let mut bytes = Vec::new();
    while bytes.len() < total {
        bytes.extend_from_slice(replies.next().ok_or_else(|| remote.nonsense())??.data());
    }
    let mut bytes = bytes::Bytes::from(bytes);
    for &(place, length) in &page.payloads {
        let payload = <Payload as Wire>::decode(&bytes.split_to(length)).ok();
        let (row, payload) =
            page.rows.get_mut(place).zip(payload).ok_or_else(|| remote.nonsense())?;
        row.set_payload(Some(payload));
    }
    Ok(page)
}

/// The rows of `pages` that meet `filter`, which is what the node was not asked to apply.
pub(super) fn rows_of(
    pages: impl Iterator<Item = Result<Page>> + Send + 'static,
    filter: Filter,
) -> Rows {
    let omitted = Omitted::default();
    let (counted, limit) = (omitted.clone(), filter.clone());
    let rows = pages.flat_map(move |page| {
        let Page { mut rows, omissions, .. } = match page {
            Ok(page) => page,
            Err(error) => return vec![Err(error)],
        };
        counted.add(omissions);
        rows.retain(|row| filter.allows_row(row));
        rows.retain(|row| {
            counted.add_arguments(filter.finds_arguments(row.payload.as_ref()));
            filter.allows_payload(row.payload.as_ref()).unwrap_or_else(|| {
                let reads_log = row.capability.as_ref().is_none_or(|it| it.reads_log());
                let is_retry = row.verdict == Some(crate::Code::Retry);
                counted.add_unjudged(u64::from(!reads_log && !is_retry));
                false
            })
        });
        for row in &mut rows {
            // A UUID has one name, so no node can give it another.
            let is_true = |name: &String| row.task == Some(crate::TaskId::uuid_of(name));
            row.task_name = row.task_name.take().filter(is_true);
            if !filter.payloads {
                row.set_payload(None);
                (row.error, row.traceback) = (None, None);
            }
        }
        rows.into_iter().map(Ok).collect()
    });
    Rows::new(rows, omitted).limited(&limit)
}
