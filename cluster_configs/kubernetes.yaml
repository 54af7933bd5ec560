# One pod for each GPU. Needs the Dask operator in the cluster, and the kubernetes extra.
# Pods see no local files: give the source and the store as s3:// URLs.
kind: kubernetes
device: cuda
workers: 8
wait_seconds: 1800
options:  # for dask_kubernetes.operator.KubeCluster
  shutdown_on_close: true
  custom_cluster_spec:
    apiVersion: kubernetes.dask.org/v1
    kind: DaskCluster
    metadata: {name: cosal}
    spec:
      idleTimeout: 3600  # frees the GPUs if the driver is killed
      worker:
        spec:
          containers:
            - name: worker
              image: registry.example.org/cosal-dask:cuda
              args: [dask, worker, --name, $(DASK_WORKER_NAME), --nthreads, "2"]
              envFrom: [{secretRef: {name: cosal-s3}}]
              resources:
                limits: {nvidia.com/gpu: "1", cpu: "16", memory: 32Gi}
      scheduler:
        spec:
          containers:
            - name: scheduler
              image: registry.example.org/cosal-dask:cpu
              args: [dask, scheduler, --host, 0.0.0.0]
              ports:
                - {name: tcp-comm, containerPort: 8786}
                - {name: http-dashboard, containerPort: 8787}
              readinessProbe:
                httpGet: {port: http-dashboard, path: /health}
        service:
          type: ClusterIP  # jobs/cronjob.yaml has the policy that keeps other pods out
          selector: {dask.org/cluster-name: cosal, dask.org/component: scheduler}
          ports:
            - {name: tcp-comm, port: 8786, targetPort: tcp-comm}
            - {name: http-dashboard, port: 8787, targetPort: http-dashboard}
