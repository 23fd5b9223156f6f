"""Parameters that all participants share: the Laplace approximation of the joint posterior.

Participants are independent given the shared parameters, so the joint precision has a block per participant, bordered
by the shared rows. Newton's method eliminates the blocks, and its cost is linear in the number of participants.
Points are (participant, parameter), in the standardized coordinates of the fit's pooled priors.
"""

import dataclasses
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from neuro_aif.errors import InputError, make_unknown_name_error
from neuro_aif.fitting.individual.batch import FitOptions, score_estimates
from neuro_aif.fitting.individual.batched_evaluation import run_optimizers
from neuro_aif.fitting.individual.laplace import CONVERGENCE_TOLERANCE, HESSIAN_STEP, evaluate_stencil
from neuro_aif.fitting.laplace_result import LaplaceResult
from neuro_aif.fitting.model_spec import ModelSpec
from neuro_aif.fitting.results import Estimate, Fits
from neuro_aif.types import Floats

MAX_ITERATIONS = 40
STOPPING_TOLERANCE = 1e-3  # nats
MAX_STARTS = 12
MAX_STEP = 2.0  # in prior standard deviations
STEP_FRACTIONS = np.array([1, 0.5, 0.2, 0.05, 0.01, 0])


def validate_shared_names(names: Collection[str], model_spec: ModelSpec) -> tuple[str, ...]:
    """Return `names`, or raise InputError if one cannot be a free argument of `model_spec`."""
    names = (names,) if isinstance(names, str) else tuple(dict.fromkeys(names))
    available_names = [*model_spec.priors, *sorted(model_spec.response_parameters - model_spec.fixed.keys())]
    for name in (name for name in names if name not in available_names):
        raise make_unknown_name_error("free parameter to share", name, available_names)
    return names


class _Curvature(NamedTuple):
    """The joint log density's expansion at a point, with each participant's own parameters eliminated."""

    log_likelihoods: Floats  # (participant)
    own_covariances: Floats  # (participant, own, own), given the shared parameters
    own_steps: Floats  # (participant, own): the Newton step if the shared parameters stay
    slopes: Floats  # (participant, own, shared): how the own modes follow the shared parameters
    shared_covariance: Floats
    shared_step: Floats
    predicted_gain: float
    clipped_counts: np.ndarray  # (participant)

    def compute_covariances(self) -> Floats:
        """Return each participant's marginal covariance, with the own parameters before the shared ones."""
        cross = self.slopes @ self.shared_covariance
        shared = np.broadcast_to(self.shared_covariance, (len(cross), *self.shared_covariance.shape))
        return np.block([[self.own_covariances + cross @ self.slopes.mT, cross], [cross.mT, shared]])


