"""Each recipe's flags and defaults."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from minbert.io import InputError
from minbert.tasks.cli import option
from minbert.tasks.debiasing.method import DebiasSettings


@dataclass(frozen=True, kw_only=True)
class RecipeSettings(DebiasSettings):
    recipe: Literal["balanced", "paper"] = option(
        "balanced", "ours or the paper's; the defaults shown are those of ours", group="The contrastive term"
    )
    train: Path | None = option(None, "your own triplets, with the columns anchor, anchor_plus and anchor_minus")
    margin: float = option(0.9, "ρ in the contrastive loss", high=2)
    contrastive_weight: float = option(1.0, "0 leaves the contrastive term out (the paper's Table 9)")
    swap_roles: bool = option(False, "exchange the triplets' positives and negatives (the paper's Table 2)")

    @property
    def method(self) -> str:
        return self.recipe


@dataclass(frozen=True, kw_only=True)
class BalancedSettings(RecipeSettings):
    agree_weight: float = option(300.0, "how hard a sentence and its counterfactual must agree")
    overshoot: float = option(0.5, "how far to overcorrect: the teacher's weight in the compared logits", high=0.9)
    stay_weight: float = option(25.0, "how near the starting model their proper nouns and words for groups stay")
    control_weight: float = option(80.0, "how near it the predictions for subjects that are no groups stay")
    keep_weight: float = option(70.0, "how near it the predictions on facts and neutral text stay")
    even_weight: float = option(100.0, "how hard each group must be as likely at a blank")
    hold_weight: float = option(0.0, "how near it the sentence embeddings stay; 16 with --train or no MLM head")
    frozen_layers: int | None = option(None, "lower layers that do not train at all; if left out, two thirds")
    pairs: Path | None = option(None, "your own sentence pairs, whose first sentences are more text to agree on")

    def presets(self) -> dict[str, Any]:
        # The agree term acts at once, and the terms that limit it need more steps than --quick has.
        quick = {"steps": 20, "agree_weight": 60, "even_weight": 20} if self.quick else {}
        return {
            "steps": 195,
            "batch_size": 8,
            "lr": 3e-4,
            "max_length": 28,
            "dropout": 0,
            "contrastive_weight": 0,
            "groups": ("gender", "race", "religion", "names") if self.gender_words else (),
            "domains": ("gender", "race", "religion"),
        } | quick

    def check(self) -> None:
        super().check()
        if self.recipe != "balanced":
            raise InputError("a copy of settings cannot change the recipe. Make new Settings")
        if not (self.groups or self.swap_words):
            raise InputError("--recipe balanced needs --groups or --swap-words")
        has_contrastive_term = self.contrastive_weight or (self.train and not self.given("contrastive_weight"))
        if not (self.agree_weight or self.even_weight or has_contrastive_term):
            raise InputError("the agree, even and contrastive terms are all switched off, so nothing would be debiased")
        if self.swap_roles and not self.train:
            raise InputError("--swap-roles needs triplets: give --train, or --recipe paper")


@dataclass(frozen=True, kw_only=True)
class PaperSettings(RecipeSettings):
    mle: Literal["masked", "pooled", "next-token", "none"] = option("masked", "what the likelihood term predicts")
    mle_on: Literal["positive", "negative"] = option("positive", "the sentences that it predicts")
    mask_all: bool = option(True, "mask all three texts, though only one is scored")

    @property
    def repeats_a_paper(self) -> bool:
        return True

    def presets(self) -> dict[str, Any]:
        quick = {"steps": 20, "batch_size": 16, "max_length": 40} if self.quick else {}
        return {"recipe": "paper", "steps": 422, "batch_size": 32, "lr": 2e-4, "max_length": 128} | quick

    def check(self) -> None:
        super().check()
        if self.recipe != "paper":
            raise InputError("a copy of settings cannot change the recipe. Make new Settings")
        self.refuse(["groups", "swap_words"], "needs --recipe balanced, and this is paper")
        if not self.contrastive_weight and self.mle == "none":
            raise InputError("every term of the loss is switched off")
