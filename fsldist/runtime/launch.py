"""Running the loop to its end: in this process, or on workers that are started again when they are lost."""

from dataclasses import replace

from fsldist.common.errors import UserError
from fsldist.common.hardware import default_device
from fsldist.common.messages import say
from fsldist.common.notices import Notice, notify
from fsldist.runs.checkpoints import steps_done
from fsldist.runtime.cluster import Cluster
from fsldist.runtime.nodes import ready_node
from fsldist.runtime.resources import Node, NoRoom, Share
from fsldist.training.events import Emit
from fsldist.training.loop import Job, train
from fsldist.training.world import World

ATTEMPTS_WITHOUT_PROGRESS = 3


def launch_training(job: Job, cluster: Cluster, workers: Share, emit: Emit) -> None:
    if not workers.count:
        train(job, World(default_device()), emit)
        return
    cluster.start()
    from fsldist.runtime.mailbox import WorkersLost
    from fsldist.runtime.rendezvous import FileRendezvous
    from fsldist.runtime.workers import train_on_workers

    def as_many_as_fit(nodes: list[Node]) -> Share:
        if not workers.room(nodes):
            raise NoRoom(replace(workers, count=1), "worker", nodes)
        return replace(workers, count=min(workers.count, workers.room(nodes)))

    backend = FileRendezvous(folder=str(cluster.scratch)) if cluster.scratch else None
    share, failed_at = workers, []
    while True:
        cluster.wait_for_room(share, Share(0))
        try:
            return train_on_workers(job, share, emit, backend)
        except WorkersLost as error:
            failed_at.append(steps_done(job.run))
            if failed_at.count(failed_at[-1]) == ATTEMPTS_WITHOUT_PROGRESS:
                raise UserError(
                    f"The workers keep failing after step {failed_at[-1]:,}. The last time:\n{error}"
                ) from None
        if share.gpus and not job.eager and failed_at.count(failed_at[-1]) == ATTEMPTS_WITHOUT_PROGRESS - 1:
            # A kernel that crashes takes its process's CUDA with it, so the worker could not fall back by itself.
            job = replace(job, eager=True)
            notify(Notice("eager", "The workers failed twice at one step. The last try is with --eager."))
        cluster.on_every_node(ready_node, job.run.root, [])
        share = cluster.planned(as_many_as_fit)
        say(f"A worker was lost. Going on from step {failed_at[-1]:,} with {share.describe('worker')}.")
