//! `sealwire mcp review`

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use sealwire_mcp::descriptor::visible;
use sealwire_mcp::survey::{Attention, Item, Proposal, ServerReport, Standing};
use sealwire_mcp::{Files, Kind};

use super::approve::{Shown, summarize, survey};
use super::prompt::{Asking, prompt};
use super::status::{check_limits, heading, standing};
use crate::{Setting, output};

const LABELS_HELP: &str = "\
Labels say what using a tool does: it reads [u]ntrusted input, touches [s]ensitive data, or acts on
the outside ([e]xternal). A call that acts on the outside asks you first if, with what came before it,
it joins all three. The proposed labels are guessed from the server's own words, so check them.
Type labels as in `u,s` or `none`, and add `confirm` to be asked at every call.";

/// Show what is new or changed, with proposed labels, and ask whether to approve it
///
/// Findings and changes come first, one at a time. The rest of each server takes one answer. Where it
/// cannot ask, it prints every text as the model would get it.
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  sealwire -d ~/sealwire mcp review\n  sealwire -d ~/sealwire mcp review 'git.*'"
)]
pub struct Review {
    /// Servers, qualified names, or their beginnings with `*`. These are shown even if they are approved
    names: Vec<String>,
    #[command(flatten)]
    asking: Asking,
}

/// A descriptor, with the terms that a yes would give it.
struct Candidate<'a> {
    server: &'a ServerReport,
    item: &'a Item,
    terms: Proposal,
}

struct Session {
    files: Files,
    shown: Shown,
    has_quit: bool,
    approved: usize,
    /// Of those that were waiting.
    settled: usize,
}

impl Review {
    pub fn run(self, setting: &Setting) -> Result<()> {
        let files = super::files(setting)?;
        let servers = survey(setting, &self.names)?;
        let shown = Shown::read(&files)?;
        let mut session = Session { files, shown, has_quit: false, approved: 0, settled: 0 };
        let mut alone = Vec::new();
        let mut together = Vec::new();
        let mut waiting = 0;
        for server in &servers {
            for item in &server.items {
                let candidate = Candidate { server, item, terms: item.proposal.clone() };
                waiting += usize::from(item.attention != Attention::None || !item.can_approve());
                match item.attention {
                    Attention::Alone => alone.push(candidate),
                    _ if !item.can_approve() => alone.push(candidate),
                    Attention::None if self.names.is_empty() => {}
                    _ => together.push(candidate),
                }
            }
        }
        let is_asking = self.asking.is_possible();
        if is_asking && alone.len() + together.len() > 0 {
            output::line(LABELS_HELP)?;
        }
        for candidates in alone.chunk_by_mut(is_same_server) {
            session.begin(candidates[0].server, ": these need a closer look")?;
            for candidate in candidates {
                if is_asking { session.ask_one(candidate) } else { session.show(candidate) }?;
            }
        }
        for candidates in together.chunk_by_mut(is_same_server) {
            session.begin(candidates[0].server, "")?;
            match is_asking {
                true => session.ask_all(candidates)?,
                false => candidates.iter().try_for_each(|one| session.show(one))?,
            }
        }
        let down = servers.iter().filter(|server| server.down.is_some()).count();
        session.finish(waiting, down)?;
        check_limits(&servers)?;
        ensure!(down == 0, "{down} of {} servers could not be reviewed", servers.len());
        Ok(())
    }
}

fn is_same_server(one: &Candidate, other: &Candidate) -> bool {
    one.server.name == other.server.name
}

impl Session {
    fn begin(&self, server: &ServerReport, remark: &str) -> Result<()> {
        match self.has_quit {
            true => Ok(()),
            false => output::line(format_args!("\n== {}{remark}", heading(server))),
        }
    }

    fn show(&mut self, candidate: &Candidate) -> Result<()> {
        let item = candidate.item;
        let name = visible(&item.name);
        output::line(format_args!("\n-- {name}: {}\n{}", standing(item), item.review.trim_end()))?;
        if !item.diff.is_empty() {
            output::line(format_args!("-- what has changed:\n{}", item.diff.trim_end()))?;
        }
        output::lines(item.loosened.iter().map(|how| format!("-- {how}")))?;
        if item.can_approve() && item.kind != Kind::Instructions {
            let reason = &candidate.terms.reason;
            output::line(format_args!("-- proposed labels: {} ({reason})", candidate.labels()))?;
        }
        self.shown.add(item);
        Ok(())
    }

    /// `None` once the person has quit.
    fn ask(&mut self, question: &str) -> Result<Option<String>> {
        let answer = prompt(question)?.filter(|answer| !matches!(answer.as_str(), "q" | "quit"));
        self.has_quit = answer.is_none();
        Ok(answer)
    }

