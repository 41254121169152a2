"""The estimator "auto": the latent model, the imputer and near-duplicates, where each helps."""

from kernmend._similarity.auto.estimate import Choice, choice_of, fit_auto

__all__ = ["Choice", "choice_of", "fit_auto"]
