# kubectl apply -f jobs/cronjob.yaml, after:
#   kubectl create secret generic cosal-s3 --from-env-file=s3.env
#   kubectl create configmap cosal-job --from-file=jobs/s3-gpu.yaml --from-file=cluster_configs/kubernetes.yaml
# Build both images with: --build-arg EXTRAS=s3,kubernetes
apiVersion: batch/v1
kind: CronJob
metadata: {name: cosal}
spec:
  schedule: "0 2 * * *"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 5  # enough to outlast the lease of a driver that was killed
      activeDeadlineSeconds: 82800  # the next night's run goes on from where this one stops
      podFailurePolicy:
        rules:  # wrong usage, or done with some files skipped: another try would change nothing
          - {action: FailJob, onExitCodes: {operator: In, values: [2, 3]}}
      template:
        metadata:
          labels: {app: cosal-driver}
        spec:
          serviceAccountName: cosal
          restartPolicy: Never
          securityContext: {runAsNonRoot: true}
          containers:
            - name: driver
              image: registry.example.org/cosal-dask:cpu
              command: [cosal, run, --job, /config/s3-gpu.yaml, --cluster, /config/kubernetes.yaml]
              envFrom: [{secretRef: {name: cosal-s3}}]
              volumeMounts: [{name: config, mountPath: /config}]
              resources:
                requests: {cpu: "2", memory: 4Gi}
          volumes: [{name: config, configMap: {name: cosal-job}}]
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: cosal}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: cosal}
rules:
  - apiGroups: [kubernetes.dask.org]
    resources: [daskclusters, daskworkergroups, daskworkergroups/scale, daskautoscalers]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [""]
    resources: [pods, pods/status, pods/log, services]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: cosal}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: cosal}
subjects: [{kind: ServiceAccount, name: cosal}]
---
# Whoever reaches a Dask scheduler or worker can run code on it.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: cosal}
spec:
  podSelector:
    matchLabels: {dask.org/cluster-name: cosal}
  ingress:
    - from:
        - podSelector:
            matchLabels: {dask.org/cluster-name: cosal}
        - podSelector:
            matchLabels: {app: cosal-driver}
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: dask-operator}
