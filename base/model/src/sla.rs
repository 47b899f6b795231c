//! The one rule for when an SLA is at risk.

use crate::time::Millis;

/// A project's `sla_probability` and `sla_margin`.
///
/// In its methods, `spare` is the time from the median landing to the deadline, or `None` if the
/// task is not expected to land.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RiskRule {
    pub probability: f64,
    pub margin: Millis,
}

impl Default for RiskRule {
    fn default() -> Self {
        Self { probability: 0.7, margin: Millis::ZERO }
    }
}

impl RiskRule {
    pub fn is_at_risk(self, on_time_probability: f64, spare: Option<Millis>) -> bool {
        on_time_probability < self.probability
            || spare.is_none_or(|spare| self.margin > Millis::ZERO && spare < self.margin)
    }

    /// The stricter rule that an SLA at risk must pass to recover, so that it does not flap.
    pub fn for_recovery(self) -> Self {
        Self {
            probability: self.probability.midpoint(1.0).min(0.99).max(self.probability),
            margin: Millis(self.margin.0 + self.margin.0 / 4),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_sla_is_at_risk_below_the_probability_or_the_margin() {
        let (rule, spare) = (RiskRule::default(), Some(Millis::minutes(10)));
        assert!(rule.is_at_risk(0.69, spare) && !rule.is_at_risk(0.7, spare));
        assert!(rule.for_recovery().is_at_risk(0.8, spare));
        assert!(RiskRule { margin: Millis::minutes(11), ..rule }.is_at_risk(1.0, spare));
        assert!(RiskRule { probability: 0.0, ..rule }.is_at_risk(0.0, None));
    }
}
