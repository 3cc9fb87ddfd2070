"""A logistic regression on a moment and a text, served from dictionaries with no library call."""

import re
from collections import Counter
from datetime import datetime
from math import exp, log1p, sqrt
from operator import mul

import numpy as np

_tokens = re.compile(r"\w+|[$£¥€₹%!?]").findall


def _calendar(text):
    moment = datetime.fromisoformat(text)
    return moment.toordinal(), moment.month, moment.weekday(), moment.hour


def fit(rows, y):
    """Return the intercept, the weights of the calendar's parts, and each word's IDF and weight."""
    from scipy import sparse
    from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer
    from sklearn.linear_model import LogisticRegression

    parts = np.array([_calendar(moment) for moment in rows[:, 0]], float)
    counter = CountVectorizer(analyzer=lambda text: _tokens(text.lower()))
    counts = counter.fit_transform(rows[:, 1]).log1p()
    weighting = TfidfTransformer().fit(counts)
    X = sparse.hstack([(parts - parts.mean(0)) / parts.std(0), weighting.transform(counts)])
    model = LogisticRegression(C=10).fit(X, y)
    calendar, weights = model.coef_[0, :4] / parts.std(0), model.coef_[0, 4:].tolist()
    pairs = zip(weighting.idf_.tolist(), weights, strict=True)
    words = dict(zip(counter.get_feature_names_out(), pairs, strict=True))
    return float(model.intercept_[0] - calendar @ parts.mean(0)), calendar.tolist(), words


def probability(model, row):
    intercept, calendar, words = model
    total = squares = 0.0
    for word, count in Counter(_tokens(row["text"].lower())).items():
        if known := words.get(word):
            value = log1p(count) * known[0]
            total += value * known[1]
            squares += value * value
    score = intercept + sum(map(mul, calendar, _calendar(row["sent"])))
    return 1 / (1 + exp(-score - total / (sqrt(squares) or 1)))
