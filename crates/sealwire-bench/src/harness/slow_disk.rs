//! The real disk, with a wait before each sync, as on a disk across a network.

use std::path::PathBuf;
use std::sync::Arc;
use std::thread::sleep;
use std::time::Duration;

use sealwire::internal::NodeBuilderExt;
use sealwire::internal::log::{
    Backend, Journal, Locator, PageId, PageStore, Record, Scan, Storage, Stored,
};
use sealwire::log::LogError;
use sealwire::{Directory, Head, Node, NodeBuilder};

type Result<T> = std::result::Result<T, LogError>;

/// With no delay, nothing is wrapped.
pub fn node(directory: PathBuf, sync_delay: Option<Duration>) -> NodeBuilder {
    let inner = Storage::directory(Directory::new(&directory).log_path());
    match sync_delay {
        Some(delay) => Node::builder(directory).storage(Storage::custom(Slow { inner, delay })),
        None => Node::builder(directory),
    }
}

struct Slow<T> {
    inner: T,
    delay: Duration,
}

impl Backend for Slow<Storage> {
    fn open_journal(&self) -> Result<Arc<dyn Journal>> {
        Ok(Arc::new(Slow { inner: self.inner.backend().open_journal()?, delay: self.delay }))
    }

    fn read_journal(&self) -> Result<Arc<dyn Journal>> {
        self.inner.backend().read_journal()
    }

    fn open_pages(&self, empty: bool) -> Result<Arc<dyn PageStore>> {
        Ok(Arc::new(Slow { inner: self.inner.backend().open_pages(empty)?, delay: self.delay }))
    }
}

impl Journal for Slow<Arc<dyn Journal>> {
    fn append(&self, first: u64, records: &[Record]) -> Result<Vec<Locator>> {
        sleep(self.delay);
        self.inner.append(first, records)
    }

    fn size(&self) -> u64 {
        self.inner.size()
    }

    fn scan(&self, entry: u64, locator: Option<Locator>) -> Scan {
        self.inner.scan(entry, locator)
    }

    fn read(&self, entry: u64, locator: Locator) -> Result<Record> {
        self.inner.read(entry, locator)
    }

    fn replace_payloads(&self, new: &mut dyn Iterator<Item = Result<Stored>>) -> Result<()> {
        self.inner.replace_payloads(new)
    }

    fn head(&self) -> Option<Head> {
        self.inner.head()
    }

    fn keep_head(&self, head: &Head) -> Result<()> {
        self.inner.keep_head(head)
    }

    fn is_backup(&self) -> bool {
        self.inner.is_backup()
    }

    fn set_backup_mark(&self, marked: bool) -> Result<()> {
        self.inner.set_backup_mark(marked)
    }

    fn close(&self) -> Result<()> {
        self.inner.close()
    }

    fn abandon(&self) {
        self.inner.abandon();
    }
}

impl PageStore for Slow<Arc<dyn PageStore>> {
    fn sync(&self) -> Result<()> {
        sleep(self.delay);
        self.inner.sync()
    }

    fn get(&self, id: PageId) -> Result<Option<Vec<u8>>> {
        self.inner.get(id)
    }

    fn put(&self, id: PageId, page: Vec<u8>) -> Result<()> {
        self.inner.put(id, page)
    }

    fn remove(&self, id: PageId) -> Result<()> {
        self.inner.remove(id)
    }

    fn first_from(&self, id: PageId) -> Result<Option<PageId>> {
        self.inner.first_from(id)
    }
}
