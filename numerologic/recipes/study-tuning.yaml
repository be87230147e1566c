# Chooses the learning rate and the LoRA's layers for each arm of `study`, on held-out text alone.
# Every arm tries the same eight settings. No question is scored.
model: HuggingFaceTB/SmolLM2-135M
arms:
  plain: {}
  numerologic: {}
  filler: {control_for: numerologic}
  ntl: {format: plain, train: {loss: ntl}}
sweep:
  train.lr: [2e-4, 6e-4, 2e-3, 6e-3]
  train.lora_targets: [attention, all]
select: best
build:
  tokens: 98304
  seq_len: 512
  seed: 1  # Not the default, so that it makes another draw of the Hub's files.
  validation_docs: 48
  min_numbers_per_kb: 15
train:
  batch_tokens: 1024
  heldout_docs: 0
  dtype: bfloat16
evaluate:
  tasks: [none]
  dtype: bfloat16
