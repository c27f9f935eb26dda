"""Pretrain the local/global pair, choose its best checkpoint on val, and test that once."""

from collections.abc import Sequence

from fsldist.cli.parsing import run
from fsldist.cli.training import Launch, parse_training, run_training


def main(arguments: Sequence[str]) -> None:
    run_training(*parse_training("pretrain", __doc__, arguments, Launch))


if __name__ == "__main__":
    run(main)
