#!/usr/bin/env bash
# sbatch cluster/slurm.sbatch pretrain --data /shared/cifar-fs --out /shared/runs/first
# Submit it where fsldist is installed. A requeued job continues its run.
#SBATCH --job-name=fsldist
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=16
#SBATCH --gpus-per-node=4
#SBATCH --exclusive
#SBATCH --time=04:00:00
#SBATCH --requeue
# A minute before the limit, for a last checkpoint while Ray still runs.
#SBATCH --signal=B:TERM@60
set -euo pipefail

# A token for this job alone. srun hands it to each node in the environment, where `ps` does not show it.
RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
export RAY_AUTH_TOKEN RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0

mapfile -t nodes < <(scontrol show hostnames "$SLURM_JOB_NODELIST")
address=${nodes[0]}:6379
start=(ray start --block --num-cpus="$SLURM_CPUS_PER_TASK")
on() { srun --nodes=1 --ntasks=1 --cpus-per-task="$SLURM_CPUS_PER_TASK" --nodelist="$1" "${@:2}"; }
joined() { python -c 'import ray, sys; ray.init(); sys.exit(len(ray.nodes()) < int(sys.argv[1]))' "$1" &>/dev/null; }
wait_for() {
  for _ in {1..60}; do RAY_ADDRESS=$address joined "$1" && return; sleep 5; done
  echo "Ray did not come up on $1 node(s)." >&2
  exit 1
}

on "${nodes[0]}" "${start[@]}" --head --port=6379 --dashboard-host=127.0.0.1 &
wait_for 1
for node in "${nodes[@]:1}"; do
  on "$node" "${start[@]}" --address="$address" &
done
wait_for "${#nodes[@]}"

# This script runs on the first node, beside the head. Slurm ends Ray when it exits.
RAY_ADDRESS=$address exec python -m fsldist "$@"
