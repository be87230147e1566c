# The project's own study, for a CPU: NumeroLogic's format, its control and a number loss.
# Each arm's learning rate and LoRA layers are those that `study-tuning` chose for it on other text.
# It chose the same for all four. Without AVX-512 BF16 or AMX, float32 is much faster than bfloat16.
model: HuggingFaceTB/SmolLM2-135M
seeds: [0, 1, 2]
arms:
  plain: {}
  numerologic: {}
  filler: {control_for: numerologic}
  ntl: {format: plain, train: {loss: ntl}}
score_milestones: heldout
power: {gain: 2.5}  # Points of cloze MMLU. `limit` is sized to find that four times in five.
build:
  tokens: 245760
  seq_len: 512
  validation_docs: 48
  min_numbers_per_kb: 15
  decontaminate: [mmlu]
train:
  lr: 2e-3
  lora_targets: all
  batch_tokens: 1024
  milestone_tokens: 81920
  heldout_docs: 0  # The milestones are scored on all 48 afterwards.
  dtype: bfloat16
evaluate:
  style: cloze  # A model this small is at chance when it must answer with a letter.
  tasks: [mmlu, numeracy_likelihood]
  limit: 48  # 2,736 questions of MMLU, and the whole numeracy suite.
  dtype: bfloat16
