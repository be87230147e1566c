# `paper` as the first release had it, so that experiments begun with it can be finished. Its three
# seeds would usually miss the gain that it looks for.
model: meta-llama/Llama-2-7b-hf
seeds: [0, 1, 2]
score_milestones: all
build:
  tokens: 22M
  seq_len: 2048
train:
  embeddings: full
  rank: 8
  batch_tokens: 65536
  marker_lr: 1e-3
  milestone_tokens: 2M
  checkpoint_seconds: 900
  gradient_checkpointing: true
