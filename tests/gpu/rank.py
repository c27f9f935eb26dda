"""One of two ranks, as a program: RANK FOLDER DATA. It trains each run in the folder, and stores what it saw."""

import json
import sys
from pathlib import Path
from unittest import mock

import torch
import torch.distributed as dist

from fsldist.common.notices import notices_to
from fsldist.common.storage import Location
from fsldist.data.manifest import open_dataset
from fsldist.runs.run import Run
from fsldist.training import fast_path
from fsldist.training.loop import Job, train
from fsldist.training.world import World
from tests.gpu.watching import launches_of_each_step

rank, folder, data = int(sys.argv[1]), Path(sys.argv[2]), open_dataset(Location.of(sys.argv[3]))
torch.set_num_threads(1)
torch.cuda.set_device(device := torch.device("cuda", rank))
dist.init_process_group("nccl", f"file://{folder}/store", rank=rank, world_size=2)
seen = {}
for path in sorted((folder / "runs").iterdir()):
    fails = path.name == "faulty" and rank == 1
    capture = mock.Mock(side_effect=RuntimeError("planted")) if fails else fast_path.captured
    told = []
    with notices_to(told.append), launches_of_each_step() as steps, mock.patch.object(fast_path, "captured", capture):
        train(Job(Run(Location.of(path)), data.split("train")), World(device, rank, 2, True), lambda _: None)
    seen[path.name] = {"notices": sorted({notice.text for notice in told}), "launches": steps[-1]}
(folder / f"{rank}.json").write_text(json.dumps(seen))
dist.destroy_process_group()
