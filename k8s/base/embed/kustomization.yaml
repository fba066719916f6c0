# Embeds PLACELENS_SOURCE on autoscaled GPU workers. A retry skips photos that are already embedded.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../job
patches:
  - target: {kind: RayJob}
    patch: |-
      - {op: replace, path: /metadata/name, value: placelens-embed}
      # --workers is what makes the autoscaler add pods. Keep maxReplicas equal to it.
      - {op: replace, path: /spec/entrypoint, value: python jobs/embed.py --device cuda --workers 4}
      - {op: replace, path: /spec/rayClusterSpec/workerGroupSpecs/0/maxReplicas, value: 4}
      - {op: replace, path: /spec/rayClusterSpec/workerGroupSpecs/0/minReplicas, value: 0}
      - {op: add, path: /spec/rayClusterSpec/enableInTreeAutoscaling, value: true}
      - op: add
        path: /spec/rayClusterSpec/autoscalerOptions
        value:
          idleTimeoutSeconds: 300
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
