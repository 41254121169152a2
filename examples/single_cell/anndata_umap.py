"""From an AnnData with missing cells to a UMAP. It needs `pip install anndata umap-learn`."""

import anndata
import numpy as np
import umap
from sklearn.datasets import load_digits
from sklearn.model_selection import cross_val_score
from sklearn.neighbors import KNeighborsClassifier

import kernmend as km

# Handwritten digits stand in for cells, and their pixels for proteins. Half are not measured.
pixels, digits = load_digits(return_X_y=True)
adata = anndata.AnnData(
    np.where(np.random.default_rng(0).random(pixels.shape) < 0.5, np.nan, pixels)
)
adata.obs["digit"] = digits

found = km.neighbors(adata, k=14)
adata.obsp["distances"] = found.graph()

# UMAP counts a row as its own first neighbour. It reads only the graph, but wants a full table.
indices = np.column_stack([np.arange(adata.n_obs), found.indices])
distances = np.pad(found.distances, ((0, 0), (1, 0)))
mapper = umap.UMAP(n_neighbors=15, precomputed_knn=(indices, distances), random_state=0)
filled = np.where(np.isnan(adata.X), np.nanmean(adata.X, axis=0), adata.X)
adata.obsm["X_umap"] = mapper.fit_transform(filled)
adata.uns["neighbors"] = {
    "connectivities_key": "connectivities",
    "distances_key": "distances",
    "params": {"n_neighbors": 15, "method": "umap", "metric": "euclidean"},  # read by sc.tl.umap
}
adata.obsp["connectivities"] = mapper.graph_

print("How often the nearest points in the map show the same digit")
maps = {
    "km.neighbors": adata.obsm["X_umap"],
    "mean fill": umap.UMAP(n_neighbors=15, random_state=0).fit_transform(filled),
}
for name, points in maps.items():
    print(f"  {name:<13} {cross_val_score(KNeighborsClassifier(), points, digits).mean():.1%}")
