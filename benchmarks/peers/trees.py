"""Adapters that give tree models' categories and explanations `fit(X, y)` and `predict(X)`."""


class WithCategories:
    """Our booster or LightGBM's, told how many `levels` each of the last columns has."""

    def __init__(self, model, levels):
        self.model, self.levels, self.predict = model, levels, model.predict

    def fit(self, X, y):
        sizes = dict(enumerate(self.levels, X.shape[1] - len(self.levels)))
        if hasattr(self.model, "fit_rows"):
            from algorithms.features import Features

            self.model.fit(X, y, features=Features.plain(X.shape[1], sizes))
        else:
            self.model.fit(X, y, categorical_feature=list(sizes))


class Explainer:
    """Our forest or scikit-learn's, whose answer to a row is its Shapley values."""

    def __init__(self, forest):
        self.forest = forest

    def fit(self, X, y):
        self.forest.fit(X, y)
        if hasattr(self.forest, "explain"):
            self.values = lambda rows: self.forest.explain(rows).contributions
        else:
            from shap import TreeExplainer

            explainer = TreeExplainer(self.forest)
            self.values = lambda rows: explainer.shap_values(rows, check_additivity=False)

    def predict(self, X):
        return self.values(X)
