# The best captions that vidcap can give. docs/quality.md shows what each ingredient adds.
extends: lstm
features:
  vision: {kind: tokens, backbone: HuggingFaceTB/SmolVLM2-256M-Video-Instruct}
words: {max_length: 400}
generators:
  pretrained: {kind: pretrained, tokens: [vision]}
pool: {match: [clip], weigh_members: true, evaluator_weight: 1, plain_weight: 0.5}
