"""Fairlearn, set to the same task as Evenhand."""

from fairlearn.reductions import DemographicParity, ExponentiatedGradient


def exponentiated_gradient(learner, train, gap):
    """Fairlearn bounds each group against the overall rate, so this bound gives the pairwise gap."""
    group = train.S["group"].to_numpy()
    bound = gap * max(group.mean(), 1 - group.mean())
    model = ExponentiatedGradient(learner, DemographicParity(difference_bound=bound))
    return model.fit(train.X, train.y, sensitive_features=group)


def expected_decisions(model, X):
    """Fairlearn decides at random; its chances of a positive decision spare it that noise."""
    return model._pmf_predict(X)[:, 1]


def accuracy(decisions, y):
    return float(1 - abs(decisions - y).mean())
