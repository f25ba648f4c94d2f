#!/bin/sh
# Give a namespace the Secrets that it lacks, with random values. Existing ones are kept.
set -eu
namespace=$1

random() { od -An -N24 -tx1 /dev/urandom | tr -d ' \n'; }

# The values arrive on stdin, so that no process list shows them.
create() {
    found=$(kubectl --namespace "$namespace" get secret "$1" --ignore-not-found --output name)
    [ -n "$found" ] || kubectl --namespace "$namespace" create secret generic "$1" --from-env-file /dev/stdin
}

printf 'password=%s\n' "$(random)" | create vidcap-postgres
printf 'AWS_ACCESS_KEY_ID=vidcap\nAWS_SECRET_ACCESS_KEY=%s\n' "$(random)" | create vidcap-s3
