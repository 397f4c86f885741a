//! What auditing many logs found.

use sealwire_log::Report;
use sealwire_proto::{Identity, Position, words};
use serde::Serialize;

/// What holding many logs against each other found.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct SwarmReport {
    /// One for each source that could be read, in their order.
    pub logs: Vec<LogReport>,
    /// The gravest first.
    pub findings: Vec<Finding>,
}

impl SwarmReport {
    /// Whether there is no alarm.
    pub fn is_sound(&self) -> bool {
        self.findings.iter().all(|finding| finding.severity != Severity::Alarm)
    }

    /// Whether there is no gap: every node that took part is here, and no copy is out of date.
    pub fn is_complete(&self) -> bool {
        self.findings.iter().all(|finding| finding.severity != Severity::Gap)
    }

    /// Whether peers prove that a recovered log once had entries which these logs lack.
    pub fn has_losses(&self) -> bool {
        self.findings.iter().any(Finding::is_loss)
    }

    /// All that was found, in a sentence or two.
    pub fn headline(&self) -> String {
        let count = |severity| self.findings.iter().filter(|it| it.severity == severity).count();
        let (alarms, gaps) = (count(Severity::Alarm), count(Severity::Gap));
        let is_partly_read =
            |log: &LogReport| log.report.archived + log.report.unchecked_verdicts > 0;
        let sentences = [
            (alarms > 0).then(|| {
                format!("A log is not what it was, or not what its node signed (alarms: {alarms}).")
            }),
            self.has_losses()
                .then(|| "A recovered log has lost entries that its peers prove it had.".into()),
            (gaps > 0).then(|| format!("Not everything could be checked (gaps: {gaps}).")),
        ];
        let faults = Vec::from_iter(sentences.into_iter().flatten());
        match &self.logs[..] {
            _ if !faults.is_empty() => faults.join(" "),
            [] => "There is no log to check.".into(),
            logs if logs.iter().any(is_partly_read) => {
                "No fault was found, but what is archived or erased could not be checked.".into()
            }
            _ => "Every log is sound, and agrees with what the others hold of it.".into(),
        }
    }

    /// Adds the faults that a `later` check of some of these logs has found. It does not add which
    /// nodes that one missed.
    pub fn add_faults(&mut self, later: &Self) {
        for finding in later.faults() {
            let is_same = |it: &Finding| (&it.source, &it.text) == (&finding.source, &finding.text);
            if !self.findings.iter().any(is_same) {
                self.findings.push(finding.clone());
            }
        }
        self.findings.sort_by_key(|finding| finding.severity);
    }

    /// Its alarms, its losses and the sources that could not be read.
    pub fn faults(&self) -> impl Iterator<Item = &Finding> {
        let is_fault = |it: &&Finding| {
            it.severity == Severity::Alarm || it.kind == Kind::Unreadable || it.is_loss()
        };
        self.findings.iter().filter(is_fault)
    }

    /// The gravest finding about the source of this name, unless that is a harmless note.
    pub fn fault_of(&self, source: &str) -> Option<&Finding> {
        let is_fault = |it: &&Finding| it.severity != Severity::Note || it.is_loss();
        self.findings.iter().filter(is_fault).find(|it| it.source.as_deref() == Some(source))
    }
}

/// How far one log is vouched for.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct LogReport {
    /// Its source's name.
    pub source: String,
    /// What it shows by itself.
    pub report: Report,
    /// Entries under a head that another of these nodes holds. Not even its own key could have
    /// changed those unnoticed.
    pub witnessed: u64,
    /// Who holds that head.
    pub witness: Option<Identity>,
    /// Bursts for which a sender's receipt was matched to this log.
    pub receipts_matched: u64,
}

impl LogReport {
    /// The last position that is witnessed.
    pub fn witnessed_position(&self) -> Option<Position> {
        Position::new(self.witnessed, 0).0.checked_sub(1).map(Position)
    }
}

/// Something that an auditor should know of a log.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Finding {
    /// That of its kind.
    pub severity: Severity,
    /// What was found.
    pub kind: Kind,
    /// Whose log it is about.
    pub node: Option<Identity>,
    /// The name of that log's source, if it is among them.
    pub source: Option<String>,
    /// The entry at fault, or the first that may be.
    pub entry: Option<u64>,
    /// Whose log holds the proof.
    pub witness: Option<Identity>,
    /// One sentence, in which "the witness" is the above. It may quote a peer.
    pub text: String,
}

impl Finding {
    /// Only a recovery that lost something has a witness.
    fn is_loss(&self) -> bool {
        self.kind == Kind::Recovered && self.witness.is_some()
    }

    pub(in crate::audit) fn about(kind: Kind, node: Option<Identity>, text: String) -> Self {
        let severity = kind.severity();
        Self { severity, kind, node, source: None, entry: None, witness: None, text }
    }
}

words!(
    /// How grave a finding is. The gravest sorts first.
    Severity, "a severity" {
    /// A log is not what it was, or not what its node signed.
    0 => Alarm "alarm",
    /// Something could not be checked.
    1 => Gap "gap",
    /// Something that an honest node may do, and that an auditor should know.
    2 => Note "note",
});

words!(
    /// What a finding says of a log.
    #[non_exhaustive]
    Kind, "a kind of finding" {
    /// It fails a check of `log verify`.
    0 => Unsound "unsound",
    /// Its history is not the one under a head that its node signed.
    1 => Rewritten "rewritten",
    /// It ends before a head that its node signed.
    2 => Cut "cut",
    /// Its node showed different histories under one log id.
    3 => Forked "forked",
    /// It lacks a burst that its node sealed.
    4 => Unlogged "unlogged",
    /// A node that took part, or one of its logs, is not among the sources.
    5 => Missing "missing",
    /// An export is older than what a peer holds.
    6 => Behind "behind",
    /// Its source could not be read.
    7 => Unreadable "unreadable",
    /// Its node began a new log id, as after a restore or on a new disk.
    8 => Recovered "recovered",
    /// Its node archived entries before a collector had them.
    9 => Archived "archived",
});

impl Kind {
    /// How grave every finding of this kind is.
    pub fn severity(self) -> Severity {
        match self {
            Self::Missing | Self::Behind | Self::Unreadable | Self::Archived => Severity::Gap,
            Self::Recovered => Severity::Note,
            _ => Severity::Alarm,
        }
    }
}
