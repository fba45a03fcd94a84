"""The tests of scikit-learn that nearkin is not meant to pass. docs/scikit-learn.md explains."""

# These read private attributes.
INTERNAL = {"test_auto_algorithm", "test_pca_svd_solver_auto"}

ACCEPTED = "scikit-learn refuses or warns of this input, and nearkin answers it"
ORDER = "radius neighbours come ordered by distance, not by position"
WORDING = "the same error in other words"
SOLVER = "a limit of one of scikit-learn's solvers; svd_solver has no effect here"
PRINTED = "it parses the text that verbose prints"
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
    "test_n_components_mle_error": SOLVER,
    "test_n_components_none": SOLVER,
    "test_pca_validation": SOLVER,
    "test_sparse_pca_solver_error": SOLVER,
    "test_accessible_kl_divergence": PRINTED,
    "test_n_iter_without_progress": PRINTED,
    "test_verbose": PRINTED,
    "test_tsne_with_different_distance_metrics[*cosine*]": "it needs distances equal to the bit",
    "test_optimization_minimizes_kl_divergence": "a longer run also exaggerates for longer",
    "test_max_iter_used": "n_iter_ counts the steps; scikit-learn's is one less",
    "test_pca_initialization_not_compatible_with_precomputed_kernel": ACCEPTED,
    "test_tsne_with_mahalanobis_distance": ACCEPTED,
    "test_bad_precomputed_distances": WORDING,
    "test_exact_no_precomputed_sparse": WORDING,
    "test_n_components_range": WORDING,
    "test_non_positive_computed_distances": WORDING,
    "test_KNeighborsClassifier_raise_on_all_zero_weights": WORDING,
    "test_nearest_neighbors_validate_params": WORDING,
    "test_neighbors_validate_parameters": "haversine's two columns are checked at fit, not later",
}
