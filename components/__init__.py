"""One thin Kubeflow component for each stage. KFP runs a component's source alone, so each imports in its body."""
