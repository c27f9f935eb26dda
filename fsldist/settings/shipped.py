"""The shipped recipes."""

from dataclasses import replace

from fsldist.settings.recipe import QUICK_RESNET, MetatrainRecipe, PretrainRecipe, Recipe

_WATF_PAPER = MetatrainRecipe(
    backbone="conv4",
    optimizer="adam",
    lr=1e-3,
    weight_decay=0,
    drops=(1 / 3, 2 / 3),
    drop_factor=0.5,
    validations=30,
    test_episodes=600,
)
_WATF_CPU = replace(
    _WATF_PAPER,
    episodes=12_000,
    groups_per_step=2,
    temperature=0.01,
    lr=3e-3,
    schedule="cosine",
    warmup=0.03,
    validations=4,
)

SHIPPED: dict[str, dict[str, Recipe]] = {
    "pretrain": {
        "paper": PretrainRecipe(),
        "fast": PretrainRecipe(
            epochs=60,
            batch_size=128,
            optimizer="muon",
            lr=0.01,
            weight_decay=0.05,
            schedule="cosine",
            warmup=0.05,
            crops=6,
            validations=8,
            validate_untrained=False,
        ),
        "quick": PretrainRecipe(
            method="turned-classes",
            minutes=30,
            backbone=QUICK_RESNET,
            networks=("local",),
            rotations=False,
            batch_size=96,
            groups_per_step=2,
            optimizer="muon",
            lr=0.01,
            weight_decay=0.1,
            schedule="cosine",
            warmup=0.05,
            sizes=(64, 64, 1024),  # None is larger than the data's, so the last third has its full size.
            crops=6,
            validations=2,
            validate_untrained=False,
        ),
        "cpu": PretrainRecipe(
            width=0.25, epochs=5, groups_per_step=2, lr=0.05, schedule="cosine", warmup=0.03, validations=4
        ),
        "demo": PretrainRecipe(
            width=0.25,
            epochs=2,
            batch_size=16,
            groups_per_step=2,
            lr=0.05,
            schedule="cosine",
            warmup=0.05,
            validations=3,
            val_episodes=300,
            test_episodes=600,
        ),
    },
    "metatrain": {
        "paper": _WATF_PAPER,
        "fast": replace(
            _WATF_CPU, episodes=50_000, groups_per_step=None, optimizer="muon", warmup=0.05, validations=10
        ),
        "cpu": _WATF_CPU,
        "finetune": replace(
            _WATF_CPU, episodes=2000, groups_per_step=None, lr=2e-5, temperature=0.05, val_episodes=300
        ),
        "demo": replace(_WATF_CPU, episodes=600, validations=3, val_episodes=300),
    },
}


def default_recipe(data: object) -> str:
    return "demo" if data in (None, "demo") else "paper"