class _JointPosterior:
    """The log joint density of all participants of `fits`, who share the arguments `names`."""

    def __init__(self, fits: Fits, names: Sequence[str]) -> None:
        self.likelihood, self.model_spec = fits.likelihood(), fits.candidate
        is_shared = np.array([parameter.argument in names for parameter in fits.candidate.free_parameters])
        self.own, self.shared = np.flatnonzero(~is_shared), np.flatnonzero(is_shared)
        self.prior_means, self.prior_sds = (array[:, self.own] for array in fits.standardized_priors)

    def compute_log_likelihoods(self, points: Floats, participant_index: np.ndarray) -> Floats:
        return self.likelihood.compute_totals(self.model_spec.to_natural(points), participant_index)

    def compute_own_terms(self, points: Floats) -> Floats:
        """Return the log-likelihood plus the own parameters' log prior, for `points` (set, participant, parameter)."""
        participant_index = np.tile(np.arange(points.shape[1]), len(points))
        log_likelihoods = self.compute_log_likelihoods(points.reshape(-1, points.shape[2]), participant_index)
        return log_likelihoods.reshape(points.shape[:2]) + self.compute_own_log_priors(points)

    def compute_own_log_priors(self, points: Floats) -> Floats:
        return -(((points[..., self.own] - self.prior_means) / self.prior_sds) ** 2).sum(axis=-1) / 2

    def select_best(self, candidates: Floats) -> tuple[Floats, float]:
        """Return the best of `candidates`, (shared value, own value, participant, parameter), and its log density.

        Each participant takes their best own value, for each shared value.
        """
        terms = self.compute_own_terms(candidates.reshape(-1, *candidates.shape[2:])).reshape(candidates.shape[:3])
        log_joints = terms.max(axis=1).sum(axis=1) - (candidates[:, 0, 0, self.shared] ** 2).sum(axis=1) / 2
        best = int(log_joints.argmax())
        return candidates[best][terms[best].argmax(axis=0), np.arange(candidates.shape[2])], float(log_joints[best])

    def expand(self, points: Floats, step_sizes: Floats) -> _Curvature:
        """Expand the log density at `points`, by central differences of `step_sizes`."""

        def evaluate_requests(requests: dict[int, Floats]) -> dict[int, Floats]:
            stencils = np.array(list(requests.values()))
            participant_index = np.repeat(list(requests), stencils.shape[1])
            totals = self.compute_log_likelihoods(np.concatenate(stencils), participant_index)
            return dict(zip(requests, totals.reshape(len(requests), -1, 1)))

        results = run_optimizers(dict(enumerate(map(evaluate_stencil, points, step_sizes))), evaluate_requests)
        log_likelihoods, gradients, hessians = map(np.array, zip(*results.values()))
        own, shared = self.own, self.shared
        own_curvatures, clipped_counts = _clip_curvatures(-hessians[:, own[:, None], own])
        own_covariances = np.linalg.inv(own_curvatures + np.eye(len(own)) / self.prior_sds[:, None] ** 2)
        own_gradients = gradients[:, own] - (points[:, own] - self.prior_means) / self.prior_sds**2
        own_steps = np.matvec(own_covariances, own_gradients)
        slopes = own_covariances @ (couplings := hessians[:, own[:, None], shared])
        # One participant's likelihood may be convex in the shared parameters, so only their sum is clipped.
        curvature = -(hessians[:, shared[:, None], shared] + couplings.mT @ slopes).sum(axis=0)
        shared_curvature, shared_clipped_count = _clip_curvatures(curvature)
        shared_covariance = np.linalg.inv(shared_curvature + np.eye(len(shared)))
        shared_gradient = (gradients[:, shared] + np.vecmat(own_steps, couplings)).sum(axis=0) - points[0, shared]
        shared_step = shared_covariance @ shared_gradient
        gain = float(shared_step @ shared_gradient + (own_steps * own_gradients).sum()) / 2
        return _Curvature(
            log_likelihoods,
            own_covariances,
            own_steps,
            slopes,
            shared_covariance,
            shared_step,
            gain,
            clipped_counts + shared_clipped_count,
        )

    def list_newton_candidates(self, points: Floats, curvature: _Curvature) -> Floats:
        """Return fractions of the shared step and of each participant's own step, as `select_best` takes them."""
        shared_steps = STEP_FRACTIONS[:, None] * _limit_step(curvature.shared_step)
        own_steps = _limit_step(curvature.own_steps + np.matvec(curvature.slopes, shared_steps[:, None]))
        candidates = np.tile(points, (len(STEP_FRACTIONS), len(STEP_FRACTIONS), 1, 1))
        candidates[..., self.shared] += shared_steps[:, None, None]
        candidates[..., self.own] += STEP_FRACTIONS[:, None, None] * own_steps[:, None]
        return candidates


def _clip_curvatures(matrices: Floats) -> tuple[Floats, np.ndarray]:
    """Return `matrices` without negative eigenvalues, and the number of those that were not negligible."""
    values, vectors = np.linalg.eigh(matrices)
    return vectors * values.clip(0)[..., None, :] @ vectors.mT, (values < -0.01).sum(axis=-1)


def _limit_step(steps: Floats) -> Floats:
    return steps * MAX_STEP / np.linalg.norm(steps, axis=-1, keepdims=True).clip(MAX_STEP)


