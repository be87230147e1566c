# The project's own study: half a million tokens an arm and all of MMLU, on a CPU.
# bfloat16 is what a GPU uses. On a CPU without AVX-512 BF16 or AMX, float32 is much faster.
model: HuggingFaceTB/SmolLM2-135M
score_milestones: heldout
build:
  tokens: 524288
  seq_len: 512
  validation_docs: 64
train:
  batch_tokens: 2048
  micro_batch_tokens: 512  # Stays in the CPU's cache.
  milestone_tokens: 131072
  heldout_docs: 0  # The milestones are scored on all 64 afterwards.
  dtype: bfloat16
evaluate:
  dtype: bfloat16
