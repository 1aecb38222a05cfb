"""A linear model with a random intercept per question, which estimates thousands of candidate terms at once.

A general mixed-model library refits for every candidate, which takes minutes on a large log. Here the model is fitted
once, and each candidate's coefficient is the one that it would get if it alone were added. Scores are in points of
the 1 to 10 scale.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

FLAT = 1e3
"""A prior deviation so wide that the coefficient is in effect free."""
_LEAST_VARIANCE = 0.05**2
_LOADING_SD = 0.3
_EM_ROUNDS = 25
_EM_QUESTIONS = 5_000


@dataclass(frozen=True)
class Terms:
    """Regressors, each with a normal prior around zero. A term acts on single scores or on a whole question."""

    on_rows: sparse.csr_array
    on_questions: sparse.csr_array
    prior_sd: np.ndarray

    def __getitem__(self, columns: np.ndarray) -> "Terms":
        return Terms(self.on_rows[:, columns], self.on_questions[:, columns], self.prior_sd[columns])

    @staticmethod
    def join(parts: Sequence["Terms"]) -> "Terms":
        return Terms(
            sparse.hstack([part.on_rows for part in parts], format="csr"),
            sparse.hstack([part.on_questions for part in parts], format="csr"),
            np.concatenate([part.prior_sd for part in parts]),
        )


@dataclass(frozen=True)
class Scores:
    values: np.ndarray
    questions: np.ndarray
    """Each score's question, numbered from 0 without gaps."""
    kinds: np.ndarray
    """0 for the scores under study. Kinds 1 and 2 (START and COMPLETE) only help to gauge the question."""

    @property
    def question_count(self) -> int:
        return int(self.questions.max()) + 1


@dataclass(frozen=True)
class Noise:
    """score = terms + loading[kind] * question + error, with these variances."""

    question: float
    error: np.ndarray
    loading: np.ndarray

    @staticmethod
    def guess(scores: Scores) -> "Noise":
        half = max(float(scores.values.var()) / 2, _LEAST_VARIANCE)
        return Noise(half, np.full(3, half), np.ones(3))


class Metric:
    """Inner products weighted by the inverse covariance of the scores.

    `embed` stacks three sparse parts: weighted rows, question means to subtract, and the shrunken question means to
    add back. The inner product of two terms is then the sum of `signs` times the product of their embeddings.
    """

    def __init__(self, scores: Scores, noise: Noise) -> None:
        self.scores, self.noise = scores, noise
        rows, count = len(scores.values), scores.question_count
        self.loading = noise.loading[scores.kinds]
        weight = 1 / noise.error[scores.kinds]
        self.precision = np.bincount(scores.questions, weight * self.loading**2, count)
        self.means = sparse.csr_array(
            (weight * self.loading / self.precision[scores.questions], (scores.questions, np.arange(rows))),
            shape=(count, rows),
        )
        shrunken = self.precision / (1 + noise.question * self.precision)
        self.scales = [sparse.diags_array(np.sqrt(part)) for part in (weight, self.precision, shrunken)]
        self.signs = np.repeat([1.0, -1.0, 1.0], [rows, count, count])
        owners = np.concatenate([scores.questions, np.arange(count), np.arange(count)])
        self.by_question = sparse.csr_array((self.signs, (owners, np.arange(len(owners)))), shape=(count, len(owners)))
        means = self.means @ scores.values
        self.response = np.concatenate([s @ v for s, v in zip(self.scales, (scores.values, means, means), strict=True)])

    def embed(self, terms: Terms) -> sparse.csr_array:
        means = self.means @ terms.on_rows
        parts = (terms.on_rows, means, means + terms.on_questions)
        return sparse.vstack([scale @ part for scale, part in zip(self.scales, parts, strict=True)], format="csr")


