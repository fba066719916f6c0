# Trains a head under Ray Train. Set your label column and run name in the entrypoint.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../job
patches:
  - target: {kind: RayJob}
    patch: |-
      - {op: replace, path: /metadata/name, value: placelens-train}
      - {op: replace, path: /spec/entrypoint, value: python jobs/train.py --label label --name first}
