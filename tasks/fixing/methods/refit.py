"""Train the head again on frozen features, with a penalty on the spread of the groups' rates:

    L = the task's loss  +  μ·‖change of the weights‖²  +  λ·Σ over classes of the variance over groups of a soft rate

A group's soft rate is the mean of sigmoid(2z) over its rows of one class, where z is the margin by which the model gets
a row right. It follows the reductions of Agarwal et al. (2018), with a penalty in place of their constraint.
"""

from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from minbert.tasks.fixing.fix import HeadFix, head_outputs
from minbert.tasks.fixing.sample import Sample
from minbert.tasks.fixing.settings import GroupFixSettings

_STRENGTHS = 0.5, 1, 1.5, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64  # λ
_DECAY = 0.1  # μ
_ITERATIONS = 12  # for each λ, which starts from the result of the one before
_SHARPNESS = 2


class Refit(HeadFix):
    def heads(self, start: Tensor, x: Tensor, sample: Sample, settings: GroupFixSettings) -> dict[float, Tensor]:
        return refitted(start, x, sample, settings)


def refitted(start: Tensor, x: Tensor, sample: Sample, settings: GroupFixSettings) -> dict[float, Tensor]:
    """A head for each λ."""
    outputs = head_outputs(start, x)  # [N, C]
    targets = sample.completed(outputs) if sample.targets is None else sample.targets
    spread = Spread(sample, settings)

    # The new head is the old one plus a change, which reads standardised features.
    mean, deviation = x.mean(0), x.std(0, correction=0) + 1e-6
    standardised = (x - mean) / deviation
    change = torch.zeros_like(start, requires_grad=True)

    def loss_and_gradient(strength: float) -> Tensor:
        new_outputs = outputs + head_outputs(change, standardised)
        loss = sample.task.loss(new_outputs, targets) + _DECAY * change[:, :-1].square().sum()
        loss = loss + strength * spread(new_outputs)
        (change.grad,) = torch.autograd.grad(loss, change)
        return loss

    heads = {}
    for strength in _STRENGTHS:
        optimiser = torch.optim.LBFGS([change], max_iter=_ITERATIONS, line_search_fn="strong_wolfe")
        optimiser.step(partial(loss_and_gradient, strength))
        weight = change.detach()[:, :-1] / deviation
        heads[float(strength)] = start + torch.cat([weight, (change.detach()[:, -1] - weight @ mean)[:, None]], 1)
    return heads


class Spread:
    """The penalty. A cell is the rows of one group in one class, and the cells of one set are to have equal rates."""

    def __init__(self, sample: Sample, settings: GroupFixSettings) -> None:
        self._sample, self._rates = sample, settings.rates
        in_class = sample.in_class(settings.rates)  # [N, classes]
        membership = np.concatenate([grouping.membership for grouping in sample.groupings.values()], 1)  # [N, groups]
        self._in_class, self._membership = torch.from_numpy(in_class).float(), torch.from_numpy(membership).float()
        self._sizes = self._in_class.T @ self._membership  # [classes, groups]
        self._is_large = self._sizes >= min(settings.min_group / 2, len(sample) / 20)  # the others' rates are noise
        self._columns = [len(grouping.names) for grouping in sample.groupings.values()]
        # For the worst group's accuracy, all the cells of a column are one set. Otherwise each class has its own.
        self._within = (0, 1) if settings.gap == "worst" else (1,)

    def __call__(self, outputs: Tensor) -> Tensor:
        is_right = torch.sigmoid(_SHARPNESS * self._margins(outputs))  # [N, classes]
        soft_rates = (is_right * self._in_class).T @ self._membership / self._sizes.clamp(min=1)  # [classes, groups]
        variances = []
        for rates, counts in zip(*(x.split(self._columns, 1) for x in (soft_rates, self._is_large)), strict=True):
            shares = counts / counts.sum(self._within, keepdim=True).clamp(min=1)
            centre = (shares * rates).sum(self._within, keepdim=True)
            variances.append((shares * (rates - centre).square()).sum())
        return torch.stack(variances).mean()

    def _margins(self, outputs: Tensor) -> Tensor:
        """[N, classes] how far each row lies on the side of each class, in logits."""
        sample, task, threshold = self._sample, self._sample.task, self._sample.flagging.threshold
        logits = F.pad(outputs, (1, 0)) if task.one_logit else outputs
        cut = 0 if threshold is None else torch.logit(torch.tensor(threshold), eps=1e-6).item()
        if sample.classes and task.multi_label:
            has_label = logits[:, sample.places] - cut
            return torch.cat([has_label, -has_label], 1)
        if sample.classes:
            best, second = logits.topk(2).values[:, :, None].unbind(1)
            return (logits - torch.where(logits == best, second, best))[:, sample.places]

        is_positive = torch.isin(torch.arange(len(task.labels)), torch.tensor(sample.flagging.places(task)))
        if task.multi_label:
            flagged = logits[:, is_positive].amax(1) - cut
        else:  # the likeliest class decides, or with a threshold, the sum of the probabilities
            pooled = torch.amax if threshold is None else torch.logsumexp
            flagged = pooled(logits[:, is_positive], 1) - pooled(logits[:, ~is_positive], 1) - cut
        return torch.stack([flagged if rate == "fnr" else -flagged for rate in self._rates], 1)
