"""All that touches MLflow: runs, the packaged model, the registry and the promotion gate."""

import logging
import os

# MLflow's own default retries a dead server for minutes. Nothing is lost by giving up sooner and running again.
os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "4")
os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")
os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")
os.environ.setdefault("MLFLOW_LOGGING_LEVEL", logging.getLevelName(logging.WARNING))
