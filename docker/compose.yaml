# A scheduler and CPU workers. RESULTS must be a folder that user 1000 may write to.
#   export PHOTOS=~/photos RESULTS=~/results
#   docker compose -f docker/compose.yaml up --detach --scale worker=8
#   docker compose -f docker/compose.yaml run --rm job
name: cosal

x-cosal: &cosal
  image: cosal-dask:cpu
  pull_policy: never
  init: true
  volumes:
    - ${PHOTOS:?set PHOTOS to the folder of photos}:/data/photos:ro
    - ${RESULTS:?set RESULTS to a folder for the store}:/data/results

services:
  scheduler:
    <<: *cosal
    build: {context: .., dockerfile: docker/Dockerfile, target: cpu}
    pull_policy: build
    command: [dask, scheduler]
    volumes: []
    # Whoever reaches these can run code on the cluster.
    ports: ["127.0.0.1:8786:8786", "127.0.0.1:8787:8787"]

  worker:
    <<: *cosal
    command: [dask, worker, "tcp://scheduler:8786", --nthreads, "1", --memory-limit, 4GiB]
    depends_on: [scheduler]
    restart: unless-stopped

  job:
    <<: *cosal
    command:
      [cosal, run, /data/photos, /data/results/photos.zarr, --scheduler, "tcp://scheduler:8786"]
    depends_on: [worker]
    profiles: [job]
