"""What a GPU gets, with a stand-in for one."""

import threading
from types import SimpleNamespace

import pytest
import torch

from fsldist.common.errors import UserError
from fsldist.data.transforms import evaluation_transform
from fsldist.inference.photos import Reading, photos_in
from fsldist.inference.pipeline import stream

IMAGES = torch.arange(40, dtype=torch.uint8)[:, None, None, None].expand(-1, 3, 256, 256)


@pytest.fixture
def on_gpu(monkeypatch):
    monkeypatch.setattr(torch.Tensor, "to", lambda tensor, device: tensor)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 4)
    monkeypatch.setattr(torch, "set_num_threads", lambda count: None)
    reading, device = Reading(evaluation_transform(256)), SimpleNamespace(type="cuda")
    return lambda work: [int(value) for _, value in stream(photos_in(IMAGES), reading, device, work)]


def test_it_gets_one_batch_at_a_time_and_smaller_ones_once_memory_has_run_out(on_gpu):
    calls = []

    def work(pixels):
        calls.append((threading.current_thread(), len(pixels)))
        if len(pixels) > 4:
            raise torch.OutOfMemoryError("CUDA out of memory.")
        return pixels[:, 0, 0, 0]

    assert on_gpu(work) == list(range(40))
    assert calls == [(threading.current_thread(), size) for size in [16, 8] + [4] * 12]


def test_where_not_one_photo_fits_there_is_one_message(on_gpu):
    def work(pixels):
        raise torch.OutOfMemoryError("CUDA out of memory.")

    with pytest.raises(UserError, match="too little memory"):
        on_gpu(work)
