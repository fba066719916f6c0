apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../cluster
  - rayservice.yaml
patches:
  - target: {kind: RayCluster}
    patch: |-
      # A pod for each replica in rayservice.yaml.
      - {op: replace, path: /spec/workerGroupSpecs/0/replicas, value: 2}
      - {op: replace, path: /spec/workerGroupSpecs/0/minReplicas, value: 2}
      - {op: replace, path: /spec/workerGroupSpecs/0/maxReplicas, value: 2}
      # A pod is ready when its Serve proxy is.
      - op: replace
        path: /spec/workerGroupSpecs/0/template/spec/containers/0/readinessProbe
        value:
          httpGet: {path: /-/healthz, port: 8000}
          periodSeconds: 5
          timeoutSeconds: 5
          failureThreshold: 1
      - op: add
        path: /spec/workerGroupSpecs/0/template/spec/containers/0/ports
        value: [{name: serve, containerPort: 8000}]
      # SIGTERM reaches Ray and not the app, so a pod that has left the Service waits for in-flight requests.
      - {op: add, path: /spec/workerGroupSpecs/0/template/spec/terminationGracePeriodSeconds, value: 150}
      - op: add
        path: /spec/workerGroupSpecs/0/template/spec/containers/0/lifecycle
        value:
          preStop:
            exec: {command: [sleep, "120"]}
replacements:
  - source: {kind: RayCluster, fieldPath: spec}
    targets:
      - select: {kind: RayService}
        fieldPaths: [spec.rayClusterConfig]
