# The base of the embed and train jobs.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../cluster
  - rayjob.yaml
replacements:
  - source: {kind: RayCluster, fieldPath: spec}
    targets:
      - select: {kind: RayJob}
        fieldPaths: [spec.rayClusterSpec]
  - source: {kind: RayCluster, fieldPath: spec.headGroupSpec.template.spec.securityContext}
    targets:
      - select: {kind: RayJob}
        fieldPaths: [spec.submitterPodTemplate.spec.securityContext]
  - source: {kind: RayCluster, fieldPath: spec.headGroupSpec.template.spec.containers.0.securityContext}
    targets:
      - select: {kind: RayJob}
        fieldPaths: [spec.submitterPodTemplate.spec.containers.0.securityContext]
