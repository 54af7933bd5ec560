# From a manifest on S3 to a store on S3, on GPUs in Kubernetes.
# Credentials and the endpoint come from the environment, never from this file.
source: s3://example-photos/listings.parquet
store: s3://example-results/listings.zarr
method: semantic
settings:
  model: facebook/dinov2-with-registers-small
cluster: ../cluster_configs/kubernetes.yaml
prune: true
keep_hours: 24
distances:
  top_k: 100
