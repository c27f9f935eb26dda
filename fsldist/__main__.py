"""`fsldist COMMAND`, which is `python -m fsldist.COMMAND`."""

import importlib
from collections.abc import Sequence

from fsldist.cli.parsing import run
from fsldist.common.errors import unknown

COMMANDS = {
    "prepare": "turn images into WebDataset shards with a manifest",
    "pretrain": "pretrain the local/global pair",
    "metatrain": "train a backbone on episodes, through WATF or another head",
    "evaluate": "score a run on few-shot episodes",
    "tune": "search recipe fields, or a run's head, on val",
    "compare": "set runs or heads side by side, paired by episode",
    "study": "train and print one of the papers' tables",
    "report": "write one HTML page of results and figures",
    "runs": "list, show or delete runs",
    "convert": "make a run of another code base's checkpoint",
    "join": "make one model of several runs",
    "catalogue": "list the methods and heads, with their settings and papers",
    "fit": "make a classifier from a few photos a class",
    "predict": "classify images with it",
    "score": "score it on labelled photos",
    "photos": "list the photos that it holds",
    "export": "write it as ONNX",
    "cache": "show or clear the cache of decoded images and downloads",
}


def dispatch(arguments: Sequence[str]) -> None:
    if not arguments or arguments[0] in ("-h", "--help"):
        print("usage: fsldist COMMAND [--help]\n")
        print("\n".join(f"  {name:10} {purpose}" for name, purpose in COMMANDS.items()))
    elif arguments[0] in COMMANDS:
        module = "list_runs" if arguments[0] == "runs" else arguments[0]  # `fsldist.runs` is a package.
        importlib.import_module(f"fsldist.{module}").main(arguments[1:])
    else:
        raise unknown("command", arguments[0], COMMANDS)


def main() -> None:
    run(dispatch)


if __name__ == "__main__":
    main()
