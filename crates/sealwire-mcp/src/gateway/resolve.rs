//! Finding what a request names when no list has it yet: its server is starting, or it was linked to.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use sealwire::Result;

use super::Gateway;
use super::call::Call;
use super::view::{Entry, Standing, View};
use crate::Kind;
use crate::links::{self, Recent};

/// By principal, the qualified name of what returned each link. `None` if two servers did.
#[derive(Default)]
pub struct Links(Mutex<HashMap<String, Recent<Option<String>>>>);

impl Gateway {
    pub(super) async fn resolve(
        &self,
        principal: &str,
        kind: Kind,
        name: &str,
    ) -> Result<Option<(Arc<View>, Arc<Entry>)>> {
        match self.find(kind, name).await? {
            Some((view, entry)) if view.starting.contains(&entry.server) => {
                Box::pin(self.await_start(&entry.server)).await;
                self.find(kind, name).await
            }
            None if kind == Kind::Resource => {
                let view = self.view()?;
                Ok(self.linked(&view, principal, name).map(|entry| (view, Arc::new(entry))))
            }
            found => Ok(found),
        }
    }

    /// A link holds while what led to it is approved, and only if one server alone has named it.
    fn linked(&self, view: &View, principal: &str, uri: &str) -> Option<Entry> {
        let returned_by =
            self.0.links.0.lock().get(principal).and_then(|own| own.get(uri).cloned());
        let returned_by = match returned_by {
            Some(only) => Some(only?),
            None => None,
        };
        let mut sources = view.entries.iter().filter(|entry| {
            let leads_there = returned_by.as_ref() == Some(&entry.qualified)
                || links::is_page_of(&entry.pinned, uri);
            entry.standing == Standing::Approved && leads_there
        });
        let source = sources.next()?;
        let is_alone = sources.all(|other| other.server == source.server);
        source.link(&view.settings.config, uri).filter(|_| is_alone)
    }
}

impl Call {
    pub(super) fn remember_links(&self, result: &str) {
        let is_own = |source: &str| source.split('.').next() == Some(&self.entry.server);
        for uri in links::in_result(result) {
            let mut all = self.gateway.0.links.0.lock();
            let own = all.entry(self.caller.name.clone()).or_default();
            let is_alone =
                own.get(&uri).is_none_or(|earlier| earlier.as_deref().is_some_and(is_own));
            own.insert(uri, is_alone.then(|| self.entry.qualified.clone()));
        }
    }
}
