"""Check `ties="first"` against the accuracies published with optdigits and pendigits.

python benchmarks/published.py FOLDER
"""

import sys
from pathlib import Path

import numpy as np

from nearkin import KNeighborsClassifier

TOLERANCE = 0.12
# Percent correct for k = 1 to 11: Euclidean, raw features, the official split.
PUBLISHED = {
    "optdigits": [98.00, 97.38, 97.83, 97.61, 97.89, 97.77, 97.66, 97.66, 97.72, 97.55, 97.89],
    "pendigits": [97.74, 97.37, 97.80, 97.66, 97.60, 97.57, 97.54, 97.54, 97.46, 97.48, 97.34],
}

for name, expected in PUBLISHED.items():
    table = np.load(Path(sys.argv[1]) / f"{name}.npz")
    (X, new_X), (y, new_y) = (np.split(table[part], [table["n_train"]]) for part in "Xy")
    models = (KNeighborsClassifier(k, ties="first").fit(X, y) for k in range(1, 12))
    gap = abs(100 * np.array([model.score(new_X, new_y) for model in models]) - expected).max()
    print(f"{name}: at most {gap:.3f} points from the published table")
    if gap > TOLERANCE:
        sys.exit(1)
