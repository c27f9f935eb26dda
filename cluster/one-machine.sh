#!/usr/bin/env bash
# Starts a Ray head that listens on loopback, for `ray job submit`. `ray stop` ends it.
# Arguments go to `ray start`. Run it where fsldist is installed: jobs use this shell's Python.
set -euo pipefail

ray get-auth-token --generate >/dev/null
export RAY_AUTH_MODE=token RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0 GLOO_SOCKET_IFNAME=lo NCCL_SOCKET_IFNAME=lo
# Even with usage statistics off, the head posts one report and, without this file, asks the cloud
# metadata addresses where it runs.
export RAY_USAGE_STATS_REPORT_URL=http://127.0.0.1:9/
[ -e ~/ray_bootstrap_config.yaml ] || echo '{}' >~/ray_bootstrap_config.yaml
ray start --head --dashboard-host=127.0.0.1 --disable-usage-stats "$@"
