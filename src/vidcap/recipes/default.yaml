# The best captions that vidcap can give. docs/quality.md shows what each ingredient adds.
extends: clip
features:
  siglip: {backbone: google/siglip-base-patch16-224, frames: 4}
generators:
  second: {init: [siglip], persist: [siglip], match: [clip, siglip]}
evaluator:
  inputs: [clip, siglip]
