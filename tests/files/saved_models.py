"""One small fitted object of each kind. The files in fixtures/ were saved from these."""

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.model_selection import KFold

import nearkin

X = (np.arange(120.0).reshape(40, 3) ** 2 * 0.37 % 5).round(1)
Q = X[:6] + 0.25
LABELS = np.array(["no", "yes", "007"])[np.arange(40) % 7 % 3]
FRAME = pd.DataFrame(
    {
        "size": np.where(np.arange(40) % 9, X[:, 0], np.nan),
        "colour": np.array(["Red", "blue", None])[np.arange(40) % 7 % 3],
        "day": [f"{13 + row % 11}/02/2026" for row in range(40)],
        "id": range(40),
    }
)


def updated_index():
    index = nearkin.Index(np.asfortranarray(X, np.float32), "mahalanobis")
    index.remove([0, 7, *index.add(X[:3])[1:]])
    return index


MAKERS = {
    "index": updated_index,
    "sparse_index": lambda: nearkin.Index(sparse.csr_array(X), "cosine"),
    "tree": lambda: nearkin.KDTree(X, "textbook", metric="minkowski", p=1),
    "neighbors": lambda: (
        nearkin.NearestNeighbors(metric="seuclidean").fit(X[:20]).partial_fit(X[20:])
    ),
    "transformer": lambda: nearkin.KNeighborsTransformer().fit(X),
    "classifier": lambda: nearkin.KNeighborsClassifier(
        weights="distance", class_weight={"no": 2}
    ).fit(X, LABELS, X[:, 0] + 1),
    "regressor": lambda: nearkin.KNeighborsRegressor(3, p=1).fit(X, X[::-1, :2]),
    "radius_classifier": lambda: nearkin.RadiusNeighborsClassifier(2.0).fit(
        X, np.c_[LABELS, LABELS[::-1]]
    ),
    "search": lambda: nearkin.KNeighborsClassifierCV([1, 5], cv=KFold(2)).fit(X, LABELS),
    "table_classifier": lambda: nearkin.TableClassifier(projection="lda", cv=2).fit(FRAME, LABELS),
    "pca": lambda: nearkin.PCA(2, whiten=True).partial_fit(X[:9]).partial_fit(X[9:]),
    "tsne": lambda: nearkin.TSNE(perplexity=5, random_state=0).fit(X),
    "table_regressor": lambda: nearkin.TableRegressor(cv=2).fit(FRAME, X[:, 1]),
}


def answers(model):
    """Return what a user would ask of the object, as a flat list."""
    if hasattr(model, "query"):
        found = model.query(Q, 3)
    elif hasattr(model, "summary"):
        more = model.predict_proba if hasattr(model, "classes_") else model.predict_interval
        found = (
            model.predict(FRAME),
            more(FRAME),
            model.summary(),
            model.explain(FRAME.head(1))[0].parts,
        )
    elif hasattr(model, "predict"):
        found = model.predict(Q), getattr(model, "predict_proba", model.predict)(Q)
    elif hasattr(model, "kneighbors"):
        found = model.kneighbors(Q)
    elif hasattr(model, "embedding_"):  # placing other rows rounds differently on each processor
        found = model.embedding_, model.transform(X[:3]), model.kl_divergence_
    else:
        found = [model.transform(Q)]
    return [value for part in found for value in np.ravel(part).tolist()]
