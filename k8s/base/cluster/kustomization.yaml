# Shared by the jobs and the service: settings, the model cache and the Ray cluster template.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - cache.yaml
  - cluster.yaml
configMapGenerator:
  - name: placelens
    options:
      disableNameSuffixHash: true # Kustomize does not rename references inside Ray's resources
    literals:
      - PLACELENS_STORE=s3://your-bucket/store
      - PLACELENS_SOURCE=s3://your-bucket/photos
