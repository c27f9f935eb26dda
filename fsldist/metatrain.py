"""Train a backbone on episodes through a head such as WATF, choose its best checkpoint on val, and test that once."""

from collections.abc import Sequence

from fsldist import api
from fsldist.cli.parsing import parse_training, run
from fsldist.cli.printing import print_run
from fsldist.settings.options import MetatrainOptions


def main(arguments: Sequence[str]) -> None:
    options = parse_training("metatrain", __doc__, arguments, MetatrainOptions)
    print_run(api.metatrain(**options))


if __name__ == "__main__":
    run(main)
