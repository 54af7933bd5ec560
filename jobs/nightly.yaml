# cosal run --job jobs/nightly.yaml
# As it stands, this runs on the photos that `make demo` leaves. Put your own paths in.
# Paths are relative to this file, and flags override it.
source: ../demo/photos
store: ../demo/nightly.zarr
cluster:
  kind: local  # or, in place of this block, a file: ../cluster_configs/slurm.yaml
prune: true
distances:
  top_k: 100
report: ../demo/nightly.html
