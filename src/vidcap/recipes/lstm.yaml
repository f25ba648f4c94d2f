# Two LSTMs, on CLIP and SigLIP. It needs thousands of captions to learn a language from.
extends: clip
features:
  siglip: {backbone: google/siglip-base-patch16-224, frames: 4}
generators:
  second: {init: [siglip], persist: [siglip], match: [clip, siglip]}
evaluator:
  inputs: [clip, siglip]
