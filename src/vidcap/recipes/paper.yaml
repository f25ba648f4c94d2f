# Table 1 of Shetty and Laaksonen (2016). Settings that are not named here default to the paper's.
features:
  gcnn: {kind: pyramid, backbone: googlenet}
  dt: {kind: trajectories}
  idt: {kind: trajectories, improved: true}
  c3d: {kind: segments, backbone: c3d} # needs --set features.c3d.weights=FILE_OR_URL
generators:
  model1: {init: [dt], persist: [gcnn, category], depth: 1}
  model2: {init: [dt], persist: [gcnn, category], depth: 2}
  model3: {init: [dt], persist: [gcnn, category], depth: 3}
  model4: {init: [idt], persist: [gcnn, category], depth: 2}
  model5: {init: [dt], persist: [c3d], depth: 2}
evaluator:
  inputs: [gcnn, category]
pool:
  generators: [model1, model2, model4, model5]
published: # on MSR-VTT's validation set
  model1: {perplexity: 27.31, BLEU-4: 0.396, METEOR: 0.268, ROUGE-L: 0.588, CIDEr: 0.438}
  model2: {perplexity: 27.73, BLEU-4: 0.409, METEOR: 0.268, ROUGE-L: 0.598, CIDEr: 0.433}
  model3: {perplexity: 28.44, BLEU-4: 0.370, METEOR: 0.262, ROUGE-L: 0.575, CIDEr: 0.397}
  model4: {perplexity: 28.13, BLEU-4: 0.398, METEOR: 0.268, ROUGE-L: 0.587, CIDEr: 0.432}
  model5: {perplexity: 29.58, BLEU-4: 0.369, METEOR: 0.268, ROUGE-L: 0.577, CIDEr: 0.413}
  ensemble: {BLEU-4: 0.411, METEOR: 0.277, ROUGE-L: 0.596, CIDEr: 0.464}
