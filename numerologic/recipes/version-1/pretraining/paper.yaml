# The continued pretraining of NumeroLogic (Schwartz et al. 2024). It needs a GPU, and access to
# the gated model. The paper gives the model, the tokens, the rank and the trained embeddings; the
# batch, the rates, the row length and the three seeds are this project's choices.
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
