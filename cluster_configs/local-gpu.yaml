# One worker for each of this machine's GPUs, on loopback only. Needs the cuda12 or cuda13 extra.
# To use only some of them, set CUDA_VISIBLE_DEVICES.
kind: local
device: cuda
options:  # for dask_cuda.LocalCUDACluster
  threads_per_worker: 2  # one task fills its pipeline while the other empties its own
