//! Explains a duration estimate: its model, its error, and each feature's effect.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::curve::{Fit, Scale, loss};
use super::days::CalendarFeature;
use super::inputs::{Input, Inputs};
use super::{Features, Method, Models, Subject};
use crate::history::FeatureValue;

/// Effects smaller than this share are not listed.
const MIN_EFFECT: f64 = 0.01;

/// How an instance's duration was estimated.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[schema(as = ModelAccount)]
pub struct EstimateBreakdown {
    pub method: Method,
    /// The number of successful runs in the training data.
    pub runs: u32,
    /// The mean relative error on runs that were left out of the fit.
    pub error: Option<f64>,
    /// The same error for a model that uses only past durations.
    pub history_error: Option<f64>,
    /// Sorted by size, largest first.
    pub effects: Vec<Effect>,
    /// Features that would improve the estimate, but are not known yet.
    pub awaited: Vec<Awaited>,
}

/// One feature's effect on the estimate.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[schema(as = FeatureEffect)]
pub struct Effect {
    pub feature: String,
    pub value: String,
    /// The median of past values, for a numeric feature.
    pub usual: Option<f64>,
    /// The duration factor, relative to the median value or the average category.
    pub factor: f64,
    /// Whether the value lies outside the range seen.
    pub extrapolated: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[schema(as = AwaitedFeature)]
pub struct Awaited {
    pub feature: String,
    /// The median of the feature's recent values.
    pub expected: f64,
}

impl Models {
    pub(crate) fn breakdown(&self, subject: &Subject<'_>) -> EstimateBreakdown {
        let (model, inputs) = (&self.model_of(subject.task).duration, self.inputs(subject));
        let (runs, fit) = (model.history.count(), model.fit(inputs));
        if self.arrival(subject.task).is_some() {
            let (error, history_error, effects, awaited) = Default::default();
            return EstimateBreakdown {
                method: Method::Arrival,
                runs,
                error,
                history_error,
                effects,
                awaited,
            };
        }
        let method = match &fit {
            Some(fit) => fit.method(),
            None if runs > 0 => Method::History,
            None if self.complexity.predict(subject.features).is_some() => Method::Complexity,
            None => Method::Borrowed,
        };
        let plain = || (runs > 2).then(|| loss(&model.samples.table(0).logs));
        let history_error =
            fit.as_ref().map(|fit| fit.history_loss).or_else(plain).map(f64::exp_m1);
        let error = fit.as_ref().map(|fit| fit.loss.exp_m1()).or(history_error);
        let effects = fit.map_or_else(Vec::new, |fit| self.effects(&fit, inputs));
        let features = self.imputed_features(subject);
        let imputed_fit = model.fit(Inputs { features: &features, ..inputs });
        let awaited = imputed_fit.iter().flat_map(|fit| fit.used()).filter_map(|(_, axis)| {
            let (Input::Number(name), None) = (axis.input, inputs.get(axis.input)) else {
                return None;
            };
            let expected = Inputs { features: &features, ..inputs }.get(axis.input)?.into();
            Some(Awaited { feature: self.feature_names[name as usize].clone(), expected })
        });
        EstimateBreakdown {
            method,
            runs,
            error,
            history_error,
            effects,
            awaited: awaited.collect(),
        }
    }

    /// Returns the factor on a duration if some numeric features were scaled by `multiplier`.
    pub(crate) fn scaling_factor(
        &self,
        subject: &Subject<'_>,
        is_scaled: impl Fn(&str) -> bool,
        multiplier: f64,
    ) -> Option<f64> {
        let features = self.imputed_features(subject);
        let inputs = Inputs { features: &features, ..self.inputs(subject) };
        let fit = self.model_of(subject.task).duration.fit(inputs)?;
        let before = fit.point(inputs)?;
        let mut after = before.clone();
        for (position, axis) in fit.used() {
            if matches!(axis.input, Input::Number(feature) if is_scaled(&self.feature_names[feature as usize]))
            {
                after[position] *= multiplier as f32;
            }
        }
        (after != before)
            .then(|| (fit.evaluate(&after).effect - fit.evaluate(&before).effect).exp())
    }

    /// An instance's features, with each number that is not known yet at its expected value.
    fn imputed_features(&self, subject: &Subject<'_>) -> Vec<(u32, FeatureValue)> {
        let lacks = |name: u32| subject.features.iter().all(|(own, _)| *own != name);
        let expected = self.model_of(subject.task).duration.samples.expected_numbers();
        let expected = expected.filter(|&(name, _)| lacks(name));
        let expected = expected.map(|(name, value)| (name, FeatureValue::Number(value.into())));
        subject.features.iter().cloned().chain(expected).collect()
    }

    fn effects(&self, fit: &Fit, inputs: Inputs<'_>) -> Vec<Effect> {
        let Some(point) = fit.point(inputs) else { return Vec::new() };
        let effects = fit.used().map(|(position, axis)| {
            let others = match &axis.scale {
                Scale::NumericScale(numbers) => std::slice::from_ref(&numbers.median),
                Scale::Categories(categories) => categories,
            };
            let with = |&value: &f32| {
                let mut point = point.clone();
                point[position] = value;
                fit.evaluate(&point).effect
            };
            let otherwise = match axis.input {
                // Compare a rare day with an ordinary day.
                Input::Calendar(kind) if kind != CalendarFeature::Weekday => with(&0.0),
                _ => others.iter().map(with).sum::<f64>() / others.len() as f64,
            };
            let (feature, value) = match axis.input {
                Input::Calendar(kind) => {
                    (kind.name(), self.days.describe(inputs.day, kind).to_owned())
                }
                Input::Number(name) | Input::Category(name) => {
                    (self.feature_names[name as usize].as_str(), text(inputs.features, name))
                }
            };
            Effect {
                feature: feature.to_owned(),
                value,
                usual: axis.numbers().map(|numbers| numbers.median.into()),
                factor: (fit.evaluate(&point).effect - otherwise).exp(),
                extrapolated: axis.clamp(point[position]) != point[position],
            }
        });
        let size = |effect: &Effect| effect.factor.ln().abs();
        let mut effects: Vec<Effect> =
            effects.filter(|effect| size(effect) >= MIN_EFFECT).collect();
        effects.sort_by(|one, other| size(other).total_cmp(&size(one)));
        effects
    }
}

fn text(features: &Features, name: u32) -> String {
    match features.iter().find(|(own, _)| *own == name) {
        Some((_, FeatureValue::Number(number))) => number.to_string(),
        Some((_, FeatureValue::Category(category))) => category.to_string(),
        None => String::new(),
    }
}
