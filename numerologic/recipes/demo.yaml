# Every stage on a real model, in a few minutes on two cores. The text and the questions are a
# small model-written sample, neither RefinedWeb nor MMLU, so the scores only show the format.
model: HuggingFaceTB/SmolLM2-135M
build:
  source: sample/corpus.txt
  tokens: all
  seq_len: 128
  validation_docs: 6
train:
  epochs: 2
  batch_tokens: 256
  heldout_docs: 6
evaluate:
  mmlu: sample/questions
  label: the sample questions