def _list_starting_points(modes: Floats, covariances: Floats, shared: np.ndarray) -> Floats:
    """Return candidates whose shared values are the precision-weighted mean of `modes`, or the most precise modes."""
    precisions = np.linalg.inv(shared_covariances := covariances[:, shared[:, None], shared])
    mean = np.linalg.solve(precisions.sum(axis=0), np.matvec(precisions, modes[:, shared]).sum(axis=0))
    most_precise = np.linalg.slogdet(shared_covariances).logabsdet.argsort()[::-1][-MAX_STARTS:]
    shared_values = np.vstack([mean, np.zeros_like(mean), modes[most_precise][:, shared]])[:, None]
    shifts = np.matvec(covariances[:, :, shared] @ precisions, shared_values - modes[:, shared])
    candidates = np.stack([modes + 0 * shifts, modes + _limit_step(shifts)], axis=1)
    candidates[..., shared] = shared_values[:, None]
    return candidates


def share_parameters(fits: Fits, names: Sequence[str], options: FitOptions) -> Fits:
    """Refit the independent `fits` jointly, with one value of each of the arguments `names`.

    Each log evidence has an equal part of the shared parameters' complexity, so that their sum is the joint evidence.
    """
    for name in (name for name in names if all(x.argument != name for x in fits.candidate.free_parameters)):
        raise InputError(f"{name} is in `shared`, but it is not estimated. Add it to `free`, or give it a prior.")
    posterior = _JointPosterior(fits, names)
    order = np.concatenate([posterior.own, posterior.shared]).argsort()
    modes = np.array([estimate.gaussian.mean for estimate in fits.estimates.values()])
    covariances = np.array([estimate.gaussian.covariance for estimate in fits.estimates.values()])
    step_sizes = HESSIAN_STEP / np.sqrt(np.linalg.diagonal(np.linalg.inv(covariances)).clip(1))
    points, log_joint = posterior.select_best(_list_starting_points(modes, covariances, posterior.shared))
    try:
        curvature = posterior.expand(points, step_sizes)
        for _ in range(MAX_ITERATIONS):
            if curvature.predicted_gain < STOPPING_TOLERANCE:
                break
            new_points, new_log_joint = posterior.select_best(posterior.list_newton_candidates(points, curvature))
            if not new_log_joint > log_joint + STOPPING_TOLERANCE / 100:
                break
            points, log_joint, curvature = new_points, new_log_joint, posterior.expand(new_points, step_sizes)
    except FloatingPointError as error:
        raise InputError(f"The participants cannot share {', '.join(names)}. {error}") from None

    covariances = curvature.compute_covariances()[:, order[:, None], order]
    shared_point = points[0, posterior.shared]
    shared_term = (np.linalg.slogdet(curvature.shared_covariance).logabsdet - shared_point @ shared_point) / 2
    log_evidences = curvature.log_likelihoods + posterior.compute_own_log_priors(points) + shared_term / len(points)
    log_evidences += np.linalg.slogdet(curvature.own_covariances).logabsdet / 2 - np.log(posterior.prior_sds).sum(
        axis=1
    )
    half_widths = ndtri(0.5 + fits.interval / 2) * np.sqrt(np.linalg.diagonal(covariances))
    is_converged = curvature.predicted_gain < CONVERGENCE_TOLERANCE * len(points)
    estimates: dict[int, Estimate] = {}
    for i, estimate in enumerate(fits.estimates.values()):
        gaussian = LaplaceResult(
            mean=points[i],
            covariance=covariances[i],
            log_likelihood=float(curvature.log_likelihoods[i]),
            log_evidence=float(log_evidences[i]),
            converged=is_converged,
            clipped=int(curvature.clipped_counts[i]),
            rival_mode=estimate.gaussian.rival_mode,
        )
        estimates[i] = dataclasses.replace(
            estimate,
            gaussian=gaussian,
            low=points[i] - half_widths[i],
            high=points[i] + half_widths[i],
        )
    scored_estimates = score_estimates(posterior.likelihood, estimates, lambda x, _: fits.candidate.to_natural(x))
    if scored_estimates is None:
        untraced_spec = dataclasses.replace(fits.candidate, allows_tracing=False)
        return share_parameters(dataclasses.replace(fits, candidate=untraced_spec), names, options)
    own_priors = {
        participant: {name: prior for name, prior in priors.items() if name not in names}
        for participant, priors in fits.participant_priors.items()
    }
    by_name = dict(zip(fits.participants, scored_estimates.values()))
    return dataclasses.replace(fits, estimates=by_name, participant_priors=own_priors, shared=tuple(names))
