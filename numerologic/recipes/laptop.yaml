# Real RefinedWeb and a slice of real MMLU, in under an hour on two cores.
model: HuggingFaceTB/SmolLM2-135M
build:
  tokens: 64k
  seq_len: 512
  validation_docs: 32
train:
  batch_tokens: 1024
  heldout_docs: 12
evaluate:
  limit: 8  # Questions a subject.
