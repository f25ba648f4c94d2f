#!/bin/sh
# Print the step that lets KFP 2.18 and later run pods as vidcap-runner, unless it has been taken.
# It restarts a server that others may share, so it is left to that server's administrator.
set -eu
namespace=$1

if settings=$(kubectl --namespace "$namespace" set env deployment/ml-pipeline --list --resolve 2>/dev/null); then
    allowed=$(printf '%s\n' "$settings" | sed -n 's/^ALLOWEDSERVICEACCOUNTS=//p' | tr -d ' ')
else
    echo "Cannot read KFP's API server in the namespace $namespace. Replace OTHER_NAMES with the names that it allows."
    allowed=OTHER_NAMES
fi
case ",$allowed," in *,vidcap-runner,*) exit 0 ;; esac

cat <<TEXT
KFP 2.18 and later refuse vidcap's runs until an administrator allows their service account:
  kubectl -n $namespace set env deployment/ml-pipeline ALLOWEDSERVICEACCOUNTS=${allowed:+$allowed,}vidcap-runner
TEXT
