"""The model estimator: the affinity that a latent model of the observed cells expects."""

from kernmend._similarity.model.caveats import warn_of_assumptions
from kernmend._similarity.model.estimate import Fitted, ModelEstimate, fit_model

__all__ = ["Fitted", "ModelEstimate", "fit_model", "warn_of_assumptions"]
