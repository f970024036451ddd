//! Why a call gets its algorithm, and not each of the others.

use crate::{Choice, Facts, Obstacle, Reason, Rule, SelectError, Selector};

/// A choice, with its reason and its rivals.
#[derive(Debug)]
pub struct Explanation<'a> {
    /// What the call runs.
    pub choice: Choice,
    /// Why.
    pub reason: Reason<'a>,
    /// Every other algorithm, with each parameter that a rule gives it. The runners-up come first,
    /// in the order in which they would be chosen.
    pub others: Vec<(Choice, Loss<'a>)>,
}

/// Why an algorithm is not chosen.
#[derive(Debug, derive_more::Display)]
pub enum Loss<'a> {
    /// This rule for it fits too, but something comes before it.
    #[display("runner-up: {} fits, but is tried later", Reason::Rule(_0))]
    RunnerUp(&'a Rule),
    /// These rules name it, and none covers the call. Each prints on a line.
    #[display("{}", misfits(_0))]
    OutOfRange(Vec<&'a Rule>),
    /// No rule names it.
    #[display("no rule names it")]
    Unnamed,
    /// The call fails its requirements.
    #[display("cannot apply: {_0}")]
    CannotApply(Obstacle),
}

impl Selector {
    /// What [`decide`](Self::decide) gives, and why every other algorithm loses.
    pub fn explain(&self, facts: &Facts) -> Result<Explanation<'_>, SelectError> {
        let (choice, reason) = self.decide(facts)?;
        let rules = || self.rules(facts.collective);
        let fitting = rules().filter(|rule| self.fits(rule, facts));
        let unnamed = Choice::listed(facts.collective).filter(|other| {
            let mut named = rules().map(|rule| rule.choice).chain([choice]);
            named.all(|it| it.algorithm().name != other.algorithm().name)
        });
        let mut others: Vec<(Choice, Loss)> = Vec::new();
        for other in fitting.chain(rules()).map(|rule| rule.choice).chain(unnamed) {
            if other != choice && others.iter().all(|&(known, _)| known != other) {
                others.push((other, self.loss(other, facts)));
            }
        }
        others.sort_by_key(|(_, loss)| matches!(loss, Loss::CannotApply(_)));
        Ok(Explanation { choice, reason, others })
    }

    fn loss(&self, choice: Choice, facts: &Facts) -> Loss<'_> {
        if let Err(obstacle) = self.admit(choice, facts) {
            return Loss::CannotApply(obstacle);
        }
        let own: Vec<_> = self.rules(facts.collective).filter(|it| it.choice == choice).collect();
        match own.iter().find(|rule| rule.limits.cover(facts)) {
            Some(rule) => Loss::RunnerUp(rule),
            None if own.is_empty() => Loss::Unnamed,
            None => Loss::OutOfRange(own),
        }
    }
}

fn misfits(rules: &[&Rule]) -> String {
    let line = |rule: &&Rule| format!("{} does not fit", Reason::Rule(rule));
    rules.iter().map(line).collect::<Vec<_>>().join("\n")
}
