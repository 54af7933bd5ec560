# One Slurm job for each GPU. Needs the slurm extra.
# The scheduler runs in the driver, and admits only workers that hold this run's TLS keys.
kind: slurm
device: cuda
workers: 8
wait_seconds: 7200  # in the queue, for a first worker
options:  # for dask_jobqueue.SLURMCluster
  queue: gpu
  cores: 2  # tasks at a time
  processes: 1
  job_cpu: 16  # cores, which decode images
  memory: 32GiB
  walltime: "08:00:00"  # a job that ends is replaced
  job_extra_directives: ["--gres=gpu:1"]
  shared_temp_directory: .  # for the keys; every node must see it
