"""Train a backbone on episodes through a head such as WATF, choose its best checkpoint on val, and test that once."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from fsldist.cli.parsing import named_options, run
from fsldist.cli.training import Launch, parse_training, run_training
from fsldist.common.errors import UserError
from fsldist.common.messages import say
from fsldist.training.trained import Trained


@dataclass(frozen=True)
class MetatrainLaunch(Launch):
    """Where and how a run is trained, and what it starts from."""

    init: str | None = None
    """A run to start from. It gives the backbone, width and pooling. None: from scratch."""
    network: str | None = None
    """With --init, local or global. None: local."""


def main(arguments: Sequence[str]) -> None:
    launch, recipe = parse_training("metatrain", __doc__, arguments, MetatrainLaunch)
    initial = None
    if launch.init:
        if not (trained := Trained(launch.init)).run:
            raise UserError(f"--init takes a run. To start from a pretrained model, give --backbone {launch.init}.")
        names = trained.networks(launch.network or "both")

        from fsldist.training.initial import load_initial

        initial = load_initial(trained, "local" if "local" in names else names[0])
        shape = {name: getattr(initial.architecture, name) for name in ("backbone", "width", "pooled_blocks")}
        for name in named_options(arguments) & set(shape):
            if getattr(recipe, name) != shape[name]:
                raise UserError(
                    f"--init takes {name} = {shape[name]} from {launch.init}, so it cannot be {getattr(recipe, name)}."
                )
        recipe = replace(recipe, **shape)
        say(f"Starting from the {initial.origin['network']} network of {launch.init}: {shape}")
    elif launch.network:
        raise UserError("--network chooses among the networks of --init, which is not given.")
    run_training(launch, recipe, initial)


if __name__ == "__main__":
    run(main)
