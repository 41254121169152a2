"""Cluster handwritten digits when 60% of their pixels are missing."""

import numpy as np
from sklearn.cluster import KMeans
from sklearn.datasets import load_digits
from sklearn.decomposition import KernelPCA
from sklearn.impute import SimpleImputer
from sklearn.metrics import adjusted_rand_score

import kernmend as km

pixels, digits = load_digits(n_class=5, return_X_y=True)
X = np.where(np.random.default_rng(0).random(pixels.shape) < 0.6, np.nan, pixels)
k_means = KMeans(5, n_init=10, random_state=0)

# The affinity is positive semi-definite, so every kernel method accepts it.
affinity = km.affinity(X, "rbf")
embedding = KernelPCA(5, kernel="precomputed", random_state=0).fit_transform(affinity.matrix)

found = {
    "k-means after a mean fill": k_means.fit_predict(SimpleImputer().fit_transform(X)),
    "k-means on the affinity": k_means.fit_predict(embedding),
    "km.cluster": km.cluster(X, 5),
    "k-means with nothing missing": k_means.fit_predict(pixels),
}
print("Agreement with the digits (adjusted Rand index)")
for name, clusters in found.items():
    print(f"  {name:<36}{adjusted_rand_score(digits, clusters):.2f}")
