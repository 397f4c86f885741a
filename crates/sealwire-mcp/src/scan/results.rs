//! Scanning what a server returns, which unlike a descriptor has no purpose to be judged by.

use std::collections::HashSet;

use super::purpose::Purpose;
use super::{Rule, Scan, Scanner};

impl Scanner {
    /// The first rule that a result's text breaks.
    pub(crate) fn scan_result(&self, text: &str) -> Option<Rule> {
        let scan = Scan {
            scanner: self,
            parameters: HashSet::new(),
            opening: "",
            named: Purpose::new([]),
            described: Purpose::new([]),
            pointer: "/description".into(),
            findings: Vec::new(),
        };
        scan.marks(text, 0).first().map(|mark| mark.rule)
    }
}
