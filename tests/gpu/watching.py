import contextlib
from unittest import mock

from fsldist.training.optimizer import Average
from fsldist.training.step import Stepper


@contextlib.contextmanager
def launches_of_each_step():
    """Yields a list that gets what the host sent the pretend GPU in each step, by name. A wait is an error."""
    from tests.pretend_gpu.tensors import card, refusing_waits

    steps, step, update = [], Stepper.step, Average.update

    def counted_step(*arguments):
        card.launches.clear()
        with refusing_waits():
            step(*arguments)

    def counted_update(*arguments):
        with refusing_waits():
            update(*arguments)
        steps.append(card.launches.copy())

    with mock.patch.object(Stepper, "step", counted_step), mock.patch.object(Average, "update", counted_update):
        yield steps
