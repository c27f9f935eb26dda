"""Pretrain the local/global pair or a method of your own, choose the best checkpoint on val, and test that once."""

from collections.abc import Sequence

from fsldist import api
from fsldist.cli.parsing import parse_training, run
from fsldist.cli.printing import print_run
from fsldist.settings.options import PretrainOptions


def main(arguments: Sequence[str]) -> None:
    options = parse_training("pretrain", __doc__, arguments, PretrainOptions)
    print_run(api.pretrain(**options))


if __name__ == "__main__":
    run(main)
