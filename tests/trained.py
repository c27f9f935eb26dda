"""Every way to train, as a command and its options. A new head that trains is among them by itself."""

import itertools
from unittest import mock

import pytest

from fsldist.evaluation.head_choice import HEADS, HeadChoice
from fsldist.training.optimizer import Optimizer
from tests.helpers import tiny_run

_FEW = ("--val-episodes", 2, "--test-episodes", 2, "--queries", 2)
WAYS_TO_TRAIN = {
    **{head: ("metatrain", "--head", head) for head in HEADS.shipped() if HeadChoice(head).kind.trainable},
    "maml": ("metatrain", "--head", "maml,steps=2,test_steps=2"),
    "bdc on episodes": ("metatrain", "--head", "prototypes", "--pooling", "bdc", "--bdc-channels", 6),
    "bdc": ("pretrain", "--pooling", "bdc", "--bdc-channels", 6, "--classifier-dropout", 0.5),
    "baseline++": ("pretrain", "--method", "baseline++"),
    "distill": ("pretrain", "--method", "distill", "--teacher"),
    "manifold-mixup": ("pretrain", "--method", "manifold-mixup"),
    "turned-classes": ("pretrain", "--method", "turned-classes"),
}


def command_of(name, teacher):
    """The command, and its options."""
    command, *options = WAYS_TO_TRAIN[name]
    return command, (*options, *([teacher.root] if name == "distill" else []), *_FEW)


def stop_in_the_fifth_step(command, data, out, *options):
    """Of a tiny run's six, so that its last checkpoint is of the third."""
    calls, step = itertools.count(1), Optimizer.step

    def failing(optimizer):
        if next(calls) == 5:
            raise ZeroDivisionError
        step(optimizer)

    with mock.patch.object(Optimizer, "step", failing), pytest.raises(ZeroDivisionError):
        tiny_run(command, data, out, *options)
