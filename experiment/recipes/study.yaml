# The project's own study: half a million tokens an arm and all of MMLU, on a CPU.
model: HuggingFaceTB/SmolLM2-135M
score_milestones: heldout
build:
  tokens: 524288
  seq_len: 512
  validation_docs: 64
train:
  batch_tokens: 2048
  milestone_tokens: 131072
  heldout_docs: 0  # The milestones are scored on all 64 afterwards.
