# The pipeline on one machine. `vidcap run` puts this file in a workspace, beside a resolved params.yaml.
#
# A stage's settings, code and weights reach DVC as a small file under outputs/*/keys, which changes only when
# that stage must run again. Stages that look outside the workspace, or talk to a server, run every time.
stages:
  plan:
    cmd: ${launcher} stage plan
    always_changed: true
    outs:
      - outputs/plan: {cache: false}
  validate:
    cmd: ${launcher} stage validate
    always_changed: true
    deps: [outputs/plan/job.json]
    outs:
      - outputs/validate: {cache: false}
  codebooks:
    cmd: ${launcher} stage codebooks
    deps: [outputs/plan/keys/codebooks.json, outputs/validate/train.json]
    outs: [outputs/codebooks]
  extract:
    foreach: ${job.recipe.features}
    do:
      cmd: ${launcher} stage extract ${key}
      deps:
        - outputs/plan/keys/extract-${key}.json
        - outputs/validate/hashes.json
        - outputs/codebooks/${key}
      outs:
        - outputs/extract/${key}
  push:
    cmd: ${launcher} stage push
    always_changed: true
    deps: [outputs/extract]
    outs:
      - outputs/push: {cache: false}
  corpus:
    cmd: ${launcher} stage corpus
    deps: [outputs/plan/keys/corpus.json, outputs/validate/captions.json, outputs/extract]
    outs: [outputs/corpus]
  generator:
    foreach: ${job.recipe.generators}
    do:
      cmd: ${launcher} stage generator ${key}
      deps:
        - outputs/corpus/keys/${key}.json
      outs:
        - outputs/generator/${key}
  evaluator:
    cmd: ${launcher} stage evaluator
    deps: [outputs/corpus/keys/evaluator.json]
    outs: [outputs/evaluator]
  ensemble:
    cmd: ${launcher} stage ensemble
    deps:
      - outputs/plan/keys/ensemble.json
      - outputs/validate/captions.json
      - outputs/validate/hashes.json
      - outputs/validate/copies.json
      - outputs/extract
      - outputs/corpus/corpus.json
      - outputs/generator
      - outputs/evaluator
    outs: [outputs/ensemble]
  register:
    cmd: ${launcher} stage register
    always_changed: true
    deps: [outputs/ensemble, outputs/push]
    outs:
      - outputs/register: {cache: false}
  promote:
    cmd: ${launcher} stage promote
    always_changed: true
    deps: [outputs/register]
    outs:
      - outputs/promote: {cache: false}
