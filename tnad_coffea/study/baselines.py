"""scikit-learn's anomaly detectors, fitted to the same latents as the MPS."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.ensemble import IsolationForest
from sklearn.mixture import GaussianMixture
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import OneClassSVM

from tnad_coffea.study.evaluation import compute_pooled_weights
from tnad_coffea.study.samples import Samples


class Detector(NamedTuple):
    """An unsupervised baseline."""

    name: str
    create_estimator: Callable[[int], Any]
    """Takes a seed."""
    max_events: int
    """The size of its training set. The SVM's fit time grows as the square of this."""


DETECTORS = {
    "one_class_svm": Detector("one-class SVM", lambda _: OneClassSVM(nu=0.1), 5_000),
    "isolation_forest": Detector("isolation forest", lambda seed: IsolationForest(random_state=seed), 20_000),
    "gaussian_mixture": Detector(
        "Gaussian mixture", lambda seed: GaussianMixture(8, tol=1e-2, max_iter=500, random_state=seed), 20_000
    ),
}


def compute_detector_scores(
    detector: Detector, latents: Samples, rng: np.random.Generator
) -> list[NDArray[np.float64]]:
    """Fit `detector` to the standardised `latents.train`, and score each of `latents.test`. Higher is more anomalous.

    Not every detector accepts weights, so events are resampled in proportion to theirs. A negative weight counts as 0.
    """
    weight = np.maximum(compute_pooled_weights(latents.train), 0)
    event_count = min(detector.max_events, len(weight))
    training_latents = rng.choice(latents.train.inputs, event_count, p=weight / weight.sum())
    estimator = detector.create_estimator(int(rng.integers(2**31)))
    pipeline = make_pipeline(StandardScaler(), estimator)
    pipeline.fit(_flatten_jets(training_latents))
    return [-pipeline.score_samples(_flatten_jets(events.inputs)) for events in latents.test]


def _flatten_jets(latents: NDArray[np.float32]) -> NDArray[np.float64]:
    return latents.reshape(len(latents), -1).astype(np.float64)