class Fit:
    """The generalised least-squares fit of `terms`."""

    def __init__(self, metric: Metric, terms: Terms) -> None:
        self.metric, self.terms = metric, terms
        embedded = metric.embed(terms)
        self.dual = (sparse.diags_array(metric.signs) @ embedded).T.tocsr()
        self.covariance = np.linalg.inv((self.dual @ embedded).toarray() + np.diag(terms.prior_sd**-2.0))
        self.coefficients = self.covariance @ (self.dual @ metric.response)
        self.embedded_residuals = metric.response - embedded @ self.coefficients
        scores = metric.scores
        shift = (terms.on_questions @ self.coefficients)[scores.questions]
        self.residuals = scores.values - terms.on_rows @ self.coefficients - metric.loading * shift

    def errors(self) -> np.ndarray:
        """What is left of each score once its question's estimated difficulty is removed too."""
        metric = self.metric
        trust = 1 - 1 / (1 + metric.noise.question * metric.precision)
        return self.residuals - metric.loading * (trust * (metric.means @ self.residuals))[metric.scores.questions]

    def noise(self) -> Noise:
        """The variances that the residuals suggest, by expectation maximisation on a sample of the questions."""
        scores, noise = self.metric.scores, self.metric.noise
        stride = -(-scores.question_count // _EM_QUESTIONS)
        kept = scores.questions % stride == 0
        cells = scores.questions[kept] // stride * 3 + scores.kinds[kept]
        length = (int(cells.max()) // 3 + 1) * 3
        sizes, sums, squares = (np.bincount(cells, self.residuals[kept] ** p, length).reshape(-1, 3) for p in range(3))
        # Fitted coefficients have used up part of the variation; these counts give it back.
        used = (1 - np.diag(self.covariance) / self.terms.prior_sd**2) / stride
        on_questions = np.bincount(self.terms.on_questions.indices, minlength=len(used)) > 0
        lost_by_errors = np.array([max(used[~on_questions].sum() - 2, 0), 0, 0])
        lost_by_questions = min(used[on_questions].sum(), len(sizes) / 2)
        counts = sizes.sum(axis=0)
        question, error, loading = noise.question, noise.error, noise.loading
        for _ in range(_EM_ROUNDS):
            doubt = 1 / (1 / question + sizes @ (loading**2 / error))
            level = doubt * (sums @ (loading / error))
            moment = level**2 + doubt
            cross, power = level @ sums, moment @ sizes
            loading = np.maximum((cross + error / _LOADING_SD**2) / (power + error / _LOADING_SD**2), 0.05)
            loading[0] = 1
            left = squares.sum(axis=0) - 2 * loading * cross + loading**2 * power
            error = np.maximum(
                (left + error[0]) / (np.maximum(counts - lost_by_errors, counts / 4) + 1), _LEAST_VARIANCE
            )
            question = max(moment.sum() / (len(sizes) - lost_by_questions * (1 - doubt.mean() / question)), 1e-4)
        return Noise(question, error, loading)


class Candidates:
    """Candidates of equal shape: `parts[0]` holds each one's term of interest, the rest its companion terms."""

    def __init__(self, metric: Metric, parts: Sequence[Terms]) -> None:
        self.metric, self.parts = metric, parts
        self.embedded = [metric.embed(part) for part in parts]
        self.penalty = np.diag([part.prior_sd[0] ** -2.0 for part in parts])
        self.gram = np.empty((len(parts[0].prior_sd), len(parts), len(parts)))
        for i, j in zip(*np.triu_indices(len(parts)), strict=True):
            self.gram[:, i, j] = self.gram[:, j, i] = metric.signs @ (self.embedded[i] * self.embedded[j])

    def estimate(self, fit: Fit, included: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each candidate's coefficients and their covariance. `fit` ends with the `included` ones, part by part."""
        cross = np.stack([(fit.dual @ part).toarray() for part in self.embedded])
        precision = self.gram + self.penalty - np.einsum("iph,jph->hij", cross, fit.covariance @ cross)
        precision[included] = self.penalty + np.eye(len(self.parts))
        covariance = np.linalg.inv(precision)
        signed = self.metric.signs * fit.embedded_residuals
        coefficients = np.einsum("hij,jh->hi", covariance, np.stack([signed @ part for part in self.embedded]))
        own = np.arange(-len(included) * len(self.parts), 0).reshape(len(self.parts), -1).T
        coefficients[included] = fit.coefficients[own]
        covariance[included] = fit.covariance[own[:, :, None], own[:, None, :]]
        return coefficients, covariance

    def dispersion(self, fit: Fit) -> tuple[np.ndarray, np.ndarray]:
        """How far each candidate's questions disagree about its effect: squares observed, and squares expected."""
        term, by_question = self.embedded[0], self.metric.by_question
        information = by_question @ (term * term)
        evidence = by_question @ (sparse.diags_array(fit.embedded_residuals) @ term)
        total = np.maximum(information.sum(axis=0), 1e-12)
        spread = evidence - information @ sparse.diags_array(evidence.sum(axis=0) / total)
        return (spread * spread).sum(axis=0), total - (information * information).sum(axis=0) / total
