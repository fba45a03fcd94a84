"""The tests of scikit-learn that nearkin is not meant to pass. docs/scikit-learn.md explains."""

# These read private attributes.
INTERNAL = {"test_auto_algorithm"}

ACCEPTED = "scikit-learn refuses or warns of this input, and nearkin answers it"
ORDER = "radius neighbours come ordered by distance, not by position"
WORDING = "the same error in other words"
INDEFINITE = "the test's Mahalanobis matrix is indefinite, so it defines no distance"

# By name, in which * stands for any text.
DIFFERENCES = {
    "test_neighbors_minkowski_semimetric_algo_error": ACCEPTED,
    "test_neighbors_minkowski_semimetric_algo_warn": ACCEPTED,
    "test_predict_sparse_ball_kd_tree": ACCEPTED,
    "test_radius_neighbors_sort_results": ACCEPTED,
    "test_k_and_radius_neighbors_train_is_not_query": ORDER,
    "test_k_and_radius_neighbors_duplicates": ORDER,
    **{
        f"test_neighbors_metrics[*-{name}]": ACCEPTED
        for name in ("haversine", "minkowski", "seuclidean", "mahalanobis")
    },
    "test_*neighbors_brute_backend[*-mahalanobis]": INDEFINITE,
    "test_KNeighborsClassifier_raise_on_all_zero_weights": WORDING,
    "test_nearest_neighbors_validate_params": WORDING,
    "test_neighbors_validate_parameters": "haversine's two columns are checked at fit, not later",
}
