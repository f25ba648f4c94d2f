# Lets the servers pull vidcap's image with the Secret that the steps use.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
replacements:
  - source: {kind: VidcapCluster, fieldPath: spec.image_pull_secrets.0}
    targets:
      - select: {kind: Deployment}
        fieldPaths: [spec.template.spec.imagePullSecrets.0.name]
        options: {create: true}
