"""Classify handwritten digits with a kernel SVM when 60% of the pixels are missing."""

import warnings

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC

import kernmend as km
from kernmend.sklearn import AffinityKernel

pixels, digits = load_digits(return_X_y=True)
X = np.where(np.random.default_rng(0).random(pixels.shape) < 0.6, np.nan, pixels).astype("float32")

# A few pairs share no inked pixel, so their cosine is undefined. Here that is expected.
warnings.simplefilter("ignore", km.DataWarning)

print("Accuracy in 3-fold cross-validation")
for estimator in ("pairwise", "calibrated", "model"):
    # The kernel is fitted on the training fold alone; test rows are placed without a refit.
    model = make_pipeline(AffinityKernel("cosine", estimator=estimator), SVC(kernel="precomputed"))
    print(f"  {estimator:<11} {cross_val_score(model, X, digits, cv=3).mean():.1%}")
