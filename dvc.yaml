# Generated from vidcap/stages/graph.py. A stage's settings, code and weights reach DVC as a small file under
# outputs/plan/keys, which changes only when that stage must run again.
stages:
  plan:
    cmd: ${launcher} stage plan
    deps: []
    always_changed: true
    outs:
    - outputs/plan:
        cache: false
  validate:
    cmd: ${launcher} stage validate
    deps:
    - outputs/plan
    always_changed: true
    outs:
    - outputs/validate:
        cache: false
  codebooks:
    cmd: ${launcher} stage codebooks
    deps:
    - outputs/plan/keys/codebooks.json
    - outputs/validate/hashes.json
    - outputs/validate/train.json
    outs:
    - outputs/codebooks
  extract:
    foreach: ${job.recipe.features}
    do:
      cmd: ${launcher} stage extract ${key}
      deps:
      - outputs/plan/keys/extract-${key}.json
      - outputs/validate/hashes.json
      - outputs/validate/contents/${key}.json
      - outputs/codebooks/${key}
      outs:
      - outputs/extract/${key}
  push:
    cmd: ${launcher} stage push
    deps:
    - outputs/codebooks
    - outputs/extract
    always_changed: true
    outs:
    - outputs/push:
        cache: false
  corpus:
    cmd: ${launcher} stage corpus
    deps:
    - outputs/plan/keys/corpus.json
    - outputs/validate/captions.json
    - outputs/validate/inheritance.json
    - outputs/extract
    outs:
    - outputs/corpus
  generator:
    foreach: ${job.recipe.generators}
    do:
      cmd: ${launcher} stage generator ${key}
      deps:
      - outputs/plan/keys/generator-${key}.json
      - outputs/corpus/data/${key}.json
      outs:
      - outputs/generator/${key}
  evaluator:
    cmd: ${launcher} stage evaluator
    deps:
    - outputs/plan/keys/evaluator.json
    - outputs/corpus/data/evaluator.json
    outs:
    - outputs/evaluator
  ensemble:
    cmd: ${launcher} stage ensemble
    deps:
    - outputs/plan/keys/ensemble.json
    - outputs/validate/captions.json
    - outputs/validate/hashes.json
    - outputs/validate/copies.json
    - outputs/validate/inheritance.json
    - outputs/codebooks
    - outputs/extract
    - outputs/corpus/corpus.json
    - outputs/generator
    - outputs/evaluator
    outs:
    - outputs/ensemble
  register:
    cmd: ${launcher} stage register
    deps:
    - outputs/ensemble
    - outputs/push
    always_changed: true
    outs:
    - outputs/register:
        cache: false
  promote:
    cmd: ${launcher} stage promote
    deps:
    - outputs/register
    always_changed: true
    outs:
    - outputs/promote:
        cache: false
