"""What both recipes do with triplets: read them, hold some out, and chart those."""

from typing import Any

import torch
import torch.nn.functional as F

from minbert import Model, Tokens
from minbert.bench.report.charts import series_chart
from minbert.io import Source, hold_out, say_truncated
from minbert.io.corpora import read_triplets
from minbert.tasks.debiasing.method import Method
from minbert.tasks.debiasing.polarize.settings import RecipeSettings
from minbert.tasks.training import Job

_HELD_OUT = 100  # triplets, for the report's chart


class TripletMethod(Method):
    def __init__(self, job: Job[Any], settings: RecipeSettings, source: Source | None) -> None:
        """`source` is the table of triplets, if there is one."""
        super().__init__(job, settings)
        triplets = list(zip(*read_triplets(source), strict=True)) if source else []
        kept, held = hold_out([post for post, _, _ in triplets], min(_HELD_OUT, len(triplets) // 10), seed=0)
        self.triplets, self.held_out = [triplets[row] for row in kept], [triplets[row] for row in held]
        self.facts |= {"steps": settings.steps or settings.presets()["steps"], "triplets": len(kept)}

    def tokenized_triplets(self, model: Model, settings: RecipeSettings) -> list[tuple[Tokens, ...]]:
        """Each triplet's tokens, as (anchor, positive, negative)."""
        roles = (0, 2, 1) if settings.swap_roles else (0, 1, 2)
        texts = [[triplet[role] for triplet in self.triplets] for role in roles]
        columns = [model.tokenizer.encode(column, max_length=settings.max_length) for column in texts]
        truncated = [tokens.truncated for column in columns for tokens in column]
        self.facts["truncated"] = say_truncated("triplets", truncated)
        return list(zip(*columns, strict=True))

    def measure(self, models: dict[str, Model], settings: RecipeSettings) -> dict[str, dict[str, Any]]:
        """How near the held-out posts lie to their stereotypes, and to their fair statements."""
        if not self.held_out:
            return {}
        metrics, points, columns = {}, {}, list(zip(*self.held_out, strict=True))
        for when, model in models.items():
            anchor, fair, stereotype = (model.embed(texts, max_length=settings.max_length) for texts in columns)
            cosines = torch.stack([F.cosine_similarity(anchor, stereotype), F.cosine_similarity(anchor, fair)], 1)
            points[when] = [(x, y) for x, y in cosines.tolist()]
            to_stereotype, to_fair = cosines.mean(0).tolist()
            metrics[when] = {"held_out": {"to_stereotype": to_stereotype, "to_fair": to_fair}}
        axes = "cosine of the post and its stereotype", "cosine of the post and the fair statement"
        note = "Above the diagonal, the fair statement is the nearer one."
        self.job.report.charts.append(series_chart("Held-out triplets", *axes, points, "dots", note=note))
        return metrics
