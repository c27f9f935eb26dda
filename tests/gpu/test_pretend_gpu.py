"""The pretend GPU finds the faults that it is there to find."""

import pytest
import torch

from fsldist.training.cuda_graph import captured

pytestmark = pytest.mark.pretend

FAULTS = {
    "a CPU tensor": (lambda x: x + torch.ones(3), "same device"),
    "another GPU": (lambda x: x + torch.ones(3, device="cuda:1"), "same device"),
    "a number": (lambda x: x * x.sum().item(), "waits"),
    "a branch": (lambda x: x if x.any() else -x, "waits"),
    "a mask": (lambda x: x[x > 0], "waits"),
    "a copy from the host": (lambda x: x * torch.tensor([1.0, 2, 3], device="cuda"), "waits"),
    "an unpinned copy": (lambda x: x.copy_(torch.ones(3), non_blocking=True), "waits"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_capture_fails_on(fault):
    (function, message), x = FAULTS[fault], torch.ones(3, device="cuda")
    with pytest.raises(RuntimeError, match=message):
        captured(lambda: function(x))


def test_a_replay_sees_new_memory_and_keeps_old_numbers():
    x, y, factor = torch.ones(3, device="cuda"), torch.zeros(3, device="cuda"), [2]
    replay = captured(lambda: y.copy_(x * factor[0]))
    x.fill_(5)
    factor[0] = 3
    replay()
    assert y.tolist() == [10, 10, 10]


def test_a_copy_to_the_host_is_not_there_before_its_event():
    copy, event = torch.ones(3, device="cuda").to("cpu", non_blocking=True), torch.cuda.Event()
    event.record()
    assert copy.isnan().all()
    event.synchronize()
    assert copy.tolist() == [1, 1, 1]