    fn ask_one(&mut self, candidate: &mut Candidate) -> Result<()> {
        if self.has_quit {
            return Ok(());
        }
        self.show(candidate)?;
        let item = candidate.item;
        if !item.can_approve() {
            return Ok(());
        }
        let findings =
            if item.findings.is_empty() { "" } else { ", despite the findings marked `!`" };
        let can_keep = item.is_reviewed() && item.loosened.is_some() && item.labels.is_some();
        let keep = if can_keep { "[k]eep it as it was, " } else { "" };
        let question = format!("Approve it{findings}? [y]es, other labels, {keep}[N]o, [q]uit: ");
        while let Some(answer) = self.ask(&question)? {
            let chosen = match answer.as_str() {
                "" | "n" | "no" => break,
                "y" | "yes" => Ok(()),
                "k" | "keep" if can_keep => {
                    candidate.terms.labels = item.labels;
                    candidate.terms.confirm = item.confirm;
                    Ok(())
                }
                labels => candidate.relabel(labels),
            };
            match chosen {
                Ok(()) => return self.approve(std::slice::from_ref(candidate)),
                Err(error) => output::note(error),
            }
        }
        Ok(())
    }

    fn ask_all(&mut self, candidates: &mut [Candidate]) -> Result<()> {
        if self.has_quit {
            return Ok(());
        }
        list(candidates)?;
        let question = format!(
            "`3` shows the text of number 3, and `3 u,s` changes its labels.\n\
             Approve all {} with these labels? [y]es, [v]iew all texts, [o]ne by one, [N]o, [q]uit: ",
            candidates.len()
        );
        while let Some(answer) = self.ask(&question)? {
            match answer.as_str() {
                "" | "n" | "no" => break,
                "y" | "yes" => return self.approve(candidates),
                "o" | "one" => return candidates.iter_mut().try_for_each(|one| self.ask_one(one)),
                "v" | "view" => candidates.iter().try_for_each(|one| self.show(one))?,
                numbered => match pick(candidates, numbered) {
                    Ok(Some(candidate)) => self.show(candidate)?,
                    Ok(None) => list(candidates)?,
                    Err(error) => output::note(error),
                },
            }
        }
        Ok(())
    }

    fn approve(&mut self, candidates: &[Candidate]) -> Result<()> {
        let approvals = candidates
            .iter()
            .map(|one| one.item.approval(one.server, one.terms.labels, one.terms.confirm));
        self.files.approve(&approvals.collect::<Result<Vec<_>, _>>()?)?;
        self.approved += candidates.len();
        self.settled +=
            candidates.iter().filter(|one| one.item.attention != Attention::None).count();
        Ok(())
    }

    fn finish(self, waiting: usize, down: usize) -> Result<()> {
        self.shown.save(&self.files)?;
        if self.approved > 0 {
            summarize(&self.files, self.approved)?;
        }
        match waiting - self.settled {
            // Nobody knows what a server that is down has waiting.
            0 if self.approved > 0 || down > 0 => Ok(()),
            0 => output::line("nothing is waiting for review"),
            left => output::line(format_args!(
                "\n{left} not approved; approve what was shown with `sealwire mcp approve SERVER --as-proposed`, or `--labels LABELS`"
            )),
        }
    }
}

/// For `3`, the one to show. For `3 u,s`, changes its labels.
fn pick<'a, 'b>(
    candidates: &'a mut [Candidate<'b>],
    answer: &str,
) -> Result<Option<&'a Candidate<'b>>> {
    let (number, labels) = answer.split_once(' ').unwrap_or((answer, ""));
    let index = number.parse::<usize>().ok().and_then(|number| number.checked_sub(1));
    let candidate = index.and_then(|index| candidates.get_mut(index));
    let candidate = candidate.context("answer with a letter, or a number from the list")?;
    match labels {
        "" => Ok(Some(candidate)),
        labels => candidate.relabel(labels).map(|()| None),
    }
}

/// Grouped by labels and their reason, so that one that does not belong stands out.
fn list(candidates: &[Candidate]) -> Result<()> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for (one, number) in candidates.iter().zip(1usize..) {
        let remark = if one.item.standing == Standing::Approved { " (approved)" } else { "" };
        let line = format!("{number:5}  {}{remark}", visible(&one.item.name));
        groups.entry((one.labels(), &one.terms.reason)).or_default().push(line);
    }
    for ((labels, reason), lines) in groups {
        output::line(format_args!("{labels}: {reason}"))?;
        output::lines(lines)?;
    }
    Ok(())
}

impl Candidate<'_> {
    fn labels(&self) -> String {
        let labels = self.terms.labels.map_or("no labels".into(), |labels| labels.to_string());
        labels + if self.terms.confirm { " confirm" } else { "" }
    }

    fn relabel(&mut self, answer: &str) -> Result<()> {
        match answer.replace("confirm", "").trim_matches([' ', ',']) {
            "" => {}
            labels => self.terms.labels = Some(labels.parse()?),
        }
        self.terms.confirm = answer.contains("confirm");
        self.terms.reason = "your choice".into();
        Ok(())
    }
}
