//! `subscriptions/listen`: changes to the lists, and updates of resources that the grant covers.

use futures_util::FutureExt;
use futures_util::future::{join_all, select_all};
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use super::call::{Call, Held};
use super::relay::{Running, message};
use super::state::State;
use super::view::Standing;
use super::{Gateway, Request};
use crate::binding::SUBSCRIBE;
use crate::limits::{REQUESTS_AT_ONCE, RETRY_FIRST, RETRY_LONGEST};
use crate::names::LISTS;
use crate::rpc::{self, Answer, Fault, Object, Outlet, SUBSCRIPTION_ID};

/// One resource's updates, and the call that was allowed to get them.
struct Subscription {
    call: Call,
    running: Running,
}

impl Gateway {
    /// Runs until it is dropped. Each notification carries the subscription id from the request's
    /// `_meta`, if the front put one there.
    pub(super) async fn listen(&self, listening: Request, out: &Outlet) -> Answer {
        let listening = &listening;
        let params = &listening.params;
        let wanted = params.get("notifications").filter(|wanted| wanted.is_object());
        let wanted =
            wanted.ok_or_else(|| Fault::params("`notifications` must say what to send"))?;
        let uris = Vec::from_iter(wanted["resourceSubscriptions"].as_array().into_iter().flatten());
        if uris.len() > REQUESTS_AT_ONCE {
            return Err(Fault::params(format!(
                "a subscription is for at most {REQUESTS_AT_ONCE} resources"
            )));
        }
        let id = rpc::meta(params, SUBSCRIPTION_ID);
        let notify = async |method: &str, mut params: Object| {
            match id {
                Value::Null => rpc::meta_mut(&mut params).remove(SUBSCRIPTION_ID),
                id => rpc::meta_mut(&mut params).insert(SUBSCRIPTION_ID.into(), id.clone()),
            };
            out.send(rpc::notification(method, &params)).await.ok();
        };

        let mut changes = self.0.changes.subscribe();
        let opened = join_all(uris.iter().map(|uri| self.subscribe(listening, uri))).await;
        let opened = Vec::from_iter(
            uris.into_iter().zip(opened).filter_map(|(uri, open)| Some((uri, open?))),
        );
        let filters = LISTS.iter().map(|list| format!("{}ListChanged", list.feature));
        let mut agreed =
            Object::from_iter(filters.filter(|f| wanted[f] == true).map(|f| (f, true.into())));
        if !opened.is_empty() {
            agreed.insert(
                "resourceSubscriptions".into(),
                json!(Vec::from_iter(opened.iter().map(|open| open.0))),
            );
        }
        let acknowledged = Object::from_iter([("notifications".into(), agreed.into())]);
        notify("notifications/subscriptions/acknowledged", acknowledged).await;

        let notify = &notify;
        let updates = opened.into_iter().map(|(uri, first)| {
            let updated = move |params| notify("notifications/resources/updated", params);
            self.follow_resource(listening, uri, first, updated).boxed()
        });
        let lists = async {
            loop {
                if let Ok(feature) = changes.recv().await
                    && wanted[format!("{feature}ListChanged")] == true
                {
                    notify(&format!("notifications/{feature}/list_changed"), Object::new()).await;
                }
            }
        };
        select_all(updates.chain([lists.boxed()])).await.0
    }

    /// Whenever a subscription ends, as when its server restarts, it passes every check anew.
    async fn follow_resource<Sent: Future>(
        &self,
        listening: &Request,
        uri: &Value,
        first: Subscription,
        updated: impl Fn(Object) -> Sent,
    ) -> Answer {
        let mut open = Some(first);
        let mut rebuilt = self.0.rebuilt.subscribe();
        rebuilt.mark_changed();
        loop {
            let Some(Subscription { call, running }) = &mut open else {
                // Each denial is logged, so only a change or a long wait leads to another.
                timeout(RETRY_LONGEST, rebuilt.changed()).await.ok();
                open = self.subscribe(listening, uri).await;
                continue;
            };
            let (update, has_ended) = tokio::select! {
                _ = rebuilt.changed() => (None, false),
                next = running.next() => match next {
                    Ok((update, false)) => (Some(update), false),
                    _ => (None, true),
                },
            };
            if has_ended || !self.still_allows(listening, uri, call).await {
                drop(open);
                sleep(RETRY_FIRST).await;
                rebuilt.mark_unchanged();
                open = self.subscribe(listening, uri).await;
            } else if let Some(Ok(update)) = update.as_ref().map(message) {
                updated(update.params()).await;
            }
        }
    }

    /// Whether all that `opened` was allowed under holds now. This spends and logs nothing.
    async fn still_allows(&self, listening: &Request, uri: &Value, opened: &Call) -> bool {
        self.view().ok();
        let Ok((now, _)) = self.prepare(request(listening, uri)).await else { return false };
        let terms = |call: &Call| {
            (call.entry.pinned.descriptor.pin(), call.caution, call.authority.host.identity())
        };
        let is_granted = |payload| now.authority.check(&now.entry.capability, &payload).is_ok();
        now.entry.standing == Standing::Approved
            && terms(&now) == terms(opened)
            && now.payload(None).is_ok_and(is_granted)
    }

    /// It is checked and counted as a read. `None` if that denies it, or its server will not.
    async fn subscribe(&self, listening: &Request, uri: &Value) -> Option<Subscription> {
        let call = self.begin(request(listening, uri)).await.ok()?;
        let payload = call.check().await.ok()?;
        let buckets = match call.admit(false).await {
            Ok(buckets) => buckets,
            Err(Held::Unconfirmed(done)) => {
                call.cannot_ask(done).await.ok();
                return None;
            }
            Err(Held::Denied(_)) => return None,
        };
        let acknowledged = async {
            let mut running = call.dispatch(&payload, &State::default()).await?;
            running.next().await.map(|(_, is_last)| (!is_last).then_some(running))
        };
        match acknowledged.await {
            Ok(running) => Some(Subscription { call, running: running? }),
            Err(error) => {
                call.fail(error, &buckets).await.ok();
                None
            }
        }
    }
}

fn request(listening: &Request, uri: &Value) -> Request {
    let params = Object::from_iter([("uri".into(), uri.clone())]);
    let principal = listening.principal.clone();
    Request {
        principal,
        conversation: listening.conversation.clone(),
        method: SUBSCRIBE.into(),
        params,
    }
}
