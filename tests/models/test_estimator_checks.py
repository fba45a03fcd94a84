from sklearn.utils.estimator_checks import parametrize_with_checks

import nearkin

ESTIMATORS = [
    nearkin.NearestNeighbors(),
    nearkin.KNeighborsClassifier(),
    nearkin.KNeighborsRegressor(),
    nearkin.KNeighborsTransformer(),
    nearkin.PCA(),
    nearkin.TSNE(perplexity=3, max_iter=60),
    nearkin.KNeighborsClassifierCV([5, 7], cv=2),
    nearkin.KNeighborsRegressorCV([1, 5], cv=2),
    nearkin.RadiusNeighborsClassifier(outlier_label="most_frequent"),
    nearkin.RadiusNeighborsRegressor(),
    nearkin.RadiusNeighborsTransformer(),
]


def expected_failures(estimator):
    if type(estimator) in (nearkin.KNeighborsClassifier, nearkin.KNeighborsRegressor):
        reason = "A weight scales a row's vote; unlike a copy of the row, it takes no second seat."
        return {
            f"check_sample_weight_equivalence_on_{form}_data": reason
            for form in ("dense", "sparse")
        }
    return {}


@parametrize_with_checks(ESTIMATORS, expected_failed_checks=expected_failures)
def test_scikit_learn_contract(estimator, check):
    check(estimator)
