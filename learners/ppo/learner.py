"""CoPO's update: PPO on the coordinated advantage, followed by a step of the mean LCF."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, replace
from functools import partial
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor

from jostle.agents.neural.policy import Policy
from jostle.agents.population import Population
from jostle.learners.objectives import GLOBAL, OWN, Samples
from jostle.learners.ppo.critics import Critics, View
from jostle.learners.ppo.gae import compute_gae
from jostle.learners.ppo.graphs import GraphedFunction
from jostle.learners.ppo.imitation import (
    Teacher,
    compute_imitation_loss,
    compute_imitation_schedule,
    compute_teacher_means,
)
from jostle.learners.ppo.lcf import LcfEstimator, compute_gradients
from jostle.learners.ppo.losses import (
    compute_clipped_surrogate,
    compute_coordinated_advantage,
    standardize_values,
)
from jostle.learners.ppo.minibatches import (
    DeviceBatch,
    Minibatches,
    prepare_batch,
    sample_disjoint_sets,
    sample_minibatches,
)
from jostle.learners.ppo.networks import (
    FactoredDistribution,
    PolicyNetwork,
    Weights,
    get_network_arrays,
)
from jostle.learners.ppo.optimizer import Optimizer, compute_lr_scale
from jostle.learners.ppo.sampling import select_rows
from jostle.learners.ppo.smoothing import (
    compute_smoothing_loss,
    compute_smoothing_scale,
    get_previous_actions,
)
from jostle.learners.protocol import Array, Batch, Learner
from jostle.learners.rollouts import Rollouts
from jostle.learners.settings import LcfSettings, PpoSettings

MAX_WARM_UP_FRACTION = 0.25  # of the run, so that a short run still trains its policy
MIN_ENTROPY_SCALE = 0.4  # the entropy bonus decays with the learning rate, down to this factor
MAX_LOG_RATIO = 10  # prevents overflow in the probability ratio

type Step = Callable[..., Tensor]


class _LossWeights(NamedTuple):
    """The scalar weights of the policy's loss terms, which change with each update."""

    entropy: Tensor
    kl: Tensor
    imitation: Tensor
    imitation_decay: Tensor
    smoothing: Tensor


class _PolicyMetrics(NamedTuple):
    """Importance-weighted means over one update's samples."""

    kl: float = 0.0
    clip_fraction: float = 0.0
    entropy: float = 0.0


