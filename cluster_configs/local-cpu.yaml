# This machine's cores, on loopback only. Its GPUs are left alone.
kind: local
device: cpu
# workers: 8  # default: one for each core
options:  # for distributed.LocalCluster
  memory_limit: 4GiB  # a worker that grows past this is restarted
  dashboard_address: 127.0.0.1:8787
