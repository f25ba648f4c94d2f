"""The Kubeflow pipeline: its graph, its pods' settings, and its submission."""
