# A template that is never applied directly. Each base patches it, and copies its spec into a RayJob or the RayService.
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: shared
  annotations:
    config.kubernetes.io/local-config: "true"
spec:
  rayVersion: 2.61.0 # as in constraints.txt
  authOptions:
    mode: token # KubeRay generates a token for each cluster
  headGroupSpec:
    rayStartParams:
      num-cpus: "0" # the head runs only the driver, which commits
    template:
      spec:
        securityContext: &non-root
          runAsNonRoot: true
          runAsUser: 10001
          fsGroup: 10001
          seccompProfile:
            type: RuntimeDefault
        volumes: &volumes
          - name: models
            persistentVolumeClaim:
              claimName: placelens-models
          - name: indexes # the index of a store in a bucket is memory-mapped from the pod's local disk
            emptyDir: {}
        containers:
          - name: ray-head
            image: placelens
            imagePullPolicy: IfNotPresent
            securityContext: &unprivileged
              allowPrivilegeEscalation: false
              capabilities:
                drop: [ALL]
            envFrom: &settings
              - configMapRef:
                  name: placelens
              - secretRef:
                  name: placelens # PLACELENS_TOKEN and the bucket's keys; see docs/kubernetes.md
            volumeMounts: &mounts
              - name: models
                mountPath: /cache
              - name: indexes
                mountPath: /cache/stores
            startupProbe: &starting
              httpGet: &node-health
                path: /api/healthz
                port: 52365
              periodSeconds: 5
              timeoutSeconds: 5
              failureThreshold: 60
            readinessProbe: &ready
              httpGet: *node-health
              periodSeconds: 5
              timeoutSeconds: 5
              failureThreshold: 10
            livenessProbe: &alive
              httpGet: *node-health
              periodSeconds: 10
              timeoutSeconds: 5
              failureThreshold: 30
            resources:
              requests: {cpu: "2", memory: 8Gi}
              limits: {cpu: "2", memory: 8Gi}
  workerGroupSpecs:
    - groupName: workers
      replicas: 1
      minReplicas: 1
      maxReplicas: 1
      rayStartParams: {}
      template:
        spec:
          automountServiceAccountToken: false
          securityContext: *non-root
          volumes: *volumes
          tolerations:
            - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
          containers:
            - name: ray-worker
              image: placelens
              imagePullPolicy: IfNotPresent
              securityContext: *unprivileged
              envFrom: *settings
              volumeMounts: *mounts
              startupProbe: *starting
              readinessProbe: *ready
              livenessProbe: *alive
              resources:
                requests: {cpu: "4", memory: 16Gi, nvidia.com/gpu: "1"}
                limits: {cpu: "4", memory: 16Gi, nvidia.com/gpu: "1"}
