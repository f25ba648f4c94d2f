"""The decorator that all components share."""

from kfp import dsl

# The pipeline names the real image. Previews would import torch in every step, and copy rows of data into KFP's store.
component = dsl.component(base_image="vidcap", install_kfp_package=False, artifact_previews=False)
