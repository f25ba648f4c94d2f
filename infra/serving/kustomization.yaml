# `vidcap serve` on the champion, which it follows through promotions and rollbacks.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - serve.yaml
replacements:
  - source: {kind: VidcapCluster, fieldPath: spec.image}
    targets:
      - select: {kind: Deployment, name: vidcap-serve}
        fieldPaths: [spec.template.spec.containers.*.image]
