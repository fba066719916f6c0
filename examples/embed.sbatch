#!/usr/bin/env bash
# Embeds photos on several Slurm nodes. Submit it with placelens's environment active:
#
#     sbatch examples/embed.sbatch /shared/photos --store /shared/store
#
#SBATCH --job-name=placelens-embed
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=16
#SBATCH --gpus-per-node=1
#SBATCH --mem=64G
#SBATCH --time=04:00:00
#SBATCH --requeue
set -euo pipefail

export RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=http://127.0.0.1:9/
RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
export RAY_AUTH_TOKEN
# With this file, a Ray head does not probe the clouds' metadata addresses.
[ -e ~/ray_bootstrap_config.yaml ] || echo '{}' > ~/ray_bootstrap_config.yaml

# The script runs on the first node, which becomes the head. Slurm ends Ray when the script ends.
head_node=$SLURMD_NODENAME
port=$((20000 + SLURM_JOB_ID % 10000))
options=(--block --num-cpus="$SLURM_CPUS_PER_TASK")
srun=(srun --cpus-per-task="$SLURM_CPUS_PER_TASK" --overlap)
"${srun[@]}" --nodes=1 --ntasks=1 --nodelist="$head_node" \
    ray start --head --port="$port" --include-dashboard=false "${options[@]}" &
worker_count=$((SLURM_JOB_NUM_NODES - 1))
if [ "$worker_count" -gt 0 ]; then
    "${srun[@]}" --nodes="$worker_count" --ntasks="$worker_count" --exclude="$head_node" \
        ray start --address="$head_node:$port" "${options[@]}" &
fi

# `embed` counts the cluster's GPUs when it starts, so wait for every node.
export RAY_ADDRESS=$head_node:$port
timeout 600 python - <<'PYTHON'
import os, time, ray
ray.init()
while sum(node["Alive"] for node in ray.nodes()) < int(os.environ["SLURM_JOB_NUM_NODES"]):
    time.sleep(1)
PYTHON
placelens embed "$@"