class PpoLearner(Learner):
    """Trains a policy with CoPO, which is IPPO when the LCF is fixed at 0.

    To define another method, override any of `advantages`, `mix`, `distribution` and `objective`,
    or set `critics` or `policy_networks`.

    On a GPU, each gradient step is replayed as a graph. The steps are called directly instead if
    `distribution` or `objective` is overridden, since a graph would freeze their Python values.

    Attributes:
        critics: The class of the value functions.
        policy_networks: The names of the population's networks that the policy gradient trains.
            The last one outputs the action distribution.
        teacher: A policy to imitate, with the weight `ppo.imitation`.
    """

    critics: ClassVar[type[Critics]] = Critics
    policy_networks: ClassVar[tuple[str, ...]] = ("policy",)
    teacher: Teacher | None = None

    def __init__(
        self,
        population: Population,
        ppo: PpoSettings,
        lcf_settings: LcfSettings,
        seed: int,
        device: str,
    ) -> None:
        """Copy the weights of `population`, a single-team policy, to the torch `device`."""
        self.population = population
        self.ppo = ppo
        self.device = torch.device(device)
        self._lcf_settings = lcf_settings
        self._seed = seed

        policy = Policy(population)
        self._policy_count = policy.policy_count
        self._network = PolicyNetwork(population.traits["activation"], policy.heads)
        arrays = get_network_arrays(population.arrays, *self.policy_networks)
        self._policy_optimizer = Optimizer(arrays, ppo, self.device)

        self._critics = self.critics(population, ppo, seed, self.device)
        # A critic whose advantage has no effect is not trained.
        is_coordinated = lcf_settings.learned or population.arrays["lcf_deg"].any()
        critic_mask = np.array([1, is_coordinated, lcf_settings.learned], np.float32)
        self._critic_mask = self.tensor(critic_mask)

        self._smoothing_weights = self.tensor(np.array(ppo.action_smoothing, np.float32))
        self._lcf_estimator = LcfEstimator(float(population.arrays["lcf_deg"][0]))
        self._kl_weight = ppo.kl_penalty
        self._lr_scale = 1.0
        self._update_count = 0
        # Updated in place, so that a captured graph reads the current values.
        self._loss_weight_buffer = self.tensor(np.zeros(len(_LossWeights._fields), np.float32))
        self._loss_weights = _LossWeights(*self._loss_weight_buffer.unbind())

        self._graphed_ppo = ppo
        policy_state = self._policy_optimizer.state_tensors
        critic_state = self._critics.optimizer.state_tensors
        self._graphed_steps: dict[Step, Step] = {
            self._step_policy: GraphedFunction(self._step_policy, policy_state),
            self._critics.fit_minibatch: GraphedFunction(self._critics.fit_minibatch, critic_state),
            self._compute_lcf_gradient: GraphedFunction(self._compute_lcf_gradient),
        }

    @classmethod
    def can_capture_steps(cls) -> bool:
        """Return whether the gradient steps can be graphs: no hook inside them is overridden."""
        return (
            cls.distribution is PpoLearner.distribution
            and cls.objective is PpoLearner.objective
            and cls.critics.__call__ is Critics.__call__
            and cls.critics.fit_minibatch is Critics.fit_minibatch
        )

    def learn(self, batch: Batch, progress: float) -> dict[str, float]:
        """Update the critics, the policy and the mean LCF from one batch.

        Args:
            batch: The fields of a `Rollouts`.
            progress: The completed fraction of training, from 0 to 1.

        Returns:
            The update's metrics, which are empty if no row is trainable.

        Raises:
            FloatingPointError: If the updated weights are not finite.
        """
        rollouts = Rollouts.from_batch(batch)
        data = prepare_batch(rollouts, self._policy_count, self.ppo.precision, self.device)
        if not len(data.rows):
            self._publish_population()  # adds the critics, whose arrays every team must have
            return {}
        rng = np.random.default_rng([self._seed, 2, self._update_count])
        self._update_schedules(progress)

        critic_view = self._critics.view(data.rollouts, data.inputs, data.action)
        advantage, value_target = self._estimate_advantages(data, critic_view)
        mixed_advantage = self._mix_advantages(data, advantage)
        minibatches, sampled_rows = sample_minibatches(data, mixed_advantage, self.ppo, rng)
        target_actions = self._compute_target_actions(rollouts, sampled_rows)

        # The critics do not depend on the policy, so on a CPU they train in a second thread. On a
        # GPU, a second thread would only compete for the GIL.
        lcf_gradients = policy_metrics = None
        fit_critics = partial(
            self._fit_critics, critic_view, self.tensor(value_target), minibatches
        )
        with ThreadPoolExecutor(1, initializer=torch.get_num_threads) as executor:
            finish_critics = (
                executor.submit(fit_critics).result if self.device.type == "cpu" else fit_critics
            )
            if self._update_count >= self.ppo.critic_warm_up or progress >= MAX_WARM_UP_FRACTION:
                lcf_gradients = self._compute_lcf_gradients(data, advantage, rng)
                policy_metrics = self._train_policy(
                    data, mixed_advantage, minibatches, target_actions
                )
            finish_critics()
        # Computed before the results are read, while a GPU is still working.
        explained_variance = _compute_explained_variance(advantage, value_target, data.rows)

        self._update_count += 1
        metrics = self._publish_population(policy_metrics, lcf_gradients)
        self._adapt_kl_weight(metrics.kl)
        lcf_mean_deg, lcf_std_deg = self.population.arrays["lcf_deg"].tolist()
        return {
            "lcf_mean_deg": lcf_mean_deg,
            "lcf_std_deg": lcf_std_deg,
            **metrics._asdict(),
            "explained_variance": explained_variance,
        }

    def advantages(self, rollouts: Rollouts, value: Array) -> Array:
        """Estimate the individual, neighbourhood and global advantages with GAE.

        Args:
            rollouts: The batch.
            value: The critics' predictions, [rows, 3].

        Returns:
            Advantages, [rows, 3]. The critics' targets are `value` plus these.
        """
        # The settings are for one world step, and a row spans `action_repeat` of them.
        action_repeat = self.population.traits["action_repeat"]
        advantage: Array = compute_gae(
            rollouts.reward * np.float32(self.ppo.reward_scale),
            value,
            rollouts.successor,
            rollouts.ended,
            self.ppo.discount**action_repeat,
            self.ppo.gae_lambda**action_repeat,
        )
        return advantage

    def mix(self, rollouts: Rollouts, advantage: Array) -> Array:
        """Combine `advantage`, [rows, 3], into the policy's unstandardised advantage, [rows]."""
        return compute_coordinated_advantage(advantage, rollouts.lcf)

    def distribution(self, weights: Weights, samples: Samples) -> FactoredDistribution:
        """Return the action distribution of each sample.

        Args:
            weights: The weights and biases of the `policy_networks`, in order.
            samples: The minibatch.
        """
        return self._network(weights, samples.inputs)

    def objective(self, samples: Samples, log_ratio: Tensor, entropy: Tensor) -> Tensor:
        """Return the objective to maximise: clipped surrogate, entropy bonus and any KL penalty.

        Args:
            samples: The minibatch.
            log_ratio: The log of each action's probability ratio between the current policy and
                the behaviour policy, [policies, rows].
            entropy: The current policy's entropy, [policies, rows].

        Returns:
            The objective of each sample, [policies, rows].
        """
        ratio = log_ratio.clamp(max=MAX_LOG_RATIO).exp()
        surrogate = compute_clipped_surrogate(ratio, samples.advantage, self.ppo.clip)
        objective = surrogate + self._loss_weights.entropy * entropy
        if self.ppo.kl_penalty:
            return objective - self._loss_weights.kl * (ratio - 1 - log_ratio)
        return objective

    def tensor(self, array: Array) -> Tensor:
        """Return `array` as a tensor on the learner's device. On the CPU it shares memory."""
        return torch.as_tensor(array, device=self.device)

    def state(self) -> dict[str, Any]:
        """Return the optimizers' moments, the LCF estimator and the counters, for a checkpoint."""
        return {
            "updates": self._update_count,
            "kl_weight": self._kl_weight,
            "optimisers": [self._policy_optimizer.get_state(), self._critics.optimizer.get_state()],
            "lcf_search": asdict(self._lcf_estimator),
        }

    def restore(self, state: dict[str, Any]) -> None:
        """Restore the result of `state`, which may come from another device."""
        self._update_count = state["updates"]
        self._kl_weight = state["kl_weight"]
        self._policy_optimizer.set_state(state["optimisers"][0])
        self._critics.optimizer.set_state(state["optimisers"][1])
        # Fields that the state omits keep their initial values.
        self._lcf_estimator = replace(self._lcf_estimator, **state["lcf_search"])

    def _update_schedules(self, progress: float) -> None:
        """Set the learning-rate multiplier and the loss weights for this update."""
        self._lr_scale = compute_lr_scale(self.ppo, progress, self._update_count)
        entropy_weight = max(self._lr_scale, MIN_ENTROPY_SCALE) * self.ppo.entropy_bonus
        boost, decay = compute_imitation_schedule(self._update_count, progress)
        smoothing = compute_smoothing_scale(progress)
        weights = entropy_weight, self._kl_weight, self.ppo.imitation * boost, decay, smoothing
        self._loss_weight_buffer.copy_(self.tensor(np.array(weights, np.float32)))

    def _get_graphed(self, step: Step) -> Step:
        """Return the graphed form of `step`, unless a subclass has changed what it computes."""
        is_unchanged = self.can_capture_steps() and self.ppo is self._graphed_ppo
        return self._graphed_steps[step] if is_unchanged else step

    def _estimate_advantages(self, data: DeviceBatch, critic_view: View) -> tuple[Array, Array]:
        """Return the advantages and the critics' targets, both [rows, 3].

        The global critic predicts each life's part of the global return, so the global advantage
        is the sum over the lives of one replica and step.
        """
        value = self._critics.predict_values(critic_view, len(data.inputs)).numpy(force=True)
        advantage = self.advantages(data.rollouts, value)
        value_target = value + advantage
        group = data.rollouts.timestep_group
        advantage[:, GLOBAL] = np.bincount(group, advantage[:, GLOBAL]).take(group)
        return advantage, value_target

    def _mix_advantages(self, data: DeviceBatch, advantage: Array) -> Array:
        """Return the result of `mix`, standardised over the trainable rows and 0 elsewhere."""
        mixed = np.zeros(len(advantage), np.float32)
        mixed[data.rows] = standardize_values(self.mix(data.rollouts, advantage)[data.rows])
        return mixed

    def _compute_target_actions(self, rollouts: Rollouts, sampled_rows: Array) -> list[Tensor]:
        """Return the previous actions and then the teacher's means, each if its loss is in use."""
        targets = []
        if any(self.ppo.action_smoothing):
            targets.append(get_previous_actions(rollouts, self.population.arrays["negative_scale"]))
        if self.teacher is not None:
            targets.append(
                compute_teacher_means(self.teacher, self.population, rollouts.inputs, sampled_rows)
            )
        return list(map(self.tensor, targets))

    def _fit_critics(
        self, critic_view: View, value_target: Tensor, minibatches: Minibatches
    ) -> None:
        """Take one step on each minibatch. All policies' rows train the same critics."""
        all_rows = minibatches.rows.flatten(1)
        weights = minibatches.weight.flatten(1)[..., None] / all_rows.shape[1] * self._critic_mask
        schedule = self._critics.optimizer.schedule_steps(len(all_rows), self._lr_scale)
        fit_minibatch = self._get_graphed(self._critics.fit_minibatch)
        targets = select_rows(value_target, all_rows)
        for rows, target, weight, coefficients in zip(
            all_rows, targets, weights, schedule, strict=True
        ):
            fit_minibatch(critic_view(rows), target, weight, coefficients)

    def _compute_lcf_gradients(
        self, data: DeviceBatch, advantage: Array, rng: np.random.Generator
    ) -> Tensor | None:
        """Return `_compute_lcf_gradient` for two disjoint sample sets, [2, 3, weight count].

        The result is None if the LCF is fixed, or the batch has a single trainable row.
        """
        if not self._lcf_settings.learned or len(data.rows) < 2:
            return None
        compute_gradient = self._get_graphed(self._compute_lcf_gradient)
        sets = sample_disjoint_sets(data, advantage, self._lcf_settings.samples, rng)
        return torch.stack([compute_gradient(*samples) for samples in sets])

    def _compute_lcf_gradient(self, *sample_fields: Tensor) -> Tensor:
        """Return the three policy gradients on the fields of one `Samples`, [3, weight count].

        Only the last layer is differentiated, which costs little more than a forward pass.
        """
        samples = Samples(*sample_fields)
        last_layer = self._policy_optimizer.weights[-2:]
        weights = [weight.detach() for weight in self._policy_optimizer.weights[:-2]] + last_layer
        log_prob = self.distribution(weights, samples).log_prob(samples.action)
        advantages = samples.advantage * samples.weight[..., None]
        return compute_gradients(log_prob - samples.log_prob, advantages, last_layer)

    def _train_policy(
        self,
        data: DeviceBatch,
        advantage: Array,
        minibatches: Minibatches,
        target_actions: list[Tensor],
    ) -> Tensor:
        """Take one step on each minibatch, and return the `_PolicyMetrics` as a device tensor."""
        # The narrow columns are gathered for all minibatches at once, to save operations.
        gather = partial(select_rows, rows=minibatches.rows)
        narrow_columns = [
            *map(gather, (data.action, data.log_prob, self.tensor(advantage))),
            minibatches.weight,
            *map(gather, target_actions),
        ]
        schedule = self._policy_optimizer.schedule_steps(len(minibatches.rows), self._lr_scale)
        step_policy = self._get_graphed(self._step_policy)
        results = [
            step_policy(coefficients, rows, select_rows(data.inputs, rows), *columns)
            for coefficients, rows, *columns in zip(
                schedule, minibatches.rows, *narrow_columns, strict=True
            )
        ]
        log_ratio, entropy = torch.cat(results, dim=2)
        ratio_change = log_ratio.clamp(max=MAX_LOG_RATIO).expm1()
        is_clipped = ratio_change.abs() > self.ppo.clip
        weight = minibatches.weight.transpose(0, 1).flatten(1)
        return (torch.stack([ratio_change - log_ratio, is_clipped, entropy]) * weight).mean((1, 2))

    def _step_policy(self, coefficients: Tensor, *columns: Tensor) -> Tensor:
        """Take one gradient step, and return the log ratios and entropies, [2, policies, rows].

        Args:
            coefficients: This step's row of `Optimizer.schedule_steps`.
            columns: The fields of a `Samples`, and then the target actions of the extra losses.
        """
        samples = Samples(*columns[: len(Samples._fields)])
        policy = self.distribution(self._policy_optimizer.weights, samples)
        log_ratio = policy.log_prob(samples.action) - samples.log_prob
        entropy = policy.entropy()
        objective = self.objective(samples, log_ratio, entropy)
        weights = self._loss_weights
        if any(self.ppo.action_smoothing):
            objective = objective - weights.smoothing * compute_smoothing_loss(
                policy.axes, columns[len(Samples._fields)], self._smoothing_weights
            )
        if self.teacher is not None:
            objective = objective - compute_imitation_loss(
                policy.axes.mean, columns[-1], weights.imitation, weights.imitation_decay
            )
        loss = (objective * samples.weight).sum() / -samples.weight.shape[1]
        self._policy_optimizer.apply_gradients(loss, coefficients)
        return torch.stack([log_ratio.detach(), entropy.detach()])

    def _publish_population(
        self, policy_metrics: Tensor | None = None, lcf_gradients: Tensor | None = None
    ) -> _PolicyMetrics:
        """Read the update's results from the device, step the mean LCF, and set `population`."""
        host = _read_tensors(
            policy=self._policy_optimizer.flat,
            critics=self._critics.optimizer.flat,
            policy_metrics=policy_metrics,
            lcf_gradients=lcf_gradients,
        )
        # The initial population's critics may have had more layers than the current ones.
        arrays = {
            name: array for name, array in self.population.arrays.items() if "critic." not in name
        }
        arrays |= self._policy_optimizer.to_named_arrays(host["policy"])
        arrays |= self._critics.optimizer.to_named_arrays(host["critics"])
        if lcf_gradients is not None:
            max_step_deg = 90 * self._lcf_settings.learning_rate * self._lr_scale
            self._lcf_estimator.update_mean(host["lcf_gradients"], max_step_deg)
            std_deg = arrays["lcf_deg"][1]
            arrays["lcf_deg"] = np.array([self._lcf_estimator.mean_deg, std_deg], np.float32)
        self.population = Population("policy", arrays, self.population.traits)
        if policy_metrics is None:
            return _PolicyMetrics()
        return _PolicyMetrics(*host["policy_metrics"].tolist())

    def _adapt_kl_weight(self, kl: float) -> None:
        """Adjust the KL penalty's weight if `kl` is not within a factor of 2 of its target."""
        if kl > 2 * self.ppo.kl_target:
            self._kl_weight *= 1.5
        elif kl < self.ppo.kl_target / 2:
            self._kl_weight /= 2


def _read_tensors(**tensors: Tensor | None) -> dict[str, Array]:
    """Copy the tensors that are not None to the host in one transfer, and check them."""
    present = {name: tensor for name, tensor in tensors.items() if tensor is not None}
    values = torch.cat([tensor.flatten() for tensor in present.values()]).numpy(force=True)
    if not np.isfinite(values).all():
        raise FloatingPointError("an update gave weights that are not finite")
    parts = np.split(values, np.cumsum([tensor.numel() for tensor in present.values()])[:-1])
    return {
        name: part.reshape(present[name].shape) for name, part in zip(present, parts, strict=True)
    }


def _compute_explained_variance(advantage: Array, value_target: Array, rows: Array) -> float:
    """Return the fraction of the individual return's variance that its critic predicts."""
    residual_variance = float(advantage[:, OWN].take(rows).var())
    return 1 - residual_variance / (float(value_target[:, OWN].take(rows).var()) + 1e-12)
